"""How far decoded samples are from a grid's own."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from inr.runtime.compiling import jit
from inr.runtime.lanes import at
from inr.runtime.threads import in_parallel
from inr.signals.boxes import row_slabs
from inr.signals.grid import Grid, GridInfo, stored_zero

_GRAIN = 1 << 17
_ABREAST = 192
_NOTHING_LEFT_OUT = np.zeros((0, 0), np.bool_)
_SSIM_WINDOW = 7
_EXACT_INTEGERS = 2.0**53
"""float64 holds every integer up to this."""


def value_limits(grid: Grid, left_out: np.ndarray | None = None, within: np.ndarray | None = None) -> np.ndarray:
    """(2, C): each channel's lowest and highest finite sample, of those `within` (2, C) if given; or zeros."""
    bounds = np.tile([[-np.inf], [np.inf]], grid.info.channels) if within is None else within
    limits = np.tile([[np.inf], [-np.inf]], grid.info.channels)
    for rows in row_slabs(grid.samples.shape):
        _widen(_flat(grid.samples[rows]), _mask(grid, left_out, rows), bounds, limits)
    return np.where(limits[0] <= limits[1], limits, 0.0)


def peaks(info: GridInfo, limits: np.ndarray) -> np.ndarray:
    """(C,): 255 for an 8-bit picture, else the range: of all the colours together, or of each measurement alone."""
    if not info.is_picture:
        return limits[1] - limits[0]
    return np.full(info.channels, 255.0 if info.dtype == "uint8" else limits[1].max() - limits[0].min())


@dataclass(frozen=True)
class Errors:
    """For each channel, (C,)."""

    squared: np.ndarray
    """The mean squared error, over the square of the peak. A picture's colours all have their common one."""
    largest: np.ndarray
    """The largest error, in physical units."""
    relative: np.ndarray
    """The largest error over the magnitude of its sample. It is infinite if a zero has changed."""

    @property
    def psnr(self) -> float:
        return decibels(float(self.squared.max()))


def distances(true: np.ndarray, decoded: np.ndarray) -> np.ndarray:
    """|true - decoded| in float64, for samples of one type. 64-bit integers are subtracted before they are rounded."""
    if true.dtype.name in ("int64", "uint64"):
        return (np.maximum(true, decoded) - np.minimum(true, decoded)).view(np.uint64).astype(np.float64)
    return np.abs(np.subtract(true, decoded, dtype=np.float64))


def decibels(relative_squared_error: float) -> float:
    return math.inf if relative_squared_error == 0 else -10 * math.log10(relative_squared_error)


class GridTest:
    """Compares decoded samples with `grid`. Samples that are not finite, no-data or `left_out` do not count."""

    def __init__(self, grid: Grid, left_out: np.ndarray | None = None) -> None:
        self.grid, self.left_out = grid, left_out
        self.limits = value_limits(grid, left_out)
        self.peaks = peaks(grid.info, self.limits)

    def errors(self, slabs: Iterable[np.ndarray], peak: np.ndarray | None = None, pooled: bool = True) -> Errors:
        """`slabs` are the decoded samples, (..., C), cut along the first axis. A picture's channels are `pooled`."""
        peak = self.peaks if peak is None else peak
        # A constant signal has no range, and any error in it is out of all proportion.
        gains, sums, start = 1 / np.where(peak > 0, peak, 1e-100), [], 0
        zero = stored_zero(self.grid.info)
        for slab in slabs:
            for part in row_slabs(slab.shape):
                rows = slice(start + part.start, start + part.stop)
                left_out = _mask(self.grid, self.left_out, rows)
                sums.append(_sums(self.grid.samples[rows], slab[part], left_out, gains, zero))
            start += len(slab)
        squared, count, largest, relative = np.moveaxis(np.concatenate(sums), 1, 0)
        squared, count = squared.sum(axis=0), count.sum(axis=0)
        if pooled and self.grid.info.is_picture:
            squared, count = np.full_like(squared, squared.sum()), count.sum()
        largest = largest.max(axis=0) * abs(self.grid.info.slope)
        return Errors(squared / np.maximum(count, 1), largest, relative.max(axis=0))

    def ssim(self, decoded: np.ndarray) -> float:
        """scikit-image's, in windows of 7: the mean over a picture's colours, or the worst of other channels."""
        from skimage.metrics import structural_similarity

        info = self.grid.info
        # Along an axis shorter than the window, each slice is measured alone.
        short = [axis for axis, n in enumerate(info.shape) if n < _SSIM_WINDOW]
        if len(short) == len(info.shape):
            return math.nan
        halo, scores, spans = _SSIM_WINDOW - 1, np.zeros(info.channels), np.where(self.peaks, self.peaks, 1)
        black = 0.0 if info.dtype == "uint8" else self.limits[0].min()
        bases = np.full(info.channels, black) if info.is_picture else self.limits[0]
        for c in range(info.channels):
            arrays = [self.grid.samples, decoded] + ([] if self.left_out is None else [self.left_out])
            planes = [np.moveaxis(array[..., c], short, range(len(short))) for array in arrays]
            parts = []
            for index in np.ndindex(planes[0].shape[: len(short)]):
                length, *rest = planes[0][index].shape
                for rows in row_slabs((length - halo, *rest)):
                    true, fitted, *mask = (plane[index][rows.start : rows.stop + halo] for plane in planes)
                    counts = np.isfinite(true) & ~mask[0] if mask else np.isfinite(true)
                    if info.nodata:
                        counts &= ~info.is_nodata(true)
                    pair = (np.where(counts, (x.astype(np.float64) - bases[c]) / spans[c], 0) for x in (true, fitted))
                    parts.append((structural_similarity(*pair, data_range=1), rows.stop - rows.start))
            scores[c] = np.average([score for score, _ in parts], weights=[weight for _, weight in parts])
        return float(scores.mean() if info.is_picture else scores.min())


