"""A full tensor-product cubic spline of any number of axes: its coefficients, its queries, and its terms."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from inr.kernels.cardinal import solve_along
from inr.kernels.orders import up_to
from inr.runtime.memory import require_memory
from inr.signals.boxes import Box, whole_box
from inr.signals.filling import fill_missing
from inr.splines.basis import span_weights
from inr.splines.lattice import Lattice
from inr.splines.level import Level

_DEGREE = 3
_NUMBERS_AT_ONCE = 1 << 20
_NEGLIGIBLE = 1e-7
"""A coefficient that gets no term."""


def natural_coefficients(values: np.ndarray, axes: Iterable[int]) -> np.ndarray:
    """Of the natural spline through N samples along each of `axes`: N + 2, or 4 equal ones for a single sample."""
    for axis in axes:
        values = np.array(values, order="C")
        solve_along(values, axis)
        ends = [(0, 0)] * axis + [(1, 1 if values.shape[axis] > 1 else 2)] + [(0, 0)] * (values.ndim - axis - 1)
        values = np.pad(values, ends, "reflect", reflect_type="odd")
    return values


class WholeCoefficients:
    """`Coefficients` for more than four axes. A chunk with its margins would be most of such a grid, so the first
    query solves all of it."""

    def __init__(self, shape: Sequence[int], channels: int, dtype: type, read: Callable[[Box], np.ndarray]) -> None:
        self.shape = tuple(shape)
        self.sizes = tuple(max(n + 2, _DEGREE + 1) for n in shape)
        self._bytes = math.prod(self.sizes) * channels * np.dtype(dtype).itemsize
        self._read = read

    def within(self, box: Box) -> np.ndarray:
        return self._whole[box]

    def derivatives(self, points: np.ndarray, highest: int, offset: np.ndarray, scale: np.ndarray) -> np.ndarray:
        dims, taps = len(self.shape), _DEGREE + 1
        orders = up_to(dims, highest)
        blocks = np.lib.stride_tricks.sliding_window_view(self._whole, (taps,) * dims, tuple(range(dims)))
        out = np.empty((len(points), len(orders), len(scale)))
        step = max(1, _NUMBERS_AT_ONCE // (taps**dims * len(scale)))
        for start in range(0, len(points), step):
            part = points[start : start + step].T
            splines = [[_splines(x, n, order) for order in range(highest + 1)] for x, n in zip(part, self.shape)]
            # The derivatives that agree along the last axes share those sums.
            sums: dict[tuple[int, ...], Any] = {(): blocks[tuple(along[0][0] for along in splines)]}
            for axis in reversed(range(dims)):
                sums = {
                    tail: sums[tail[1:]].reshape(part.shape[1], -1, taps) @ splines[axis][tail[0]][1][:, :, None]
                    for tail in {order[axis:] for order in orders}
                }
            out[start : start + step] = np.stack([sums[order][..., 0] for order in orders], axis=1) * scale
        out[:, 0] += offset
        return out

    @functools.cached_property
    def _whole(self) -> np.ndarray:
        require_memory(3 * self._bytes, "interpolating the samples")
        values = np.array(self._read(whole_box(self.shape)))
        for plane in np.moveaxis(values, -1, 0):
            fill_missing(plane, np.isnan(plane))
        return natural_coefficients(values, range(len(self.shape)))


def _splines(x: np.ndarray, samples: int, order: int) -> tuple[np.ndarray, np.ndarray]:
    """`span_weights` at indices that are clamped to an axis. Beyond its ends a derivative is zero."""
    inside = np.clip(np.nan_to_num(x), 0, samples - 1)
    first, weights = span_weights(inside, max(samples - 1, 1), _DEGREE, order)
    return first, weights * (inside == x)[:, None] if order else weights


def as_level(coefficients: np.ndarray) -> Level:
    """A level with these coefficients, (..., C), in small patches.

    With few channels a term is one channel of a patch's row along the last axis. With many it is all the channels of
    one coefficient, so that the size stays linear in them.
    """
    *sizes, channels = coefficients.shape
    dims, side = len(sizes), 8 if len(sizes) <= 2 else 4
    lattice = Lattice.uniform([size - _DEGREE for size in sizes], _DEGREE, side)
    padding = [(0, count * width - size) for count, width, size in zip(lattice.patches, lattice.sides, sizes)]
    split = np.pad(coefficients, [*padding, (0, 0)]).reshape(*np.ravel([lattice.patches, lattice.sides], "F"), channels)
    by_patch = split.transpose(*range(0, 2 * dims, 2), *range(1, 2 * dims, 2), -1)
    by_rows = channels <= side
    vectors = by_patch.swapaxes(-1, -2) if by_rows else by_patch
    is_term = (np.abs(vectors) > _NEGLIGIBLE).any(axis=-1)
    count = np.count_nonzero(is_term)
    require_memory(count * (8 * (sum(lattice.sides) + channels) + 16 * dims), "turning the grid into terms")

    index, terms = np.nonzero(is_term), np.arange(count)
    factors = np.zeros((sum(lattice.sides), count), np.float32)
    for d in range(dims - by_rows):
        factors[lattice.rows(d).start + index[dims + d], terms] = 1
    if by_rows:
        weights = np.zeros((channels, count), np.float32)
        factors[lattice.rows(dims - 1)] = vectors[index].T
        weights[index[-1], terms] = 1
    else:
        weights = np.ascontiguousarray(vectors[index].T)
    starts = np.append(0, is_term.reshape(int(np.prod(lattice.patches)), -1).sum(axis=1).cumsum())
    return Level(lattice, starts, factors, weights)
