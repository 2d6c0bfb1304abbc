"""The surface behind the `Solid` of a point cloud, in the same coordinates as that of a mesh."""

from __future__ import annotations

import numpy as np
from scipy.spatial import KDTree

from inr.errors import InrError
from inr.geometry.components import label_components
from inr.geometry.meshing import extract_mesh
from inr.geometry.normals import NEIGHBOURS, oriented_normals
from inr.geometry.shells import Located, gaps
from inr.geometry.surfaces import MOST_LID, draw, fractional_winding
from inr.geometry.tree import speck_tree
from inr.signals.shape import area_vectors, in_runs, unit

_NEIGHBOURS = 8
_LID_CELL = 1 / 64


class CloudSurface:
    """Each point stands for a disc of its tangent plane, and neighbouring planes are blended."""

    euler_number = volume = None
    was_inverted = False

    def __init__(self, points: np.ndarray, normals: np.ndarray | None, name: str) -> None:
        points, first = np.unique(points, axis=0, return_index=True)
        if len(points) <= max(2 * _NEIGHBOURS, NEIGHBOURS):
            raise InrError(f"{name}: {len(points)} points are too few to make a surface; give a denser cloud")
        self._extent = points.min(axis=0) - _LID_CELL, points.max(axis=0) + _LID_CELL
        normals, areas = None if normals is None else unit(normals[first]), self._index(points)
        if normals is None or np.mean(np.einsum("ij,ij->i", normals, normals[self._neighbours[:, 1]]) < -0.5) > 0.1:
            normals = oriented_normals(points, normals)
        outward = areas @ np.einsum("ij,ij->i", normals, points - areas @ points / areas.sum()) > 0
        self._normals = normals if outward else -normals
        # Over a closed surface the normals add up to nothing; what is left is the area of the opening.
        self.is_open = bool(np.linalg.norm(areas @ normals) > MOST_LID * areas.sum())
        if self.is_open:
            return
        facets = _facets(points, self._normals, areas)
        self.winding = fractional_winding(facets.reshape(-1, 3), np.arange(3 * len(points)).reshape(-1, 3))
        lid_points, lid_normals = self._lids()
        if len(lid_points):
            self._index(np.concatenate([points, lid_points]))
            self._normals = np.concatenate([self._normals, lid_normals])

    def _index(self, points: np.ndarray) -> np.ndarray:
        """Find the points' neighbours, and return the area that each point stands for."""
        self._points, self._tree = points, speck_tree(points)
        spacings, self._neighbours = KDTree(points, balanced_tree=False).query(points, _NEIGHBOURS + 1, workers=-1)
        # A stray point would otherwise stand for all the empty space round it.
        self._radii = np.minimum(spacings[:, -1], 2 * np.median(spacings[self._neighbours, -1], axis=1))
        areas = np.pi * self._radii**2 / _NEIGHBOURS
        self._cumulative_area = np.cumsum(areas)
        self.area = float(areas.sum())
        return areas

    def _nearest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distance to the nearest point of the cloud, and its index."""
        nearest = self._tree.order[self._tree.nearest(np.ascontiguousarray(points))[1]]
        return np.linalg.norm(points - self._points[nearest], axis=1), nearest

    def _lids(self) -> tuple[np.ndarray, np.ndarray]:
        """Points and normals across the gaps in the scan, where the winding number is a half."""
        extent = np.array([self._points.min(axis=0) - _LID_CELL, self._points.max(axis=0) + _LID_CELL])
        points, faces = extract_mesh(lambda at: _LID_CELL * (0.5 - self.winding(at)), extent, round(1 / _LID_CELL))
        normals = np.zeros_like(points)
        np.add.at(normals, faces, area_vectors(points[faces])[:, None])
        distances, nearest = self._nearest(points)
        bare = distances > np.maximum(self._radii[nearest], _LID_CELL)
        return points[bare], unit(normals[bare])

    def _blend(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The closest points, normals, heights over the blended plane, and whether they are near enough to trust."""
        distances, nearest = self._nearest(points)
        centres, normals, radii = self._points[nearest], self._normals[nearest], self._radii[nearest]
        heights, near = np.einsum("ij,ij->i", points - centres, normals), distances < radii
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
        return centres + across * np.minimum(reach / overhang, 1)[:, None], normals, heights, distances < 0.7 * radii

    def closest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        closest, normals = np.hsplit(in_runs(lambda run: np.hstack(self._blend(run)[:2]), points), 2)
        return np.clip(closest, *self._extent), normals  # The discs of a sparse cloud may reach out of its box.

    def contains(self, points: np.ndarray) -> np.ndarray:
        inside = self.winding(points) > 0.5
        _, _, heights, trusted = self._blend(points)
        return np.where(trusted, heights < 0, inside)

    def locate(self, points: np.ndarray) -> Located:
        closest, normals = self.closest(points)
        return closest, normals, gaps(points, closest) * np.where(self.contains(points), -1, 1)

    def sample(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        index = draw(self._cumulative_area, count, rng)
        across = np.cross(self._normals[index], rng.normal(size=(count, 3)))
        return self.closest(self._points[index] + 0.2 * self._radii[index, None] * across)

    def features(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        return self.closest(rng.permutation(self._points)[:count])

    def count_components(self, reach: float) -> int:
        count, width = self._neighbours.shape
        return int(label_components(np.repeat(np.arange(count), width), self._neighbours.ravel(), count).max()) + 1


def _facets(points: np.ndarray, normals: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """(N, 3, 3) equilateral triangles with these centres, normals and areas."""
    first = unit(np.cross(normals, np.eye(3)[np.abs(normals).argmin(axis=1)]))
    angles, radii = 2 * np.pi / 3 * np.arange(3)[:, None], np.sqrt(areas * 4 / 27**0.5)[:, None, None]
    return points[:, None] + radii * (
        np.cos(angles) * first[:, None] + np.sin(angles) * np.cross(normals, first)[:, None]
    )
