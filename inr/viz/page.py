"""The viewer: one HTML page that evaluates a field in WebGL 2, and loads nothing. Its parts are in `web/`."""

from __future__ import annotations

import html
import json
import math
import string
from collections.abc import Mapping
from importlib import resources
from typing import Any

import numpy as np

from inr.codec import container
from inr.codec.tags import Tag
from inr.errors import InrError
from inr.export.glsl import define, shaders
from inr.models.frame import ValueMap
from inr.models.record import Record, record_of
from inr.signals.grid import GridInfo
from inr.viz.axes import ViewAxes
from inr.viz.layout import SHAPE_MARGIN, Layout, deflated, lay_out, packed_samples

MOST_SAMPLES = 1 << 24
MOST_EMBEDDED_SAMPLES = 1 << 22
"""In a notebook or a W&B run, which may hold many pages."""

_SCRIPTS = (
    *("unpacking", "samples", "labels", "axes", "gpu", "field", "format", "tone", "renderer", "gestures", "pane"),
    *("marks", "cut", "slice", "orbit", "controls", "histogram", "panel", "readout", "app", "main"),
)
_VIEW_SHADERS = {"shape": ["rays", "shape"], "volume": ["cut", "rays", "volume"]}
_METRICS = {
    "psnr": ("PSNR", "{:.2f} dB"),
    "ssim": ("SSIM", "{:.4f}"),
    "max_error": ("Largest error", "{:.4g}"),
    "relative_error": ("Relative error", "{:.2g}"),
    "iou_near": ("Near-surface IoU", "{:.4f}"),
    "weak_residual": ("Weak residual", "{:.2g}"),
    "loss": ("Loss", "{:.4g}"),
    "guarantee": ("Guarantee", "{}"),
}
_COLOUR_NAMES = {"grey": ["grey"], "grey+alpha": ["grey", "A"], "rgb": "RGB", "rgba": "RGBA"}


def to_page(
    field: Record, name: str | None = None, metrics: Mapping[str, Any] | None = None, most: int = MOST_SAMPLES
) -> str:
    """The page, as ASCII text.

    Args:
        name: Its heading. Without one the page names no file.
        metrics: The file's size and quality, by default `field.report`.
        most: A grid of more samples than this is reduced.
    """
    field = record_of(field)
    layout, info = lay_out(field, most), field.frame.grid
    content = _scene(field, layout.value_map)
    if info is not None and (info.icc or info.cicp or info.chromaticity or info.gamma):
        layout.notes.append("Colours are shown as sRGB: the picture's colour profile is not applied.")
    content |= {
        "name": name or f"Fitted {field.kind}",
        "facts": _facts(field, field.report if metrics is None else metrics),
        "notes": layout.notes,
        "margin": SHAPE_MARGIN * field.frame.is_shape,
        "shaders": {"field": _field_shader(layout), "paint": _paint_shader(layout)}
        | {each: _part(f"{each}.glsl") for each in ("probe", "tone", *_VIEW_SHADERS.get(content["view"], ["cut"]))},
        "labels": layout.labels,
        "colours": layout.colours and deflated(layout.colours.array),
        "texels": layout.texels and deflated(layout.texels.array),
        "samples": layout.samples and packed_samples(layout.samples),
    }
    # With no "<" in the JSON, no text from a file can end its element.
    text = json.dumps(content, allow_nan=False).replace("<", "\\u003c")
    script = "\n".join(_part(f"{each}.js") for each in _SCRIPTS)
    return string.Template(_part("page.html")).substitute(style=_part("style.css"), content=text, script=script)


def to_notebook(field: Record) -> str | None:
    """The page in a frame that cannot reach the notebook. None, for the plain `repr`, if the field cannot be shown."""
    try:
        page = to_page(field, most=MOST_EMBEDDED_SAMPLES)
    except InrError:
        return None
    return (
        f'<iframe title="{html.escape(repr(field))}" sandbox="allow-scripts" srcdoc="{html.escape(page)}" '
        'style="width:100%;height:560px;border:0;border-radius:8px"></iframe>'
    )


