"""One axis of a patch level on a grid, and the orthonormal, frequency-ordered coordinates of its patches.

Decoded samples rest on these numbers, so they are computed in a fixed order and with no BLAS or LAPACK.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from inr.codec.patches.lapping import dual_basis, lapped_basis, orthonormalised
from inr.splines.basis import dct, design_matrix, span_weights

DEGREE = 3
MAX_SIDE = 16
MIN_SIDE = 8
MAX_SAMPLES_PER_KNOT = 16
_GHOSTS = 2
"""Coefficients beyond each end, which are extrapolated linearly from the free ones."""
_NARROWEST = 4
"""Patches with one between them must not overlap."""


class Windows(NamedTuple):
    """Patch p reaches the samples from `starts[p]` up to `stops[p]`. Its `values` start at `rows[p]`."""

    starts: np.ndarray
    stops: np.ndarray
    rows: np.ndarray
    values: np.ndarray
    """float32 (rows, MAX_SIDE), with a column for each frequency."""


@dataclass(frozen=True)
class PatchAxis:
    """`samples` samples have `ceil(samples / per_knot)` free, cell-centred coefficients, in patches of `side`.

    Without an `overlap` they are those of cubic B-splines. With one they are the samples themselves, in lapped bases.
    """

    samples: int
    per_knot: int
    side: int
    overlap: int | None = None

    @property
    def free(self) -> int:
        return -(-self.samples // self.per_knot)

    @property
    def patches(self) -> int:
        return -(-self.free // self.side)

    @property
    def widest(self) -> int:
        return min(self.side, self.free)

    @functools.cached_property
    def cuts(self) -> np.ndarray:
        """(patches + 1,): where each patch's free coefficients start. A narrow last one borrows from its neighbour."""
        cuts = np.append(np.arange(0, self.free, self.side), self.free)
        if self.patches > 1:
            cuts[-2] = min(cuts[-2], self.free - _NARROWEST)
        return cuts

    @functools.cached_property
    def edges(self) -> np.ndarray:
        """`cuts` in the whole lattice, where the patches at the ends also own the extrapolated coefficients."""
        return np.concatenate([[0], self.cuts[1:-1] + _GHOSTS, [self.free + 2 * _GHOSTS]])

    def synthesis(self, patch: int) -> np.ndarray:
        """(coefficients that the patch owns, MAX_SIDE): its B-spline coefficients for each frequency."""
        start, stop = map(int, self.cuts[patch : patch + 2])
        tail = self.samples - start * self.per_knot if stop == self.free else None
        return _synthesis(self.per_knot, stop - start, start == 0, tail)

    @property
    def duals(self) -> Windows:
        """Of a lapped axis: the tables that take samples to their exact frequencies."""
        return self._shared(functools.partial(self._lapped_table, dual_basis))

    @functools.cached_property
    def windows(self) -> Windows:
        """The value of each patch's basis functions at the samples that they reach."""
        if self.overlap is None:
            return self._shared(self._spline_table)
        return self._shared(functools.partial(self._lapped_table, lapped_basis))

    def reaching(self, samples: slice) -> slice:
        """The patches that reach these samples."""
        starts, stops, *_ = self.windows
        return slice(int(stops.searchsorted(samples.start, "right")), int(starts.searchsorted(samples.stop)))

    def _spline_table(self, patch: int) -> tuple[int, np.ndarray]:
        """The first sample that a patch reaches, and its basis functions from there on, (samples, MAX_SIDE)."""
        start, stop = (self.cuts[patch : patch + 2] + np.array([-DEGREE, DEGREE])) * self.per_knot
        x, (low, high) = np.arange(max(start, 0), min(stop, self.samples)), self.edges[patch : patch + 2]
        first, weights = span_weights((x + 0.5) / self.per_knot + 0.5, self.free + 1, DEGREE)
        rows, values = self.synthesis(patch), np.zeros((len(x), MAX_SIDE))
        for tap in range(DEGREE + 1):
            m = first + tap
            values += (weights[:, tap] * ((low <= m) & (m < high)))[:, None] * rows.take(m - low, 0, mode="clip")
        is_reached = (first + DEGREE - (weights[:, -1] == 0) >= low) & (first < high)
        return x[is_reached][0], values[is_reached]

    def _lapped_table(self, basis: Callable[[int, int, int], np.ndarray], patch: int) -> tuple[int, np.ndarray]:
        assert self.overlap is not None
        left, width, right = np.diff(self.cuts.take(np.arange(patch - 1, patch + 3), mode="clip")).tolist()
        before, after = (min(self.overlap, width // 2, other // 2) for other in (left, right))
        return self.cuts[patch] - before, np.pad(basis(before, width, after), ((0, 0), (0, MAX_SIDE - width)))

    def _shared(self, table: Callable[[int], tuple[int, np.ndarray]]) -> Windows:
        """All patches but the first and the last three are shifts of the second, and share its table."""
        original = np.arange(self.patches)
        if self.per_knot.bit_count() == 1:  # Otherwise a sample's position is rounded differently in each.
            original[1:-3] = 1
        distinct, kind = np.unique(original, return_inverse=True)
        starts, tables = zip(*map(table, distinct.tolist()))
        counts = np.array([len(each) for each in tables])
        firsts = np.array(starts)[kind] + (self.cuts[:-1] - self.cuts[original]) * self.per_knot
        values = np.concatenate(tables).astype(np.float32)
        return Windows(firsts, firsts + counts[kind], (counts.cumsum() - counts)[kind], values)


@functools.cache
def _synthesis(per_knot: int, width: int, is_first: bool, tail: int | None) -> np.ndarray:
    """`tail` is the number of samples from the patch's start to the axis's end, if it is the last."""
    rows = list(dct(width))
    for _ in range(_GHOSTS if is_first else 0):
        rows.insert(0, 2 * rows[0] - rows[min(1, len(rows) - 1)])
    for _ in range(0 if tail is None else _GHOSTS):
        rows.append(2 * rows[-1] - rows[max(-2, -len(rows))])
    coefficients = np.array(rows)

    # On a lattice that starts two spans before the patch, at the real samples that its B-splines reach.
    samples = np.arange(0 if is_first else -2 * per_knot, (width + 2) * per_knot if tail is None else tail)
    splines = design_matrix((samples + 0.5) / per_knot + 2.5, width + 5, DEGREE)[:, 2 if is_first else 4 :]
    values = np.cumsum(splines.T[: len(rows), :, None] * coefficients[:, None], axis=0)[-1]

    both, count = orthonormalised(np.concatenate([values, coefficients]), len(values)), len(values)
    return np.pad(both[count:], ((0, 0), (0, MAX_SIDE - width)))
