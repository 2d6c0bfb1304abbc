"""Chooses the overlays that make a fitted grid's samples exact, or bring them within a bound."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from inr.codec.binary import blobs, little_endian, varints
from inr.codec.corrections import Corrections, LocalCorrections, Steps
from inr.codec.exact import MAX_MARKS, Labels, Marks, Verbatim, encode_integer_chunks
from inr.codec.tags import Tag
from inr.models.model import Overlay
from inr.signals import quiet
from inr.signals.bounds import Bound
from inr.signals.boxes import Box, row_slabs
from inr.signals.filling import fill_nearest
from inr.signals.grid import GridInfo, stored_zero
from inr.signals.metrics import distances
from inr.signals.statistics import GridStatistics

_MARKED_FROM = 64
"""An outlier that occurs this often is marked, and not listed each time."""
_MARGIN = 1 - 2.0**-10
"""Of a step of floating-point samples, for the rounding of the arithmetic."""


class ExactSamples:
    """Finds the samples of a grid that are stored as they are, and makes a fitted model's overlays."""

    def __init__(self, statistics: GridStatistics) -> None:
        self._statistics = statistics
        self._info = info = statistics.grid.info
        samples = statistics.grid.samples
        slabs = [] if statistics.has_no_outliers else list(row_slabs(samples.shape))
        counts: dict[bytes, int] = {}
        for rows in slabs:
            for value, count in zip(*np.unique(samples[rows][self._outliers((rows,))], return_counts=True)):
                key = (value if value == value else samples.dtype.type("nan")).tobytes()
                counts[key] = counts.get(key, 0) + int(count)

        common = [(samples.dtype.type(value), channels) for value, channels in statistics.common.items()]
        if info.has_alpha and statistics.limits[0, -1] < statistics.limits[1, -1] and not statistics.labels:
            ends = [0, info.white or (np.iinfo(samples.dtype).max if samples.dtype.kind in "iu" else 1)]
            is_alpha = np.arange(info.channels) == info.channels - 1
            common += [(samples.dtype.type(end), is_alpha) for end in ends if end in statistics.limits[:, -1]]
        frequent = sorted((key for key in counts if counts[key] >= _MARKED_FROM), key=lambda key: -counts[key])
        outliers = np.frombuffer(b"".join(frequent[: MAX_MARKS - len(common)]), samples.dtype)
        is_fitted = ~np.isin(range(info.channels), statistics.labels)
        self._marked = [*((value, is_fitted) for value in outliers), *common]
        """Each value that has a mark, with the channels in which it does."""

        self._fixed: list[Overlay] = []
        if self._marked:
            shares = np.append(statistics.common_shares().mean(axis=1), 0)
            background = 1 + len(outliers) + int(shares.argmax()) if shares.max() > 0.5 else 0
            payload = varints(len(self._marked)) + little_endian([value for value, _ in self._marked], samples.dtype)
            payload += varints(background) if background else b""
            payload += encode_integer_chunks(info, lambda box: self._marks(box, background))
            self._fixed.append(Marks(Tag.BACKGROUND_MARKS if background else Tag.MARKS, payload, info))
        if statistics.labels:
            self._fixed.append(Labels.of(info, statistics.labels, known_samples(statistics, statistics.labels)))
        self._listed = [np.zeros(0, np.int64)]
        for rows in slabs if len(counts) > len(outliers) else []:
            unmarked = self._outliers((rows,)) & (self._marks((rows,)) == 0)
            self._listed.append(np.flatnonzero(unmarked) + rows.start * samples[0].size)

    def overlays(self) -> list[Overlay]:
        return [*self._fixed, *self._verbatim(self._listed)]

    def within(self, bound: Bound, read: Callable[[Box], np.ndarray]) -> list[Overlay]:
        """The overlays that also bring every sample that `read` decodes within `bound`."""
        statistics, info, listed = self._statistics, self._info, list(self._listed)
        samples = statistics.grid.samples
        deeper: dict[int, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
        """For each depth and each box, the places in it that have a count, with those counts."""

        @functools.cache
        def at_depth(depth: int) -> tuple[Bound, Steps]:
            own = bound.scaled(quiet.REFINEMENT**-depth * (depth != quiet.EXACT), statistics.is_whole)
            return own, _steps(statistics, own)

        def is_wrong(c: int, depth: int, true: np.ndarray, decoded: np.ndarray) -> np.ndarray:
            with np.errstate(all="ignore"):
                return ~(distances(true, decoded) <= _allowed(info, at_depth(depth)[0], c, true))

        def counts(box: Box) -> np.ndarray:
            true, decoded, missing = samples[box], read(box), statistics.missing(box)
            at_depth(0)[1].clip(decoded)
            result = np.zeros(true.shape, np.int32)
            for c in (c for c in range(info.channels) if c not in statistics.labels):
                is_fitted = np.ones(true.shape[:-1], bool) if missing is None else ~missing[..., c]
                for value in (value for value, channels in self._marked if channels[c]):
                    is_fitted &= true[..., c] != value
                depths = _depths(statistics, bound, box, c)
                for depth, places in _suspects(is_fitted, depths, is_wrong(c, 0, true[..., c], decoded[..., c])):
                    steps, wanted, have = at_depth(depth)[1], true[*places, c], decoded[*places, c]
                    found = steps.counts(c, have, wanted) * is_wrong(c, depth, wanted, have)
                    if not depth:
                        result[..., c][places] = found
                    elif found.any():
                        deeper[depth][str(box)].append(((*places, c), found))
                    # Rounding to the samples' type can still leave one outside, or on a no-data value.
                    have = np.where(found != 0, steps.corrected(c, have, found), have)
                    if (failed := is_wrong(c, depth, wanted, have) | info.is_nodata(have)).any():
                        outside = [at[failed] + run.start for at, run in zip(places, box)]
                        listed.append(np.ravel_multi_index((*outside, np.full(failed.sum(), c)), samples.shape))
            return result

        def deeper_counts(depth: int, box: Box) -> np.ndarray:
            result = np.zeros(samples[box].shape, np.int32)
            for places, found in deeper[depth].pop(str(box), ()):
                result[places] = found
            return result

        def payload(depth: int, integers: Callable[[Box], np.ndarray]) -> bytes:
            return at_depth(depth)[1].pack() + encode_integer_chunks(info, integers, is_grouped=True)

        overlays: list[Overlay] = [Corrections(Tag.CORRECTIONS, payload(0, counts), info)]
        if layers := [payload(depth, functools.partial(deeper_counts, depth)) for depth in sorted(deeper)]:
            overlays.append(LocalCorrections(Tag.LOCAL_CORRECTIONS, varints(len(layers)) + blobs(layers), info))
        return [*overlays, *self._fixed, *self._verbatim(listed)]

    def _verbatim(self, listed: list[np.ndarray]) -> list[Overlay]:
        places, samples = np.concatenate(listed), self._statistics.grid.samples
        if not len(places):
            return []
        return [Verbatim.of(self._info, places, samples[np.unravel_index(places, samples.shape)])]

    def _outliers(self, box: Box) -> np.ndarray:
        statistics = self._statistics
        outliers = statistics.is_outlier(statistics.grid.samples[box])
        outliers[..., statistics.labels] = False
        return outliers if statistics.left_out is None else outliers & ~statistics.left_out[box]

    def _marks(self, box: Box, background: int = 0) -> np.ndarray:
        """With the mark `background` and zero swapped."""
        samples = self._statistics.grid.samples[box]
        marks = np.full(samples.shape, background, np.int8)
        for mark, (value, channels) in enumerate(self._marked, 1):
            is_marked = (samples == value if value == value else np.isnan(samples)) & channels
            np.copyto(marks, 0 if mark == background else mark, where=is_marked)
        if self._statistics.left_out is not None:
            marks[self._statistics.left_out[box]] = background
        return marks


def known_samples(statistics: GridStatistics, channels: Sequence[int] | None = None) -> np.ndarray:
    """Those channels' samples, by default all. One that is left out is replaced by a neighbour, so it does not leak."""
    index = slice(None) if channels is None else list(channels)
    samples = statistics.grid.samples[..., index]
    return samples if statistics.left_out is None else fill_nearest(samples, statistics.left_out[..., index])


def _allowed(info: GridInfo, bound: Bound, c: int, samples: np.ndarray) -> np.ndarray | float:
    if not bound.relative[c]:
        return bound.absolute[c]
    return np.maximum(bound.absolute[c], bound.relative[c] * np.abs(samples - stored_zero(info)))


def _depths(statistics: GridStatistics, bound: Bound, box: Box, c: int) -> np.ndarray | None:
    """`quiet.depths` of a channel in a box, whose windows reach beyond it; None if the bound is the same everywhere."""
    # An error of one whole number is little more than their own rounding, so no region is much quieter than that.
    least = statistics.is_whole and not (bound.is_local and statistics.ordered_axes[c])
    if not bound.is_local or bound.absolute[c] <= least:
        return None
    around = tuple(slice(max(run.start - quiet.LINE, 0), run.stop + quiet.LINE) for run in box)
    samples = statistics.grid.samples[around][..., c]
    values = samples.astype(np.promote_types(samples.dtype, np.float32))
    if (missing := statistics.missing(around, only_holes=True)) is not None:
        values[missing[..., c]] = np.nan
    depths = quiet.depths(values, _allowed(statistics.grid.info, bound, c, values), statistics.ordered_axes[c])
    depths = depths[tuple(slice(run.start - wide.start, run.stop - wide.start) for run, wide in zip(box, around))]
    # Whole numbers are exact from some depth on.
    deepest = math.floor(math.log(bound.absolute[c], quiet.REFINEMENT)) + 1 if statistics.is_whole else quiet.EXACT
    return depths if deepest > quiet.DEEPEST else np.minimum(depths, deepest)


def _suspects(
    is_fitted: np.ndarray, depths: np.ndarray | None, is_wrong: np.ndarray
) -> Iterator[tuple[int, tuple[np.ndarray, ...]]]:
    """For each depth, the indices of the samples that may need a correction."""
    if depths is not None:
        places = np.flatnonzero(is_fitted & (depths > 0))
        found = depths.ravel()[places]
        for depth in np.unique(found).tolist():
            yield depth, np.unravel_index(places[found == depth], depths.shape)
        is_wrong = is_wrong & (depths == 0)
    yield 0, np.nonzero(is_fitted & is_wrong)


def _steps(statistics: GridStatistics, bound: Bound) -> Steps:
    """The longest steps that leave a sample within the bound, after it is rounded to its type."""
    info = statistics.grid.info
    if statistics.is_whole:
        # Where the bound is R |x|, whole numbers may be 2 R |x| - 1 apart.
        least, growth = 2 * bound.absolute + 1, 2 * np.log1p(bound.relative) * _MARGIN
        knee = np.divide(1, bound.relative, out=np.zeros(info.channels), where=bound.relative > 0)
        return Steps(info, least, growth, knee, statistics.inner_limits)
    # Rounding adds half the type's spacing to an error, and at most doubles it.
    epsilon = float(np.finfo(info.dtype).eps)
    magnitudes = [np.abs(values) if len(values) else np.ones(1) for values in statistics.nonzero]
    spacing = epsilon * np.array([np.quantile(each, 0.99) for each in magnitudes])
    uniform = np.maximum(bound.absolute, 2 * bound.absolute - spacing) * _MARGIN
    growth = np.log1p(np.maximum(bound.relative / 2, bound.relative - epsilon / 2)) * 2 * _MARGIN
    with np.errstate(divide="ignore", invalid="ignore"):
        knee = np.where(bound.absolute > 0, bound.absolute / bound.relative, [each.min() for each in magnitudes])
    is_relative = np.isfinite(knee) & (growth * np.nan_to_num(knee) > 0)
    growth, knee = np.where(is_relative, growth, 0), np.where(is_relative, knee, 0)
    return Steps(info, np.where(is_relative, growth * knee, uniform), growth, knee, statistics.inner_limits)
