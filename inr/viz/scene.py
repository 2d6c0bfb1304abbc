"""What the viewer's page is told of a field besides its numbers: its axes, channels, orientation and facts."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from inr.codec import container
from inr.codec.tags import Tag
from inr.models.frame import ValueMap
from inr.models.record import Record
from inr.signals.grid import GridInfo
from inr.viz.axes import ViewAxes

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


def describe(field: Record, value_map: ValueMap) -> dict[str, Any]:
    info, axes = field.frame.grid, ViewAxes(field)
    view = (
        ("shape" if field.frame.is_shape else "cut")
        if info is None
        else "volume"
        if len(axes.space) == 3
        else "picture"
    )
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


def facts(field: Record, metrics: Mapping[str, Any]) -> list[tuple[str, str]]:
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
