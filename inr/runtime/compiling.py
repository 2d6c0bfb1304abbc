"""How this package's loops are compiled and cached.

Compiled functions allocate nothing and hold no GIL: callers pass every array in, and thread with `in_parallel`.
Floating-point operations keep their written order, so a result is the same on every machine.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable
from typing import Any

import numba
from numba.core.caching import FunctionCache

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_INNER: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}
_INLINED: dict[str, Any] = _INNER | {"forceinline": True}


@functools.cache
def _last_edit(module: str) -> float:
    """Of a module of this package, or of any that it takes a function or a class from."""
    names = vars(sys.modules[module])
    homes = {getattr(value, "__module__", None) for value in list(names.values()) if callable(value)} - {module}
    used = (_last_edit(home) for home in homes if isinstance(home, str) and home.startswith("inr."))
    return max([os.stat(names["__file__"]).st_mtime, *used])


@functools.cache
def _announce() -> None:
    print("inr: compiling for this machine; this takes some seconds, and only the first time", file=sys.stderr)


class _Cache(FunctionCache):
    """numba's own cache misses edits to inlined functions, and never matches a closure over other compiled ones."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = _last_edit(function.__module__)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return signature, codegen.magic_tuple()

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba would first load all its own implementations, which only compiling needs and which takes 0.35 s.
        compiled = None
        with self._guard_against_spurious_io_errors():
            compiled = self._load_overload(signature, context)
        if compiled is None:
            _announce()
        return compiled


def jit(function: Callable[..., Any], variant: str = "") -> Any:
    """Compile an entry point on first use and keep it on disk. Closures of one function need a `variant` each."""
    function.__qualname__ += variant
    compiled: Any = numba.njit(**_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # With no writable cache folder, each process compiles anew.
        compiled._cache = _Cache(function)
    return compiled


def inline(function: Callable[..., Any]) -> Any:
    """A small function for compiled code alone, always expanded in its caller."""
    return numba.njit(**_INLINED)(function)


def routine(function: Callable[..., Any]) -> Any:
    """A larger function for compiled code alone."""
    return numba.njit(**_INNER)(function)
