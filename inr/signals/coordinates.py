"""The coordinate variables of a labelled array, as NetCDF and xarray have them: latitudes, times, names of bands."""

from __future__ import annotations

import base64
import functools
import math
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

MAX_BYTES = 1 << 28
"""Of all of a grid's coordinate variables."""
LONGITUDE = r"degrees?_?e(ast)?"
"""Its units, in lower case."""

_DTYPE = re.compile(r"\|[biu]1|<[iuf][248]|<U[1-9]\d{0,3}")
_MAX_DIMENSIONS = 10
_SMOOTH_SIDE = 8
_ORDERS = (2, 1, 3, 4, 5)
_EVEN = 1e-3
"""Values are evenly spaced if they are within this share of a step of a straight line, or within their rounding."""


@dataclass(frozen=True)
class Coordinate:
    """An array along some of the grid's named dimensions, or none. Cell bounds have one more, of their own."""

    name: str
    dimensions: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: str
    data: bytes = field(repr=False)
    order: int = field(default=2, compare=False)
    """Of the differences that it is stored as."""

    @staticmethod
    def of(name: str, dimensions: Sequence[str], values: np.ndarray) -> Coordinate:
        values = values.astype(values.dtype.newbyteorder("<"), copy=False)
        return Coordinate(name, tuple(dimensions), values.shape, values.dtype.str, values.tobytes())

    @property
    def values(self) -> np.ndarray:
        return np.frombuffer(self.data, self.dtype).reshape(self.shape)

    def compacted(self) -> Coordinate:
        """With the order that suits it, judged from its middle: a smooth grid in float64 gains from a high one."""
        if len(self.shape) < 2 or min(self.shape[:2]) < _SMOOTH_SIDE:
            return self
        middle = Coordinate.of("", "", self.values[tuple(slice(max(n // 2 - 64, 0), n // 2 + 64) for n in self.shape)])
        return replace(self, order=min(_ORDERS, key=lambda order: len(replace(middle, order=order).packed[4])))

    @functools.cached_property
    def packed(self) -> list[Any]:
        """For JSON. The values are stored as differences of their bits, which are near zero for smooth ones."""
        width = _word_width(self.dtype)
        shape, order, axes = _differencing(self.shape, self.dtype)
        differences = np.frombuffer(self.data, f"<i{width}").reshape(shape).transpose(order)
        for axis in axes * self.order:
            differences = np.diff(differences, axis=axis, prepend=differences.dtype.type(0))
        differences = differences.ravel()
        folded = (differences << 1) ^ (differences >> (8 * width - 1))
        planes = folded.astype(f"<i{width}").view(np.uint8).reshape(-1, width).T
        text = base64.b64encode(zlib.compress(planes.tobytes(), wbits=-15)).decode()
        return [self.name, self.dimensions, self.shape, self.dtype, text, *[self.order] * (self.order != 2)]

    def step_and_origin(self) -> tuple[float, float] | None:
        """Of a vector of evenly spaced numbers. A single number has the step 1."""
        values = self.values
        if values.ndim != 1 or values.dtype.kind not in "iuf" or not (np.abs(values) < 1e30).all():
            return None
        first, last = float(values[0]), float(values[-1])
        step = (last - first) / (len(values) - 1) if len(values) > 1 else 1.0
        tolerance = _EVEN * abs(step) + (np.spacing(np.abs(values).max()) if values.dtype.kind == "f" else 0)
        is_even = step and np.abs(values - np.linspace(first, last, len(values))).max() <= tolerance
        return (step, first) if is_even else None

    def at(self, indices: Mapping[str, np.ndarray], own: Sequence[str], units: str | None) -> Coordinate | None:
        """At fractional `indices` along some dimensions, by linear interpolation; None if that would mean nothing, as
        for text or cell bounds. `own` are the grid's dimensions."""
        values, is_longitude = self.values, re.fullmatch(LONGITUDE, (units or "").lower())
        for axis, dimension in enumerate(self.dimensions):
            if (wanted := indices.get(dimension)) is None:
                continue
            if len(wanted) and np.array_equal(wanted, np.arange(len(wanted)) + round(wanted[0])):
                values = values.take(wanted.astype(np.int64), axis)
            elif values.dtype.kind in "iuf" and set(self.dimensions) <= set(own):
                from scipy.interpolate import make_interp_spline

                values = np.unwrap(values, axis=axis, period=360) if is_longitude else values
                degree = min(1, values.shape[axis] - 1)  # Beyond the ends, a line is extrapolated.
                line = make_interp_spline(range(values.shape[axis]), values, degree, axis=axis, check_finite=False)
                values = line(wanted)
            else:
                return None
        return Coordinate.of(self.name, self.dimensions, values)


def unpacked(entries: Any) -> tuple[Coordinate, ...]:
    """From the `packed` form of each. Raises ValueError, TypeError or zlib.error for anything else."""
    coordinates, left = [], MAX_BYTES
    for name, dimensions, shape, dtype, text, *rest in entries:
        (times,) = rest or [2]
        is_shape = len(shape) <= _MAX_DIMENSIONS and all(type(n) is int and n >= 1 for n in shape)
        if not (is_shape and _DTYPE.fullmatch(dtype) and times in _ORDERS):
            raise ValueError("a coordinate's type or shape")
        size, width = math.prod(shape) * np.dtype(dtype).itemsize, _word_width(dtype)
        if (left := left - size) < 0:
            raise ValueError("a coordinate's size")
        planes = np.frombuffer(zlib.decompressobj(wbits=-15).decompress(base64.b64decode(text), size), np.uint8)
        folded = np.ascontiguousarray(planes.reshape(width, size // width).T).view(f"<u{width}").ravel()
        sides, order, axes = _differencing(shape, dtype)
        words = ((folded >> 1) ^ -(folded & 1)).reshape([sides[axis] for axis in order])
        for axis in axes * times:
            words = words.cumsum(axis, folded.dtype)
        words = words.transpose(np.argsort(order))
        coordinates.append(Coordinate(name, tuple(dimensions), tuple(shape), dtype, words.tobytes(), times))
    return tuple(coordinates)


def are_consistent(coordinates: Sequence[Coordinate], sizes: Mapping[str, int]) -> bool:
    """Whether their names differ, and they agree with each other and with the grid's `sizes` on each dimension."""
    sizes = dict(sizes)
    return len({each.name for each in coordinates}) == len(coordinates) and all(
        len(set(each.dimensions)) == len(each.dimensions) == len(each.shape) <= _MAX_DIMENSIONS
        and _DTYPE.fullmatch(each.dtype)
        and all(sizes.setdefault(dimension, n) == n for dimension, n in zip(each.dimensions, each.shape))
        for each in coordinates
    )


def _differencing(shape: Sequence[int], dtype: str) -> tuple[list[int], list[int], list[int]]:
    """The shape of the words, their axes from the shortest to the longest, and which of those are differenced."""
    sides = [math.prod(shape) * np.dtype(dtype).itemsize // 4] if "U" in dtype else list(shape) or [1]
    order = sorted(range(len(sides)), key=sides.__getitem__)
    return sides, order, [-1, -2] if len(sides) > 1 and sides[order[-2]] >= _SMOOTH_SIDE else [-1]


def _word_width(dtype: str) -> int:
    return 4 if "U" in dtype else np.dtype(dtype).itemsize
