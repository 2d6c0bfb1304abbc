"""What neighbours tell of a cloud's points: their noise, their true places and their normals."""

from __future__ import annotations

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial import KDTree

from inr.geometry.components import label_sides
from inr.signals.shape import by_rows, in_batches, norms, unit

NEIGHBOURS = 14

_TRIALS = 600
_FLAT = 0.45
"""A neighbourhood that is thicker than this for its width lies within the noise, and tells no plane."""


class Neighbourhoods:
    """Each of a cloud's (N, 3) points with its k nearest, for the k at which a quadric best predicts a point that it
    has not seen. That error is the noise."""

    def __init__(self, points: np.ndarray) -> None:
        self._points, self._tree = points, KDTree(points, balanced_tree=False)
        self._trials = points[:: len(points) // _TRIALS + 1]
        sizes = [NEIGHBOURS << n for n in range(7) if NEIGHBOURS << n < len(points) / 8] or [NEIGHBOURS]
        groups = points[self._tree.query(self._trials, sizes[-1] + 1, workers=-1)[1]]
        thicknesses = np.array([np.median(self.thickness_of(groups[:, :size])) for size in sizes])
        self.thickness = float(thicknesses.min())
        sizes = sizes[np.argmax(thicknesses <= max(_FLAT, self.thickness)) :]
        places = [_onto_quadric(groups[:, 0], groups[:, 1 : size + 1]) for size in sizes]
        errors = np.median(norms(places - groups[:, 0]), axis=1)
        self._size, self._noise = sizes[np.argmin(errors)], float(min(errors)) / 0.6745

    @staticmethod
    def thickness_of(groups: np.ndarray) -> np.ndarray:
        """(N, K, 3) -> (N,) the least standard deviation over the middle one."""
        offsets = groups - groups.mean(axis=1, keepdims=True)
        least, middle, _ = np.linalg.eigvalsh(offsets.mT @ offsets).clip(1e-30).T
        return np.sqrt(least / middle)

    def radius(self, count: int) -> float:
        """The usual distance to the neighbour of that rank."""
        return float(np.median(self._tree.query(self._trials, [min(count, len(self._points))])[0]))

    def averaged(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The rows of as many points as are then worth keeping, those points on their quadrics, and the noise."""
        rows = np.arange(len(self._points))
        if self._size == NEIGHBOURS:
            return rows, self._points, 0.0

        def moved(points: np.ndarray) -> list[np.ndarray]:
            for _ in range(2):  # Without its own point at first, which may be a stray.
                points = _onto_quadric(points, self._points[self._tree.query(points, self._size + 1)[1][:, 1:]])
            return [points]

        rows = np.random.default_rng(0).permutation(rows)[: len(rows) * 2 * NEIGHBOURS // self._size]
        return rows, in_batches(moved, self._points[rows], 2**17 // self._size)[0], self._noise


def _onto_quadric(points: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """(N, 3) points, each moved along the normal to the least-squares quadric of its (K, 3) group."""
    centres = groups.mean(axis=1, keepdims=True)
    axes = np.linalg.eigh((groups - centres).mT @ (groups - centres))[1]
    heights, u, v = np.moveaxis((groups - points[:, None]) @ axes, -1, 0)
    radii = np.hypot(u, v).max(axis=1, keepdims=True) + 1e-30
    u, v = u / radii, v / radii
    basis = np.stack([np.ones_like(u), u, v, u * u, u * v, v * v], axis=1)
    weighted = basis * (1.1 - u * u - v * v)[:, None]
    fitted = np.linalg.solve(weighted @ basis.mT + 1e-4 * np.eye(6), weighted @ heights[..., None])
    return points + fitted[:, 0] * axes[:, :, 0]


def oriented_normals(points: np.ndarray, normals: np.ndarray | None) -> np.ndarray:
    """(N, 3) unit normals that agree with their neighbours', and point out of each connected part.

    A missing normal is that of the least-squares plane through the nearest points. Signs then pass along a minimum
    spanning tree, whose edges cost least where two normals are most surely related (Hoppe and others, 1992).
    """
    count = len(points)
    lengths, neighbours = KDTree(points, balanced_tree=False).query(points, NEIGHBOURS + 1, workers=-1)
    if normals is None:
        normals = by_rows(lambda group: _plane_normals(points[group]), neighbours)
    first, second = np.repeat(np.arange(count), NEIGHBOURS), neighbours[:, 1:].ravel()
    agreement, across = _agreement(points, normals, first, second)
    costs = 1.001 - np.abs(agreement) + across
    tree = minimum_spanning_tree(coo_array((costs, (first, second)), shape=(count, count))).tocoo()
    first, second = tree.row.astype(np.int64), tree.col.astype(np.int64)
    upright, flipped = label_sides(first, second, _agreement(points, normals, first, second)[0] < 0, count)
    normals, parts = np.where((flipped < upright)[:, None], -normals, normals), np.minimum(upright, flipped)
    centres = np.column_stack([np.bincount(parts, axis)[parts] for axis in points.T]) / np.bincount(parts)[parts, None]
    volumes = np.bincount(parts, lengths[:, -1] ** 2 * np.einsum("ij,ij->i", normals, points - centres))
    return np.where((volumes < 0)[parts, None], -normals, normals)


def _plane_normals(groups: np.ndarray) -> np.ndarray:
    """(N, K, 3) -> (N, 3). Each group's first point is its own, and nearer points weigh more."""
    squares = np.square(groups - groups[:, :1]).sum(axis=2, keepdims=True)
    weights = np.exp(-2 * squares / squares[:, -1:])
    offsets = groups - (weights * groups).sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)
    return np.linalg.eigh((weights * offsets).mT @ offsets)[1][:, :, 0]


def _agreement(
    points: np.ndarray, normals: np.ndarray, first: np.ndarray, second: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The cosine between two normals, with one reflected along their chord as on a circle through both points; and how
    far the chord leaves their planes, as it does across a thin wall."""
    chords = unit(points[second] - points[first])
    one, other = (np.einsum("ij,ij->i", chords, normals[end]) for end in (first, second))
    cosines = np.einsum("ij,ij->i", normals[first], normals[second])
    return cosines - one * other, (np.abs(one) + np.abs(other)) / 2
