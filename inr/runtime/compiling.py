"""How this package's loops are compiled.

Compiled functions allocate nothing and hold no GIL: callers pass every array in, and thread with `in_parallel`.
Floating-point operations keep their written order, so a result is the same on every machine.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba
from numba.cpython.unsafe import numbers

from inr.runtime.kernel_cache import keep_on_disk
from inr.runtime.pipelines import EntryCompiler, InnerCompiler

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_INNER: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": InnerCompiler}
_INLINED: dict[str, Any] = _INNER | {"forceinline": True}

leading_zeros: Any = numbers.leading_zeros
"""Of an integer, in compiled code."""


def jit(function: Callable[..., Any], variant: str = "") -> Any:
    """Compile an entry point on first use and keep it on disk. Closures of one function need a `variant` each."""
    function.__qualname__ += variant
    compiled: Any = numba.njit(**_OPTIONS, pipeline_class=EntryCompiler)(function)
    keep_on_disk(compiled)
    return compiled


def inline(function: Callable[..., Any]) -> Any:
    """A small function for compiled code alone, always expanded in its caller."""
    return numba.njit(**_INLINED)(function)


def routine(function: Callable[..., Any]) -> Any:
    """A larger function for compiled code alone."""
    return numba.njit(**_INNER)(function)
