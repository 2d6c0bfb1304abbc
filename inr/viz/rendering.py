"""A shaded picture of a distance function, by sphere tracing."""

from __future__ import annotations

import functools

import numpy as np

from inr.errors import InrError
from inr.geometry.meshing import Query, project
from inr.geometry.rays import first_hits
from inr.models.record import Record
from inr.models.shapes import colours_at
from inr.signals.colours import to_linear
from inr.signals.shape import norms, unit

MAX_SIZE = 8192

_SUPERSAMPLING = 2
_RAYS = 1 << 18  # traced at a time
_AZIMUTH, _ELEVATION = np.radians(35), np.radians(25)
_CLAY = np.array([0.80, 0.62, 0.45])
# Direction (right, up, towards the viewer) and linear colour.
_KEY = unit(np.array([-0.55, 0.65, 0.55])), np.array([0.80, 0.77, 0.72])
_FILL = unit(np.array([0.8, -0.1, 0.5])), np.array([0.10, 0.13, 0.19])
_SKY = np.array([0.22, 0.25, 0.30])


def render_field(field: Record, size: int) -> np.ndarray:
    colour = functools.partial(colours_at, field) if field.colours else None
    return render(*field.distance_queries(), field.bounds, size, colour)


def render(
    distance: Query, gradient: Query, bounds: np.ndarray, size: int = 768, colour: Query | None = None
) -> np.ndarray:
    """A (size, size, 3) uint8 sRGB picture of the solid within the (2, 3) `bounds`, on white.

    The view is orthographic, from three quarters, with y pointing up.
    """
    if not 1 <= size <= MAX_SIZE:
        raise InrError(f"a picture of {size} pixels a side is out of range; give a size from 1 to {MAX_SIZE}")
    bounds = np.asarray(bounds, np.float64)

    def bounded(points: np.ndarray) -> np.ndarray:
        return distance(np.clip(points, *bounds))

    view = view_axes()
    centre, width = _frame(bounded, lambda points: gradient(np.clip(points, *bounds)), bounds, view)
    rays = size * _SUPERSAMPLING
    across = ((np.arange(rays) + 0.5) / rays - 0.5) * width
    picture = np.empty((size, size, 3), np.uint8)
    slab = max(1, _RAYS // (rays * _SUPERSAMPLING))
    least = width / rays / 2  # A step. Walls are thickened by as much, so that no ray passes through one.
    centre += view[2] * norms(bounds[1] - bounds[0])
    for row in range(0, size, slab):
        down = across[row * _SUPERSAMPLING : (row + slab) * _SUPERSAMPLING]
        origins = (centre + across[None, :, None] * view[0] - down[:, None, None] * view[1]).reshape(-1, 3)
        directions = np.broadcast_to(-view[2], origins.shape)
        depths = first_hits(lambda at: distance(at) - least / 2, bounds, origins, directions, least)
        hit, colours = np.flatnonzero(np.isfinite(depths)), np.ones((len(origins), 3))
        if len(hit):
            points = np.clip(origins[hit] - depths[hit, None] * view[2], *bounds)
            normals = unit(gradient(points))
            albedo = _CLAY if colour is None else to_linear(colour(points - distance(points)[:, None] * normals))
            colours[hit] = _shade(bounded, points, normals, view, width, albedo)
        linear = colours.reshape(-1, _SUPERSAMPLING, size, _SUPERSAMPLING, 3).mean(axis=(1, 3))
        picture[row : row + slab] = np.rint(255 * np.clip(linear, 0, 1) ** (1 / 2.2))
    return picture


def view_axes() -> np.ndarray:
    """Rows: right, up, and towards the viewer."""
    towards = np.array([np.sin(_AZIMUTH), np.tan(_ELEVATION), np.cos(_AZIMUTH)])
    right = unit(np.cross([0.0, 1.0, 0.0], towards))
    return np.array([right, np.cross(unit(towards), right), unit(towards)])


def _frame(distance: Query, gradient: Query, bounds: np.ndarray, view: np.ndarray) -> tuple[np.ndarray, float]:
    """The centre and width of a square that shows all of the surface, with a margin."""
    points = np.stack(np.meshgrid(*np.linspace(bounds[0], bounds[1], 48).T), axis=-1).reshape(-1, 3)
    cell = np.linalg.norm(bounds[1] - bounds[0]) / 47
    near = distance(points) < cell
    if near.any():
        points = np.clip(project(distance, gradient, points[near], cell, steps=2), *bounds)
    middle = bounds.mean(axis=0)
    seen = (points - middle) @ view[:2].T
    return middle + (seen.min(axis=0) + seen.max(axis=0)) / 2 @ view[:2], 1.1 * np.ptp(seen, axis=0).max()


def _shade(
    distance: Query, points: np.ndarray, normals: np.ndarray, view: np.ndarray, width: float, albedo: np.ndarray
) -> np.ndarray:
    """Linear colours: two lights, a highlight, and sky light that is dimmed where other surface is near."""
    heights = width * np.array([0.005, 0.012, 0.025, 0.04])
    openness = np.mean([np.clip(distance(points + h * normals) / h, 0, 1) for h in heights], axis=0)[:, None]
    facing = normals @ view.T
    light = _SKY * (0.7 + 0.3 * facing[:, 1:2]) * openness**2
    for direction, colour in (_KEY, _FILL):
        light += np.maximum(facing @ direction, 0)[:, None] * colour * (0.4 + 0.6 * openness)
    highlight = np.maximum(facing @ unit(_KEY[0] + [0, 0, 1]), 0)[:, None] ** 40
    return albedo * light + 0.12 * highlight * openness
