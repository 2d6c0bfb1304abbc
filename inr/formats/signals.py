"""Whatever a user hands over, as one of the three kinds of signal."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

from inr.formats.options import ReadOptions
from inr.formats.reading import grid_from_array, one_line_errors, read_grid, source_files
from inr.formats.tables.columns import points_and_values
from inr.formats.tables.text import TABLE_SUFFIXES, read_table
from inr.runtime.files import suffix
from inr.signals.kinds import Signal
from inr.signals.scattered import Scattered
from inr.signals.shape import SHAPE_SUFFIXES

_DEFAULTS = ReadOptions()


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
    return grid_from_array(source, **vars(options))


def _from_table(path: Path, options: ReadOptions) -> Scattered:
    with one_line_errors(path):
        table = read_table(path)
        points, values = points_and_values(table, options)
        names = tuple(table.names[column] for column in points + values)
        return Scattered.of(table.numbers(points, is_complete=True), table.numbers(values), names)


def input_bytes(path: Path) -> int:
    return sum(file.stat().st_size for file in source_files(path) if file.is_file())
