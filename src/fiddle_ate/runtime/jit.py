"""The decorator for compiled kernels."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

from numba import njit
from numba.core import event

from fiddle_ate.runtime.kernel_cache import KernelCache
from fiddle_ate.runtime.kernel_linking import KernelCompiler
from fiddle_ate.runtime.workers import report_progress

COMPILATION_STAGE = "Compiling the numerical kernels (first run only)"

# All of fast-math except the assumption that there is no NaN or infinity: missing values are NaN.
_FASTMATH_FLAGS = {"reassoc", "contract", "arcp", "nsz"}


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` on its first call, release the GIL, and cache the machine code if possible.

    Numba caches beside the source or, for a read-only install, in the user's cache directory. If neither
    is writable, each process compiles the kernel again. The results are identical in all three cases.

    Parameters
    ----------
    function
        A function that Numba can compile in nopython mode.
    """
    dispatcher: Any = njit(
        function, nogil=True, error_model="numpy", fastmath=_FASTMATH_FLAGS, pipeline_class=KernelCompiler
    )
    with suppress(RuntimeError):
        dispatcher._cache = KernelCache(function)
    return cast(F, dispatcher)


class _CompilationListener(event.Listener):
    def on_start(self, event: Any) -> None:
        report_progress(COMPILATION_STAGE)

    def on_end(self, event: Any) -> None:
        pass


event.register("numba:compile", _CompilationListener())
