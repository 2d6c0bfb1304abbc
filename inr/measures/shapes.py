"""How well a distance function matches a solid. Lengths are given as shares of the solid's longest side, L."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from inr.formats.shape import unit
from inr.geometry.meshing import Query, extract_mesh, project
from inr.geometry.orienting import label_vertices
from inr.geometry.solid import Solid

NEAR_NOISE = 0.0055
NEAR_SHARE = 0.8

# No stream that is seeded with a plain number, or spawned from one, has this key.
_TEST_STREAM = int.from_bytes(b"test", "big")
_NEAR_POINTS, _UNIFORM_POINTS, _BOX_POINTS, _SURFACE_POINTS = 250_000, 500_000, 50_000, 100_000
_RESOLUTION = 256
_SETTLED = 1e-5  # a point whose distance is below this is on the zero set


def measure_shape(distance: Query, gradient: Query, solid: Solid, seed: int = 0) -> dict[str, float]:
    """Every measure of one field: see `ShapeTest.measure`."""
    return ShapeTest(solid, seed).measure(distance, gradient)


class ShapeTest:
    """Test points for a solid. Each set is drawn and labelled on first use, and then serves any number of fields."""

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

    def iou(self, distance: Query) -> float:
        """Intersection over union on points uniform in the box."""
        return _iou(distance, *self._uniform)

    def box_error(self, distance: Query) -> float:
        """The mean absolute error of the distance in the box, over L."""
        points, true = self._labelled
        return float(np.abs(distance(points) - true).mean() / self._side)

    def measure(self, distance: Query, gradient: Query) -> dict[str, float]:
        """`iou_near`, `iou` and `box_error`, and:

        - `surface_distance`, `worst_to_fit`: the mean and greatest distance from the true surface to the zero set.
        - `worst_from_fit`: the greatest distance from the zero set to the true surface.
        - `normal_error`: the mean angle in degrees between the gradient and the normal, on the true surface.
        - `components`, `input_components`: connected pieces of the zero set, meshed at 256 cells, and of the surface.

        With no zero set, the distances are the box's diagonal.
        """
        points, normals = self._surface
        cosines = np.einsum("ij,ij->i", unit(np.asarray(gradient(points), np.float64)), normals)
        vertices, faces = extract_mesh(distance, self._box, _RESOLUTION)
        to_fit = from_fit = np.linalg.norm(np.diff(self._box, axis=0), axis=1)
        if len(faces):
            moved, settled = self._settle(distance, gradient, vertices, steps=2)
            vertices[settled] = moved[settled]
            from_fit = np.linalg.norm(self.solid.closest(vertices)[0] - vertices, axis=1)
            to_fit = self._to_zero_set(distance, gradient, vertices)
        return {
            "iou_near": self.iou_near(distance),
            "iou": self.iou(distance),
            "surface_distance": float(to_fit.mean() / self._side),
            "normal_error": float(np.degrees(np.arccos(np.clip(cosines, -1, 1))).mean()),
            "box_error": self.box_error(distance),
            "worst_to_fit": float(to_fit.max() / self._side),
            "worst_from_fit": float(from_fit.max() / self._side),
            "components": int(label_vertices(faces).max()) + 1 if len(faces) else 0,
            "input_components": self.solid.components,
        }

    def _settle(
        self, distance: Query, gradient: Query, points: np.ndarray, steps: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Points moved towards the zero set, and whether they reached it."""
        moved = np.clip(project(distance, gradient, points, 2 * self._side / _RESOLUTION, steps), *self._box)
        return moved, np.abs(distance(moved)) < _SETTLED * self._side

    def _to_zero_set(self, distance: Query, gradient: Query, vertices: np.ndarray) -> np.ndarray:
        """Distances to points found on the zero set. The field's own value is no guide where it has lost a part."""
        from scipy.spatial import KDTree

        points = self._surface[0]
        moved, settled = self._settle(distance, gradient, points, steps=4)
        again = np.flatnonzero(~settled)
        if len(again):
            moved[again], settled[again] = self._settle(distance, gradient, moved[again], steps=12)
        gaps = np.where(settled, np.linalg.norm(moved - points, axis=1), np.inf)
        doubtful = gaps > self._side / _RESOLUTION / 2
        if doubtful.any():
            known = KDTree(np.concatenate([vertices, moved[settled]]), balanced_tree=False)
            gaps[doubtful] = np.minimum(gaps[doubtful], known.query(points[doubtful], eps=0.01, workers=-1)[0])
        return gaps

    def _rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=(_TEST_STREAM, purpose)))

    @cached_property
    def _near(self) -> tuple[np.ndarray, np.ndarray]:
        rng, count = self._rng(0), int(NEAR_SHARE * _NEAR_POINTS)
        near = self.solid.sample_surface(count, rng)[0] + rng.normal(0, NEAR_NOISE * self._side, (count, 3))
        points = np.concatenate([near, rng.uniform(self._box[0], self._box[1], (_NEAR_POINTS - count, 3))])
        return points, self.solid.contains(points)

    @cached_property
    def _uniform(self) -> tuple[np.ndarray, np.ndarray]:
        points = self._rng(1).uniform(self._box[0], self._box[1], (_UNIFORM_POINTS, 3))
        return points, self.solid.contains(points)

    @cached_property
    def _labelled(self) -> tuple[np.ndarray, np.ndarray]:
        points = self._rng(2).uniform(self._box[0], self._box[1], (_BOX_POINTS, 3))
        return points, self.solid.signed_distance(points)

    @cached_property
    def _surface(self) -> tuple[np.ndarray, np.ndarray]:
        return self.solid.sample_surface(_SURFACE_POINTS, self._rng(3))


def _iou(distance: Query, points: np.ndarray, inside: np.ndarray) -> float:
    fitted = distance(points) < 0
    union = np.count_nonzero(fitted | inside)
    return float(np.count_nonzero(fitted & inside) / union) if union else 1.0
