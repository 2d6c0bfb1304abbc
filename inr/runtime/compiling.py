"""How this package's loops are compiled and kept on disk. This rests on numba's private parts.

Compiled functions allocate nothing and hold no GIL: callers pass every array in, and thread with `in_parallel`.
Floating-point operations keep their written order, so a result is the same on every machine.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import hashlib
import os
import pickle
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, codegen, compiler, serialize
from numba.cpython.unsafe import numbers

from inr.errors import InrError
from inr.runtime import files

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_INNER: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}
_IMPORT = re.compile(rb"^from (inr[\w.]*) import", re.MULTILINE)
_CHECKSUM = hashlib.sha256().digest_size

leading_zeros: Any = numbers.leading_zeros
"""Of an integer, in compiled code."""


def jit(function: Callable[..., Any], variant: str = "") -> Any:
    """Compile an entry point on first use and keep it on disk. Closures of one function need a `variant` each."""
    function.__qualname__ += variant
    compiled: Any = numba.njit(**_OPTIONS, pipeline_class=_EntryCompiler)(function)
    compiled._cache = _Cache(function)
    return compiled


def routine(function: Callable[..., Any], **options: Any) -> Any:
    """A function for compiled code alone."""
    return numba.njit(**_INNER, **options, pipeline_class=_InnerCompiler)(function)


inline = functools.partial(routine, forceinline=True)
"""A small `routine`, always expanded in its caller."""


class _EntryCompiler(compiler.Compiler):
    """For a function that Python calls. Compiling makes millions of objects, which the collector would scan often."""

    def compile_extra(self, function: Any) -> Any:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_enabled:
                gc.enable()


class _InnerCompiler(compiler.Compiler):
    """For a function that only compiled code calls.

    numba would optimise it and generate its machine code, and do both again in each caller, at every depth. Here it
    stays as LLVM IR until an entry point has linked it in.
    """

    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any) -> None:
        super().__init__(typing, target, _IntermediateLibrary(target.codegen(), "inner"), *rest)


class _IntermediateLibrary(codegen.JITCodeLibrary):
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


def cache_folder() -> Path:
    return Path(os.environ.get("NUMBA_CACHE_DIR") or files.cache_folder(), "kernels")


class _Cache(caching.NullCache):
    """numba's own cache writes into the installed package, misses edits to inlined functions, and numbers its files
    through an index that two processes can corrupt. Here each entry is one file, named by a hash of all that it depends
    on. It appears atomically and starts with a checksum, so a damaged entry is compiled again and replaced."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"
        self._source = _source_hash(function.__module__)

    def load_overload(self, signature: Any, context: Any) -> Any:
        key = self._key(signature, context)
        with contextlib.suppress(OSError):
            entry = (cache_folder() / key).read_bytes()
            if entry[:_CHECKSUM] == _checksum(key, entry[_CHECKSUM:]):
                # numba would first load all its own implementations, which only compiling needs and takes 0.35 s.
                return compiler.CompileResult._rebuild(context, *pickle.loads(entry[_CHECKSUM:]))
        _announce()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # It holds addresses of this process.
            return
        key, payload = self._key(signature, compiled.target_context), serialize.dumps(compiled._reduce())
        with contextlib.suppress(OSError, InrError):  # With no writable folder, each process compiles anew.
            cache_folder().mkdir(0o700, parents=True, exist_ok=True)
            with files.atomic(cache_folder() / key) as temporary:
                temporary.write_bytes(_checksum(key, payload) + payload)

    def _key(self, signature: Any, context: Any) -> str:
        versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
        target = context.codegen().magic_tuple(), os.environ.get("NUMBA_BOUNDSCHECK")
        facts = self._name, self._source, str(signature), target, versions
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:40]


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


@functools.cache
def _source_hash(name: str) -> str:
    """Of a module, and of every module of this package that it imports: a kernel inlines functions and constants."""
    module = sys.modules[name]
    source = Path(module.__file__ or "").read_bytes()
    if hasattr(module, "__path__"):  # A package holds no kernel, and its attributes depend on what has been imported.
        return hashlib.sha256(source).hexdigest()
    used = {each.decode() for each in _IMPORT.findall(source)}
    used |= {each.__name__ for each in list(vars(module).values()) if isinstance(each, ModuleType)}
    hashes = [_source_hash(each) for each in sorted(used) if each.startswith("inr.")]
    return hashlib.sha256(source + "".join(hashes).encode()).hexdigest()


@functools.cache
def _announce() -> None:
    print("inr: compiling for this machine; this takes some seconds, and only the first time", file=sys.stderr)
