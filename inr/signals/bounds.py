"""A bound on each sample's error: the one that a user gives, or by default the noise of the data.

The noise of a block of samples, along an axis, is the RMS of its second differences over √6, which is σ for white
noise. A channel's noise is a low quantile of that over its blocks, along the axis where it is least. `quiet` tightens
that bound where a region is much quieter than the rest.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from inr.signals.grid import stored_zero
from inr.signals.statistics import GridStatistics

_BLOCK_SIDE = 8
_LEAST_BLOCK = 64
"""Samples. A block of one axis is made this long."""
_BLOCK_SAMPLES = 1 << 19
"""In all the blocks of a channel that are looked at."""
_LEAST_BLOCKS = 256
_QUIET = 0.1
"""The quantile of the blocks that stands for the noise. The others have signal too."""
_QUIETEST = 0.01
_QUIETEST_FACTOR = 4
"""The noise is at most this many times that quantile, for a small region that is much quieter than the rest."""
_LEAST_BOUND = 1e-5
"""Of the range of most samples, for data with no noise."""
_DECADES = 100
"""Values span decades if the largest is this many times the level of the dim blocks."""
_MOST_RELATIVE = 0.01
"""Also that of colours: about one level of an 8-bit display, at any exposure."""
_LEAST_RELATIVE = 1e-4
_LISTED = 3
"""Values that a guarantee names."""
_DIM, _DIM_ERROR = 0.02, 0.05
"""Of values that span decades and have one sign, all but this share keep at least this relative error."""


@dataclass(frozen=True)
class Bound:
    """|error| <= max(`absolute`, `relative` * |x|) in each channel, (C,). x is a stored value less `stored_zero`."""

    absolute: np.ndarray
    relative: np.ndarray
    knee: np.ndarray
    """Of the transform under which that bound is about the same for all samples; 0 where there is no relative one."""
    is_local: bool = False
    """Whether it is tighter in quiet regions and along running totals. That of colours follows the eye instead."""

    @property
    def transformed(self) -> np.ndarray:
        """The bound on the values that are fitted."""
        return np.where(self.knee > 0, self.relative, self.absolute)

    def scaled(self, factor: float, is_whole: bool) -> Bound:
        absolute = factor * self.absolute
        return Bound(np.floor(absolute) if is_whole else absolute, factor * self.relative, self.knee)


def absolute_bound(statistics: GridStatistics, error: float) -> Bound:
    """`error` is in physical units."""
    info, zeros = statistics.grid.info, np.zeros(statistics.grid.info.channels)
    stored = error / abs(info.slope) * (1 - 1e-9 * info.is_scaled)  # Less a hair, for the rounding of physical values.
    return Bound(zeros + (np.floor(stored) if statistics.is_whole else stored), zeros, zeros)


def relative_bound(statistics: GridStatistics, share: float) -> Bound:
    zeros = np.zeros(statistics.grid.info.channels)
    if share == 0:
        return Bound(zeros, zeros, zeros)
    knee = np.array([_relative_knee(values) for values in statistics.nonzero])
    # Whole numbers below 1 / share are exact, so the bound is the same for all of those.
    knee = np.maximum(knee, 1 / share) if statistics.is_whole else knee
    return Bound(zeros, zeros + share * (1 - 1e-9), _rounded_down(knee))


def _relative_knee(values: np.ndarray) -> float:
    """A logarithm suits values of one sign. Where a signal crosses zero it must be linear, or it would jump there."""
    if not len(values):
        return 1.0
    magnitudes, crossing = np.abs(values), min(np.mean(values < 0), np.mean(values > 0))
    return max(np.quantile(magnitudes, max(1.5 * crossing, _DIM)), 1e-200 * magnitudes.max(), 1e-300)


def noise_bound(statistics: GridStatistics, factor: float, least_psnr: float) -> Bound:
    """`factor` times each channel's noise. A relative bound is also tight enough for `least_psnr`."""
    info, blocks = statistics.grid.info, _blocks(statistics)
    found = [_channel_bound(statistics, c, blocks, factor, least_psnr) for c in range(info.channels)]
    absolute, relative = np.transpose(found)
    slope = 1 if statistics.is_whole else abs(info.slope)
    absolute = _rounded_down(np.floor(absolute + 0.5) if statistics.is_whole else absolute * slope) / slope
    relative = _rounded_down(relative)
    ranges = statistics.peaks_apart[:3]
    if statistics.is_colour and relative[:3].any() and ranges.min() > ranges.max() / _DECADES:
        # Colours share a transform, so that they stay correlated.
        absolute[:3], relative[:3] = absolute[:3].min(), relative[:3][relative[:3] > 0].min()
    knee = np.divide(absolute, relative, out=np.zeros(info.channels), where=relative > 0)
    return Bound(absolute, np.where(knee > 0, relative, 0), knee, is_local=not statistics.is_colour)


