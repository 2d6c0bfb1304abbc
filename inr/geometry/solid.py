"""The solid that a person sees in a mesh or a point cloud, and true distances to it."""

from __future__ import annotations

import copy
import dataclasses
import functools
import itertools
from collections.abc import Iterator

import numpy as np

from inr.errors import InrError
from inr.geometry.cloud import CloudSurface
from inr.geometry.shells import Located, Sheet, ShellSurface, Surface
from inr.geometry.surfaces import Boundary, MeshParts
from inr.geometry.widening import RADIUS, WidenedSurface, is_narrow, narrow_faces
from inr.signals.shape import Shape

_BATCH = 1 << 19
_THICKNESS = 0.008
_SEAM = 0.0006
_ROOM_WALLS = 0.02
"""Shares of the longest side."""


class Solid:
    """The union of a shape's parts, with cavities kept and holes spanned, whatever the winding of its faces.

    Points are (N, 3) and, like distances, in the shape's own frame and units.

    Args:
        shape: A mesh, or a cloud with or without normals.
        thickness: Of the shell that an open surface becomes.
        is_room: Whether faces that look inward bound air, with solid walls behind them.
    """

    def __init__(self, shape: Shape, thickness: float | None = None, is_room: bool = False) -> None:
        if not shape.longest_side > 0:
            raise InrError(f"{shape.name}: all its points are in one place, so it has no inside; export it again")
        self.shape, self.is_room = _in_a_block(shape) if is_room else shape, is_room
        self._centre, self._scale = self.shape.extent.mean(axis=0), self.shape.longest_side
        vertices = (self.shape.vertices - self._centre) / self._scale
        self._parts: MeshParts | CloudSurface
        self._core: Surface | None
        self._sheet: Sheet | None
        if shape.faces is not None:
            reach = min(_SEAM, (thickness or np.inf) / self._scale / 2)
            self._parts = MeshParts(vertices, self.shape.proper_faces, shape.name, reach)
            self._core, self._sheet = self._parts.core, self._parts.sheet
        else:
            self._parts = CloudSurface(vertices, shape.normals, shape.name)
            self._core, self._sheet = (None, self._parts) if self._parts.is_open else (self._parts, None)
        self.thickness = 0.0 if self._sheet is None else thickness or _THICKNESS * self._scale
        """Zero if the shape has no open surface."""
        if self.thickness > 0.08 * self._scale:
            raise InrError(
                f"{shape.name}: a shell {self.thickness:g} thick would not fit its box; lower shape.thickness"
            )
        self._surface = self._with_shell(self.thickness)
        self.is_composite = self._sheet is not None

    @functools.cached_property
    def bare(self) -> Solid:
        """With open surfaces as the input has them, of no thickness."""
        bare = copy.copy(self)
        bare._surface = self._with_shell(0)
        return bare

    def narrow_places(self, width: float, count: int) -> dict[int, tuple[np.ndarray, float]]:
        """For gaps, as 1, and walls, as -1, that are narrower than `width`: points of their faces, and their area."""
        if not isinstance(core := self._core, Boundary):
            return {}
        rng = np.random.default_rng(0)
        points, normals = map(np.concatenate, zip(core.sample(count, rng), self._parts.features(count, rng)))
        is_face = ~self.is_vague(self._centre + self._scale * points)
        masks = {
            side: is_face & is_narrow(self._surface, points, normals, side, width / self._scale) for side in (1, -1)
        }
        return {
            side: (self._centre + self._scale * points[mask], mask[:count].mean() * core.area * self._scale**2)
            for side, mask in masks.items()
            if mask.any()
        }

    def widened(self, width: float, places: dict[int, tuple[np.ndarray, float]]) -> Solid:
        """With its `narrow_places` widened, as `widening` describes."""
        if not places:
            return self
        assert isinstance(self._core, Boundary)
        width /= self._scale
        faces = {
            side: narrow_faces(self._core, self._surface, (points - self._centre) / self._scale, side, width)
            for side, (points, _) in places.items()
        }
        wide = copy.copy(self)
        wide.bare, wide.is_composite = self.bare, True
        wide._core = WidenedSurface(self._core, faces, RADIUS * width)
        wide._surface = wide._with_shell(self.thickness)
        return wide

    def signed_distance(self, points: np.ndarray) -> np.ndarray:
        """(N,) distances to the boundary, negative inside."""
        distances = np.empty(len(points))
        for index, local in self._batches(points):
            distances[index] = self._surface.locate(local)[2]
        return self._scale * distances

    def locate(self, points: np.ndarray) -> Located:
        """`closest` and `signed_distance` at once."""
        (closest, normals), distances = np.empty((2, len(points), 3)), np.empty(len(points))
        for index, local in self._batches(points):
            closest[index], normals[index], distances[index] = self._surface.locate(local)
        return self._centre + self._scale * closest, normals, self._scale * distances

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

    def sample_features(self, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Up to n points that uniform ones miss: a mesh's vertices, points of its edges and of its small faces."""
        points, normals = self._parts.features(n, rng)
        points = self._centre + self._scale * points
        if not self.is_composite:
            return points, normals
        points, normals = self.closest(points + 1e-6 * self._scale * rng.normal(size=points.shape))
        return self.unburied(points, normals)

    def is_vague(self, points: np.ndarray) -> np.ndarray:
        """(N,) whether each point is where the input leaves the boundary in doubt, as where a hole is spanned."""
        found = np.zeros(len(points), bool)
        if isinstance(self._parts, MeshParts) and self.euler_number is None:
            for index, local in self._batches(points):
                found[index] = self._parts.is_vague(local, self.thickness / self._scale)
        return found

    def unburied(self, points: np.ndarray, normals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of what `closest` gave, all but the points where a shell overlaps another part."""
        if not self.is_composite:
            return points, normals
        kept = np.abs(self.signed_distance(points)) < 1e-5 * self._scale
        return points[kept], normals[kept]

    @property
    def area(self) -> float:
        return self._surface.area * self._scale**2

    @functools.cached_property
    def components(self) -> int:
        """The connected pieces of the boundary: overlapping parts make one, and a cavity adds one."""
        return self._parts.count_components(self.thickness / self._scale)

    @property
    def euler_number(self) -> int | None:
        """V - E + F, if the input is a closed manifold mesh whose parts do not meet."""
        return self._parts.euler_number

    @property
    def volume(self) -> float | None:
        """If the input is a closed mesh."""
        return None if self._parts.volume is None else self._parts.volume * self._scale**3

    @property
    def was_inverted(self) -> bool:
        """Whether all the input's faces looked inward, and were turned."""
        return self._parts.was_inverted

    def _with_shell(self, thickness: float) -> Surface:
        surface = (
            self._core if self._sheet is None else ShellSurface(self._core, self._sheet, thickness / self._scale / 2)
        )
        assert surface is not None
        return surface

    def _contains(self, local: np.ndarray) -> np.ndarray:
        inside = (np.abs(local) < np.ptp(self.shape.extent, axis=0) / self._scale / 2 + 0.04).all(axis=1)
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


def _in_a_block(room: Shape) -> Shape:
    """With a box round it that faces outward. The room is then a cavity, and what stands in it is solid."""
    if room.faces is None:
        raise InrError(f"{room.name}: shape.room needs a mesh, whose faces tell the air from the walls; drop it")
    low, high = room.extent + _ROOM_WALLS * room.longest_side * np.array([[-1], [1]])
    quads = np.array([(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)])
    vertices = np.concatenate([room.vertices, list(itertools.product(*zip(low, high)))])
    faces = np.concatenate([room.faces, len(room.vertices) + quads[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)])
    return dataclasses.replace(room, vertices=vertices, faces=faces)
