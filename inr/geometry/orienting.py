"""From faces in any state to faces that share their vertices and look outward."""

from __future__ import annotations

import numpy as np

from inr.geometry.components import label_components, label_sides
from inr.geometry.tree import TriangleTree
from inr.geometry.triangles import TOUCHING
from inr.signals.shape import area_vectors, norms, unit

_WELD_BITS = 21  # three coordinates fill one 64-bit key
_RAYS = 100_000
_SEEN = 0.05  # the share of its rays that escape from a sheet in view
_AGREED = 0.9  # the margin, by area, with which a file's winding counts as meant


def weld(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Merge the vertices that agree to 21 bits of the longest side, and leave out those that no face uses."""
    used = np.zeros(len(vertices), bool)
    used[faces] = True
    vertices = vertices[used]
    steps = np.rint((vertices - vertices.min(axis=0)) * ((2**_WELD_BITS - 1) / np.ptp(vertices, axis=0).max()))
    keys = steps.astype(np.int64) @ (1 << _WELD_BITS * np.arange(3))
    _, first, merged = np.unique(keys, return_index=True, return_inverse=True)
    return vertices[first], merged[np.cumsum(used) - 1][faces]


def label_vertices(faces: np.ndarray) -> np.ndarray:
    """(V,) the number of the connected component that each vertex is in."""
    return label_components(faces[:, :2].ravel(), faces[:, 1:].ravel(), faces.max() + 1)


def rim(faces: np.ndarray) -> np.ndarray:
    """(E, 2) the directed edges that are left when opposite ones cancel. A closed mesh has none."""
    order, starts, forward = _edges(faces)
    excess = np.add.reduceat(np.where(forward[order], 1, -1), starts)
    left, excess = np.repeat(order[starts], np.abs(excess)), np.repeat(excess, np.abs(excess))
    edges = np.column_stack([faces.ravel()[left], faces[:, [1, 2, 0]].ravel()[left]])
    return _turn(edges, forward[left] != (excess > 0))


def euler_number(faces: np.ndarray) -> int | None:
    """V - E + F of a closed mesh, unless an edge has more than two faces."""
    edges = len(_edges(faces)[1])
    return int(np.count_nonzero(np.bincount(faces.ravel()))) - edges + len(faces) if 2 * edges == faces.size else None


def random_points(triangles: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(N, 3) one uniform point on each of (N, 3, 3) triangles."""
    u, v = np.sqrt(rng.random((len(triangles), 1))), rng.random((len(triangles), 1))
    return (1 - u) * triangles[:, 0] + u * (1 - v) * triangles[:, 1] + u * v * triangles[:, 2]


def orient(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """Welded `faces` without repeats or inner walls, turned outward; their `rim`; and whether all looked inward.

    Faces are grouped into sheets, which can be wound consistently. A sheet in view faces the side from which rays
    escape. A hidden one is the wall of a cavity or a buried part: the file's winding says which, if it is right
    (or wholly inverted) wherever it can be checked. Otherwise the sheet faces the side that an even number of
    surfaces enclose.
    """
    faces, stated = _without_repeats(faces[(faces != faces[:, [1, 2, 0]]).all(axis=1)])
    sheet, turned, is_open = sheets(faces)
    faces, stated = _turn(faces, turned), np.where(turned, -stated, stated)
    triangles = vertices[faces]
    vectors = area_vectors(triangles)
    volume = np.bincount(sheet, np.einsum("ij,ij->i", vectors, triangles[:, 0]))
    if len(volume) == 1 and not is_open[0]:
        is_inverted = bool(np.mean(stated) * np.sign(volume[0]) < -_AGREED)
        return _turn(faces, volume[sheet] < 0), np.empty((0, 2), np.int64), is_inverted

    areas = norms(vectors)
    area = np.maximum(np.bincount(sheet, areas), 1e-300)
    winding = np.bincount(sheet, areas * stated) / area
    escapes, odd = _look_round(triangles, vectors, sheet)
    # Through a hole in the outer wall, a few rays escape even from a cavity.
    seen = escapes.sum(axis=0) > (_SEEN if is_open.any() else 0)
    by_sight = np.where(is_open, np.sign(escapes[0] - escapes[1]), np.sign(volume))
    agreement = np.sum((area * winding * by_sight)[seen]) / max(area[seen].sum(), 1e-300)
    meant = (abs(agreement) > _AGREED) & (np.abs(winding) > _AGREED)
    by_sight[meant & is_open & (escapes.min(axis=0) > 0.5 * escapes.max(axis=0))] = 0  # seen from both sides
    unseen = np.where(meant, np.sign(winding * agreement), np.sign(odd[1] - odd[0]))
    faces = _turn(faces, (np.where(seen & (by_sight != 0), by_sight, unseen) < 0)[sheet])
    edges, wall = rim(faces), is_open & ~seen & (odd.min(axis=0) > 0.5)
    if len(edges) and wall.any() and not wall.all():
        edges = rim(faces := faces[~wall[sheet]])
    return faces, edges, bool(agreement < -_AGREED)


def _turn(faces: np.ndarray, which: np.ndarray) -> np.ndarray:
    return np.where(which[:, None], faces[:, ::-1], faces)


def _without_repeats(faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One copy of each face, and the winding that the file gives it: 1 as returned, -1 reversed, 0 both."""
    rising = np.where((faces < faces[:, [1, 2, 0]]).sum(axis=1) == 2, 1, -1)
    faces = np.sort(faces, axis=1)
    order = np.lexsort((faces[:, 2], faces[:, 0] << 32 | faces[:, 1]))
    faces = faces[order]
    starts = np.flatnonzero(np.diff(faces, axis=0, prepend=-1).any(axis=1))
    return faces[starts], np.sign(np.add.reduceat(rising[order], starts))


def _edges(faces: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The order that brings the 3 F half-edges together by edge, where each edge starts in it, and their directions."""
    faces = faces.astype(np.int64, copy=False)
    tails, heads = faces.ravel(), faces[:, [1, 2, 0]].ravel()
    keys = np.minimum(tails, heads) << 32 | np.maximum(tails, heads)
    order = np.argsort(keys)
    return order, np.flatnonzero(np.diff(keys[order], prepend=-1)), tails < heads


def sheets(faces: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each face's sheet and whether to turn it to agree with the rest; and whether each sheet has a rim.

    A sheet is joined by edges with exactly two faces.
    """
    order, starts, forward = _edges(faces)
    paired = np.diff(starts, append=len(order)) == 2
    one, other = order[starts[paired]], order[starts[paired] + 1]
    upright, reversed_ = label_sides(one // 3, other // 3, forward[one] == forward[other], len(faces))
    lower = np.minimum(upright, reversed_)
    sheet = (np.cumsum(np.bincount(lower) > 0) - 1)[lower]
    edges, joins = 3 * np.bincount(sheet), np.bincount(sheet[one // 3], minlength=sheet.max() + 1)
    is_open = edges != 2 * joins
    is_open[sheet[upright == reversed_]] = True  # one-sided, like a Möbius strip
    return sheet, reversed_ < upright, is_open


def _look_round(triangles: np.ndarray, vectors: np.ndarray, sheet: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the rays from each sheet's front and back, the (2, S) shares that meet nothing, and an odd number of faces."""
    rng, tree, areas = np.random.default_rng(0), TriangleTree(triangles), norms(vectors)
    area = np.bincount(sheet, areas)
    rays = np.clip(_RAYS * area / area.sum(), np.clip(_RAYS // len(area), 2, 256), 2048).astype(np.int64)
    source = np.repeat(np.arange(len(area)), rays)
    order, stops = np.argsort(sheet, kind="stable"), np.cumsum(np.bincount(sheet))
    picks = np.searchsorted(np.cumsum(areas[order]), (np.cumsum(area)[source] - area[source] * rng.random(len(source))))
    face = order[np.clip(picks, np.append(0, stops)[source], stops[source] - 1)]
    points, normals = random_points(triangles[face], rng), unit(vectors[face])
    directions = normals + 0.99 * unit(rng.normal(size=points.shape))
    met = [np.add(*tree.crossings(points + side * TOUCHING * normals, side * directions)) for side in (1, -1)]
    escapes = np.array([np.bincount(source, count == 0) for count in met])
    return escapes / rays, np.array([np.bincount(source, count % 2) for count in met]) / rays
