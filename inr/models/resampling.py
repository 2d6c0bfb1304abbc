"""A region of a grid at any scale, in slabs."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from inr.errors import InrError
from inr.kernels.cardinal import filter_along
from inr.models.frame import Frame
from inr.models.interpolation import Interpolant
from inr.models.model import Model, Overlay
from inr.signals.boxes import Box, box_shape
from inr.signals.grid import MAX_SAMPLES, GridInfo

Region = Sequence[Any]
"""For each axis a `slice`, a (start, stop) pair or None. A missing start or stop is that end of the axis."""
Scale = float | Sequence[float]

SLAB_SAMPLES = 1 << 26


class Sampled(Protocol):
    """What resampling needs of a grid's record."""

    frame: Frame
    overlays: list[Overlay]

    @property
    def model(self) -> Model: ...

    @property
    def interpolant(self) -> Interpolant | None: ...

    def read(self, box: Box) -> np.ndarray: ...


def region_box(region: Region | None, shape: Sequence[int]) -> Box:
    region = [None] * len(shape) if region is None else region
    if isinstance(region, slice | numbers.Number) or len(region) != len(shape):
        raise InrError(f"the region needs one start and stop for each of the {len(shape)} axes")
    box = []
    for axis, (interval, size) in enumerate(zip(region, shape)):
        is_slice = isinstance(interval, slice) and interval.step in (None, 1)
        ends: Any = (interval.start, interval.stop) if is_slice else (None, None) if interval is None else interval
        if np.shape(ends) != (2,):
            raise InrError(f"the region along axis {axis} is {interval!r}: give a start and a stop")
        start, stop = (0 if ends[0] is None else ends[0]), (size if ends[1] is None else ends[1])
        if not (isinstance(start, numbers.Integral) and isinstance(stop, numbers.Integral)):
            raise InrError(f"the region {start}:{stop} along axis {axis} must be in whole indices")
        if not 0 <= int(start) < int(stop) <= size:
            raise InrError(f"the region {start}:{stop} along axis {axis} is empty or outside 0:{size}")
        box.append(slice(int(start), int(stop)))
    return tuple(box)


def scaled_shape(box: Box, scale: Scale) -> tuple[int, ...]:
    factors = np.atleast_1d(np.asarray(scale, dtype=float))
    if factors.shape not in ((1,), (len(box),)) or not np.all((factors > 0) & np.isfinite(factors)):
        raise InrError(f"the scale is {scale}: give one positive number, or one for each of the {len(box)} axes")
    sizes = np.maximum(1, np.floor(factors * box_shape(box) + 0.5))
    if np.log2(sizes).sum() > math.log2(MAX_SAMPLES):
        raise InrError(f"the scale {scale} gives over 2^36 samples: lower it, or give a region")
    return tuple(int(n) for n in sizes)


def slabs(field: Sampled, box: Box, shape: Sequence[int]) -> Iterator[np.ndarray]:
    """`box` cut into `shape` cells, as consecutive slabs along the first axis."""
    own = box_shape(box)
    finest = [max(sizes) for sizes in zip(own, shape)]
    step = max(1, SLAB_SAMPLES * shape[0] // (math.prod(finest) * field.frame.channels))
    for start in range(0, shape[0], step):
        stop = min(start + step, shape[0])
        if tuple(shape) == own:
            yield field.read((slice(box[0].start + start, box[0].start + stop), *box[1:]))
            continue
        cells = [np.arange(start, stop), *map(np.arange, shape[1:])]
        widths = np.divide(own, shape)
        centres = [interval.start + (n + 0.5) * width - 0.5 for interval, n, width in zip(box, cells, widths)]
        yield _resample(field, centres, widths)


def covering_slabs(model: Any, frame: Frame, info: GridInfo) -> Iterator[np.ndarray]:
    """The float32 values of a field with no grid of its own at the samples of `info`, in slabs along the first axis."""
    affine = info.affine
    first, *rest = (affine[d, -1] + affine[d, d] * np.arange(n) for d, n in enumerate(info.shape))
    step = max(1, SLAB_SAMPLES // 4 // (math.prod(info.shape[1:]) * info.channels))
    for start in range(0, len(first), step):
        values = np.moveaxis(model.values_at(frame, [first[start : start + step], *rest]), 0, -1)
        is_plain = frame.is_shape and not frame.offset[0]
        yield values * np.float32(frame.scale) if is_plain else frame.value_map(values).astype(np.float32)


def _resample(field: Sampled, centres: list[np.ndarray], widths: np.ndarray) -> np.ndarray:
    """The samples of cells with these `centres` and `widths`: the field there, low-passed along axes that shrink."""
    frame, info = field.frame, field.frame.grid
    assert info is not None
    positions = [np.clip(x, 0, size - 1) for x, size in zip(centres, info.shape)]
    nearest = [np.floor(x + 0.5).astype(np.int64) for x in positions]
    filters = {d: _low_pass(centres[d], width, info.shape[d]) for d, width in enumerate(widths) if width > 1}
    for axis, (taps, _) in filters.items():
        positions[axis] = np.arange(taps.min(), taps.max() + 1.0)
    if interpolant := field.interpolant:
        frame, values = interpolant.frame, interpolant.values_at(positions)
    else:
        values = field.model.values_at(frame, positions)
    for axis, (taps, weights) in filters.items():
        values = filter_along(values, axis + 1, (taps - taps.min()).T, weights.T)
    samples = frame.to_samples(values)
    if field.overlays or info.labels:
        _keep_nearest(field, nearest, samples)
    return samples


def _keep_nearest(field: Sampled, nearest: list[np.ndarray], samples: np.ndarray) -> None:
    """Give a cell its nearest sample where that is a label, or a value outside the limits that is not no-data."""
    info, limits = field.frame.grid, field.frame.limits
    assert info is not None and limits is not None
    own = field.read(tuple(slice(int(at[0]), int(at[-1]) + 1) for at in nearest))
    is_kept = ((own < limits[0]) | (own > limits[1])) & np.isfinite(own) & ~info.is_nodata(own)
    is_kept[..., list(info.labels or ())] = True
    if is_kept.any():
        index = np.ix_(*(at - at[0] for at in nearest))
        np.copyto(samples, own[index], where=is_kept[index])


def _low_pass(centres: np.ndarray, width: float, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The indices and weights, both (taps, cells), of Keys' cubic filter stretched over cells `width` samples wide."""
    taps = np.ceil(centres - 2 * width).astype(np.int64) + np.arange(math.ceil(4 * width))[:, None]
    t = np.abs(taps - centres) / width
    weights = np.where(t < 1, (1.5 * t - 2.5) * t**2 + 1, np.where(t < 2, ((2.5 - 0.5 * t) * t - 4) * t + 2, 0))
    weights *= (taps >= 0) & (taps < size)
    return np.clip(taps, 0, size - 1), (weights / weights.sum(0)).astype(np.float32)
