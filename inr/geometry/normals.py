"""Normals for a cloud that has none, or whose normals point to either side (Hoppe and others, 1992)."""

from __future__ import annotations

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial import KDTree

from inr.geometry.components import label_components
from inr.signals.shape import in_runs, unit

NEIGHBOURS = 14


def oriented_normals(points: np.ndarray, normals: np.ndarray | None) -> np.ndarray:
    """(N, 3) unit normals that agree with their neighbours', and point out of each connected part.

    A missing normal is that of the least-squares plane through the nearest points. Signs then pass along a minimum
    spanning tree, whose edges cost least where two normals are most surely related.
    """
    count = len(points)
    lengths, neighbours = KDTree(points, balanced_tree=False).query(points, NEIGHBOURS + 1, workers=-1)
    if normals is None:
        normals = in_runs(lambda group: _plane_normals(points[group]), neighbours)
    first, second = np.repeat(np.arange(count), NEIGHBOURS), neighbours[:, 1:].ravel()
    agreement, across = _agreement(points, normals, first, second)
    costs = 1.001 - np.abs(agreement) + across
    tree = minimum_spanning_tree(coo_array((costs, (first, second)), shape=(count, count))).tocoo()
    first, second = tree.row.astype(np.int64), tree.col.astype(np.int64)
    # In a graph that holds every point both ways up, each part is a pair of components.
    clash = _agreement(points, normals, first, second)[0] < 0
    ends = np.concatenate([second + count * clash, second + count * ~clash])
    upright, flipped = label_components(np.concatenate([first, first + count]), ends, 2 * count).reshape(2, count)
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
