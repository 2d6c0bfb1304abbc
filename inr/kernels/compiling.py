"""How this package's loops are compiled and cached.

Compiled functions allocate nothing and hold no GIL: callers pass every array in, and thread with `in_parallel`.
Floating-point operations keep their written order, so a result is the same on every machine.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


@functools.cache
def _sources_stamp() -> int:
    sources = Path(__file__).parents[1].glob("*/*.py")
    return max(
        (path.stat().st_mtime_ns for path in sources if b"inr.kernels.compiling" in path.read_bytes()), default=0
    )


class _Cache(FunctionCache):
    """numba's own cache notices edits to a function's file, but not to the files of the functions that it inlines."""

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return super()._index_key(signature, codegen), _sources_stamp()


def jit(function: Callable[..., Any], variant: str = "") -> Any:
    """Compile an entry point on first use and keep it on disk. Closures of one function need a `variant` each."""
    function.__qualname__ += variant
    compiled: Any = numba.njit(**_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # With no writable cache folder, each process compiles anew.
        compiled._cache = _Cache(function)
    return compiled


def inline(function: Callable[..., Any]) -> Any:
    """A small function for compiled code alone, always expanded in its caller."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)


def routine(function: Callable[..., Any]) -> Any:
    """A larger function for compiled code alone."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)
