"""The viewer: one HTML page that evaluates a field in WebGL 2, and loads nothing. Its parts are in `web/`."""

from __future__ import annotations

import html
import json
import string
from collections.abc import Mapping
from importlib import resources
from typing import Any

from inr.errors import InrError
from inr.export.glsl import define, shaders
from inr.models.record import Record, record_of
from inr.viz import scene
from inr.viz.layout import SHAPE_MARGIN, Layout, lay_out
from inr.viz.packing import deflated, packed_labels, packed_samples

MOST_SAMPLES = 1 << 24
MOST_EMBEDDED_SAMPLES = 1 << 22
"""In a notebook or a W&B run, which may hold many pages."""

_SCRIPTS = (
    *("unpacking", "samples", "labels", "axes", "gpu", "field", "format", "tone", "renderer", "gestures", "pane"),
    *("marks", "cut", "slice", "orbit", "controls", "histogram", "panel", "readout", "app", "main"),
)
_VIEW_SHADERS = {"shape": ["rays", "shape"], "volume": ["cut", "rays", "volume"]}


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
    content = scene.describe(field, layout.value_map)
    if info is not None and (info.icc or info.cicp or info.chromaticity or info.gamma):
        layout.notes.append("Colours are shown as sRGB: the picture's colour profile is not applied.")
    content |= {
        "name": name or f"Fitted {field.kind}",
        "facts": scene.facts(field, field.report if metrics is None else metrics),
        "notes": layout.notes,
        "margin": SHAPE_MARGIN * field.frame.is_shape,
        "shaders": {"field": _field_shader(layout)}
        | {each: _part(f"{each}.glsl") for each in ("probe", "tone", *_VIEW_SHADERS.get(content["view"], ["cut"]))},
        "labels": {c: packed_labels(each) for c, each in layout.labels.items()},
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
