"""The terms of one level of patches. Their coefficients c are to be near a dense block t, and their spline u near the
residuals r of scattered samples:

    J = Σ over coefficients w (c - t)² + Σ over samples v (u - r)² + ridge · Σ over terms ‖term‖² + λ · terms.

Each patch is a small CP decomposition of its own, by alternating least squares on one factor at a time, which is a
banded system. Until its first visit, a patch is its dense block. Patches of one colour share no sample, so threads do
not change the result.
"""

from __future__ import annotations

import numpy as np

from inr.codec.cascade import Terms, level_of_terms
from inr.kernels.cpu import aligned_zeros
from inr.kernels.decomposition import MOST_RANK, list_visits, table_size, visit
from inr.methods.shapes import LevelOptions
from inr.runtime.threads import in_parallel
from inr.splines.basis import from_frequencies, to_frequencies
from inr.splines.lattice import Lattice
from inr.splines.level import Level

Arrays = tuple[np.ndarray, ...]


def owners(lattice: Lattice, points: np.ndarray) -> np.ndarray:
    """The patch of the coefficient that is nearest to each point."""
    knots = np.clip(points, 0, 1) * np.float32(lattice.scale[0]) + np.float32(lattice.degree / 2)
    x, y, z = (knots * np.float32(1 / lattice.sides[0])).astype(np.int32).T
    return (x * lattice.patches[0] + y) * lattice.patches[0] + z


class Decomposition:
    """In the `patches` of a `cubic_lattice`. `blocks` is (t, w), each (patches, side, side, side), and `samples` is
    (N, 3) points of the unit cube, r and v. All are float32, and t and r become the errors."""

    def __init__(
        self, lattice: Lattice, patches: np.ndarray, blocks: Arrays, samples: Arrays, keys: LevelOptions
    ) -> None:
        self._lattice, self._patches, self._blocks = lattice, patches, blocks
        most, self._ridge, self._passes = keys.rank, keys.ridge, keys.passes
        if lattice.is_global:  # It holds the whole signal, which a ridge would shrink, and it costs little.
            most, self._ridge, self._passes = MOST_RANK, keys.ridge / 50, 2 * keys.passes
        side, spans, count = lattice.sides[0], lattice.scale[0], len(patches)
        points, self.residuals, weights = samples
        knots = np.clip(points * np.float32(spans), 0, np.float32(spans * (1 - 1e-6)))
        self._corners = np.column_stack(np.unravel_index(patches, lattice.patches)) * side
        colours = self._corners // side % 2 @ [4, 2, 1]
        self._colours = [np.flatnonzero(colours == colour) for colour in range(8)]
        self._samples = *self._find_visits(knots), knots, self.residuals, weights
        self._ranks = np.zeros(count, np.int64)
        self._gains = np.zeros((count, most), np.float32)
        """About how much J would rise without each term."""
        self._factors = np.zeros((count + 1, most, 3, side), np.float32)  # A vector may be read past the last.
        self._heads = np.zeros((count, most, 2), np.int64)
        self._sweeps = 0
        self.sweep(0)

    def sweep(self, multiplier: float, noise: float = 0.0) -> None:
        """Visit each patch: improve its terms, and add more while one lowers J by the `multiplier`.

        With a `noise`, the terms are then rounded so that each number adds about that to J. No sweep may follow.
        """
        side, degree = self._lattice.sides[0], self._lattice.degree
        terms = self._corners, self._ranks, self._factors, self._gains, self._heads
        bases = np.array([each(np.eye(side), degree).T for each in (to_frequencies, from_frequencies)], "f4", order="C")
        rule = float(multiplier), float(self._ridge), float(noise), self._passes, degree, self._sweeps
        sizes = np.diff(self._samples[0])
        for colour in self._colours:

            def work(start: int, stop: int, colour: np.ndarray = colour) -> None:
                table = aligned_zeros(table_size(sizes[colour[start:stop]].max(), side, self._gains.shape[1]))
                visit(colour[start:stop], self._blocks, self._samples, terms, bases, rule, table)

            in_parallel(work, len(colour), max(2, len(colour) // 8))
        self._sweeps += 1

    @property
    def count(self) -> int:
        return int(self._ranks.sum())

    def keep(self, terms: int) -> None:
        """At the next sweep, give up all but the `terms` that gained most."""
        gains = self._gains * self._in_use()
        least = float(np.sort(gains, axis=None)[-terms - 1]) if terms < gains.size else 0.0
        self._gains[gains <= least] = 0

    def terms(self) -> Terms:
        """After a sweep with `noise`."""
        is_left = (self._heads[..., 0] > 0) & np.all(self._factors[:-1].any(axis=3), axis=2)
        patch, term = np.nonzero(self._in_use() & is_left)
        factors = self._factors[patch, term]
        # Only the sign of a product matters, so the first factor carries it.
        signs = np.sign(np.take_along_axis(factors, (factors != 0).argmax(axis=2)[..., None], axis=2))
        signs[:, 0] = signs[:, 1] * signs[:, 2]
        return Terms(self._lattice, np.column_stack([self._patches[patch], self._heads[patch, term]]), factors * signs)

    def level(self) -> Level:
        """The terms before they are rounded, with factors of unit RMS."""
        patch, term = np.nonzero(self._in_use())
        factors = self._factors[patch, term]
        sizes = np.sqrt(np.square(factors).mean(axis=2, keepdims=True)) + np.float32(1e-30)
        coefficients = (factors / sizes).reshape(len(patch), 3 * factors.shape[2]).T
        return level_of_terms(self._lattice, self._patches[patch], coefficients, sizes.prod(axis=(1, 2)))

    def _in_use(self) -> np.ndarray:
        return np.arange(self._gains.shape[1]) < self._ranks[:, None]

    def _find_visits(self, knots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Patch n reaches the samples `visits[starts[n]:starts[n + 1]]`."""
        numbers = np.zeros(self._lattice.patches, np.int32)
        numbers.ravel()[self._patches] = np.arange(1, len(self._patches) + 1)
        ends, sizes = np.zeros(len(self._patches) + 1, np.int64), (self._lattice.sides[0], self._lattice.degree)
        list_visits(knots, numbers, sizes, ends, np.empty(0, np.int32))
        starts = np.cumsum(ends)
        visits = np.empty(starts[-1], np.int32)
        list_visits(knots, numbers, sizes, np.append(0, starts), visits)
        return starts, visits
