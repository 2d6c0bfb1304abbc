"""What a shape's file tells beside its distances: how the solid was defined, and how to mesh it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from inr.field.frame import Frame
from inr.field.model import Model

_MANY_FACES = 1_000_000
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
    is_room: bool = False
    """Whether faces that look inward were taken for the walls of a room."""

    def mesh(self, model: Model, frame: Frame) -> tuple[np.ndarray, np.ndarray]:
        """The vertices and faces of the default mesh. Thin walls need very many, so such a mesh is decimated."""
        from inr.geometry.decimation import decimate
        from inr.geometry.octree import adaptive_mesh

        unit = Frame.unit(3, 1)

        def distance(points: np.ndarray) -> np.ndarray:
            return model.derivatives(unit, points, 0)[:, 0, 0]

        def with_gradient(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            both = model.derivatives(unit, points, 1)
            return both[:, 0, 0], both[:, 1:, 0]

        sizes = self.mesh_error, self.cell, self.smallest_cell
        vertices, faces, cells = adaptive_mesh(distance, with_gradient, unit.bounds, *sizes)
        if len(faces) > _MANY_FACES:
            vertices, faces = decimate(vertices, faces, np.minimum(_DECIMATION * cells, self.mesh_error / 4))
        return frame.bounds[0] + vertices * frame.extent, faces
