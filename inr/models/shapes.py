"""The record of a shape, and what only a shape can be asked."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from inr.errors import InrError
from inr.geometry.meshing import project
from inr.geometry.rays import first_hits
from inr.geometry.solid import Solid
from inr.geometry.tree import TriangleTree
from inr.models.exterior import choose_anchors
from inr.models.frame import Frame
from inr.models.record import Record
from inr.models.spline import Spline
from inr.models.surface import SurfaceSettings
from inr.signals.shape import in_batches, norms, unit

_NUDGE = 3e-4
"""In sides of the box: about how far a default mesh is from the zero set."""
_FAR = 1e3
"""Further off, float32 could not tell which triangle is nearest, and only the direction matters."""
_ANCHOR_SHARE = 0.1
_LOOSE = 0.024
"""Anchors that take more than that share of a file are chosen to this tolerance, and may take twice as much."""


def frame_of(solid: Solid) -> Frame:
    box = solid.shape.box
    return Frame(box, np.zeros(1), box[1, :1] - box[0, :1], is_shape=True, length_unit=solid.shape.unit)


def blank_record(solid: Solid, most_bytes: int | None = None) -> Record:
    """All of a solid's file but its model."""
    box, frame = solid.shape.box, frame_of(solid)
    record = Record(Spline([], np.zeros(1, np.float32), []), frame)
    record.anchors = anchors = choose_anchors(solid, box)
    if most_bytes is not None and anchors.nbytes > _ANCHOR_SHARE * most_bytes:
        most = max(8, int(2 * _ANCHOR_SHARE * most_bytes / 4))
        record.anchors = choose_anchors(solid, box, min(most, len(anchors)), _LOOSE)
    settings = SurfaceSettings(solid.thickness / float(frame.scale[0]), is_room=solid.is_room)
    record.surface = None if settings == SurfaceSettings() else settings
    return record


def closest_points(record: Record, points: np.ndarray) -> np.ndarray:
    """The (N, 3) nearest points of the zero set. They are found on the default mesh, which is made on first use: a
    step down the gradient would miss them wherever the distance has a crease."""
    distance, gradient = record.distance_queries()
    centre, side = record.bounds.mean(axis=0), record.frame.extent.max()
    if "tree" not in vars(record):
        vertices, faces = record.mesh_arrays()
        vars(record)["tree"] = TriangleTree(((vertices - centre) / side)[faces])

    def nearest(local: np.ndarray) -> list[np.ndarray]:
        local = local / np.maximum(norms(local) / _FAR, 1)[:, None]
        return [project(distance, gradient, centre + side * vars(record)["tree"].nearest(local)[0], _NUDGE * side, 2)]

    return _where_finite(lambda rows: in_batches(nearest, (rows - centre) / side, 1 << 12)[0], points)


def ray_hits(record: Record, origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """(N,) the distance along each ray to its first crossing of the surface, or infinity."""
    if not norms(directions).all():
        raise InrError("a ray's direction is zero; give each a length")
    settings, distance = record.surface or SurfaceSettings(), record.distance_queries()[0]
    least = (settings.smallest_cell or _NUDGE) * record.frame.extent.max()
    rays = np.hstack([origins, unit(directions)])
    return _where_finite(lambda rows: first_hits(distance, record.bounds, rows[:, :3], rows[:, 3:], least), rays)


def colours_at(record: Record, points: np.ndarray) -> np.ndarray:
    """(N, 3) sRGB. Points that are not on the surface first move to it."""
    distance = record.distance_queries()[0]
    if (colours := record.colours) is None:
        raise InrError("this shape has no colours; fit one that has, with shape.colour true")

    def at(rows: np.ndarray) -> np.ndarray:
        if len(off := np.flatnonzero(np.abs(distance(rows)) > 4 * _NUDGE * record.frame.extent.max())):
            rows = rows.copy()
            rows[off] = closest_points(record, rows[off])
        found = colours.model.derivatives(record.frame, np.ascontiguousarray(rows), 0)[:, 0]
        return found.clip(0, 1).astype(np.float64)

    return _where_finite(at, points)


def coloured_mesh(record: Record, resolution: int | None = None, level: float = 0.0) -> tuple[Any, Any, Any]:
    """The vertices, the faces, and the vertices' colours or None."""
    vertices, faces = record.mesh_arrays(resolution, level)
    return vertices, faces, record.colours and colours_at(record, vertices)


def _where_finite(function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
    """The result is NaN for a row that is not finite."""
    if np.isfinite(rows).all():
        return function(rows)
    is_finite = np.isfinite(rows).all(axis=1)
    found = function(rows[is_finite])
    result = np.full((len(rows), *found.shape[1:]), np.nan)
    result[is_finite] = found
    return result