def _flat(samples: np.ndarray) -> np.ndarray:
    """(N, C), read-only and of a type that numba takes, so that each type needs one compilation."""
    flat = np.ascontiguousarray(samples, {"bool": "uint8", "float16": "float32"}.get(samples.dtype.name))
    flat = flat.reshape(-1, samples.shape[-1]).view()
    flat.flags.writeable = False
    return flat


def _mask(grid: Grid, left_out: np.ndarray | None, rows: slice) -> np.ndarray:
    """(N, C): where the samples of `rows` are left out or no-data. It is empty if none can be."""
    mask = None if left_out is None else np.array(left_out[rows], order="C")
    if grid.info.nodata:
        nodata = grid.info.is_nodata(grid.samples[rows])
        mask = nodata if mask is None else mask | nodata
    return _NOTHING_LEFT_OUT if mask is None else np.ascontiguousarray(mask).reshape(-1, grid.info.channels)


def _sums(true: np.ndarray, decoded: np.ndarray, left_out: np.ndarray, gains: np.ndarray, zero: float) -> np.ndarray:
    """(pieces, 4, C): the sum of squared errors, the count, the largest error and the largest relative one."""
    true, decoded, abreast = _flat(true), _flat(decoded), max(1, _ABREAST // len(gains))
    sums, gains = np.zeros((-(-len(true) // _GRAIN), 4, abreast, len(gains))), np.tile(gains, abreast)

    def work(start: int, stop: int) -> None:
        flat = (array[start:stop].reshape(-1) for array in (true, decoded, left_out))
        _compare(*flat, gains, zero, sums[start // _GRAIN].reshape(-1))

    in_parallel(work, len(true), _GRAIN)
    totals, largest = sums[:, :2].sum(axis=2), sums[:, 2:].max(axis=2)
    largest[:, 0][np.isnan(totals[:, 0])] = np.nan
    return np.concatenate([totals, largest], axis=1)


@jit
def _widen(samples: np.ndarray, left_out: np.ndarray, within: np.ndarray, limits: np.ndarray) -> None:
    for c in range(samples.shape[1]):
        low, high = limits[0, c], limits[1, c]
        for n in range(len(samples)):
            value = np.float64(samples[n, c])
            if (value < low or value > high) and value - value == 0 and within[0, c] <= value <= within[1, c]:  # noqa: SIM102
                if not (len(left_out) and left_out[n, c]):
                    low, high = min(low, value), max(high, value)
        limits[0, c], limits[1, c] = low, high


@jit
def _compare(
    true: np.ndarray, decoded: np.ndarray, left_out: np.ndarray, gains: np.ndarray, zero: float, sums: np.ndarray
) -> None:
    """`sums` is four rows of `len(gains)`, each column taking every so many samples, so that the loop vectorises."""
    width = len(gains)
    squared, count, largest, relative = at(sums, 0), at(sums, width), at(sums, 2 * width), at(sums, 3 * width)
    for start in range(0, len(true), width):
        trues, decodeds, masks = at(true, start), at(decoded, start), at(left_out, start)
        for n in range(min(width, len(true) - start)):
            value, fitted = np.float64(trues[n]), np.float64(decodeds[n])
            counts = value - value == 0 and not (len(left_out) and masks[n])
            error: Any = abs(value - fitted)
            # The samples' own type gives the difference that float64 rounds away.
            exact = np.float64(max(trues[n], decodeds[n]) - min(trues[n], decodeds[n]))
            error = exact if (abs(value) >= _EXACT_INTEGERS) & (error < _EXACT_INTEGERS) else error
            error = error if counts else 0.0
            ratio = error / abs(value - zero)
            squared[n] += (error * gains[n]) * (error * gains[n])
            count[n] += counts
            largest[n] = error if error > largest[n] else largest[n]
            relative[n] = ratio if ratio > relative[n] else relative[n]
