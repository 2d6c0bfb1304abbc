"""A solid whose narrowest gaps and walls are widened, so that a spline can follow them.

Where two parts nearly touch, the gap narrows to nothing, and a fit of it breaks up into cavities. Let G be the faces
that bound a gap narrower than w, and W those of such a wall. With r = 0.6 w, the distance d becomes

    min(max(d, r - distance to G), distance to W - r).

No point of the surface moves further than r.
"""

from __future__ import annotations

import numpy as np

from inr.geometry.boundary import edge_lengths, halved
from inr.geometry.shells import Located, Surface, around, gaps
from inr.geometry.surfaces import Boundary
from inr.geometry.tree import TriangleTree, speck_tree
from inr.geometry.triangles import TOUCHING
from inr.signals.shape import areas

RADIUS = 0.6
"""r over w."""

_PARALLEL = 0.7
"""The cosine of the widest wedge that counts as a gap or a wall. A fit can follow a wider one to its tip."""
_BACKING = 2.2
"""In widths: the wall that a gap is widened into must be so thick, and the other way round."""
_SEARCH = 0.004
"""About the spacing of the points that find narrow places. The faces so near to them are examined."""
_WHOLE = 1 / 128
"""A piece of a face that is no longer, and narrow at every probe, is narrow throughout."""
_PROBES = np.vstack([np.full(3, 1 / 3), 0.05 + 0.85 * np.eye(3)])
_REACH = 10
"""In radii. Further from G and W, distances are left as they were."""


def is_narrow(surface: Surface, points: np.ndarray, normals: np.ndarray, side: int, width: float) -> np.ndarray:
    """Whether a gap, for a `side` of 1, or a wall, for -1, is narrower than `width` at each point of the surface."""
    _, facing, distances = surface.locate(points + side * width * normals)
    narrow = (side * distances < 0) & (np.abs(np.einsum("ij,ij->i", facing, normals)) > _PARALLEL)
    rows = np.flatnonzero(narrow)
    is_bare = side * surface.locate(points[rows] + side * TOUCHING / 2 * normals[rows])[2] > 0
    has_backing = side * surface.locate(points[rows] - side * _BACKING * width * normals[rows])[2] < 0
    narrow[rows] = is_bare & has_backing
    return narrow


def narrow_faces(core: Boundary, surface: Surface, found: np.ndarray, side: int, width: float) -> np.ndarray:
    """(N, 3, 3): the pieces of the `core`'s faces that are narrow, near the points at which some were `found` to be."""
    seeds, kept = speck_tree(found), [np.empty((0, 3, 3))]
    pieces, normals = core.tree.triangles[~core.is_lid], core.tree.normals[~core.is_lid]
    while len(pieces):
        centres, lengths = pieces.mean(axis=1), edge_lengths(pieces).max(axis=1)
        is_near = gaps(centres, seeds.nearest(centres)[0]) < _SEARCH + lengths
        pieces, normals, lengths = pieces[is_near], normals[is_near], lengths[is_near]
        rows = np.flatnonzero(lengths < _WHOLE)
        probes = (_PROBES @ pieces[rows]).reshape(-1, 3)
        narrow = is_narrow(surface, probes, normals[rows].repeat(len(_PROBES), axis=0), side, width)
        narrow, is_small = narrow.reshape(-1, len(_PROBES)), lengths[rows] < width
        is_kept = np.where(is_small, narrow[:, 0], narrow.all(axis=1))
        kept.append(pieces[rows[is_kept]])
        is_open = np.ones(len(pieces), bool)
        is_open[rows] = ~is_kept & ~is_small & (narrow.any(axis=1) | (lengths[rows] > max(4 * width, _SEARCH / 2)))
        pieces, normals = halved(pieces[is_open]), np.tile(normals[is_open], (2, 1))
    faces = np.concatenate(kept)
    return faces[areas(faces) > 0]


class WidenedSurface:
    """The `core` with the `faces` of each side, as `narrow_faces` gives them, moved by `radius`."""

    def __init__(self, core: Surface, faces: dict[int, np.ndarray], radius: float) -> None:
        self._core, self._radius, self.area = core, radius, core.area
        self._trees = {side: TriangleTree(triangles) for side, triangles in faces.items() if len(triangles)}

    def locate(self, points: np.ndarray) -> Located:
        located = self._core.locate(points)
        for side, tree in self._trees.items():
            middle, index = tree.nearest(points, _REACH * self._radius)
            rows = np.flatnonzero(gaps(points, middle) - self._radius < -side * located[2])
            closest, normals, distances = around(
                points[rows], middle[rows], -side * tree.normals[index[rows]], self._radius
            )
            located[0][rows], located[1][rows], located[2][rows] = closest, -side * normals, -side * distances
        return located

    def closest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.locate(points)[:2]

    def contains(self, points: np.ndarray) -> np.ndarray:
        return self.locate(points)[2] < 0

    def sample(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The core's points, moved with their faces. A few are then buried, by less than the radius."""
        points, normals = self._core.sample(count, rng)
        for side, tree in self._trees.items():
            rows = np.flatnonzero(gaps(points, tree.nearest(points, TOUCHING)[0]) < TOUCHING)
            points[rows] -= side * self._radius * normals[rows]
        return points, normals
