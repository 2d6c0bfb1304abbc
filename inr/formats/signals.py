"""Whatever a user hands over, as one of the three kinds of signal."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from inr.errors import InrError
from inr.formats.options import ReadOptions
from inr.formats.reading import grid_from_array, one_line_errors, read_grid, source_files
from inr.formats.tables.columns import points_and_values
from inr.formats.tables.text import TABLE_SUFFIXES, read_table
from inr.runtime.files import suffix
from inr.signals.grid import MAX_CHANNELS, Grid, GridInfo
from inr.signals.shape import SHAPE_SUFFIXES, Shape
from inr.splines.lattice import MAX_DIMS

_DEFAULTS = ReadOptions()


@dataclass(frozen=True)
class Scattered:
    """(N, C) values at (N, D) points, in float64."""

    points: np.ndarray
    values: np.ndarray
    names: tuple[str, ...] | None = None
    """Of a table's D + C columns."""

    @staticmethod
    def of(points: Any, values: Any, names: tuple[str, ...] | None = None) -> Scattered:
        """Samples with a NaN or infinite value are left out."""
        if points is None or values is None:
            raise InrError("scattered samples need both points= and values=")
        x, y = (_columns(name, array) for name, array in (("points", points), ("values", values)))
        if len(x) != len(y):
            raise InrError(f"there are {len(x)} points but {len(y)} values")
        if x.shape[1] > MAX_DIMS or y.shape[1] > MAX_CHANNELS:
            raise InrError(f"points may have up to {MAX_DIMS} coordinates, and values up to {MAX_CHANNELS} channels")
        if not np.isfinite(x).all():
            raise InrError("some points have NaN or infinite coordinates; remove them")
        known = np.isfinite(y).all(axis=1)
        if not known.any():
            raise InrError("there are no finite values to fit")
        return Scattered(x[known], y[known], names)

    def without(self, nodata: Sequence[float]) -> Scattered:
        """Without the samples that have one of these values."""
        return Scattered.of(self.points, np.where(np.isin(self.values, nodata), np.nan, self.values), self.names)


Signal = Grid | Shape | Scattered


def read_signal(source: Any, options: ReadOptions = _DEFAULTS) -> Signal:
    """`source` is a path, an array, a tensor, a Pillow image, a trimesh object or already a signal."""
    if isinstance(source, Signal):
        return source
    if isinstance(source, str | os.PathLike):
        if suffix(source) in TABLE_SUFFIXES:
            return _from_table(Path(source), options)
        if suffix(source) not in SHAPE_SUFFIXES:
            return read_grid(source, options)
        from inr.formats.meshes.reading import read_shape

        return read_shape(Path(source))
    if "trimesh" in sys.modules and isinstance(source, sys.modules["trimesh"].parent.Geometry):
        from inr.formats.meshes.reading import shape_from_trimesh

        return shape_from_trimesh(source)
    return grid_from_array(source, options.axes, options.colour, options.key)


def _from_table(path: Path, options: ReadOptions) -> Scattered:
    with one_line_errors(path):
        table = read_table(path)
        points, values = points_and_values(table, options)
        names = tuple(table.names[column] for column in points + values)
        return Scattered.of(table.numbers(points, is_complete=True), table.numbers(values), names)


def input_files(path: Path) -> list[Path]:
    """Every file that reading `path` may touch."""
    if suffix(path) == ".gltf":
        from inr.formats.meshes.reading import shape_files

        return shape_files(path)
    return source_files(path)


def input_bytes(path: Path) -> int:
    return sum(file.stat().st_size for file in input_files(path) if file.is_file())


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
    parts = (
        (signal.vertices, signal.faces, signal.normals) if isinstance(signal, Shape) else (signal.points, signal.values)
    )
    return 4 * sum(part.size for part in parts if part is not None)


def _columns(name: str, source: Any) -> np.ndarray:
    array = np.asarray(source.detach().cpu() if hasattr(source, "detach") else source)
    if array.dtype.kind not in "fiub" or array.ndim not in (1, 2) or not array.size:
        raise InrError(f"{name} are {array.dtype} of shape {array.shape}; give real numbers with a row for each sample")
    return array.reshape(len(array), -1).astype(np.float64)
