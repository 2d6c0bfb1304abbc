"""What a user says of a grid's samples, beside its file: no-data values, labels, and a mask."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from inr.errors import InrError
from inr.formats.options import ReadOptions
from inr.formats.reading import read_grid
from inr.runtime.files import suffix
from inr.signals.grid import Grid, GridInfo, stored_values


def declared(grid: Grid, nodata: Sequence[float] | None, labels: bool | None) -> Grid:
    """`nodata` are physical values, and join those of the file. `labels` overrides the file, for all channels."""
    info = grid.info
    if nodata:
        info = replace(
            info, nodata=stored_values([*(info.nodata or ()), *(_stored(info, x) for x in nodata)], info.dtype)
        )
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


def read_mask(path: Path, info: GridInfo) -> np.ndarray:
    """True where the file is not zero, in the order of the grid's axes. A picture's alpha does not count."""
    # A bare array has the grid's axes, which its shape alone may not tell.
    is_bare = suffix(path) in (".npy", ".npz") and info.channels == 1
    mask = read_grid(path, ReadOptions(axes=info.coordinates if is_bare and len(info.shape) > 2 else None))
    own, values = mask.info.coordinates, mask.info.physical(mask.samples) != 0
    if sorted(own) == sorted(info.coordinates):
        values = values.transpose(*map(own.index, info.coordinates), -1)
    if mask.info.is_picture or mask.info.channels == 1:
        return values[..., : mask.info.channels - mask.info.has_alpha].any(axis=-1)
    return info.to_user(values) if values.shape == (*info.shape, info.channels) else values
