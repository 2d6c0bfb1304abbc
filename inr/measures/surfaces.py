"""The two kinds of surface behind a `Solid`, in coordinates centred on the shape whose longest side is one."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from inr.errors import InrError
from inr.formats.shape import area_vectors, unit
from inr.measures.boundary import Winding, cut_at_crossings, cut_at_lids, lids, solid_sides
from inr.measures.orienting import label_components, label_vertices, orient, random_points, rim, weld
from inr.measures.tree import TOUCHING, TriangleTree

_RAY = np.array([0.9986295348, 0.0437016024, 0.0287821753])  # near an axis meets few boxes; along one, many edges
# A box without its top has lids of a fifth of its area, and half a sphere of a half.
_MOST_LID = 0.4
_MOST_LOOSE = 0.3
_NEIGHBOURS = 8


class MeshSurface:
    """The triangles between the solid and empty space."""

    def __init__(self, vertices: np.ndarray, faces: np.ndarray, name: str) -> None:
        vertices, faces = weld(vertices, faces)
        faces, closed = orient(vertices, faces)
        whole = TriangleTree(vertices[faces])
        self.winding = _counted_winding(whole) if closed else _fractional_winding(vertices, faces)
        pieces, normals = cut_at_crossings(whole)
        covers = np.empty((0, 3, 3))
        if not closed:
            pieces, normals = cut_at_lids(pieces, normals, self.winding)
            covers = lids(vertices[rim(faces)], np.array([vertices.min(axis=0), vertices.max(axis=0)]), self.winding)
        behind, in_front = solid_sides((pieces[:, 0] + pieces[:, 1] + pieces[:, 2]) / 3, normals, self.winding)
        areas, visible = _areas(pieces), behind & ~in_front
        # Overlapping faces of a concave polygon cancel and look loose, but only an open mesh has loose faces.
        loose = 0 if closed else areas[~behind & ~in_front].sum()
        if _areas(covers).sum() >= _MOST_LID * areas[visible].sum() or loose > _MOST_LOOSE * areas[visible].sum():
            raise InrError(
                f"{name}: an open sheet or a soup of triangles has no inside, and so no signed distance; "
                "close its holes or give it a thickness"
            )
        unchanged = len(pieces) == len(faces) and visible.all() and not len(covers)
        self._tree = whole if unchanged else TriangleTree(np.concatenate([pieces[visible], covers]))
        self._cumulative_area = np.cumsum(_areas(self._tree.triangles))

    def closest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        closest, index = self._tree.nearest(points)
        return closest, self._tree.normals[index]

    def distance(self, points: np.ndarray) -> np.ndarray:
        gap = points - self._tree.nearest(points)[0]
        return np.sqrt(np.einsum("ij,ij->i", gap, gap))

    def contains(self, points: np.ndarray) -> np.ndarray:
        return self.winding(points) > 0.5

    def sample(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        index = _draw(self._cumulative_area, count, rng)
        return random_points(self._tree.triangles[index], rng), self._tree.normals[index]

    @cached_property
    def components(self) -> int:
        corners = self._tree.triangles.reshape(-1, 3)
        vertices, faces = weld(corners, np.arange(len(corners)).reshape(-1, 3))
        labels = label_vertices(faces)
        seams = np.unique(rim(faces))  # where parts were cut, or meet a lid
        return self._tree.join(vertices[seams], labels[seams], labels[faces[:, 0]], 10 * TOUCHING)


class CloudSurface:
    """Each point stands for a disc of its tangent plane, and neighbouring planes are blended."""

    def __init__(self, points: np.ndarray, normals: np.ndarray, name: str) -> None:
        from scipy.spatial import KDTree

        points, first = np.unique(points, axis=0, return_index=True)
        if len(points) <= 2 * _NEIGHBOURS:
            raise InrError(f"{name}: {len(points)} points are too few to make a surface; give a denser cloud")
        self._points, self._tree, normals = points, KDTree(points), unit(normals[first])
        gaps, self._neighbours = self._tree.query(points, _NEIGHBOURS + 1, workers=-1)
        # A stray point would otherwise stand for all the empty space round it.
        self._radii = np.minimum(gaps[:, -1], 2 * np.median(gaps[self._neighbours, -1], axis=1))
        areas = np.pi * self._radii**2 / _NEIGHBOURS
        self._cumulative_area = np.cumsum(areas)

        if np.mean(np.einsum("ij,ij->i", normals, normals[self._neighbours[:, 1]]) < -0.5) > 0.1:
            raise InrError(
                f"{name}: neighbouring normals point to opposite sides, so there is no inside; "
                "orient them consistently (MeshLab and Open3D can)"
            )
        # Over a closed surface the normals add up to nothing; what is left is the area of the opening.
        if np.linalg.norm(areas @ normals) > _MOST_LID * areas.sum():
            raise InrError(f"{name}: the points cover an open sheet, which has no inside; scan the object all round")
        outward = areas @ np.einsum("ij,ij->i", normals, points - areas @ points / areas.sum()) > 0
        self._normals = normals if outward else -normals
        facets = _facets(points, self._normals, areas)
        self.winding = _fractional_winding(facets.reshape(-1, 3), np.arange(3 * len(points)).reshape(-1, 3))

    def _blend(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The closest points, normals, heights over the blended plane, and whether they are near enough to trust."""
        gaps, nearest = self._tree.query(points, workers=-1, eps=0.01)
        centres, normals, radii = self._points[nearest], self._normals[nearest], self._radii[nearest]
        heights, near = np.einsum("ij,ij->i", points - centres, normals), gaps < radii
        group = self._neighbours[nearest[near]]
        offsets, planes = points[near, None] - self._points[group], self._normals[group]
        squares = np.einsum("ijk,ijk->ij", offsets, offsets)
        weights = np.exp(-8 * (squares - squares[:, :1]) / radii[near, None] ** 2)
        weights *= np.einsum("ijk,ik->ij", planes, normals[near]) > -0.5  # not the far side of a thin wall
        weights /= weights.sum(axis=1, keepdims=True)
        normals[near] = unit(np.einsum("ij,ijk->ik", weights, planes))
        # Along the mean of the two normals, a chord of a sphere has no height: curvature leaves no bias.
        heights[near] = np.einsum("ij,ijk,ijk->i", weights, offsets, (planes + normals[near, None]) / 2)
        across = points - heights[:, None] * normals - centres
        overhang = np.maximum(np.linalg.norm(across, axis=1), 1e-300)
        reach = np.maximum(radii - np.abs(heights), 0.4 * radii)  # far off, a disc no wider than a point's share
        return centres + across * np.minimum(reach / overhang, 1)[:, None], normals, heights, gaps < 0.7 * radii

    def closest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._blend(points)[:2]

    def distance(self, points: np.ndarray) -> np.ndarray:
        return np.linalg.norm(points - self._blend(points)[0], axis=1)

    def contains(self, points: np.ndarray) -> np.ndarray:
        inside = self.winding(points) > 0.5
        close = np.flatnonzero(np.isfinite(self._tree.query(points, distance_upper_bound=self._radii.max())[0]))
        _, _, heights, trusted = self._blend(points[close])
        inside[close[trusted]] = heights[trusted] < 0
        return inside

    def sample(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        index = _draw(self._cumulative_area, count, rng)
        across = np.cross(self._normals[index], rng.normal(size=(count, 3)))
        return self.closest(self._points[index] + 0.2 * self._radii[index, None] * across)

    @cached_property
    def components(self) -> int:
        count, width = self._neighbours.shape
        return int(label_components(np.repeat(np.arange(count), width), self._neighbours.ravel(), count).max()) + 1


def _areas(triangles: np.ndarray) -> np.ndarray:
    return np.linalg.norm(area_vectors(triangles), axis=1)


def _draw(cumulative: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Indices drawn in proportion to their weights. Searching in sorted order stays in the cache."""
    return rng.permutation(np.searchsorted(cumulative, np.sort(rng.random(count)) * cumulative[-1]))


def _facets(points: np.ndarray, normals: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """(N, 3, 3) equilateral triangles with these centres, normals and areas."""
    first = unit(np.cross(normals, np.eye(3)[np.abs(normals).argmin(axis=1)]))
    angles, radii = 2 * np.pi / 3 * np.arange(3)[:, None], np.sqrt(areas * 4 / 27**0.5)[:, None, None]
    return points[:, None] + radii * (
        np.cos(angles) * first[:, None] + np.sin(angles) * np.cross(normals, first)[:, None]
    )


def _counted_winding(tree: TriangleTree) -> Winding:
    """Of a closed mesh, exactly: the faces through which a ray leaves, less those through which it enters."""
    return lambda points: np.subtract(*tree.crossings(points, _RAY))


def _fractional_winding(vertices: np.ndarray, faces: np.ndarray) -> Winding:
    """Of any faces: the solid angle that they fill, over 4 π."""
    import igl

    tree = igl.FastWindingNumberBVH()
    tree.init(vertices, faces)
    return lambda points: tree.winding_number(np.ascontiguousarray(points)) if len(points) else np.empty(0)
