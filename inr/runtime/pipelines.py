"""numba's compiler, with less of the work that a first run waits for. This rests on numba's private parts."""

from __future__ import annotations

import gc
from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class EntryCompiler(Compiler):
    """For a function that Python calls. Compiling makes millions of objects, which the collector would scan often."""

    def compile_extra(self, function: Any) -> Any:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_enabled:
                gc.enable()


class InnerCompiler(Compiler):
    """For a function that only compiled code calls.

    numba would optimise it and generate its machine code, and do both again in each caller, at every depth. Here it
    stays as LLVM IR until an entry point has linked it in.
    """

    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any) -> None:
        super().__init__(typing, target, _IntermediateLibrary(target.codegen(), "inner"), *rest)


class _IntermediateLibrary(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> Any:
        """With no machine code, there is no place for the address of the function's Python environment."""
        return SimpleNamespace(set_env=lambda *_: None) if self._finalized else self._codegen
