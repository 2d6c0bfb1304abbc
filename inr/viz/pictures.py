"""Small 8-bit pictures of any field, and reports that set them beside the signal that it was fitted to."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from inr.codec.patches.model import PatchModel
from inr.errors import InrError
from inr.formats.matching import laid_over
from inr.models.record import Record
from inr.models.spline import Spline
from inr.runtime.files import PathLike, suffix
from inr.signals.grid import Grid, GridInfo
from inr.signals.shape import Shape
from inr.viz import drawing
from inr.viz.drawing import Panel
from inr.viz.rendering import render, render_field, view_axes

if TYPE_CHECKING:
    from inr.geometry.solid import Solid

_AT_ONCE = 1 << 22
_WINDOW = 0.1, 99.9
"""The percentiles that are shown as black and white, so that a hot pixel does not darken all the rest."""
_MOST_STRETCH = 8
_ABREAST = 8
_TILE = 96
_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")
_SIZES = {"image": 768, "volume": 384, "shape": 384}
_POINTS_PER_PIXEL = 3


def field_panels(field: Record, size: int) -> list[Panel]:
    """What a field looks like, in pictures of at most `size` pixels a side."""
    if field.frame.grid is not None:
        return [panel for row in grid_panels(field, size) for panel in row]
    rendered = [Panel("reconstruction", "", render_field(field, size))] if field.frame.is_shape else []
    return [*rendered, cut_panel(field, size)]


def grid_panels(
    field: Record, size: int, original: Grid | None = None, left_out: np.ndarray | None = None, error_top: float = 0
) -> list[list[Panel]]:
    """A row for each middle plane of a grid: its reconstruction or, given the `original`, that, it and the error.

    Only those planes are decoded. A pixel shows the mean of the samples that it covers, and their largest error.
    Where `left_out`, of the samples' shape, is true, the original is missing: no pixel, window or caption uses it.
    The error's colours reach to its largest value, or to `error_top` if that is given.
    """
    info = field.frame.grid
    assert info is not None
    rows = []
    for plane in _planes(info):
        fitted, true, error = _reduced(field, original, left_out, plane, size)
        window = _window(fitted if true is None else true, info)
        row = []
        for name, values in (("original", true), ("reconstruction", fitted)):
            if values is not None:
                pixels = drawing.plot(values, window, size) if plane.is_line else _colours(values, window, info)
                row.append(Panel(name + plane.suffix, plane.place, plane.upright(pixels, info, size)))
        if error is not None:
            top = error_top or float(np.nanmax(error, initial=0))
            pixels = drawing.plot(error, (0, top), size) if plane.is_line else drawing.heat(error[..., 0], top)
            row.append(Panel("error" + plane.suffix, f"0 to {top:.3g}", plane.upright(pixels, info, size)))
        rows.append(row)
    return rows


def usual_error(field: Record, size: int, original: Grid) -> float:
    """What 99.5% of the pixels in the first error panel of `grid_panels` are within."""
    assert field.frame.grid is not None
    error = _reduced(field, original, None, _planes(field.frame.grid)[0], size)[2]
    assert error is not None
    return float(np.percentile(np.nan_to_num(error), 99.5))


def cut_panel(field: Record, size: int) -> Panel:
    """The first channel along the first two axes, through the middle of the box."""
    low, high = field.bounds
    extent = field.frame.extent[:2]
    counts = np.rint(size * np.maximum(extent / extent.max(), 1 / _MOST_STRETCH)).astype(int)
    points = np.tile((low + high) / 2, (*counts, 1))
    for axis, ticks in enumerate(np.ix_(*map(np.linspace, low, high, counts))):
        points[..., axis] = ticks
    values = field(points)[..., 0]
    limits = float(values.min()), float(values.max())
    caption = f"{limits[0]:.3g} to {limits[1]:.3g}"
    if field.dims == 1:
        return Panel("values", caption, drawing.plot(values[:, None, None], limits, size))
    upright = values.T[::-1]
    if field.frame.is_shape:
        return Panel("distances", caption, drawing.contours(upright, float(extent.max()) / 32))
    return Panel("values", caption, drawing.heat(upright - limits[0], limits[1] - limits[0]))


def rank_panels(field: Record, size: int) -> list[Panel]:
    """For each level of patches, the rank of each; in a volume, the highest along the line of sight."""
    info, panels = field.frame.grid, []
    if isinstance(field.model, PatchModel):
        levels = field.model.ranks()
    else:
        spline = field.model if isinstance(field.model, Spline) else field.model.as_spline()
        levels = [np.diff(level.starts).reshape(level.lattice.patches) for level in spline.levels]
    for n, ranks in enumerate(levels):
        if ranks.size == 1:
            continue
        plane = _planes(info)[0] if info else _Plane((0, 1)[: field.dims], {})
        seen = np.atleast_2d(ranks.max(axis=tuple(set(range(field.dims)) - set(plane.axes))))
        pixels = drawing.heat(seen, ranks.max())
        pixels = np.rot90(pixels) if info is None or plane.is_turned(info) else pixels
        side = max(1, size // max(seen.shape))
        panels.append(Panel(f"rank/level{n}", f"0 to {ranks.max()}", pixels.repeat(side, 0).repeat(side, 1)))
    return panels


@dataclass(frozen=True)
class _Plane:
    axes: tuple[int, ...]
    """The one or two that are shown, rising."""
    fixed: dict[int, int]
    """The index along each of the others."""
    suffix: str = ""
    place: str = ""

    @property
    def is_line(self) -> bool:
        return len(self.axes) == 1

    def is_turned(self, info: GridInfo) -> bool:
        """Arrays that start with x, as NIfTI's do, have their second axis pointing up."""
        letters = "".join(info.coordinates[axis] for axis in self.axes)
        return letters in ("xy", "xz", "yz")

    def upright(self, pixels: np.ndarray, info: GridInfo, size: int) -> np.ndarray:
        """In the proportions that the plane has in the world."""
        if self.is_line:
            return pixels
        lengths = (np.linalg.norm(info.affine[:-1, :-1], axis=0) * info.shape)[list(self.axes)]
        if "t" in (info.coordinates[axis] for axis in self.axes) or not lengths.min() > 0:
            lengths = np.array(pixels.shape[:2])
        shares = np.maximum(lengths / lengths.max(), 1 / _MOST_STRETCH)
        pixels = drawing.resized(pixels, *np.rint(size * shares).astype(int))
        return np.ascontiguousarray(np.rot90(pixels)) if self.is_turned(info) else pixels


