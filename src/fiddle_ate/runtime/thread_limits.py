"""Limits BLAS and OpenMP to one thread in each worker thread, and restores the caller's limits."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import LibController, OpenBLASController, get_cached_controller


class _ProcessLimit:
    """A reference-counted limit on the libraries whose thread pool the whole process shares."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reference_count = 0
        self._original_limits: dict[str, tuple[LibController, int]] = {}

    def acquire(self, libraries: list[LibController]) -> None:
        with self._lock:
            self._reference_count += 1
            for library in libraries:
                self._original_limits.setdefault(library.filepath, (library, library.num_threads))
                _set_process_limit(library, 1)

    def release(self) -> None:
        with self._lock:
            self._reference_count -= 1
            if self._reference_count == 0:
                for library, limit in self._original_limits.values():
                    _set_process_limit(library, limit)
                self._original_limits.clear()


_PROCESS_LIMIT = _ProcessLimit()


@contextmanager
def limit_native_threads() -> Iterator[None]:
    """Limit the calling thread. Blocks in different threads may overlap in any order."""
    # SciPy loads the BLAS that the kernels call, and only a loaded library can be limited.
    import scipy.linalg  # noqa: F401

    libraries = get_cached_controller().lib_controllers
    _PROCESS_LIMIT.acquire([library for library in libraries if not _is_thread_local(library)])
    original_limits = limit_current_thread()
    try:
        yield
    finally:
        for library, limit in original_limits:
            library.set_num_threads(limit)
        _PROCESS_LIMIT.release()


def limit_current_thread() -> list[tuple[LibController, int]]:
    """Set the limits that a new thread does not inherit, and return their previous values."""
    libraries = filter(_is_thread_local, get_cached_controller().lib_controllers)
    original_limits = [(library, library.num_threads) for library in libraries]
    for library, _ in original_limits:
        library.set_num_threads(1)
    return original_limits


def _is_thread_local(library: LibController) -> bool:
    if isinstance(library, OpenBLASController):
        return library.threading_layer == "openmp"
    return library.internal_api in ("openmp", "mkl")


def _set_process_limit(library: LibController, limit: int) -> None:
    # threadpoolctl ignores an OpenBLAS limit from any thread but the one that set a limit first.
    OpenBLASController.clear_controlling_thread(force=True)
    library.set_num_threads(limit)
    OpenBLASController.clear_controlling_thread()
