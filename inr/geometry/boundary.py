"""The boundary of the solid that oriented faces enclose: the faces less what is buried, plus lids over the holes."""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np

from inr.geometry.tree import TriangleTree
from inr.geometry.triangles import TOUCHING
from inr.runtime.memory import require_memory
from inr.signals.shape import areas, by_rows, norms

Winding = Callable[[np.ndarray], np.ndarray]
"""(N, 3) points -> (N,) winding numbers. The solid is where they exceed a half."""

_SLIVER = 1e-7  # pieces narrower than this have no normal to speak of
LID_CELL = 1 / 128  # of the longest side: how closely lids, and the lines where they meet faces, are followed
_LID_CELLS = 128
_PIECE_BYTES = 500


def cut_at_crossings(tree: TriangleTree, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The tree's triangles in (N, 3, 3) pieces that no triangle passes through, with their (N, 3) normals."""
    pieces, normals = tree.triangles, tree.normals
    done: list[tuple[np.ndarray, np.ndarray]] = []
    while len(pieces):
        wide = by_rows(lambda rows: 2 * areas(rows) > _SLIVER * edge_lengths(rows).max(axis=1), pieces)
        if not wide.all():
            pieces, normals = pieces[wide], normals[wide]
        sides = tree.cuts(pieces, normals)
        cut = sides.any(axis=1)
        if not (done or cut.any()):
            return pieces, normals
        done.append((pieces[~cut], normals[~cut]))
        count = sum(len(piece) for piece, _ in done) + 3 * int(cut.sum())
        require_memory(count * _PIECE_BYTES, f"cutting {name} where its faces cross")
        pieces, normals = _split(pieces[cut], sides[cut]), np.tile(normals[cut], (3, 1))
    return np.concatenate([piece for piece, _ in done]), np.concatenate([normal for _, normal in done])


def edge_lengths(triangles: np.ndarray) -> np.ndarray:
    """(N, 3) the length of the edge that starts at each corner."""
    return norms(triangles[:, [1, 2, 0]] - triangles)


def _starting_at(corner: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """(N, 3, ...) -> (3, N, ...), with each row's corners rotated so that `corner` is first."""
    return rows[np.arange(len(rows)), (corner + np.arange(3)[:, None]) % 3]


def _split(triangles: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Three triangles for each, cut where the linear function with the values `sides` at the corners is zero."""
    positive = sides > 0
    alone = np.argmax(positive != (positive.sum(axis=1, keepdims=True) == 2), axis=1)
    (a, b, c), (u, v, w) = _starting_at(alone, triangles), _starting_at(alone, sides[..., None])
    ab, ac = a + (b - a) * u / (u - v), a + (c - a) * u / (u - w)
    return np.concatenate([np.stack(corners, axis=1) for corners in ((a, ab, ac), (ab, b, c), (ab, c, ac))])


def solid_sides(points: np.ndarray, normals: np.ndarray, winding: Winding) -> tuple[np.ndarray, np.ndarray]:
    """Whether there is solid just behind each point of a surface, and just in front."""
    return winding(points - TOUCHING * normals) > 0.5, winding(points + TOUCHING * normals) > 0.5


def halved(pieces: np.ndarray, normals: np.ndarray, winding: Winding, least: float) -> tuple[np.ndarray, np.ndarray]:
    """Pieces that are partly boundary are halved until no edge is over `least`. They arise where the lid of a hole runs
    into a face, and where the gap between two nearly parallel faces closes."""
    probes = np.vstack([0.02 + 0.94 * np.eye(3), 0.49 - 0.47 * np.eye(3), np.full(3, 1 / 3)])
    done = []
    while len(pieces):
        lengths = by_rows(edge_lengths, pieces)
        mixed = lengths.max(axis=1) > least
        points = (probes @ pieces[mixed]).reshape(-1, 3)
        behind, in_front = solid_sides(points, np.repeat(normals[mixed], len(probes), axis=0), winding)
        boundary = (behind & ~in_front).reshape(-1, len(probes))
        mixed[mixed] = boundary.any(axis=1) & ~boundary.all(axis=1)
        done.append((pieces[~mixed], normals[~mixed]))
        a, b, c = _starting_at(lengths[mixed].argmax(axis=1), pieces[mixed])  # The longest edge is cut.
        pieces = np.concatenate([np.stack(half, axis=1) for half in ((a, (a + b) / 2, c), ((a + b) / 2, b, c))])
        normals = np.tile(normals[mixed], (2, 1))
    return np.concatenate([piece for piece, _ in done]), np.concatenate([normal for _, normal in done])


def lids(rim: np.ndarray, extent: np.ndarray, winding: Winding) -> np.ndarray:
    """(N, 3, 3) triangles that span the holes with the (E, 2, 3) edges `rim`, within the (2, 3) `extent`.

    A lid is where the winding number passes a half smoothly; on a face it jumps.
    """
    from scipy.spatial import KDTree
    from skimage.measure import marching_cubes

    sides = np.maximum(extent[1] - extent[0], LID_CELL) * 1.0618  # odd, so that flat faces miss the nodes
    origin, spacing = extent.mean(axis=0) - 0.5037 * sides, sides / _LID_CELLS
    rim = (rim - origin) / spacing
    counts = np.ceil(4 * norms(rim[:, 1] - rim[:, 0])).astype(np.int64) + 1
    along = (np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)) / np.repeat(counts - 1, counts)
    starts, ends = np.repeat(rim, counts, axis=0).transpose(1, 0, 2)
    rim_points = starts + along[:, None] * (ends - starts)

    def at(nodes: np.ndarray) -> np.ndarray:
        return winding(origin + spacing * nodes)

    inside, searched = _search_lattice(at, rim_points)
    if not inside.any():
        return np.empty((0, 3, 3))
    points, faces, _, _ = marching_cubes(np.where(inside, np.float32(-1), np.float32(1)), 0.0, method="lorensen")
    faces = faces[searched[tuple(points[faces].mean(axis=1).astype(np.int64).T)]]
    low, high = np.floor(points).astype(np.float64), np.ceil(points).astype(np.float64)
    for steps, most in (2, 0.7), (6, 0.1):  # Most crossings are at faces, and are soon seen to be.
        used, faces = np.unique(faces, return_inverse=True)
        low, high, jumps = _bisect(at, low[used], high[used], steps)
        faces = faces[(jumps < most)[faces].any(axis=1)]
    points, on_lid = (low + high) / 2, jumps < most
    # Triangles from a lid to a face would cut the corner between them, unless they end on the rim.
    gap, nearest = KDTree(rim_points).query(points, distance_upper_bound=2)
    snap = ~on_lid & np.isfinite(gap)
    points[snap] = rim_points[nearest[snap]]
    triangles = origin + spacing * points[faces]
    return triangles[areas(triangles) > _SLIVER**2]


def _search_lattice(winding: Winding, rim_points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which nodes are inside and which cells were searched, coarse to fine, round the rim and where a lid may be."""
    from scipy.ndimage import maximum_filter

    values = np.full((_LID_CELLS + 1,) * 3, np.nan, np.float32)
    stride = 8
    cells = np.ones((_LID_CELLS // stride,) * 3, bool)
    while True:
        level = values[::stride, ::stride, ::stride]
        windows = list(itertools.product((slice(None, -1), slice(1, None)), repeat=3))
        needed = np.zeros(level.shape, bool)
        for window in windows:
            needed[window] |= cells
        needed &= np.isnan(level)
        level[needed] = winding(np.argwhere(needed) * float(stride))
        if stride == 1:
            return values > 0.5, cells
        corners = np.array([level[window][cells] for window in windows])
        fractional = (np.abs(corners - np.rint(corners)) > 0.15).any(axis=0)
        cells[cells] = fractional & (corners.min(axis=0) <= 0.5) & (corners.max(axis=0) > 0.5)
        cells[tuple((rim_points // stride).astype(np.int64).T)] = True
        cells = maximum_filter(cells.repeat(2, axis=0).repeat(2, axis=1).repeat(2, axis=2), 3)
        stride //= 2


def _bisect(winding: Winding, low: np.ndarray, high: np.ndarray, steps: int) -> tuple[np.ndarray, ...]:
    """Nearer pairs of points between which the winding number passes a half, and how much it differs between them."""
    at_low, at_high = winding(low), winding(high)
    for _ in range(steps):
        middle = (low + high) / 2
        value = winding(middle)
        lower = (value > 0.5) == (at_low > 0.5)
        low, at_low = np.where(lower[:, None], middle, low), np.where(lower, value, at_low)
        high, at_high = np.where(lower[:, None], high, middle), np.where(lower, at_high, value)
    return low, high, np.abs(at_high - at_low)
