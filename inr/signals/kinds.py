"""The kinds of signal that hold samples."""

from __future__ import annotations

from inr.signals.grid import Grid, GridInfo
from inr.signals.scattered import Scattered
from inr.signals.shape import Shape

Signal = Grid | Shape | Scattered


def signal_kind(signal: Signal) -> str:
    """image, volume, shape or scattered."""
    if isinstance(signal, Grid):
        return grid_kind(signal.info)
    return "shape" if isinstance(signal, Shape) else "scattered"


def grid_kind(info: GridInfo) -> str:
    """An animation counts as an image, and a stack of pictures along z as a volume."""
    return "image" if len(info.shape) <= 2 or (info.is_picture and info.coordinates == "tyx") else "volume"


def raw_bytes(signal: Signal) -> int:
    """The size as plain arrays, against which a file's ratio is taken. A mesh counts as float32 and int32."""
    if isinstance(signal, Grid):
        return signal.info.nbytes + sum(len(each.data) for each in signal.info.coordinate_variables or ())
    if isinstance(signal, Scattered):
        return 4 * (signal.points.size + signal.values.size)
    return 4 * sum(part.size for part in (signal.vertices, signal.faces, signal.normals) if part is not None)
