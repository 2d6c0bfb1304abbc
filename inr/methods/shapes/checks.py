"""Points of the true surface, each with the wall or gap that it bounds and how near the zero set must come to it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from inr.datamodules import SdfDataModule
from inr.geometry.meshing import Query
from inr.geometry.octree import QueryWithGradient

_PARALLEL = 0.47
"""The middle of a wall is half its thickness deep. Where it is less than this, the two faces make a wedge."""
_PROBE_LENGTHS = 5
_SHORTER = 0.6
_WALL_ERROR = 0.25
"""How far a face of a wall or a gap may move, over its thickness."""
_LEAST_DEPTH = 0.03
"""Of the field in the middle of a wall or a gap, over its thickness."""


class Checks(NamedTuple):
    """Lengths are in sides of the box."""

    points: np.ndarray
    normals: np.ndarray
    across: np.ndarray
    """Along the normal to the far face: negative for a wall, positive for a gap, and zero for neither."""
    limits: np.ndarray

    def take(self, rows: np.ndarray) -> Checks:
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        return Checks(*(column.take(rows, axis=0) for column in self))

    def joined(self, other: Checks) -> Checks:
        return Checks(*map(np.concatenate, zip(self, other)))

    @property
    def middles(self) -> np.ndarray:
        return self.points + self.across[:, None] / 2 * self.normals

    @property
    def usual_thickness(self) -> float:
        """Most thin walls and gaps are thicker than this. It is zero if there are few."""
        thin = np.abs(self.across[self.across != 0])
        return float(np.quantile(thin, 0.1)) if len(thin) > len(self.across) / 10 else 0.0

    def doubtful_middles(self, field: Query, rng: np.random.Generator) -> np.ndarray:
        """New points of the surface, about a thickness from the thin checks, under which a wall may have a hole."""
        thin = self.take(self.across != 0)
        shifts = np.cross(thin.normals, rng.standard_normal(thin.points.shape, np.float32)) * thin.across[:, None]
        return (thin.points + shifts)[field(thin.middles + shifts) / thin.across < _LEAST_DEPTH / 2]

    def errors(self, field: QueryWithGradient) -> np.ndarray:
        """(N,) the distance to the zero set over the limit. It is also above one where a wall is too shallow."""
        values, gradients = field(self.points)
        errors = np.abs(values) / (np.sqrt(np.einsum("ij,ij->i", gradients, gradients)) + 1e-6) / self.limits
        thin = np.flatnonzero(self.across)
        depths = field(self.take(thin).middles)[0] / self.across[thin]
        errors[thin] = np.maximum(errors[thin], np.minimum((_LEAST_DEPTH / np.maximum(depths, 1e-9)) ** 0.3, 2))
        return errors


def make_checks(
    data: SdfDataModule, field: Query, points: np.ndarray, normals: np.ndarray, limit: float, reach: float
) -> Checks:
    """Walls and gaps thinner than `reach` are found by a probe to each side of the surface.

    A probe that has passed through a wall of thickness t is `reach - t` outside it. Exact distances are slow, so they
    are computed only where the `field` is not already far enough from zero on the right side.
    """
    across = np.zeros(len(points))
    for side in (1, -1):
        rows = np.flatnonzero(side * field(points + side * reach * normals) < 0.6 * reach)
        for length in reach * _SHORTER ** np.arange(_PROBE_LENGTHS):
            starts, ways = points[rows], side * normals[rows]
            thickness = np.maximum(length + side * data.distances(starts + length * ways), 1e-7)
            rows, starts, ways, thickness = (each[thickness < 1.5 * length] for each in (rows, starts, ways, thickness))
            is_wall = side * data.distances(starts + thickness[:, None] / 2 * ways) > _PARALLEL * thickness
            # Where a wall meets another part, a long probe may end nearer to that than to the wall.
            is_sure = is_wall & (np.abs(data.distances(starts + thickness[:, None] * ways)) < 0.1 * thickness)
            is_thinner = is_sure & ((across[rows] == 0) | (thickness < np.abs(across[rows])))
            across[rows[is_thinner]] = side * thickness[is_thinner]
            rows = rows[~is_sure & (thickness < 0.95 * length)]
    limits = np.where(across == 0, limit, np.minimum(limit, _WALL_ERROR * np.abs(across)))
    return Checks(*(column.astype(np.float32) for column in (points, normals, across, limits)))
