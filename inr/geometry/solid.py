"""The solid that a person sees in a mesh or an oriented point cloud, and true distances to it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from inr.errors import InrError
from inr.formats.shape import Shape
from inr.geometry.cloud import CloudSurface
from inr.geometry.surfaces import MeshSurface

_BATCH = 1 << 19


class Solid:
    """The union of a shape's parts, with cavities kept and holes spanned, whatever the winding of its faces.

    Points are (N, 3) and, like distances, in the shape's own frame and units. A shape with no inside is refused.
    """

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self._centre, self._scale = shape.extent.mean(axis=0), shape.longest_side
        if not self._scale > 0:
            raise InrError(f"{shape.name}: all its points are in one place, so it has no inside; export it again")
        vertices = (shape.vertices - self._centre) / self._scale
        self._surface: MeshSurface | CloudSurface
        if shape.faces is not None:
            self._surface = MeshSurface(vertices, shape.proper_faces, shape.name)
        else:
            assert shape.normals is not None
            self._surface = CloudSurface(vertices, shape.normals, shape.name)

    def signed_distance(self, points: np.ndarray) -> np.ndarray:
        """(N,) distances to the boundary, negative inside."""
        distance = np.empty(len(points))
        for index, local in self._batches(points):
            distance[index] = self._surface.distance(local) * np.where(self._contains(local), -self._scale, self._scale)
        return distance

    def contains(self, points: np.ndarray) -> np.ndarray:
        """(N,) whether each point is inside."""
        inside = np.empty(len(points), bool)
        for index, local in self._batches(points):
            inside[index] = self._contains(local)
        return inside

    def closest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (N, 3) nearest points of the boundary, and its (N, 3) outward unit normals there."""
        closest, normals = np.empty((2, len(points), 3))
        for index, local in self._batches(points):
            closest[index], normals[index] = self._surface.closest(local)
        return self._centre + self._scale * closest, normals

    def sample_surface(self, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """(n, 3) independent points, uniform on the boundary, and its (n, 3) outward unit normals there."""
        points, normals = self._surface.sample(n, rng)
        return self._centre + self._scale * points, normals

    @property
    def components(self) -> int:
        """The connected pieces of the boundary: overlapping parts make one, and a cavity adds one."""
        return self._surface.components

    def _contains(self, local: np.ndarray) -> np.ndarray:
        inside = (np.abs(local) < np.ptp(self.shape.extent, axis=0) / self._scale / 2 + 0.02).all(axis=1)
        inside[inside] = self._surface.contains(local[inside])
        return inside

    def _batches(self, points: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Indices and unit-frame coordinates, with neighbours together so that the trees stay in the cache."""
        for start in range(0, len(points), _BATCH):
            local = (np.asarray(points[start : start + _BATCH], np.float64) - self._centre) / self._scale
            if not np.isfinite(local).all():
                raise InrError("a point has NaN or infinite coordinates, so it has no distance; leave it out")
            x, y, z = np.clip((local + 0.5) * 40, 0, 39).astype(np.uint16).T
            order = np.argsort((z * 40 + y) * 40 + x, kind="stable")
            yield start + order, local.take(order, axis=0)
