"""How to read an input whose file does not say everything. Imports nothing heavy, so that `--help` stays quick."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


def _option(default: Any, description: str) -> Any:
    return field(default=default, metadata={"description": description})


@dataclass(frozen=True)
class ReadOptions:
    """How to read an input whose file leaves something open."""

    axes: str | None = _option(
        None, "One letter for each axis of the array, from x, y, z, t (time) and c (channels): yxc, zyx, tzcyx."
    )
    colour: bool | None = _option(
        None,
        "Whether the channels are a picture's colours (true), or measurements that each have their own range (false).",
    )
    shape: str | None = _option(
        None, "Size of a .raw file along each axis, fastest first, as in file names: 128x128x41."
    )
    dtype: str | None = _option(
        None, "Sample type of a .raw file: uint8, int16, float32 and so on; >u2 for big-endian uint16."
    )
    offset: int = _option(0, "Bytes of header to skip in a .raw file.")
    key: str | None = _option(None, "Which array of a .npz, HDF5, NetCDF or Zarr file, or which part of an EXR file.")
    others: bool = _option(False, "Keep the scalar and text variables of a dataset, as coordinates of the chosen one.")
    series: int | None = _option(
        None, "Which series of a DICOM folder, or a TIFF or HEIC file, counting from 0 in the list shown without it."
    )
    stack: bool = _option(False, "Read a folder of slices as one volume, in natural order (1, 2, 10).")
    values: str | None = _option(None, "The columns of a table that hold values, between commas; by default the last.")
    points: str | None = _option(None, "The columns of a table that hold coordinates; by default all other numbers.")
