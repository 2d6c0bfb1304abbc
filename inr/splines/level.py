"""A level as plain arrays."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from inr.splines.lattice import Lattice


@dataclass(frozen=True, eq=False)
class Level:
    """The arguments of `kernels.reference.evaluate`, as C-contiguous arrays."""

    lattice: Lattice
    starts: np.ndarray
    """int64 (patches + 1,)"""
    coefficients: np.ndarray
    """float32 (rows, terms)"""
    weights: np.ndarray
    """float32 (width, terms)"""

    @property
    def parameters(self) -> int:
        return int(self.lattice.term_widths(self.starts).sum()) + self.weights.size

    def add_on_grid(self, units: Sequence[np.ndarray], out: np.ndarray) -> None:
        """Add the level on a tensor grid of rising points of [0, 1] to `out`, (width, ...). Each factor is evaluated
        once along its axis."""
        windows = [self._windows(axis, u) for axis, u in enumerate(units)]
        for corner in itertools.product(*windows):
            patch = sum(offset for offset, *_ in corner)
            terms = slice(self.starts[patch], self.starts[patch + 1])
            if terms.start < terms.stop:
                factors = [np.einsum("nj,njk->nk", b, self.coefficients[:, terms][rows]) for _, _, rows, b in corner]
                leading = self.weights[:, terms]
                for factor in factors[:-1]:
                    leading = leading[..., None, :] * factor
                window = out[:, *(where for _, where, *_ in corner)]
                window += (leading.reshape(-1, leading.shape[-1]) @ factors[-1].T).reshape(window.shape)

    def _windows(self, axis: int, u: np.ndarray) -> list[tuple[int, slice, np.ndarray, np.ndarray]]:
        """For each patch along an axis: its offset, the points that it reaches, and their rows and B-splines."""
        first, splines = self.lattice.weights(axis, u)
        offsets, rows = np.moveaxis(self.lattice.places[axis][first[:, None] + np.arange(splines.shape[1])], -1, 0)
        windows = []
        for offset in np.unique(offsets):
            reached = slice(np.searchsorted(offsets[:, -1], offset), np.searchsorted(offsets[:, 0], offset, "right"))
            own = (splines[reached] * (offsets[reached] == offset)).astype(np.float32)
            windows.append((int(offset), reached, rows[reached], own))
        return windows


def merged(first: Level, second: Level) -> Level:
    """The sum of two levels on one lattice."""
    owners = [np.repeat(np.arange(len(each.starts) - 1), np.diff(each.starts)) for each in (first, second)]
    order = np.argsort(np.concatenate(owners), kind="stable")
    coefficients = np.hstack([first.coefficients, second.coefficients]).take(order, axis=1)
    weights = np.hstack([first.weights, second.weights]).take(order, axis=1)
    return Level(first.lattice, first.starts + second.starts, coefficients, weights)
