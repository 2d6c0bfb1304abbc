"""What a shape's file tells beside its distances: how the solid was defined, and how to mesh it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from inr.models.queries import Queries

_MANY_FACES = 100_000
_SPECK = 10
"""The longest side of a speck, over the error of the mesh."""
_DECIMATION = 0.12
"""How far decimation may move the surface, in cells. A wall is thicker than a cell, so its faces stay apart."""


@dataclass(frozen=True)
class SurfaceSettings:
    """Lengths are in sides of the box, and zero where they do not apply."""

    thickness: float = 0.0
    """Of the shell round an open surface."""
    mesh_error: float = 0.0
    """How far the default mesh may be from the zero set."""
    cell: float = 0.0
    """The cells of that mesh have this size times a power of two. It suits the thinnest walls."""
    smallest_cell: float = 0.0
    pieces: int = 0
    """Those of the input. The default mesh leaves out any further ones that are mere specks."""
    is_room: bool = False
    """Whether faces that look inward were taken for the walls of a room."""

    def mesh(self, field: Queries, bounds: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
        """The vertices and faces of the default mesh. Edges and thin walls need very many, so it is decimated."""
        from inr.geometry.decimation import decimate
        from inr.geometry.meshing import adaptive_mesh

        def with_gradient(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            values, gradients = field.derivatives(points, 1)
            return values[:, 0] - level, gradients[:, 0]

        error, *sizes = np.array([self.mesh_error, self.cell, self.smallest_cell]) * np.ptp(bounds, axis=0).max()
        vertices, faces, cells = adaptive_mesh(lambda at: field(at)[:, 0] - level, with_gradient, bounds, error, *sizes)
        vertices, faces, cells = _without_specks(vertices, faces, cells, self.pieces, _SPECK * error)
        if len(faces) > _MANY_FACES:
            vertices, faces = decimate(vertices, faces, np.minimum(_DECIMATION * cells, error / 4))
        return vertices, faces


def _without_specks(
    vertices: np.ndarray, faces: np.ndarray, cells: np.ndarray, pieces: int, size: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Without the smallest pieces, as long as there are over so many `pieces` and they are under this `size`."""
    from inr.geometry.orienting import label_vertices

    labels = label_vertices(faces) if len(faces) else np.zeros(1, int)
    if (extra := labels.max() + 1 - pieces) <= 0 or not len(faces):
        return vertices, faces, cells
    order = np.argsort(labels, kind="stable")
    starts = np.flatnonzero(np.diff(labels[order], prepend=-1))
    sides = (np.maximum.reduceat(vertices[order], starts) - np.minimum.reduceat(vertices[order], starts)).max(axis=1)
    smallest = np.argsort(sides)[:extra]
    is_kept = ~np.isin(labels, smallest[sides[smallest] < size])
    return vertices[is_kept], (np.cumsum(is_kept, dtype=np.int32) - 1)[faces[is_kept[faces[:, 0]]]], cells[is_kept]
