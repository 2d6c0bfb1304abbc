"""Where a default bound must be tighter: in a region that is much quieter than the rest, and along a running total.

A sample of depth k is kept within the bound over 4^k. The noise of a window is its largest second difference over
2√6, which is about σ for white noise. A sample takes the depth of the quietest window that holds it. The windows are
lines along each axis, and small squares in each pair of axes, so any slice and any region of 4 x 4 samples has its own.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

REFINEMENT = 4
DEEPEST = 10
EXACT = 255
"""The depth of a sample that no bound suits."""
LINE = 16
_SHORTEST_LINE = 10
"""Noise itself is often quiet along a shorter one."""
_SQUARE = 4
_QUIETER = 3
"""A window is quiet if the bound is this many times its noise."""
_LEAST_STEP_SHARE = 1 / 64
"""Of the step between neighbours: the least that counts as noise, for data that has none."""
_STEP_SHARE = 1 / 3
"""Of a running total's step: the error of its two ends, so that it keeps its sign."""
_BY_EXPONENT = np.array([EXACT, *(min(n // 2 + 1, DEEPEST) if n > 0 else 0 for n in range(126, -128, -1)), EXACT], "u1")
"""By the exponent of `_QUIETER` times the noise over the bound, 127 - n: a depth that leaves 0.4 to 1.5 noises."""


def depths(values: np.ndarray, allowed: np.ndarray | float, ordered_axes: Sequence[int]) -> np.ndarray:
    """uint8, for one channel's samples, with NaN where they are missing, whose errors may be `allowed` elsewhere."""
    found, inner = np.zeros(values.shape, np.uint8), {}
    with np.errstate(all="ignore"):
        gains = np.broadcast_to(np.asarray(1 / allowed, values.dtype), values.shape)
        for axis in range(values.ndim):
            steps = np.diff(values, axis=axis)
            if axis in ordered_axes:
                for ends in (slice(-1), slice(1, None)):
                    side = _along(found, axis, ends)
                    np.maximum(side, _order_depths(np.abs(steps) * _along(gains, axis, ends)), out=side)
            if values.shape[axis] >= _SQUARE:
                inner[axis] = _noise_depths(steps, _along(gains, axis, slice(1, -1)), axis)
    lines = [{axis: min(LINE, values.shape[axis])} for axis in inner if values.shape[axis] >= _SHORTEST_LINE]
    for sides in (*lines, *(dict.fromkeys(pair, _SQUARE) for pair in itertools.combinations(inner, 2))):
        # A line of n samples has n - 2 second differences.
        parts = [_slid(np.minimum, inner[axis], sides | {axis: sides[axis] - 2}) for axis in sides]
        windows = functools.reduce(np.minimum, parts)
        windows *= windows != EXACT  # A constant or missing window has no detail to keep.
        if windows.any():
            padding = [(sides.get(axis, 1) - 1,) * 2 for axis in range(values.ndim)]
            np.maximum(found, _slid(np.maximum, np.pad(windows, padding), sides), out=found)
    return found


def _noise_depths(steps: np.ndarray, gains: np.ndarray, axis: int) -> np.ndarray:
    """At each inner sample: the depth that its own second difference asks for; EXACT if that is zero or missing."""
    before = _along(steps, axis, slice(-1))
    noise = np.abs(_along(steps, axis, slice(1, None)) - before)
    np.maximum(noise, np.abs(before) * (2 * math.sqrt(6) * _LEAST_STEP_SHARE), out=noise)
    noise *= gains
    noise *= _QUIETER / (2 * math.sqrt(6))
    # The exponent of a float32 is a quick logarithm.
    return _BY_EXPONENT.take((noise.astype(np.float32, copy=False).view(np.uint32) >> 23).astype(np.uint8))


def _order_depths(steps: np.ndarray) -> np.ndarray:
    """`steps` are over the bound. Equal neighbours must stay equal."""
    needed = np.nan_to_num(np.ceil(-np.log2(_STEP_SHARE * steps) / math.log2(REFINEMENT)))
    return np.where(needed > DEEPEST, EXACT, np.maximum(needed, 0)).astype(np.uint8)


def _slid(reduce: np.ufunc, array: np.ndarray, sides: dict[int, int]) -> np.ndarray:
    """The minimum or maximum of each whole window with these sides, by doubling its width."""
    for axis, side in sides.items():
        width = 1
        while (shift := min(width, side - width)) > 0:
            array = reduce(_along(array, axis, slice(-shift)), _along(array, axis, slice(shift, None)))
            width += shift
    return array


def _along(array: np.ndarray, axis: int, part: slice) -> np.ndarray:
    return array[(slice(None),) * axis + (part,)]
