"""A field beside the signal that it was fitted to, in pictures."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from inr.errors import InrError
from inr.formats.matching import laid_over
from inr.models.record import Record
from inr.runtime.files import PathLike, suffix
from inr.signals.grid import Grid
from inr.signals.shape import Shape
from inr.viz import drawing
from inr.viz.drawing import Panel
from inr.viz.pictures import grid_panels
from inr.viz.rendering import render, render_field, view_axes

if TYPE_CHECKING:
    from inr.geometry.solid import Solid

_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")
_SIZES = {"image": 768, "volume": 384, "shape": 384}
_POINTS_PER_PIXEL = 3


def check_report_suffix(path: PathLike) -> None:
    if suffix(path) not in _SUFFIXES:
        raise InrError(f"cannot write {path}: a report is a picture, so end its name in {', '.join(_SUFFIXES)}")


def write_report(field: Record, signal: Grid | Shape, metrics: Mapping[str, Any], path: PathLike) -> None:
    """One picture of the original, the reconstruction, the error and the `metrics`."""
    size = _SIZES[field.kind]
    if isinstance(signal, Grid):
        rows = grid_panels(field, size, laid_over(signal, field.frame.grid or signal.info))
    else:
        from inr.geometry.solid import Solid

        solid = Solid(signal)
        original = render(solid.signed_distance, lambda points: solid.closest(points)[1], signal.box, size)
        pair = Panel("original", "", original), Panel("reconstruction", "", render_field(field, size))
        rows = [[*pair, surface_error_panel(field, solid, size)]]
    drawing.write_sheet(rows, [f"{name}: {_metric_text(value)}" for name, value in metrics.items()], path)


def _metric_text(value: object) -> str:
    return f"{value:.5g}" if isinstance(value, float) else f"{value:,}" if isinstance(value, int) else str(value)


def surface_error_panel(field: Record, solid: Solid, size: int) -> Panel:
    """The true surface, seen as `Field.render` sees it, coloured by the field's value there over the longest side."""
    from scipy.ndimage import minimum_filter

    points, _ = solid.sample_surface(_POINTS_PER_PIXEL * size**2, np.random.default_rng(0))
    seen = (points - solid.shape.box.mean(axis=0)) @ (view_axes().T * [1, -1, -1])
    flat = seen[:, :2] - (seen[:, :2].min(axis=0) + seen[:, :2].max(axis=0)) / 2
    columns, rows = (size * (0.5 + flat / (2.2 * np.abs(flat).max()))).astype(int).T
    # Each pixel takes the point that is nearest the viewer, of its own and its neighbours'.
    order = np.argsort(seen[:, 2])
    nearest = np.full((size, size), len(points))
    np.minimum.at(nearest, (rows[order], columns[order]), np.arange(len(points)))
    nearest = minimum_filter(nearest, 3)
    covered = nearest < len(points)
    errors = np.abs(field(points[order[nearest[covered]]])[:, 0]) / solid.shape.longest_side
    top = float(np.percentile(errors, 99.5))
    pixels = np.full((size, size, 3), 255, np.uint8)
    pixels[covered] = drawing.heat(errors, top)
    return Panel("error", f"0 to {top:.2g} of the longest side", pixels)
