"""The bilateral filter, which takes ringing and patch borders out of a grid's decoded values.

With d the difference from a sample to its neighbour at the offset ±o, the sample changes by

    Σ over o and ±  d · (a[o] · w + b[o]),      w = 1 / (1 + |d|² / t²).

So a small difference, which is probably noise of the quantiser, can be smoothed while an edge is kept. |d| is taken
over all the channels of a colour picture, and otherwise over one. The change is linear in the weights a and b, so least
squares finds them, and the file carries them.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from inr.codec.patches.transforms import Array, Pointer
from inr.models.frame import MOST_COLOURS, Frame
from inr.runtime.compiling import inline, jit
from inr.runtime.lanes import LANES, at, fma, larger, largest, load, smaller, splat, stack_floats, store, store_some

_HALO = 2
_SHORTEST = 8
MOST_PAIRS = 12
QUANTUM = 2.0**-7
"""What one integer of a weight is worth."""
WIDTH_UNIT = 2.0**-6
"""Of t, in steps of the fine level."""
COLOURS = MOST_COLOURS * LANES
_REACH = {0: 0, 1: 2, 2: 3, 3: 2, 4: 1}
"""By the number of axes that have a halo: the largest sum of an offset's magnitudes."""

Numbers = tuple[np.float32, ...]
Group = tuple[Numbers, Any, Any]


@functools.cache
def offsets(shape: tuple[int, ...]) -> np.ndarray:
    """(pairs, D): one of each two opposite offsets, the nearest first, for a grid of `shape` in lane order."""
    reach = _REACH[int(np.count_nonzero(halos(shape)))]
    each = [o for o in itertools.product(*(range(-n, n + 1) for n in halos(shape))) if 0 < sum(map(abs, o)) <= reach]
    forward = sorted((o for o in each if o > (0,) * len(o)), key=lambda o: sum(map(abs, o)))
    return np.array(forward, np.int64).reshape(-1, len(shape))


def halos(shape: Sequence[int]) -> tuple[int, ...]:
    """How far the filter reaches along each axis. Along a short one, a halo would multiply the memory."""
    return tuple(_HALO if n >= _SHORTEST else 0 for n in shape)


@dataclass(frozen=True, eq=False)
class Bilateral:
    shape: tuple[int, ...]
    """The grid's, in lane order."""
    width: int
    """t, in `WIDTH_UNIT`s."""
    integers: np.ndarray
    """(C, 2, pairs): a and b in `QUANTUM`s, for the `offsets`."""

    def apply(self, frame: Frame, steps: np.ndarray, padded: np.ndarray) -> np.ndarray:
        """The filtered values, (C, ...), of a slab from `synthesise_slabs` with the `halos`."""
        weights, own = (self.integers * QUANTUM).astype(np.float32), inner(self.shape, padded)
        out, place = np.empty(own.shape, np.float32), geometry(self.shape, padded)
        for group, numbers in groups(frame, steps, self.width):
            if weights[group].any():
                _filter(padded[group].reshape(-1), place, numbers, weights[group], out[group].reshape(-1))
            else:
                out[group] = own[group]
        return out


def inner(shape: tuple[int, ...], padded: np.ndarray) -> np.ndarray:
    """A slab without its `halos`."""
    return padded[:, *(slice(halo, n - halo) for halo, n in zip(halos(shape), padded.shape[1:]))]


def geometry(shape: tuple[int, ...], padded: np.ndarray) -> tuple[np.ndarray, int, np.ndarray, int]:
    """In one flat channel of a slab: where each line starts, its length, the `offsets`, and how many are nearest."""
    *sides, length = inner(shape, padded).shape[1:]
    strides = np.array([math.prod(padded.shape[d + 2 :]) for d in range(len(shape))])
    starts = np.array([strides @ halos(shape)])
    for n, stride in zip(sides, strides):
        starts = np.add.outer(starts, stride * np.arange(n)).ravel()
    return starts, length, offsets(shape) @ strides, int(np.count_nonzero(halos(shape)))


def groups(frame: Frame, steps: np.ndarray, width: int) -> list[tuple[slice, Group]]:
    """The channels that share a w, each with its 1 / t², and the limits to which the filter's inputs are clipped."""
    limits = np.outer([-np.inf, np.inf], np.ones(frame.channels))
    with np.errstate(all="ignore"):
        if frame.mixing is None and frame.knee is None and frame.limits is not None:
            limits = (frame.limits - frame.offset) / frame.scale
        low, high = limits.astype(np.float32)
        gains = (1 / np.square(steps.astype(np.float64) * (width * WIDTH_UNIT))).astype(np.float32)
    size = frame.channels if frame.mixing is not None and frame.channels <= MOST_COLOURS else 1
    return [(slice(c, c + size), (tuple(gains[c : c + size]), low[c], high[c])) for c in range(0, len(gains), size)]


@inline
def _clipped(values: Pointer, place: int, gains: Numbers, low: float, high: float) -> Any:
    return smaller(larger(load(values, place), low), high) if len(gains) == 1 else load(values, place)


@inline
def varies(here: Pointer, plane: int, taps: Array, nearest: int, numbers: Group, centres: Pointer) -> Any:
    """1 where the first channel differs from that of a nearest neighbour. Elsewhere nothing changes.

    Also puts each channel's own clipped values in `centres`.
    """
    for c in range(len(numbers[0])):
        store(centres, c * LANES, _clipped(here, c * plane, *numbers))
    most = splat(0.0)
    for d in range(nearest):
        for tap in (taps[d], -taps[d]):
            most = larger(most, abs(_clipped(here, tap, *numbers) - load(centres, 0)))
    return most > 0


@inline
def neighbour(there: Pointer, plane: int, numbers: Group, centres: Pointer, differences: Pointer) -> Any:
    """Put d for each channel in `differences`, and return w."""
    gains, denominator = numbers[0], splat(1.0)
    for c in range(len(gains)):
        d = _clipped(there, c * plane, *numbers) - load(centres, c * LANES)
        store(differences, c * LANES, d)
        denominator = fma(d * gains[c], d, denominator)
    return 1 / denominator


@jit
def _filter(values: Array, place: tuple, numbers: Group, weights: Array, out: Array) -> None:
    """`place` is from `geometry`. Reads up to 15 numbers past the end of `values`."""
    centres, differences, changes = stack_floats(COLOURS), stack_floats(COLOURS), stack_floats(COLOURS)
    (starts, length, taps, nearest), gains = place, numbers[0]
    plane = len(values) // len(gains)
    for line in range(len(starts)):
        for x in range(0, length, LANES):
            here = at(values, starts[line] + x)
            mask = varies(here, plane, taps, nearest, numbers, centres)
            for c in range(len(gains)):
                store(changes, c * LANES, splat(0.0))
            for k in range(len(taps) if largest(mask) else 0):
                for tap in (taps[k], -taps[k]):
                    w = neighbour(at(here, tap), plane, numbers, centres, differences)
                    for c in range(len(gains)):
                        weight = fma(w, weights[c, 0, k], weights[c, 1, k])
                        store(changes, c * LANES, fma(load(differences, c * LANES), weight, load(changes, c * LANES)))
            for c in range(len(gains)):
                filtered = fma(load(changes, c * LANES), mask, load(here, c * plane))
                store_some(out, (c * len(starts) + line) * length + x, filtered, length - x)