def _planes(info: GridInfo) -> list[_Plane]:
    letters, everything = info.coordinates, range(len(info.shape))
    spatial = [axis for axis in everything if letters[axis] != "t"]
    shown = (spatial if len(spatial) > 1 else list(everything))[-3:]
    pairs = list(itertools.combinations(shown, min(2, len(shown))))
    pairs.sort(key=lambda pair: ({letters[axis] for axis in pair} != {"x", "y"}, -pair[0]))
    planes = []
    for pair in pairs:
        fixed = {axis: info.shape[axis] // 2 for axis in everything if axis not in pair}
        suffix = "/" + "".join(sorted(letters[axis] for axis in pair)) if len(pairs) > 1 else ""
        planes.append(_Plane(pair, fixed, suffix, ", ".join(f"{letters[axis]} = {at}" for axis, at in fixed.items())))
    return planes


def _reduced(
    field: Record, original: Grid | None, left_out: np.ndarray | None, plane: _Plane, size: int
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
    """The plane's fitted and true values, (rows, columns, C), and the error, (rows, columns, 1). NaN is missing."""
    info = field.frame.grid
    assert info is not None
    height, width = (*(info.shape[axis] for axis in plane.axes), 1)[:2]
    down, across = (max(1, n // size) for n in (height, width))
    step = down * max(1, _AT_ONCE // (down * width * info.channels))
    box = [slice(at := plane.fixed.get(a, 0), at + 1 if a in plane.fixed else n) for a, n in enumerate(info.shape)]

    def values(samples: np.ndarray, of: GridInfo) -> np.ndarray:
        physical = of.physical(samples).reshape(-1, width, of.channels)
        physical = physical.astype(np.result_type(physical.dtype, np.float32))
        return np.where(np.isfinite(physical), physical, np.nan) if samples.dtype.kind == "f" else physical

    def pooled(how: np.ufunc, array: np.ndarray) -> np.ndarray:
        for axis, stride in enumerate((down, across)):
            if stride > 1:
                starts = np.arange(0, array.shape[axis], stride)
                counts = np.expand_dims(np.diff(starts, append=array.shape[axis]), (1 - axis, 2))
                array = how.reduceat(array, starts, axis) / (counts if how is np.add else 1)
        return array

    fitted, true, error = [], [], []
    for start in range(0, height, step):
        box[plane.axes[0]] = slice(start, min(start + step, height))
        ours = values(field.read(tuple(box)), info)
        fitted.append(pooled(np.add, ours))
        if original is not None:
            theirs = values(original.samples[tuple(box)], original.info)
            if left_out is not None:
                theirs = np.where(left_out[tuple(box)].reshape(theirs.shape), np.nan, theirs)
            true.append(pooled(np.add, theirs))
            error.append(pooled(np.fmax, np.fmax.reduce(np.abs(ours - theirs), axis=-1, keepdims=True)))
    return np.concatenate(fitted), np.concatenate(true) if true else None, np.concatenate(error) if error else None


def _window(values: np.ndarray, info: GridInfo) -> tuple[np.ndarray, np.ndarray]:
    """The values, (C,) each, that are shown as black and as white."""
    if info.is_picture and info.dtype == "uint8" and not info.is_scaled and info.palette is None:
        return np.zeros(info.channels), np.full(info.channels, 255.0)
    limits, stride = np.zeros((2, info.channels)), math.ceil(max(values.shape[:2]) / 256)
    for c in range(min(info.channels, 4)):
        known = values[::stride, ::stride, c][np.isfinite(values[::stride, ::stride, c])]
        if len(known):
            low, high = np.percentile(known, _WINDOW, method="nearest")
            limits[:, c] = (low, high) if low < high else (known.min(), known.max())
    if info.is_picture:
        colours = info.channels - info.has_alpha
        limits[:, :colours] = [[limits[0, :colours].min()], [limits[1, :colours].max()]]
        limits[0, colours:] = 0
    return limits[0], limits[1]


def _colours(values: np.ndarray, window: tuple[np.ndarray, np.ndarray], info: GridInfo) -> np.ndarray:
    """One channel is grey, and the first three of several are red, green and blue."""
    shares = drawing.shares(values[..., :4], window[0][:4], window[1][:4])
    if not info.has_alpha:
        return drawing.rgb(shares[..., :3])
    return drawing.rgb(drawing.over_chequers(shares[..., :-1], shares[..., -1:], info.premultiplied))


def members_panel(collection: Record) -> Panel:
    """A row of members, and under it rows that go from one member to another by interpolating their codes."""
    model: Any = collection.model
    codes = model.codes[np.linspace(0, len(model.codes) - 1, _ABREAST).astype(int)]
    rows = [codes, *np.linspace(codes[:-1], codes[1:], _ABREAST, axis=1)[::2]]
    tiles = [[field_panels(model.record(collection.frame, code), _TILE)[0].pixels for code in row] for row in rows]
    return Panel("members", "then interpolations between them", np.vstack([np.hstack(row) for row in tiles]))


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
