"""Chooses the overlays that make a fitted grid's samples exact."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from inr.datamodules.statistics import GridStatistics
from inr.export.binary import little_endian, varints
from inr.export.exact import MAX_MARKS, Corrections, Marks, Verbatim, corrected, encode_integer_tiles
from inr.export.integers import LARGEST
from inr.field.model import Box, Overlay
from inr.measures.grids import distances, row_runs

_COMMON = 64
"""A value that stands apart this often is marked, and not listed each time."""


class ExactSamples:
    """Finds the samples of a grid that are stored as they are, and makes a fitted model's overlays."""

    def __init__(self, statistics: GridStatistics) -> None:
        self._statistics, self._info, samples = statistics, statistics.grid.info, statistics.grid.samples
        runs = [] if statistics.is_complete else list(row_runs(samples.shape))
        counts: dict[bytes, int] = {}
        for rows in runs:
            for value, count in zip(*np.unique(samples[rows][self._apart((rows,))], return_counts=True)):
                key = (value if value == value else samples.dtype.type("nan")).tobytes()
                counts[key] = counts.get(key, 0) + int(count)
        common = sorted((key for key in counts if counts[key] >= _COMMON), key=lambda key: -counts[key])
        self._values = np.frombuffer(b"".join(common[: MAX_MARKS - 2]), samples.dtype)
        self._alphas = np.zeros(0, samples.dtype)
        if self._info.has_alpha and statistics.limits[0, -1] < statistics.limits[1, -1]:
            ends = [0, self._info.white or (np.iinfo(samples.dtype).max if samples.dtype.kind in "iu" else 1)]
            self._alphas = np.array([end for end in ends if end in statistics.limits[:, -1]], samples.dtype)

        self._marks: list[Overlay] = []
        if len(values := np.concatenate([self._values, self._alphas])):
            payload = varints(len(values)) + little_endian(values, values.dtype)
            self._marks.append(Marks(payload + encode_integer_tiles(self._info, self._mark), self._info))
        self._listed = [np.zeros(0, np.int64)]
        for rows in runs if len(counts) > len(self._values) else []:
            unmarked = self._apart((rows,)) & (self._mark((rows,)) == 0)
            self._listed.append(np.flatnonzero(unmarked) + rows.start * samples[0].size)

    def overlays(self) -> list[Overlay]:
        return [*self._marks, *self._verbatim(self._listed)]

    def within(self, error: float, read: Callable[[Box], np.ndarray]) -> list[Overlay]:
        """The overlays that also bring every sample that `read` decodes within `error`, in stored units."""
        samples, listed = self._statistics.grid.samples, list(self._listed)
        quantum = 2 * error * (1 - 2.0**-10) if samples.dtype.kind == "f" else 2 * np.floor(error) + 1

        def counts(box: Box) -> np.ndarray:
            true, decoded = samples[box], read(box)
            with np.errstate(all="ignore"):
                wrong = ~(distances(true, decoded) <= error)
            if (missing := self._statistics.missing(box)) is not None:
                wrong &= ~missing
            if len(self._alphas):
                wrong &= self._mark(box) == 0
            places, result = np.nonzero(wrong), np.zeros(true.shape, np.int32)
            wanted, have = true[places].astype(np.float64), decoded[places]
            with np.errstate(over="ignore"):
                result[places] = np.clip(np.rint((wanted - have) / (quantum or np.inf)), -LARGEST, LARGEST)
            # Rounding to the samples' type can still leave one outside.
            failed = ~(distances(true[places], corrected(have, result[places], quantum)) <= error)
            starts = [*(run.start for run in box), 0]
            listed.append(np.ravel_multi_index([at[failed] + n for at, n in zip(places, starts)], samples.shape))
            return result

        corrections = Corrections(little_endian(quantum, "f8") + encode_integer_tiles(self._info, counts), self._info)
        return [corrections, *self._marks, *self._verbatim(listed)]

    def _verbatim(self, listed: list[np.ndarray]) -> list[Overlay]:
        places, samples = np.concatenate(listed), self._statistics.grid.samples
        return (
            [Verbatim.of(self._info, places, samples[np.unravel_index(places, samples.shape)])] if len(places) else []
        )

    def _apart(self, box: Box) -> np.ndarray:
        apart, left_out = self._statistics.unfitted(self._statistics.grid.samples[box]), self._statistics.left_out
        return apart if left_out is None else apart & ~left_out[box]

    def _mark(self, box: Box) -> np.ndarray:
        samples = self._statistics.grid.samples[box]
        marks = np.zeros(samples.shape, np.int32)
        for mark, value in enumerate(self._values, 1):
            marks[samples == value if value == value else np.isnan(samples)] = mark
        for mark, value in enumerate(self._alphas, 1 + len(self._values)):
            marks[..., -1][samples[..., -1] == value] = mark
        if self._statistics.left_out is not None:
            marks[self._statistics.left_out[box]] = 0
        return marks
