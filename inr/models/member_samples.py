"""The samples of a collection's member, from which it is trained or encoded."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from inr.errors import InrError
from inr.models.frame import Frame
from inr.signals.grid import Grid, GridInfo
from inr.signals.shape import Shape

_GRID_SAMPLES = 1 << 16
_SHAPE_SAMPLES = 1 << 15
_CLOUD_SAMPLES = 1 << 11
_OFFSETS = 0.004, 0.015, 0.05, 0.2
"""In sides of the box: the deviations of a shape's samples from its surface."""
DISTANCE_UNIT = 0.1
"""In sides of the box: the distance at which the model's value is one."""
_NEAR = 0.2
"""In those units: the distance at which a sample's error counts a half."""
_SHARED = 1 << 10


class Samples(NamedTuple):
    points: np.ndarray
    """(N, D), in the unit cube."""
    values: np.ndarray
    """(N, C), normalised; NaN where they are missing."""
    place: np.ndarray
    """A shape's box, as in its code."""

    def shared(self) -> tuple[np.ndarray, np.ndarray]:
        """About a thousand of the points, which are the same for all members, and their values as one vector."""
        stride = -(-self.values.size // _SHARED) if not len(self.place) else _SHAPE_SAMPLES // _SHARED
        return self.points[::stride], self.values[::stride].ravel()

    def weights(self) -> np.ndarray:
        """Of each value's error."""
        return np.isfinite(self.values) / (1 + np.abs(self.values) / _NEAR if len(self.place) else 1)


def check_alike(name: str, signal: Any, info: GridInfo | None, others: str) -> None:
    """Refuse a member that is no shape where `info` is None, or else has other sizes, axes or another type."""

    def described(info: GridInfo | None) -> str:
        if info is None:
            return "a shape"
        dtype = "floats" if info.physical_dtype.kind == "f" else info.dtype
        return f"{' x '.join(map(str, info.shape))} ({info.coordinates}) with {info.channels} channels of {dtype}"

    own = described(getattr(signal, "info", None)) if isinstance(signal, Grid | Shape) else "a table"
    if own != described(info):
        raise InrError(f"{name} is {own}, but {others} is {described(info)}; a collection's members must be alike")
    if isinstance(signal, Grid) and signal.info.labels:
        raise InrError(f"{name} holds labels, which a collection would blend; give each label as a channel")
    if isinstance(signal, Grid) and not np.isfinite(grid_samples(signal)).any(axis=0).all():
        raise InrError(f"{name} has a channel with no valid sample")


@functools.lru_cache(maxsize=4)
def sample_indices(shape: Sequence[int]) -> tuple[np.ndarray, ...]:
    """The samples that are used of each grid, in random order."""
    count = math.prod(shape)
    return np.unravel_index(np.random.default_rng(0).choice(count, min(count, _GRID_SAMPLES), replace=False), shape)


@functools.lru_cache(maxsize=4)
def sample_points(shape: Sequence[int]) -> np.ndarray:
    return np.column_stack(sample_indices(shape)) / np.maximum(np.subtract(shape, 1), 1)


def grid_samples(grid: Grid) -> np.ndarray:
    """The physical values at `sample_indices`, (N, C), with NaN for those that are missing."""
    stored = grid.samples[sample_indices(grid.info.shape)]
    is_valid = np.isfinite(stored) & ~grid.info.is_nodata(stored)
    return np.where(is_valid, grid.info.physical(stored).astype(float), np.nan)


def shape_frame(place: np.ndarray, unit: str | None = None) -> Frame:
    side = np.exp(place[3:])
    return Frame(place[:3] + [[-0.5], [0.5]] * side, np.zeros(1), DISTANCE_UNIT * side, is_shape=True, length_unit=unit)


def place_of(shape: Shape) -> np.ndarray:
    return np.append(shape.box.mean(axis=0), np.log(np.ptp(shape.box, axis=0).max()))


def shape_samples(shape: Shape) -> Samples:
    """Exact distances of a whole shape, mostly near its surface. Every 16th point is the same for all shapes."""
    from inr.geometry.solid import Solid

    solid, rng, frame = Solid(shape), np.random.default_rng(0), shape_frame(place := place_of(shape))
    units = (solid.sample_surface(_SHAPE_SAMPLES, rng)[0] - frame.bounds[0]) / frame.extent
    units += rng.standard_normal(units.shape) * rng.choice(_OFFSETS, (len(units), 1))
    units = rng.permutation(units.clip(0, 1))
    units[::16] = np.random.default_rng(0).random(units[::16].shape)
    return Samples(units, solid.signed_distance(frame.bounds[0] + units * frame.extent)[:, None] / frame.scale, place)


def cloud_samples(cloud: Shape) -> Samples:
    """What a part of a surface tells: the distance is zero on it and, if it has normals, ±ε beside it."""
    frame, rng = shape_frame(place := place_of(cloud)), np.random.default_rng(0)
    rows = rng.permutation(len(cloud.vertices))[np.arange(_CLOUD_SAMPLES) % len(cloud.vertices)]
    offsets = rng.standard_normal((len(rows), 1)) * _OFFSETS[0] * (cloud.normals is not None)
    units = (cloud.vertices[rows] - frame.bounds[0]) / frame.extent
    units += 0 if cloud.normals is None else offsets * cloud.normals[rows]
    return Samples(units, offsets / DISTANCE_UNIT, place)