def _channel_bound(
    statistics: GridStatistics, c: int, places: list[np.ndarray], factor: float, least_psnr: float
) -> tuple[float, float]:
    """The absolute bound, and the relative one or zero."""
    info, values, (low, high) = statistics.grid.info, statistics.nonzero[c], statistics.limits[:, c]
    if c in statistics.labels or not len(values) or low == high:
        return 0.0, 0.0
    samples, zero = statistics.grid.samples[*places, c], stored_zero(info)
    is_valid = (low <= samples) & (samples <= high) & ~info.is_nodata(samples)
    if statistics.left_out is not None:
        is_valid &= ~statistics.left_out[*places, c]
    top = max(abs(low - zero), abs(high - zero))
    blocks = np.where(is_valid, samples - zero, np.nan) / top
    noises = block_noises(blocks)
    noise = factor * top * _least_quiet(noises)
    absolute = max(noise, _LEAST_BOUND * np.ptp(np.quantile(values, [_DIM, 1 - _DIM])))

    # Whole numbers have no finer detail in their dim parts than in their bright ones.
    is_whole = statistics.is_whole or (values + zero == np.floor(values + zero)).all()
    is_colour = statistics.is_colour and c < 3
    magnitudes = np.abs(blocks).reshape(len(blocks), -1)
    with np.errstate(invalid="ignore"):
        levels = magnitudes.sum(axis=1, where=magnitudes > 0) / (magnitudes > 0).sum(axis=1)
    if is_whole or not (is_colour or _DECADES * min(_quiet(levels), _dimmest_slice(blocks, places)) < 1):
        return absolute, 0.0
    least = max(_MOST_RELATIVE if is_colour else _LEAST_RELATIVE, float(np.finfo(info.dtype).eps))
    # Uniform errors within R |x| have an RMS of R RMS(x) / √3.
    rms = max(np.sqrt(np.mean((values / top) ** 2)), 1e-9)
    most = math.sqrt(3) * 10 ** (-least_psnr / 20) * (high - low) / top / rms
    relative = min(max(factor * _least_quiet(noises / levels), least), most, _MOST_RELATIVE)
    if min(np.mean(values < 0), np.mean(values > 0)) < _DIM:
        dim = _DIM_ERROR * np.quantile(np.abs(values), _DIM)
        absolute = max(min(noise, dim), relative * dim, 1e-30 * top)
    return absolute, relative if absolute < relative * top / 10 else 0.0


