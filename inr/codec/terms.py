"""Codes a term: a whole number of half steps, its scale, times the product of its integer factors made unit length.

A factor's length is close to the scale, so the energy that its earlier entries leave tells how large the rest can be.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from inr.codec.coder import Coder, Contexts, code_bit, code_count, code_header, grade, is_reading, log2, sign_of
from inr.runtime.compiling import inline, routine

TERM_CONTEXTS = Contexts()
_SCALE = TERM_CONTEXTS.family(2 * 32)
_SCALE_PLACE = TERM_CONTEXTS.family(8)
_SIZE = TERM_CONTEXTS.family(48)
_ENERGY = TERM_CONTEXTS.family(20 * 8)
_RECENT = TERM_CONTEXTS.family(4 * 4 * 6)
_SHARE = TERM_CONTEXTS.family(16 * 12)
_SIGN = TERM_CONTEXTS.family(27)


@inline
def _root(x: int) -> int:
    """The square root of x >= 0, to a quarter or better."""
    half = log2(x | 1) >> 1
    return (x >> half) + (1 << half) >> 1


@routine
def code_scale(coder: Coder, scale: int, before: int, place: int, likely: int) -> int:
    """A patch's scales fall, so each is coded down from the one `before`, the first as it is, near `likely`."""
    near = _SCALE_PLACE + grade(place, 7)
    if place == 0:
        return code_header(coder, scale, 16 * likely, _SCALE + grade(likely, 31), near)
    fall = code_header(coder, before - scale, 12 * before // (place + 1), _SCALE + 32 + grade(before, 31), near)
    return max(before - fall, 0)


@routine
def code_factor(coder: Coder, factor: Any, earlier: Any, place: int, width: int, scale: int, signed: bool) -> bool:
    """`factor` and `earlier`, the same factor of the term before unless `place` is 0, point to whole float32 numbers.

    Unless it is `signed`, its first entry that is not zero is positive. Returns whether it has such an entry.
    """
    energy = scale * scale >> 2
    average, last, second, seen = 16 * _root(energy // min(width, 16)), 0, 0, False
    for i in range(width):
        room = max(energy, 0)
        above = np.int64(earlier[i]) if place else 0
        share = _root(min(room, 1 << 54) * 256 // (width - i))
        expected = min((4 * average + 16 * (2 * abs(last) + abs(second)) + share) >> 3, 16 * _root(room) + 16)
        contexts = (
            _SIZE + grade(expected, 47),
            _ENERGY + 8 * grade(max(energy + 2, 0), 19) + grade(i, 7),
            _RECENT + 24 * min(abs(last), 3) + 6 * min(abs(second), 3) + (1 + grade(abs(above), 4) if place else 0),
            _SHARE + 12 * grade(share, 15) + grade(expected >> 1, 11),
        )
        value = code_count(coder, np.int64(abs(factor[i])), expected, contexts)
        if value and (seen or signed):
            pattern = _SIGN + 9 * sign_of(last) + 3 * sign_of(second) + sign_of(above)
            value = -value if code_bit(coder, factor[i] < 0, (pattern,), min(i, 3)) else value
        if is_reading(coder):
            factor[i] = value
        seen |= value != 0
        energy = max(energy - value * value, -4)
        average += (16 * abs(value) - average) >> 2
        last, second = value, last
    return seen
