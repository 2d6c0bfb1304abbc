"""What a grid's values are like: which of them to fit, on what scale, and which must come back exactly."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from inr.errors import InrError
from inr.signals.boxes import Box
from inr.signals.grid import Grid, GridInfo, stored_values, stored_zero, type_limits
from inr.signals.metrics import GridTest, peaks, value_limits
from inr.signals.special import Histogram, fill_codes, is_label_map, ordered_axes

_LOOKED_AT = 1 << 15
_APART = 8
"""Values beyond a gap this many times the range of the rest do not set the peak of the default PSNR."""
_FAR_APART = 256
"""Values beyond a gap this many times the range of the rest are not fitted."""
_FEW = 0.02
_LEAST_SHARE = 1 / 128
_WIDEST = 1e300
_MOST_COMMON = 6


class GridStatistics:
    """`left_out`, of the samples' shape, is true where the user wants a sample ignored.

    With `find_labels`, its `grid` also declares the labels that were found.
    """

    def __init__(self, grid: Grid, left_out: np.ndarray | None = None, find_labels: bool = False) -> None:
        self.grid, self.left_out = grid, left_out
        self.declared_test = GridTest(grid, left_out)
        """Measures every sample that is not declared missing, as a report must."""
        self.test = self.declared_test
        """Also passes over the `codes`, so that the others are fitted as if those were not there."""
        self.codes: list[float] = []
        """Values that look like fill codes. They may be true ones, so they are kept exact, and mean nothing more."""
        info = grid.info
        self.is_whole = np.dtype(info.dtype).kind != "f"
        count = math.prod(info.shape)
        # Random places follow no period of the data.
        places = np.random.default_rng(0).integers(count, size=_LOOKED_AT) if count > _LOOKED_AT else np.arange(count)
        self._picks = np.unravel_index(np.sort(places), info.shape)
        self.picked = self._valid(self._picks)
        self.labels = info.labels or (self._find_labels() if find_labels else ())
        """The channels that are stored as they are."""
        is_eight_bit_picture = info.is_picture and info.dtype == "uint8"
        # Other scales take the nearest of declared labels, which would make a drawing jagged.
        if self.labels and not is_eight_bit_picture and info.dtype != "bool":
            self.grid = grid.with_info(labels=self.labels)
        if not is_eight_bit_picture and len(self.labels) < info.channels:
            self._find_codes()
        channels = self._sorted()

        cuts = np.transpose([_cuts(*pair, _FAR_APART) for pair in zip(channels, self.test.limits.T)])
        cuts[:, self.labels] = [[-np.inf], [np.inf]]
        cut = np.isfinite(cuts).any() and info.dtype not in ("uint8", "bool")
        limits = value_limits(self.test.grid, left_out, cuts) if cut else self.test.limits
        self.limits = np.clip(limits, *type_limits(info.dtype))
        """(2, C) of the samples that are fitted. Those outside, like NaN, are stored as they are."""
        if np.abs(self.limits).max() > _WIDEST or any(0 < span < 1 / _WIDEST for span in np.ptp(self.limits, axis=0)):
            raise InrError(f"values beyond {_WIDEST:g}, or all within {1 / _WIDEST:g}, cannot be fitted; rescale them")
        self._channels = [each[(low <= each) & (each <= high)] for each, low, high in zip(channels, *self.limits)]
        self.peaks = peaks(info, self.limits)
        """(C,): PSNR's peaks without the samples that are not fitted."""
        self.peaks_apart = self.limits[1] - self.limits[0]
        """(C,): each channel's own range, also in a picture."""
        usual = np.array([_usual_range(*pair) for pair in zip(self._channels, self.limits.T)])
        self.usual_peaks = np.minimum(*(self.peaks, usual.max()) if self.is_for_the_eye else (self.peaks_apart, usual))
        """(C,): no larger than twice the range of most samples, so that a few bright ones do not blur the rest."""
        self.common: dict[float, np.ndarray] = {}
        """Values that come back exactly, each with the channels in which it does, (C,) booleans."""
        self.inner_limits = self.limits
        """(2, C): `limits` of the samples that have no common value."""
        self.bridged_common: dict[float, np.ndarray] = {}

    @staticmethod
    def of(grid: Grid, mask: Any = None, find_labels: bool = False) -> GridStatistics:
        """`mask` is the user's: of the grid's shape, with or without its channels."""
        if not isinstance(grid.samples, np.memmap):
            grid = Grid(np.ascontiguousarray(grid.samples), grid.info)
        return GridStatistics(grid, None if mask is None else left_out_by(mask, grid), find_labels)

    @property
    def is_colour(self) -> bool:
        return self.grid.info.colour in ("rgb", "rgba")

    @property
    def is_for_the_eye(self) -> bool:
        """Whether it is a picture of 8 bits, of 16-bit colour, or of float colour within 0 to 1, and no measurement."""
        info = self.grid.info
        if not info.is_picture or info.dtype in ("uint8", "bool"):
            return info.is_picture
        return self.is_colour and (self.is_whole or bool(self.limits.min() >= 0 and self.limits.max() <= 1))

    @functools.cached_property
    def nonzero(self) -> list[np.ndarray]:
        """A sorted random sample of each channel's fitted values, less `stored_zero` and without the zeros."""
        zero = stored_zero(self.grid.info)
        return [values[values != zero] - zero for values in self._channels]

    @functools.cached_property
    def is_foreground(self) -> np.ndarray:
        """Whether each of the random samples is valid and differs from the median."""
        medians = [values[len(values) // 2] if len(values) else np.nan for values in self._channels]
        return np.any((self.picked < medians) | (self.picked > medians), axis=1)

    @property
    def foreground(self) -> np.ndarray:
        """(N, D): their indices, or those of all if there are none."""
        return np.transpose(self._picks)[self.is_foreground | ~self.is_foreground.any()]

    @functools.cached_property
    def ordered_axes(self) -> list[list[int]]:
        """For each channel, the axes along which it is a running total."""
        pairs, found = self._neighbours(), []
        for c in range(self.grid.info.channels):
            common = [value for value, channels in self.common.items() if channels[c]]
            found.append(ordered_axes({axis: pair[..., c] for axis, pair in pairs.items()}, common))
        return found

    def find_common(self, only_zero: bool) -> None:
        """Find the values that fill a large share of a channel, such as zero. They then come back exactly."""
        info, zero = self.grid.info, float(stored_zero(self.grid.info))
        for c in (c for c in range(info.channels) if c not in self.labels):
            histogram = Histogram(self._channels[c])
            found = histogram.common(self.limits[:, c], zero)
            if only_zero:  # Among floats, no number of relative steps leads to zero.
                found = [zero] * (zero in found or (not self.is_whole and histogram.count(zero) > 1))
            for value in found:
                is_held = stored_values([value], info.dtype) == (value,) and (not self.is_whole or abs(value) < 2**53)
                if is_held and (value in self.common or len(self.common) < _MOST_COMMON):
                    self.common.setdefault(value, np.zeros(info.channels, bool))[c] = True
        ends = np.zeros(self.limits.shape, bool)
        for value, channels in self.common.items():
            ends |= (self.limits == value) & channels & (self.peaks_apart > 0)
        if ends.any():
            within = np.where(ends, np.nextafter(self.limits, self.limits[::-1]), self.limits)
            self.inner_limits = np.clip(value_limits(self.test.grid, self.left_out, within), *self.limits)

    def bridge_common(self, absolute: np.ndarray, relative: np.ndarray, gaps: float) -> None:
        """Treat a common value as a hole if it lies over `gaps` bounds from the others, as its edges would ring."""
        zero = stored_zero(self.grid.info)
        for value, channels in self.common.items():
            is_apart = channels.copy()
            for c in np.flatnonzero(channels):
                others = self._channels[c][self._channels[c] != value]
                gap = np.quantile(np.abs(others - value), _FEW) if len(others) else 0
                is_apart[c] = gap > gaps * max(absolute[c], relative[c] * abs(value - zero), self.is_whole)
            if is_apart.any():
                self.bridged_common[value] = is_apart

    def common_shares(self) -> np.ndarray:
        """(K, C): the share of each channel's valid samples that have each common value."""
        counts = [channels * (self.picked == value).sum(axis=0) for value, channels in self.common.items()]
        return np.reshape(counts, (-1, len(self._channels))) / [max(len(values), 1) for values in self._channels]

    def is_outlier(self, samples: np.ndarray) -> np.ndarray:
        """Where (..., C) samples are NaN, infinite, no-data or far from all the rest."""
        outside = ~((samples >= self.limits[0]) & (samples <= self.limits[1]))
        return outside | self.grid.info.is_nodata(samples) if self.grid.info.nodata else outside

    @property
    def has_no_outliers(self) -> bool:
        """Whether that is certain. Floating-point samples may be NaN."""
        return self.is_whole and not self.grid.info.nodata and np.array_equal(self.limits, self.declared_test.limits)

    def missing(self, box: Box, only_holes: bool = False) -> np.ndarray | None:
        """Where the samples of `box` are not to be fitted, or None if all are.

        All those are holes, which need a stand-in, but for common values that lie close to the others.
        """
        has_labels = 0 < len(self.labels) < self.grid.info.channels
        common = self.bridged_common if only_holes else self.common
        if self.has_no_outliers and self.left_out is None and not common and not has_labels:
            return None
        samples = self.grid.samples[box]
        missing = np.zeros(samples.shape, bool) if self.has_no_outliers else self.is_outlier(samples)
        if self.left_out is not None:
            missing |= self.left_out[box]
        for value, channels in common.items():
            missing |= (samples == samples.dtype.type(value)) & channels
        missing[..., self.labels if has_labels else ()] = True
        return missing if missing.any() else None

    @functools.cached_property
    def has_gaps(self) -> bool:
        """Whether more than a few samples are `missing`, judged from random ones."""
        missing = self.missing(self._picks)  # type: ignore[arg-type]
        return missing is not None and bool(missing.mean() > _FEW)

    def _valid(self, indices: tuple[np.ndarray, ...]) -> np.ndarray:
        """The samples there, (N, C) float64, with NaN for those that are not finite, no-data or left out."""
        samples = self.grid.samples[indices]
        invalid = self.test.grid.info.is_nodata(samples) | ~np.isfinite(samples)
        invalid |= self.left_out is not None and self.left_out[indices]
        return np.where(invalid, np.nan, samples.astype(np.float64))

    def _sorted(self) -> list[np.ndarray]:
        return [np.sort(column[column == column]) for column in self.picked.T]

    def _neighbours(self) -> dict[int, np.ndarray]:
        """For each axis of several samples, (2, N, C): random valid samples, and those that follow them along it."""
        pairs: dict[int, np.ndarray] = {}
        for axis, size in enumerate(self.grid.info.shape):
            at = np.minimum(self._picks[axis], size - 2)
            places = [(*self._picks[:axis], at + step, *self._picks[axis + 1 :]) for step in (0, 1)]
            pairs |= {axis: np.stack([*map(self._valid, places)])} if size > 1 else {}
        return pairs

    def _find_labels(self) -> tuple[int, ...]:
        info, pairs = self.grid.info, list(self._neighbours().values())
        # Only where many neighbours are equal is it worth a closer look.
        shares = [((pair[0] == pair[1]) | np.isnan(pair).any(axis=0)).mean(axis=0) for pair in pairs]
        likely = np.flatnonzero(sum(share > 0.5 for share in shares)).tolist()
        found = [c for c in likely if is_label_map([pair[:, ~np.isnan(pair[..., c]).any(axis=0), c] for pair in pairs])]
        if not info.is_picture:
            return tuple(found)
        # A picture's colours are labels together or not at all, and its alpha alone is none.
        colours = [c for c in range(info.channels - info.has_alpha) if np.ptp(self.test.limits[:, c])]
        return tuple(range(info.channels)) if colours and set(colours) <= set(found) else ()

    def _find_codes(self) -> None:
        info = self.grid.info
        histograms = [Histogram(values[: 0 if c in self.labels else None]) for c, values in enumerate(self._sorted())]
        self.codes = fill_codes(info, self.test.limits, histograms)
        if self.codes:
            nodata = stored_values([*(info.nodata or ()), *self.codes], info.dtype)
            self.test = GridTest(self.grid.with_info(nodata=nodata), self.left_out)
            self.picked = self._valid(self._picks)


def transformed(info: GridInfo, values: np.ndarray, knee: np.ndarray) -> np.ndarray:
    """(..., C) stored values under a frame's transform."""
    return np.where(knee > 0, np.arcsinh((values - stored_zero(info)) / np.where(knee > 0, knee, 1)), values)


def _cuts(ordered: np.ndarray, limits: np.ndarray, apart: float) -> tuple[float, float]:
    """The middles of the gaps that part hot pixels and fill values from the rest, below and above."""
    values = np.concatenate([limits[:1], ordered, limits[1:]]) / 4  # So that differences cannot overflow.
    # A fill value may be most of the samples, so the bulk is taken from the others.
    bulk = values[(values > values[0]) & (values < values[-1])]
    low, high = np.quantile(bulk, [_FEW, 1 - _FEW], method="nearest") if len(bulk) else (0, 0)
    if low == high:
        return -np.inf, np.inf
    return -4 * _gap_above(-values[::-1], -high, -low, apart), 4 * _gap_above(values, low, high, apart)


def _gap_above(values: np.ndarray, low: float, high: float, apart: float) -> float:
    tail = values[values >= high]
    gaps = np.flatnonzero(np.diff(tail) / apart > tail[:-1] - low)
    return float(tail[gaps[0]] + apart / 2 * (tail[gaps[0]] - low)) if len(gaps) else np.inf


def _usual_range(ordered: np.ndarray, limits: np.ndarray) -> float:
    whole = limits[1] - limits[0]
    low, high = _cuts(ordered, limits, _APART)
    near = ordered[(ordered >= low) & (ordered <= high)]
    # Without the median, which is the background of a mostly empty grid.
    varied = near[near != near[len(near) // 2]] if len(near) else near
    if len(varied) < 2:
        return np.inf
    most = np.ptp([*np.quantile(varied, [_FEW / 2, 1 - _FEW / 2]), near[len(near) // 2]])
    whole = np.ptp(near) if np.isfinite([low, high]).any() else whole
    return float(np.clip(2 * most, _LEAST_SHARE * whole, whole))


def left_out_by(mask: Any, grid: Grid) -> np.ndarray:
    array, info = np.asarray(mask), grid.info
    if array.dtype != bool:
        raise InrError(f"the mask is of type {array.dtype}; give booleans that are true where a sample is left out")
    if array.shape == info.shape:
        array = array[..., None]
    elif array.shape == info.to_user(grid.samples).shape:
        array = np.moveaxis(array, info.axes.index("c"), -1)
    else:
        raise InrError(f"the mask has shape {array.shape}, but the grid has {info.shape}")
    if array.all():
        raise InrError("the mask leaves out every sample; it should be true only where a sample is left out")
    return np.broadcast_to(array, grid.samples.shape)
