"""A triangle mesh or an oriented point cloud, as plain arrays in its own units."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from inr.signals import layout

SHAPE_SUFFIXES = (".obj", ".ply", ".stl", ".off", ".glb", ".gltf", ".3mf", ".step", ".stp", ".xyz")
MESH_OUTPUT_SUFFIXES = (".ply", ".obj", ".stl", ".glb", ".3mf")
METRES = {name: layout.METRES[name] for name in ("nm", "um", "mm", "cm", "m", "km", "inch", "foot")}
"""The length of each unit that a shape may have. The names are part of the file format."""
TRIMESH_UNITS = {
    "nm": "nanometers",
    "um": "microns",
    "mm": "millimeters",
    "cm": "centimeters",
    "m": "meters",
    "km": "kilometers",
    "inch": "inches",
    "foot": "feet",
}

FILL = 0.9
"""The share of the box's side that the shape's longest side takes up."""
_RUN = 1 << 12


@dataclass(frozen=True)
class Shape:
    """A mesh has `faces`; an oriented point cloud has `normals` instead."""

    vertices: np.ndarray
    """(V, 3) float64."""
    faces: np.ndarray | None = None
    """(F, 3) indices into `vertices`, in any winding."""
    normals: np.ndarray | None = None
    """(V, 3) unit vectors."""
    name: str = "the shape"
    """What messages call it."""
    unit: str | None = None
    """Of length, one of `METRES`. None if the file does not say."""

    @cached_property
    def proper_faces(self) -> np.ndarray:
        """The faces of a mesh that are more than a line or a point."""
        assert self.faces is not None
        proper = in_runs(lambda faces: np.asarray(area_vectors(self.vertices[faces]).any(axis=1)), self.faces)
        return np.asarray(self.faces if proper.all() else self.faces[proper], np.int64)

    @cached_property
    def extent(self) -> np.ndarray:
        """(2, 3) lowest and highest coordinates. Vertices that no face of some area uses do not count."""
        points = self.vertices
        if self.faces is not None:
            used = np.zeros(len(points), bool)
            used[self.proper_faces] = True
            points = points[used] if used.any() else points
        return np.array([points.min(axis=0), points.max(axis=0)])

    @property
    def longest_side(self) -> float:
        return float(np.ptp(self.extent, axis=0).max())

    @property
    def box(self) -> np.ndarray:
        """(2, 3) corners of the cube of side `longest_side / 0.9` about the shape's centre."""
        return self.extent.mean(axis=0) + np.array([[-0.5], [0.5]]) * self.longest_side / FILL


def in_runs(function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
    """`function(rows)`, for one that treats each row alone, in runs whose temporaries stay in the cache."""
    first = function(rows[:_RUN])
    if len(rows) <= _RUN:
        return first
    result = np.empty((len(rows), *first.shape[1:]), first.dtype)
    result[:_RUN] = first
    for start in range(_RUN, len(rows), _RUN):
        result[start : start + _RUN] = function(rows[start : start + _RUN])
    return result


def area_vectors(triangles: np.ndarray) -> np.ndarray:
    """(F, 3, 3) corners -> (F, 3) normals by the right-hand rule, each as long as its triangle's area."""
    return in_runs(lambda run: 0.5 * np.cross(run[:, 1] - run[:, 0], run[:, 2] - run[:, 0]), triangles)


def areas(triangles: np.ndarray) -> np.ndarray:
    """(F, 3, 3) corners -> (F,)"""
    return in_runs(lambda run: np.linalg.norm(area_vectors(run), axis=1), triangles)


def unit(vectors: np.ndarray) -> np.ndarray:
    """(..., 3) vectors scaled to length one. Zero stays zero."""
    length = np.sqrt(np.einsum("...i,...i->...", vectors, vectors))[..., None]
    return vectors / np.where(length > 0, length, 1)
