"""The solid that a person sees in a mesh or a point cloud, and true distances to it."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np

from inr.errors import InrError
from inr.geometry.surfaces import Boundary, Located, MeshParts, ShellSurface
from inr.signals.shape import CORNERS, FILL, QUADS, Shape, in_batches

_ORDERED = 1 << 15
"""So few points are taken as they come, if the first of them are neighbours."""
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
        if shape.faces is None and is_room:
            raise InrError(f"{shape.name}: shape.room needs a mesh, whose faces tell the air from the walls; drop it")
        self.shape, self.is_room = _in_a_block(shape) if is_room else as_mesh(shape), is_room
        self._centre, self._scale = self.shape.extent.mean(axis=0), self.shape.longest_side
        vertices, reach = (self.shape.vertices - self._centre) / self._scale, (thickness or np.inf) / self._scale / 2
        self._parts = MeshParts(vertices, self.shape.proper_faces, shape.name, min(_SEAM, reach), self.shape.is_sheet)
        self.euler_number, self.was_inverted = self._parts.euler_number, self._parts.was_inverted
        self.thickness = 0.0 if self._parts.sheet is None else thickness or _THICKNESS * self._scale
        """Zero if the shape has no open surface."""
        if self.thickness > 0.08 * self._scale:
            raise InrError(f"{shape.name}: a shell {self.thickness:g} thick overfills its box; lower shape.thickness")
        self._surface = self._with_shell(self.thickness)

    @functools.cached_property
    def bare(self) -> Solid:
        """With open surfaces as the input has them, of no thickness."""
        bare = copy.copy(self)
        bare._surface = self._with_shell(0)
        return bare

    @functools.cached_property
    def in_unit_cube(self) -> Solid:
        """The same solid, moved and scaled so that its box is the unit cube."""
        unit = copy.copy(self)
        vars(unit).pop("bare", None)
        unit._centre, unit._scale, unit.thickness = np.full(3, 0.5), FILL, self.thickness * FILL / self._scale
        return unit

    def signed_distance(self, points: np.ndarray) -> np.ndarray:
        """(N,) distances to the boundary, negative inside."""
        return self._scale * self._each(lambda local: self._surface.locate(local)[2:], points)[0]

    def locate(self, points: np.ndarray) -> Located:
        """`closest` and `signed_distance` at once."""
        closest, normals, distances = self._each(self._surface.locate, points)
        return self._centre + self._scale * closest, normals, self._scale * distances

    def contains(self, points: np.ndarray) -> np.ndarray:
        """(N,) whether each point is inside."""
        return self._each(lambda local: [self._contains(local)], points)[0]

    def closest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (N, 3) nearest points of the boundary, and its (N, 3) outward unit normals there."""
        closest, normals = self._each(self._surface.closest, points)
        return self._centre + self._scale * closest, normals

    def sample_surface(self, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """(n, 3) independent points, uniform on the boundary, and its (n, 3) outward unit normals there."""
        points, normals = self._surface.sample(n, rng)
        return self._centre + self._scale * points, normals

    def sample_features(self, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Up to n points that uniform ones miss: a mesh's vertices, points of its edges and of its small faces."""
        points, normals = self._parts.features(n, rng)
        points = self._centre + self._scale * points
        if self._parts.sheet is None:
            return points, normals
        return self.unburied(*self.closest(points + 1e-6 * self._scale * rng.normal(size=points.shape)))

    def sample_both(self, n: int, features: int, rng: np.random.Generator) -> list[np.ndarray]:
        """`sample_surface`, and then `sample_features`."""
        return [np.concatenate(each) for each in zip(self.sample_surface(n, rng), self.sample_features(features, rng))]

    def is_vague(self, points: np.ndarray) -> np.ndarray:
        """(N,) whether each point is where the input leaves the boundary in doubt, as where a hole is spanned."""
        if self.euler_number is None:
            return self._each(lambda local: [self._parts.is_vague(local, self.thickness / self._scale)], points)[0]
        return np.zeros(len(points), bool)

    def unburied(self, points: np.ndarray, normals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of what `closest` gave, all but the points where a shell overlaps another part."""
        if self._parts.sheet is None:
            return points, normals
        kept = np.abs(self.signed_distance(points)) < 1e-5 * self._scale
        return points[kept], normals[kept]

    @property
    def area(self) -> float:
        return self._surface.area * self._scale**2

    @functools.cached_property
    def seen_area(self) -> float:
        """The area as seen at 64 cells to a side of the box: both faces of a thin wall count as one."""
        cell = self._scale / FILL / 64
        cells = np.floor((self.sample_surface(60_000, np.random.default_rng(0))[0] - self._centre) / cell)
        return len(np.unique(cells @ [128**2, 128, 1])) * cell**2 / 1.4  # A surface crosses 1.4 cells for each.

    @functools.cached_property
    def components(self) -> int:
        """The connected pieces of the boundary: overlapping parts make one, and a cavity adds one."""
        return self._parts.count_components(self.thickness / self._scale)

    @property
    def volume(self) -> float | None:
        """If the input is a closed mesh."""
        return None if self._parts.volume is None else self._parts.volume * self._scale**3

    def _with_shell(self, thickness: float) -> Boundary | ShellSurface:
        core, sheet = self._parts.core, self._parts.sheet
        surface = core if sheet is None else ShellSurface(core, sheet, thickness / self._scale / 2)
        assert surface is not None
        return surface

    def _contains(self, local: np.ndarray) -> np.ndarray:
        inside = (np.abs(local) < np.ptp(self.shape.extent, axis=0) / self.shape.longest_side / 2 + 0.04).all(axis=1)
        inside[inside] = self._surface.contains(local[inside])
        return inside

    def _each(self, query: Callable[[np.ndarray], Sequence[np.ndarray]], points: np.ndarray) -> list[np.ndarray]:
        """`query` in the unit frame, on all cores. Neighbours go together, so that the trees stay in the cache."""
        local = (np.asarray(points, np.float64) - self._centre) / self._scale
        if not np.isfinite(local).all():
            raise InrError("a point has NaN or infinite coordinates, so it has no distance; leave it out")
        if len(local) <= _ORDERED and np.abs(np.diff(local[:64], axis=0)).sum() < 2:
            return list(query(local))
        x, y, z = np.clip((local + 0.5) * 40, 0, 39).astype(np.uint16).T
        order = np.argsort((z * 40 + y) * 40 + x, kind="stable")
        results = in_batches(lambda rows: query(local.take(rows, axis=0)), order, _ORDERED // 4)
        order[order.copy()] = np.arange(len(order))
        return [result.take(order, axis=0) for result in results]


def as_mesh(shape: Shape) -> Shape:
    if not shape.longest_side > 0:
        raise InrError(f"{shape.name}: all its points are in one place, so it has no inside; export it again")
    if shape.faces is not None:
        return shape
    from inr.geometry.cloud import meshed

    return meshed(shape)


def _in_a_block(room: Shape) -> Shape:
    """With a box round it that faces outward. The room is then a cavity, and what stands in it is solid."""
    low, high = room.extent + _ROOM_WALLS * room.longest_side * np.array([[-1], [1]])
    vertices = np.concatenate([room.vertices, low + CORNERS * (high - low)])
    faces = np.concatenate([room.faces, len(room.vertices) + np.array(QUADS)[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)])
    return dataclasses.replace(room, vertices=vertices, faces=faces)
