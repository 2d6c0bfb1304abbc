"""How well a distance function matches a solid. Lengths are given as shares of the solid's longest side, L."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from inr.geometry.meshing import Query, extract_mesh, project
from inr.geometry.orienting import label_vertices
from inr.geometry.solid import Solid
from inr.geometry.surfaces import OFF_FACE
from inr.geometry.tree import TriangleTree, speck_tree
from inr.models.record import Record
from inr.models.surface import SurfaceSettings
from inr.signals.shape import Shape, norms, unit

NEAR_NOISE = 0.0055
NEAR_SHARE = 0.8

# No stream that is seeded with a plain number, or spawned from one, has this key.
_TEST_STREAM = int.from_bytes(b"test", "big")
_NEAR_POINTS, _UNIFORM_POINTS, _BOX_POINTS, _SURFACE_POINTS = 250_000, 500_000, 20_000, 100_000
_CHECKED = 50_000
_DENSE_POINTS = 200_000
_RESOLUTION = 256
_SETTLED = 1e-5  # a point whose distance is below this is on the zero set
_Queries = tuple[Query, Query]  # the distance and its gradient


def solid_like(shape: Shape, field: Record) -> Solid:
    """The solid of `shape`, with open surfaces and rooms taken as they were when `field` was fitted."""
    settings = field.surface or SurfaceSettings()
    return Solid(shape, settings.thickness * float(field.frame.scale[0]), settings.is_room)


@dataclass(frozen=True)
class Comparison:
    """A field and a mesh of it against the input's own triangles, in the shape's units."""

    vertices: np.ndarray
    faces: np.ndarray
    to_fit: np.ndarray
    """From points of the true surface to the fitted one. The first `_SURFACE_POINTS` are uniform on it."""
    from_fit: np.ndarray
    """From points of the fitted surface to the true one."""

    @cached_property
    def components(self) -> int:
        return int(label_vertices(self.faces).max()) + 1 if len(self.faces) else 0

    @property
    def euler_number(self) -> int:
        return len(self.vertices) - len(self.faces) // 2


class ShapeTest:
    """Test points for a solid. They depend on the seed alone, and so are the same for any number of fields."""

    def __init__(self, solid: Solid, seed: int = 0) -> None:
        self.solid, self._seed = solid, seed
        self._box, self._side = solid.shape.box, solid.shape.longest_side

    def iou_near(self, distance: Query) -> float:
        """Intersection over union on points of which 80% are on the surface plus noise of 0.0055 L, 20% in the box."""
        return _iou(distance, *self._near)

    def rough_iou_near(self, distance: Query) -> float:
        """`iou_near` on a twentieth of its points, which is quick enough to follow a fit."""
        points, inside = self._near
        return _iou(distance, points[::20], inside[::20])

    def box_error(self, distance: Query) -> float:
        """The mean absolute error of the distance in the box, over L."""
        points = self._rng(2).uniform(self._box[0], self._box[1], (_BOX_POINTS, 3))
        return float(np.abs(distance(points) - self.solid.signed_distance(points)).mean() / self._side)

    def check(self, field: Record, tolerance: float) -> dict[str, float]:
        """Those of the metrics of `measure` that need no mesh, on fewer points. The `tolerance` is the size of a step
        towards the zero set."""
        queries, solid, rng = field.distance_queries(), self.solid, self._rng(5)
        true = solid.sample_both(_CHECKED, _CHECKED, rng)[0]
        true = true[~solid.is_vague(true)]
        to_fit, fitted = self._to_zero_set(queries, true, true[:0], tolerance / 2)
        return self._metrics(queries[0], _CHECKED, to_fit, self.to_input(fitted))

    def measure_field(self, field: Record) -> dict[str, float]:
        """`measure`, with the field's default mesh if it was fitted to a tolerance."""
        has_mesh = field.surface is not None and field.surface.cell
        return self.measure(*field.distance_queries(), self.compare(field) if has_mesh else None)

    def measure(self, distance: Query, gradient: Query, comparison: Comparison | None = None) -> dict[str, float]:
        """`iou_near` and `box_error`, and:

        - `iou`: intersection over union on points uniform in the box.
        - `surface_distance`, `worst_to_fit`: the mean and greatest distance from the true surface to the zero set.
        - `worst_from_fit`: the greatest distance from the zero set to the true surface.
        - `max_error`: the greater of those two, in the shape's own units.
        - `normal_error`: the mean angle in degrees between the gradient and the normal, on the true surface.
        - `components`, `input_components`: connected pieces of the zero set, meshed at 256 cells, and of the surface.
        - `euler_number`, `input_euler_number`: V - E + F of both, if the input is closed and its parts do not meet.
        - `thickness`, if an open surface was given one, and `inverted`, if all the faces looked inward.

        With no zero set, the distances are the box's diagonal.
        """
        points, normals = self.solid.sample_surface(_SURFACE_POINTS, self._rng(3))
        cosines = np.einsum("ij,ij->i", unit(np.asarray(gradient(points), np.float64)), normals)
        comparison = comparison or self._compare_zero_set((distance, gradient))
        uniform = self._rng(1).uniform(self._box[0], self._box[1], (_UNIFORM_POINTS, 3))
        handles = {"euler_number": comparison.euler_number, "input_euler_number": self.solid.euler_number or 0}
        return {
            **self._metrics(distance, _SURFACE_POINTS, comparison.to_fit, comparison.from_fit),
            "iou": _iou(distance, uniform, self.solid.contains(uniform)),
            "normal_error": float(np.degrees(np.arccos(np.clip(cosines, -1, 1))).mean()),
            "components": comparison.components,
            "input_components": self.solid.components,
            **({} if self.solid.euler_number is None else handles),
        }

    def _metrics(self, distance: Query, uniform: int, to_fit: np.ndarray, from_fit: np.ndarray) -> dict[str, float]:
        """The first so many of `to_fit` are from `uniform` points."""
        notes = {"thickness": self.solid.thickness, "inverted": int(self.solid.was_inverted)} | self.solid.shape.notes
        return {
            "iou_near": self.iou_near(distance),
            "surface_distance": float(to_fit[:uniform].mean() / self._side),
            "box_error": self.box_error(distance),
            "worst_to_fit": float(to_fit.max() / self._side),
            "worst_from_fit": float(from_fit.max(initial=0) / self._side),
            "max_error": float(max(to_fit.max(), from_fit.max(initial=0))),
            **{name: value for name, value in notes.items() if value},
        }

    def compare(self, field: Record) -> Comparison:
        """The default mesh, densely both ways."""
        vertices, faces = field.mesh_arrays()
        to_fit = self._to_tree(TriangleTree(self._local(vertices)[faces]), self._dense)
        # The middle of an edge is where a large face leaves a curved surface most. Each edge comes up once this way.
        starts, ends = faces.ravel(), np.roll(faces, 1, axis=1).ravel()
        middles = (vertices[starts[starts < ends]] + vertices[ends[starts < ends]]) / 2
        return Comparison(vertices, faces, to_fit, self.to_input(np.concatenate([vertices, middles])))

    def _compare_zero_set(self, queries: _Queries) -> Comparison:
        vertices, faces = extract_mesh(queries[0], self._box, _RESOLUTION)
        true = self._dense[: 2 * _SURFACE_POINTS]
        if not len(faces):
            diagonal = norms(np.diff(self._box, axis=0))
            return Comparison(vertices, faces, diagonal, diagonal)
        cell = self._side / _RESOLUTION
        moved, settled = self._settle(queries, vertices, cell, 2)
        vertices[settled] = moved[settled]
        to_fit = self._to_zero_set(queries, true, vertices, cell / 2)[0]
        return Comparison(vertices, faces, to_fit, self.to_input(vertices))

    def to_input(self, points: np.ndarray) -> np.ndarray:
        """The distances to the input's triangles. They are zero where a hole is spanned."""
        distances = norms(points - self.solid.bare.closest(points)[0])
        rows = np.flatnonzero(distances > OFF_FACE * self._side)
        distances[rows[self.solid.is_vague(points[rows])]] = 0
        return distances

    @cached_property
    def _dense(self) -> np.ndarray:
        """Of the input's own triangles: uniform points, then its corners and edges."""
        bare, rng = self.solid.bare, self._rng(4)
        uniform, features = bare.sample_surface(_DENSE_POINTS, rng)[0], bare.sample_features(_DENSE_POINTS, rng)[0]
        points = np.concatenate([uniform[:_SURFACE_POINTS], features, uniform[_SURFACE_POINTS:]])
        points = points[~self.solid.is_vague(points)]
        if not self.solid.thickness:
            return points
        # Where a sheet runs into a part or is folded, its shell buries some of the input.
        side, radius = rng.normal(0, 1e-6 * self._side, points.shape), self.solid.thickness / 2
        closest, _, distances = self.solid.locate(points + side)
        is_bare = self.solid.signed_distance(closest) > -0.01 * radius
        return points[is_bare & (distances > -1.02 * radius)]

    def _settle(self, queries: _Queries, points: np.ndarray, reach: float, steps: int) -> tuple[np.ndarray, ...]:
        """Points moved towards the zero set, and whether they reached it."""
        moved = np.clip(project(*queries, points, reach, steps), *self._box)
        return moved, np.abs(queries[0](moved)) < _SETTLED * self._side

    def _to_zero_set(self, queries: _Queries, points: np.ndarray, known: np.ndarray, reach: float) -> list[np.ndarray]:
        """The distances to points that are found on the zero set, and those points. Steps are at most `reach` long.
        The field's own value is no guide where it has lost a part."""
        moved, settled = self._settle(queries, points, reach, 2)
        if len(again := np.flatnonzero(~settled)):
            moved[again], settled[again] = self._settle(queries, moved[again], reach, 14)
        found, fitted = np.where(settled, norms(moved - points), np.inf), moved[settled]
        if (doubtful := found > reach).any() and len(known := np.concatenate([known, fitted])):
            tree = speck_tree(self._local(known))
            found[doubtful] = np.minimum(found[doubtful], self._to_tree(tree, points[doubtful]))
        return [found, fitted]

    def _local(self, points: np.ndarray) -> np.ndarray:
        return (points - self._box.mean(axis=0)) / self._side

    def _to_tree(self, tree: TriangleTree, points: np.ndarray) -> np.ndarray:
        return norms((local := self._local(points)) - tree.nearest(local)[0]) * self._side

    def _rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=(_TEST_STREAM, purpose)))

    @cached_property
    def _near(self) -> tuple[np.ndarray, np.ndarray]:
        rng, count = self._rng(0), int(NEAR_SHARE * _NEAR_POINTS)
        near = self.solid.sample_surface(count, rng)[0] + rng.normal(0, NEAR_NOISE * self._side, (count, 3))
        points = np.concatenate([near, rng.uniform(self._box[0], self._box[1], (_NEAR_POINTS - count, 3))])
        return points, self.solid.contains(points)


def _iou(distance: Query, points: np.ndarray, inside: np.ndarray) -> float:
    fitted = distance(points) < 0
    union = np.count_nonzero(fitted | inside)
    return float(np.count_nonzero(fitted & inside) / union) if union else 1.0
