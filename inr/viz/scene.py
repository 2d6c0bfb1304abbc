"""What the viewer's page is told of a field besides its numbers: its axes, channels, orientation and facts."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from inr.codec import container
from inr.codec.tags import Tag
from inr.models.frame import ValueMap
from inr.models.record import Record
from inr.signals.grid import GridInfo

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
_TOWARDS_RAS = {"RAS": (1, 1, 1), "LAS": (-1, 1, 1), "LPS": (-1, -1, 1)}
_ENDS = "LR", "PA", "IS"


def describe(field: Record, value_map: ValueMap) -> dict[str, Any]:
    info = field.frame.grid
    space = [{"axis": axis, "sign": 1} for axis in range(field.dims)] if info is None else _space(info)
    view = ("shape" if field.frame.is_shape else "cut") if info is None else "volume" if len(space) == 3 else "picture"
    gains = np.zeros(field.channels) if value_map.gain is None else value_map.gain
    names = (info and (info.channel_names or _COLOUR_NAMES.get(info.colour or ""))) or ()
    channels = [
        {"name": names[c] if c < len(names) else None, "offset": offset, "scale": scale, "gain": gain}
        | {"hasLabels": info is not None and c in (info.labels or ())}
        for c, (offset, scale, gain) in enumerate(np.transpose([value_map.offset, value_map.scale, gains]).tolist())
    ]
    return {
        "view": view,
        "axes": _axes(field),
        "space": space,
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
    if field.encoded and field.encoded.tag == Tag.SAMPLES:
        return [*rows, ("Quality", "lossless")]
    rows.append(("Parameters", f"{field.parameters:,}"))
    measured = [(name, form.format(metrics[key])) for key, (name, form) in _METRICS.items() if key in metrics]
    if not measured and (info is not None or field.frame.is_shape):
        measured = [("Quality", "not in the file; measure it by inr view FILE INPUT")]
    return rows + measured


def _axes(field: Record) -> list[dict[str, Any]]:
    """`spacing` is the length in the world of a step of 1 along the axis."""
    info, dims = field.frame.grid, field.dims
    names = info.coordinates if info else "xyz" if dims <= 3 else [f"x{axis + 1}" for axis in range(dims)]
    spacings = np.linalg.norm(field.affine[:-1, :-1], axis=0)
    return [
        {
            "name": names[axis],
            "low": float(field.bounds[0, axis]),
            "extent": float(field.frame.extent[axis]),
            "count": info and info.shape[axis],
            "spacing": float(spacings[axis]) if 0 < spacings[axis] < math.inf else 1.0,
            "unit": info.time_unit if info and names[axis] == "t" else field.unit,
        }
        for axis in range(dims)
    ]


def _space(info: GridInfo) -> list[dict[str, Any]]:
    """The grid's axes that point right, up (or to the front) and, for a volume, to the top; and their directions."""
    letters, everything = info.coordinates, list(range(len(info.shape)))
    spatial = [axis for axis in everything if letters[axis] != "t"]
    shown = (spatial if len(spatial) > 1 else everything)[-3:]
    if len(shown) == 3 and info.placement is not None and info.space in _TOWARDS_RAS:
        columns = info.affine[:3, :-1] * np.array(_TOWARDS_RAS[info.space])[:, None]
        order = max(itertools.permutations(shown), key=lambda axes: np.abs(columns[range(3), axes]).prod())
        signs = [1 if columns[n, axis] >= 0 else -1 for n, axis in enumerate(order)]
        return [{"axis": axis, "sign": sign, "ends": ends} for axis, sign, ends in zip(order, signs, _ENDS)]
    if letters[shown[0]] == "x":  # As in NIfTI, where the other axes point up.
        return [{"axis": axis, "sign": 1} for axis in shown]
    return [{"axis": axis, "sign": -1 if n else 1} for n, axis in enumerate(reversed(shown))]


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
