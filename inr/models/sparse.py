"""Models that are stored as single B-spline coefficients, and their terms in the evaluation layout."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from inr.kernels.cpu import aligned_zeros
from inr.models.model import Model
from inr.models.spline import Spline
from inr.splines.lattice import Lattice
from inr.splines.level import Level, merged

NUMBERS_EACH = 2
"""The parameters that a single coefficient counts for: its value and its place."""


@dataclass(eq=False)
class SparseModel(Model):
    """A `spline` that is mostly zeros, or repeats of a few `stored` numbers."""

    spline: Spline
    stored: int
    description: dict[str, object]

    @property
    def parameters(self) -> int:
        return self.stored

    def as_spline(self) -> Spline:
        return self.spline

    def describe(self) -> dict[str, object]:
        return self.description


def level_of(lattice: Lattice, indices: np.ndarray, values: np.ndarray, lines: np.ndarray, axes: np.ndarray) -> Level:
    """The level with these `values` at the (N, D) `indices` of its coefficients, and zeros elsewhere.

    Those with the same number in `lines` lie along one of the `axes`, and make one term in each patch that they reach.
    """
    offsets, rows = np.moveaxis(lattice.places[np.arange(lattice.dims), indices], -1, 0)
    count = int(lines.max(initial=0)) + 1
    keys, terms = np.unique(offsets.sum(axis=1) * count + lines, return_inverse=True)
    coefficients, weights = aligned_zeros(sum(lattice.sides), len(keys)), aligned_zeros(1, len(keys))
    coefficients[rows, terms[:, None]] = weights[:] = 1
    coefficients[rows[np.arange(len(rows)), axes], terms] = values
    starts = np.searchsorted(keys, np.arange(math.prod(lattice.patches) + 1) * count)
    return Level(lattice, starts, coefficients, weights)


def with_coefficients(spline: Spline, indices: np.ndarray, values: np.ndarray) -> Spline:
    """`spline` with a further term on its last level for each of the `values`, in its first output."""
    *others, last = spline.levels
    added = level_of(last.lattice, indices, values, np.arange(len(values)), np.zeros(len(values), int))
    added = dataclasses.replace(added, weights=np.pad(added.weights, ((0, len(last.weights) - 1), (0, 0))))
    return Spline([*others, merged(last, added)], spline.bias, spline.layers)
