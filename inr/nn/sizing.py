"""Fitting a model's one free size to a budget of parameters."""

from __future__ import annotations

import bisect
from collections.abc import Callable

from inr.errors import InrError


def largest_within(count: Callable[[int], int], params: int, name: str, most: int = 1 << 30) -> int:
    """The largest size from 1 to `most` whose `count` of parameters, which never falls, is at most `params`."""
    size = bisect.bisect_right(range(1, most + 1), params, key=count)
    if not size:
        raise InrError(f"params is {params}, but {name} needs at least {count(1)}; raise it, or make the model smaller")
    return size
