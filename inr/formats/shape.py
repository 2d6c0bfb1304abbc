"""A triangle mesh or an oriented point cloud, as plain arrays in its own units."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

SHAPE_SUFFIXES = (".obj", ".ply", ".stl", ".off", ".glb", ".3mf", ".xyz")
MESH_OUTPUT_SUFFIXES = (".ply", ".obj", ".stl", ".glb")

FILL = 0.9
"""The share of the box's side that the shape's longest side takes up."""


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

    @cached_property
    def extent(self) -> np.ndarray:
        """(2, 3) lowest and highest coordinates. Vertices that no face of some area uses do not count."""
        points = self.vertices
        if self.faces is not None:
            used = np.zeros(len(points), bool)
            used[self.faces[has_area(points, self.faces)]] = True
            points = points[used] if used.any() else points
        return np.array([points.min(axis=0), points.max(axis=0)])

    @property
    def longest_side(self) -> float:
        return float(np.ptp(self.extent, axis=0).max())

    @property
    def box(self) -> np.ndarray:
        """(2, 3) corners of the cube of side `longest_side / 0.9` about the shape's centre."""
        return self.extent.mean(axis=0) + np.array([[-0.5], [0.5]]) * self.longest_side / FILL


def area_vectors(triangles: np.ndarray) -> np.ndarray:
    """(F, 3, 3) corners -> (F, 3) normals by the right-hand rule, each as long as its triangle's area."""
    return 0.5 * np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])


def has_area(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """(F,) whether each face is more than a line or a point."""
    return np.asarray(area_vectors(vertices[faces]).any(axis=1))


def unit(vectors: np.ndarray) -> np.ndarray:
    """(..., 3) vectors scaled to length one. Zero stays zero."""
    length = np.sqrt(np.einsum("...i,...i->...", vectors, vectors))[..., None]
    return vectors / np.where(length > 0, length, 1)
