"""Whatever a user hands over, as one of the kinds of signal; and what they say of its no-data, labels and mask."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from inr.errors import InrError
from inr.formats.arrays.labelled import is_labelled
from inr.formats.matching import matched
from inr.formats.options import ReadOptions
from inr.formats.reading import grid_from_array, one_line_errors, read_grid
from inr.formats.tables import TABLE_SUFFIXES, read_table, scattered
from inr.runtime.files import suffix
from inr.runtime.surroundings import is_instance
from inr.signals.grid import Grid, GridInfo, stored_values
from inr.signals.kinds import Signal
from inr.signals.shape import SHAPE_SUFFIXES

_DEFAULTS = ReadOptions()


def read_signal(source: Any, options: ReadOptions = _DEFAULTS) -> Signal:
    """`source` is a path, an array, a tensor, a Pillow image, a trimesh object or already a signal."""
    if isinstance(source, Signal):
        return source
    is_path = isinstance(source, str | os.PathLike)
    if suffix(source) in SHAPE_SUFFIXES if is_path else is_instance(source, "trimesh.parent", "Geometry"):
        from inr.formats.meshes.reading import read_shape, shape_from_trimesh

        return read_shape(source) if is_path else shape_from_trimesh(source)
    if is_path and suffix(source) in TABLE_SUFFIXES:
        with one_line_errors(Path(source)):
            return scattered(read_table(Path(source)), options)
    return read_grid(source, options) if is_path else grid_from_array(source, **vars(options))


def declared(grid: Grid, nodata: Sequence[float] | None, labels: bool | None) -> Grid:
    """`nodata` are physical values, and join those of the file. `labels` overrides the file, for all channels."""
    info = grid.info
    if nodata:
        codes = [*(info.nodata or ()), *(_stored(info, x) for x in nodata)]
        info = replace(info, nodata=stored_values(codes, info.dtype))
    if labels is not None:
        info = replace(info, labels=tuple(range(info.channels)) if labels else None)
    return Grid(grid.samples, info)


def _stored(info: GridInfo, value: float) -> float:
    """A value that no sample can have physically may still be a packed variable's stored code."""
    stored = (value - info.intercept) / info.slope if info.is_scaled else value
    if info.is_scaled and np.dtype(info.dtype).kind != "f" and abs(stored - np.rint(stored)) < 0.01:
        stored = np.rint(stored)
    if held := stored_values([stored], info.dtype) or stored_values([value], info.dtype):
        return held[0]
    raise InrError(f"nodata is {value:g}, which no sample of type {info.dtype} can be; give a value that it holds")


def read_mask(mask: Any, info: GridInfo) -> Any:
    """A file or a labelled array as booleans at the grid's indices: true where it is not zero. A picture's alpha does
    not count. A bare array is left as it is."""
    if is_labelled(mask):
        if str(getattr(mask, "dtype", "")) != "bool":
            raise InrError("the mask must be an array of booleans that are true where a sample is left out")
        grid = grid_from_array(mask)
    elif isinstance(mask, str | os.PathLike):
        # A bare array has the grid's axes, which its shape alone may not tell.
        is_bare = suffix(mask) in (".npy", ".npz") and info.channels == 1
        grid = read_grid(mask, ReadOptions(axes=info.coordinates if is_bare and len(info.shape) > 2 else None))
    else:
        return mask
    values = grid.info.physical(matched(grid, info, "the mask")) != 0
    if grid.info.is_picture or grid.info.channels == 1:
        return values[..., : grid.info.channels - grid.info.has_alpha].any(axis=-1)
    return info.to_user(values) if values.shape == (*info.shape, info.channels) else values
