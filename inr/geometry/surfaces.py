"""The surface behind the `Solid` of a mesh, in coordinates that are centred and make its longest side one."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from inr.errors import InrError
from inr.formats.shape import areas
from inr.geometry.boundary import Winding, cut_at_crossings, cut_at_lids, lids, solid_sides
from inr.geometry.components import label_components
from inr.geometry.orienting import label_vertices, orient, random_points, rim, weld
from inr.geometry.tree import TriangleTree
from inr.geometry.triangles import TOUCHING

_RAY = np.array([0.9986295348, 0.0437016024, 0.0287821753])  # near an axis meets few boxes; along one, many edges
# A box without its top has lids of a fifth of its area, and half a sphere of a half.
MOST_LID = 0.4
_MOST_LOOSE = 0.3


class MeshSurface:
    """The triangles between the solid and empty space."""

    def __init__(self, vertices: np.ndarray, faces: np.ndarray, name: str) -> None:
        vertices, faces = weld(vertices, faces)
        faces, edges = orient(vertices, faces)
        whole, closed = TriangleTree(vertices[faces]), not len(edges)
        self.winding = _counted_winding(whole) if closed else _open_winding(vertices, faces, edges, whole)
        no_inside = InrError(
            f"{name}: an open sheet or a soup of triangles has no inside, and so no signed distance; "
            "close its holes or give it a thickness"
        )
        if not closed and _mostly_loose(whole, self.winding):
            raise no_inside
        pieces, normals = cut_at_crossings(whole, name)
        covers = np.empty((0, 3, 3))
        if not closed:
            pieces, normals = cut_at_lids(pieces, normals, self.winding)
            covers = lids(vertices[edges], np.array([vertices.min(axis=0), vertices.max(axis=0)]), self.winding)
        behind, in_front = solid_sides((pieces[:, 0] + pieces[:, 1] + pieces[:, 2]) / 3, normals, self.winding)
        visible = behind & ~in_front
        if areas(covers).sum() >= MOST_LID * areas(pieces)[visible].sum():
            raise no_inside
        unchanged = len(pieces) == len(faces) and visible.all() and not len(covers)
        self._tree = whole if unchanged else TriangleTree(np.concatenate([pieces[visible], covers]))
        self._cumulative_area = np.cumsum(areas(self._tree.triangles))
        if unchanged and closed:  # Its faces are still welded, and it has no seams.
            self.components = len(np.unique(label_vertices(faces)[faces[:, 0]]))

    def closest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        closest, index = self._tree.nearest(points)
        return closest, self._tree.normals[index]

    def distance(self, points: np.ndarray) -> np.ndarray:
        gap = points - self._tree.nearest(points)[0]
        return np.sqrt(np.einsum("ij,ij->i", gap, gap))

    def contains(self, points: np.ndarray) -> np.ndarray:
        return self.winding(points) > 0.5

    def sample(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        index = draw(self._cumulative_area, count, rng)
        return random_points(self._tree.triangles[index], rng), self._tree.normals[index]

    @cached_property
    def components(self) -> int:
        corners = self._tree.triangles.reshape(-1, 3)
        vertices, faces = weld(corners, np.arange(len(corners)).reshape(-1, 3))
        labels = label_vertices(faces)
        seams = np.unique(rim(faces))  # where parts were cut, or meet a lid
        return self._tree.join(vertices[seams], labels[seams], labels[faces[:, 0]], 10 * TOUCHING)


def _mostly_loose(tree: TriangleTree, winding: Winding) -> bool:
    """Whether much of the surface has solid on neither side. A sample tells, before a soup is cut into millions."""
    rng = np.random.default_rng(0)
    index = draw(np.cumsum(areas(tree.triangles)), 2000, rng)
    behind, in_front = solid_sides(random_points(tree.triangles[index], rng), tree.normals[index], winding)
    return bool(np.sum(~behind & ~in_front) > _MOST_LOOSE * np.sum(behind & ~in_front))


def draw(cumulative: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Indices drawn in proportion to their weights. Searching in sorted order stays in the cache."""
    return rng.permutation(np.searchsorted(cumulative, np.sort(rng.random(count)) * cumulative[-1]))


def _counted_winding(tree: TriangleTree) -> Winding:
    """Of a closed mesh, exactly: the faces through which a ray leaves, less those through which it enters."""
    return lambda points: np.subtract(*tree.crossings(points, _RAY))


def _open_winding(vertices: np.ndarray, faces: np.ndarray, edges: np.ndarray, tree: TriangleTree) -> Winding:
    """Fans over the holes close the mesh, so that its faces can be counted and only the fans need solid angles."""
    if len(edges) > len(faces) // 4:
        return fractional_winding(vertices, faces)
    hole = np.unique(label_components(edges[:, 0], edges[:, 1], len(vertices))[edges[:, 0]], return_inverse=True)[1]
    centres = np.column_stack([np.bincount(hole, axis) / np.bincount(hole) for axis in vertices[edges[:, 0]].T])
    vertices, fans = np.concatenate([vertices, centres]), np.column_stack([edges, len(vertices) + hole])
    of_faces, of_fans = _counted_winding(tree), _counted_winding(TriangleTree(vertices[fans]))
    angle = fractional_winding(vertices, fans)
    return lambda points: of_faces(points) - of_fans(points) + angle(points)


def fractional_winding(vertices: np.ndarray, faces: np.ndarray) -> Winding:
    """Of any faces: the solid angle that they fill, over 4 π."""
    import igl

    tree = igl.FastWindingNumberBVH()
    tree.init(vertices, faces)
    return lambda points: tree.winding_number(np.ascontiguousarray(points)) if len(points) else np.empty(0)