def _part(name: str) -> str:
    return (resources.files("inr.viz") / "web" / name).read_text("ascii")


def _field_shader(layout: Layout) -> str:
    """The source of `field()`."""
    model = shaders("levels") if layout.texels else _part("samples.glsl")
    distance = shaders("distance") if "INR_SIDES" in layout.defines else ""
    parts = define(layout.defines), _part("data.glsl"), shaders("basis"), model, distance, _part("field.glsl")
    return "\n".join(parts)


def _paint_shader(layout: Layout) -> str:
    """A shape's colours are a second model: the source of the first, under other names."""
    if layout.colours is None:
        return ""
    parts = define(layout.colours.defines | {"INR_SHOWN": 3}), _part("paint.glsl"), shaders("basis"), shaders("levels")
    return "\n".join(parts).replace("inr_", "paint_").replace("INR_", "PAINT_")


def _scene(field: Record, value_map: ValueMap) -> dict[str, Any]:
    """What the page is told of a field besides its numbers: its axes, channels and orientation."""
    info, axes = field.frame.grid, ViewAxes(field)
    if info is None:
        view = "shape" if field.frame.is_shape else "cut"
    else:
        view = "volume" if len(axes.space) == 3 else "picture"
    gains = np.zeros(field.channels) if value_map.gain is None else value_map.gain
    colours = _COLOUR_NAMES.get(info.colour or "") if info and not (info.channel_names or info.kept("cf")) else None
    names = colours or field.frame.value_names
    channels = [
        {"name": names[c], "offset": offset, "scale": scale, "gain": gain}
        for c, (offset, scale, gain) in enumerate(np.transpose([value_map.offset, value_map.scale, gains]).tolist())
    ]
    return axes.described() | {
        "view": view,
        "hasAxes": view == "cut" or axes.is_named,
        "channels": channels,
        "picture": _picture(info) if info and info.is_picture else None,
        "isInverted": bool(info and info.inverted),
        "isWhole": bool(info and info.physical_dtype.kind != "f"),
        "valueUnit": field.unit if info is None else info.value_unit,
    }


def _facts(field: Record, metrics: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Size and quality, as names and texts. Only the known keys of `metrics` are shown, so no path can be."""
    info, rows = field.frame.grid, []
    if info is not None:
        channels = f" × {info.channels}" * (info.channels > 1)
        rows.append(("Samples", f"{' × '.join(map(str, info.shape))}{channels} {info.dtype}"))
    elif field.frame.is_shape:
        rows.append(("Box", " × ".join(f"{side:.4g}" for side in field.frame.extent) + f" {field.unit or ''}"))
    if size := metrics.get("bytes") or (field.encoded and len(container.encode(field))):
        rows.append(("File size", f"{size:,} bytes"))
        if info is not None:
            unit = "pixel" if info.is_picture else "sample"
            count = math.prod(info.shape) * (1 if info.is_picture else info.channels)
            rows += [("Rate", f"{8 * size / count:.3g} bits per {unit}"), ("Ratio", f"{info.nbytes / size:,.1f} : 1")]
    is_lossless = field.encoded and field.encoded.tag == Tag.SAMPLES
    rows += [] if is_lossless else [("Parameters", f"{field.parameters:,}")]
    if metrics.get("max_error", 0 if is_lossless else None) == 0:
        return [*rows, ("Quality", "lossless")]
    measured = [(name, form.format(metrics[key])) for key, (name, form) in _METRICS.items() if key in metrics]
    if not measured and (info is not None or field.frame.is_shape):
        measured = [("Quality", "not in the file; measure it by inr view FILE INPUT")]
    return rows + measured


def _picture(info: GridInfo) -> dict[str, Any]:
    kind = np.dtype(info.dtype).kind
    white = info.white or (np.iinfo(info.dtype).max if kind in "iu" else 1)
    return {
        "colours": info.channels - info.has_alpha,
        "white": float(info.slope * white + info.intercept),
        "isDeep": info.dtype not in ("uint8", "bool") or info.is_scaled,
        "isReal": kind == "f",
        "isPremultiplied": info.premultiplied,
    }
