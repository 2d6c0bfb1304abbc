"""A triangle mesh or an oriented point cloud, as plain arrays in its own units."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from inr.runtime.threads import in_parallel
from inr.signals import layout
from inr.signals.colours import Colours

SHAPE_SUFFIXES = (".obj", ".ply", ".stl", ".off", ".glb", ".gltf", ".3mf", ".step", ".stp", ".xyz")
MESH_OUTPUT_SUFFIXES = (".ply", ".obj", ".stl", ".glb", ".3mf")
METRES = {name: layout.METRES[name] for name in ("nm", "um", "mm", "cm", "m", "km", "inch", "foot")}
"""The length of each unit that a shape may have. The names are part of the file format."""
TRIMESH_UNITS = {"nm": "nanometers", "um": "microns", "mm": "millimeters", "cm": "centimeters", "m": "meters"}
TRIMESH_UNITS |= {"km": "kilometers", "inch": "inches", "foot": "feet"}

FILL = 0.9
"""The share of the box's side that the shape's longest side takes up."""
CORNERS = np.indices((2, 2, 2), np.int32).reshape(3, -1).T.copy()
"""Of the unit cube: (8, 3), in C order."""
QUADS = [(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)]
"""The corners of its faces: anticlockwise, as seen from outside."""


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
    colours: Colours | None = None
    is_sheet: bool = False
    """Whether the faces are known to enclose nothing."""
    notes: dict[str, Any] = field(default_factory=dict)
    """What a fit's report should tell of how the shape was made."""

    @cached_property
    def proper_faces(self) -> np.ndarray:
        """The faces of a mesh that are more than a line or a point."""
        assert self.faces is not None
        proper = by_rows(lambda faces: np.asarray(area_vectors(self.vertices[faces]).any(axis=1)), self.faces)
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


def in_batches(
    function: Callable[[np.ndarray], Sequence[np.ndarray]], rows: np.ndarray, size: int = 1 << 15
) -> list[np.ndarray]:
    """`function(rows)`, for one whose results can be joined end to end: on all cores, and within their caches."""
    if len(rows) <= size:
        return list(function(rows))
    parts = {}
    in_parallel(lambda start, stop: parts.update({start: function(rows[start:stop])}), len(rows), size)
    return [np.concatenate(each) for each in zip(*(parts[start] for start in sorted(parts)))]


def by_rows(function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
    """`in_batches` for one result."""
    return in_batches(lambda batch: [function(batch)], rows, 1 << 13)[0]


def area_vectors(triangles: np.ndarray) -> np.ndarray:
    """(F, 3, 3) corners -> (F, 3) normals by the right-hand rule, each as long as its triangle's area."""
    return by_rows(lambda rows: 0.5 * np.cross(rows[:, 1] - rows[:, 0], rows[:, 2] - rows[:, 0]), triangles)


def areas(triangles: np.ndarray) -> np.ndarray:
    """(F, 3, 3) corners -> (F,)"""
    return by_rows(lambda rows: norms(area_vectors(rows)), triangles)


def norms(vectors: np.ndarray) -> np.ndarray:
    """(..., 3) -> (...) lengths. It is several times quicker than `np.linalg.norm`."""
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors))


def unit(vectors: np.ndarray) -> np.ndarray:
    """(..., 3) vectors scaled to length one. Zero stays zero."""
    length = norms(vectors)[..., None]
    return vectors / np.where(length > 0, length, 1)


def perpendicular(normals: np.ndarray) -> np.ndarray:
    """(N, 2, 3): two unit tangents, which make a right-handed frame with each of the (N, 3) unit `normals`."""
    first = unit(np.cross(normals, np.eye(3)[np.abs(normals).argmin(axis=1)]))
    return np.stack([first, np.cross(normals, first)], axis=1)