def _blocks(statistics: GridStatistics) -> list[np.ndarray]:
    """The indices along each axis of blocks around samples that are not background. They broadcast to (B, ...)."""
    shape = np.array(statistics.grid.info.shape)
    sides, longest = np.minimum(shape, _BLOCK_SIDE), shape.argmax()
    sides[longest] = min(shape[longest], sides[longest] * max(1, _LEAST_BLOCK // sides.prod()))
    starts = np.minimum(statistics.foreground // sides * sides, shape - sides)
    flat = np.unique(np.ravel_multi_index(tuple(starts.T), shape))
    if len(flat) > (most := max(_LEAST_BLOCKS, _BLOCK_SAMPLES // sides.prod() // statistics.grid.info.channels)):
        flat = np.sort(np.random.default_rng(0).choice(flat, most, replace=False))
    spread = (-1, *[1] * len(shape))
    offsets = np.indices(tuple(sides), sparse=True)
    return [start.reshape(spread) + offset for start, offset in zip(np.unravel_index(flat, shape), offsets)]


def block_noises(blocks: np.ndarray) -> np.ndarray:
    """Each block's noise in each direction, (K, B). NaN is missing, in and out.

    The directions are the axes, by every sample and by every other one: a signal that alternates, as in perfusion MRI
    or under a colour mosaic, is no noise. A block that is mostly constant or missing in a direction has none in it.
    """
    within, noises = tuple(range(1, blocks.ndim)), [np.full(len(blocks), np.nan)]
    with np.errstate(invalid="ignore", divide="ignore"):
        for axis, lag in itertools.product(within, (1, 2)):
            if (side := blocks.shape[axis]) <= lag:
                continue
            lines = np.moveaxis(blocks, axis, 1)
            first = lines[:, lag:] - lines[:, :-lag]
            if side <= 2 * lag:
                squares, varies = first**2 / 2, first != 0
            else:
                squares, varies = (first[:, lag:] - first[:, :-lag]) ** 2 / 6, first != 0
                varies = varies[:, lag:] | varies[:, :-lag]
            known = squares == squares
            rms = np.sqrt(np.where(known, squares, 0).sum(within) / known.sum(within))
            noises.append(np.where((varies & known).mean(within) >= 0.5, rms, np.nan))
    return np.array(noises)


def _dimmest_slice(blocks: np.ndarray, places: list[np.ndarray]) -> float:
    """The least level of a slice along any axis, since each height of an atmosphere may have its own size."""
    magnitudes, least = np.abs(blocks[is_set := np.abs(blocks) > 0]), math.inf
    for indices in places:
        slices = np.unique(indices, return_inverse=True)[1].reshape(indices.shape)
        slices = np.broadcast_to(slices, blocks.shape)[is_set]
        counts = np.bincount(slices)
        least = (np.bincount(slices, magnitudes) / np.maximum(counts, 1))[counts >= _LEAST_BLOCK].min(initial=least)
    return least


def _quiet(values: np.ndarray) -> float:
    known = values[values == values]
    return float(np.min(np.quantile(known, [_QUIET, _QUIETEST]) * [1, _QUIETEST_FACTOR])) if len(known) else math.inf


def _least_quiet(noises: np.ndarray) -> float:
    """Over the directions; zero if no block has a noise."""
    least = min(map(_quiet, noises))
    return least if least < math.inf else 0.0


def _rounded_down(values: np.ndarray) -> np.ndarray:
    """To two digits, so that a bound can be told as it is."""
    units = 10.0 ** (np.floor(np.log10(np.maximum(values, 1e-300))) - 1)
    rounded = np.floor(values / units + 1e-9) * units
    return np.array([float(f"{value:.2g}") for value in rounded.ravel()]).reshape(values.shape)


def with_guarantee(metrics: dict[str, float], statistics: GridStatistics, bound: Bound | None = None) -> dict[str, Any]:
    """`metrics` of the written file, with a `guarantee` such as "within 2 HU, no-data -9999 kept" if there is one."""
    info, parts = statistics.grid.info, []
    if metrics["max_error"] == 0:
        parts.append("lossless: labels" if len(statistics.labels) == info.channels else "lossless")
    else:
        if bound is not None:
            parts.append(f"within {_bound_text(statistics, bound)}")
        if statistics.labels:
            parts.append("labels exact")
        if exact := [*statistics.codes, *statistics.common]:
            parts.append(f"{_listed(statistics, exact) if len(exact) <= _LISTED else 'common values'} exact")
    if info.nodata:
        parts.append(f"no-data {_listed(statistics, list(info.nodata))} kept")
    return {**metrics, "guarantee": ", ".join(parts)} if parts else metrics


def _bound_text(statistics: GridStatistics, bound: Bound) -> str:
    """Of the channels that vary and are no labels."""
    info = statistics.grid.info
    fitted = (statistics.peaks_apart > 0) & ~np.isin(range(info.channels), statistics.labels)
    unit = f" {info.value_unit}" if info.value_unit else ""
    absolute = _span(abs(info.slope) * bound.absolute[fitted]) + unit
    if not (relative := bound.relative[fitted & (bound.relative > 0)]).any():
        return absolute
    return _span(100 * relative) + "%" + f" or {absolute}" * bool(bound.absolute[fitted].any())


def _span(values: np.ndarray) -> str:
    return " to ".join(dict.fromkeys(f"{value:g}" for value in (values.min(), values.max())))


def _listed(statistics: GridStatistics, stored: list[float]) -> str:
    info = statistics.grid.info
    values = np.array(sorted(stored), info.dtype)
    # The owner of a packed variable knows its code, and not what that unpacks to.
    values = info.physical(values) if float(info.slope).is_integer() else values
    words = [str(value) if values.dtype.kind != "f" else f"{value:.7g}" for value in values]
    return " and ".join(words) if len(words) <= _LISTED else f"{words[0]} to {words[-1]}"
