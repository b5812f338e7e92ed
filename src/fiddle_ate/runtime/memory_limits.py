"""Checks that an allocation fits in memory before it is attempted."""

from contextlib import suppress
from pathlib import Path

lazy import psutil

from fiddle_ate.errors import InputError
from fiddle_ate.messages import runtime as messages
from fiddle_ate.runtime.streaming_config import get_streaming_config

_MAX_UNCHECKED_BYTES = 1 << 26  # a smaller allocation does not justify querying the operating system
_CGROUP_LIMIT_PATHS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_BYTES_PER_GB = 1e9
_PEAK_BYTES_PER_CELL = 16  # two float64 copies exist briefly: the table as it was read, and the matrix


def get_available_memory() -> int:
    """Return the bytes that this process can still allocate, within its cgroup and address-space limits."""
    if (configured_bytes := get_streaming_config().available_memory_bytes) is not None:
        return configured_bytes
    process = psutil.Process()
    usage = process.memory_info()
    remaining_bytes = [psutil.virtual_memory().available]
    for path in _CGROUP_LIMIT_PATHS:
        with suppress(OSError, ValueError):
            remaining_bytes.append(int(Path(path).read_text()) - usage.rss)
    if hasattr(psutil, "RLIMIT_AS"):
        soft_limit, _ = process.rlimit(psutil.RLIMIT_AS)
        if soft_limit > 0:
            remaining_bytes.append(soft_limit - usage.vms)
    return max(min(remaining_bytes), 0)


def fits_in_memory(n_bytes: float) -> bool:
    """Return whether `n_bytes` can be allocated."""
    if n_bytes <= _MAX_UNCHECKED_BYTES and get_streaming_config().available_memory_bytes is None:
        return True
    return n_bytes <= get_available_memory()


def require_memory(n_bytes: float, task: str, advice: str | None = None) -> None:
    """Raise an `InputError` unless `n_bytes` can be allocated.

    Parameters
    ----------
    n_bytes
        The size of the allocation.
    task
        A `Message` that names the operation, as the subject of the error's first sentence.
    advice
        A `Message` with the remedy. The default advises fewer covariates or a Parquet file.
    """
    if not fits_in_memory(n_bytes):
        raise InputError(
            messages.insufficient_memory(
                task=task,
                required_gb=round(float(n_bytes) / _BYTES_PER_GB, 1),
                available_gb=round(get_available_memory() / _BYTES_PER_GB, 1),
                advice=advice or messages.default_memory_advice(),
            )
        )


def require_memory_for_cells(n_rows: int, n_columns: int) -> None:
    """Raise an `InputError` unless a table of `n_rows` by `n_columns` can be read into a matrix."""
    task = messages.reading_cells_task(row_count=int(n_rows), column_count=int(n_columns))
    require_memory(_PEAK_BYTES_PER_CELL * n_rows * n_columns, task)
