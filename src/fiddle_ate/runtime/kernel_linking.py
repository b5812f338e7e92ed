"""Links each kernel to private copies of its callees, so that results do not depend on the cache's state.

Numba copies every callee into its caller's module and optimizes the copy again, which under fast-math can
reorder a sum. The copy is a weak symbol, so the loader discards it if the process already has a function of
that name. That is the case after compiling the callee, but not after loading only the caller from the cache.
"""

from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class SelfContainedLibrary(JITCodeLibrary):
    """The machine code of one kernel, in which no callee can be replaced at load time."""

    def _finalize_final_module(self) -> None:
        # The module that callers link keeps Numba's linkage, because linkage affects what they inline.
        self._shared_module = self._final_module.clone()
        _replace_linkage(self._shared_module, "external", "linkonce_odr")
        _replace_linkage(self._final_module, "linkonce_odr", "internal")
        super()._finalize_final_module()


class KernelCompiler(Compiler):
    """Numba's default pipeline, with a `SelfContainedLibrary` as its output."""

    def compile_extra(self, func: Any) -> Any:
        self.state.library = SelfContainedLibrary(self.state.targetctx.codegen(), func.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(func)


def _replace_linkage(module: Any, old_linkage: str, new_linkage: str) -> None:
    for function in module.functions:
        if not function.is_declaration and function.linkage.name == old_linkage:
            function.linkage = new_linkage
