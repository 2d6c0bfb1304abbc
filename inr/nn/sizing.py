"""Fitting a model's one free size to a budget of parameters."""

from __future__ import annotations

import bisect
from collections.abc import Callable

from inr.errors import InrError
from inr.export.architectures import Architecture


def largest_within(family: Callable[[int], Architecture], params: int, most: int = 1 << 30) -> Architecture:
    """The largest of `family(1)` to `family(most)`, which never shrink, with at most `params` parameters."""
    size = bisect.bisect_right(range(1, most + 1), params, key=lambda n: family(n).parameters)
    if not size:
        least = family(1)
        raise InrError(
            f"this {least.kind} model needs {least.parameters:,} parameters, not {params:,}; "
            "raise params, or make the model smaller"
        )
    return family(size)
