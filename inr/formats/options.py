"""How to read an input whose file does not say everything. Imports nothing heavy, so that `--help` stays quick."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


def _option(default: Any, description: str) -> Any:
    return field(default=default, metadata={"description": description})


@dataclass(frozen=True)
class ReadOptions:
    """How to read an input whose file leaves something open."""

    axes: str | None = _option(None, "A letter for each axis, from x, y, z, t (time) and c (channels): yxc, tzcyx.")
    colour: bool | None = _option(None, "Whether channels are colours, or measurements that each have their own range.")
    shape: str | None = _option(None, "Size of a .raw file, fastest axis first, as in file names: 128x128x41.")
    dtype: str | None = _option(None, "Sample type of a .raw file, such as int16 or float32; >u2 is big-endian uint16.")
    offset: int = _option(0, "Bytes of header to skip in a .raw file.")
    key: str | None = _option(None, "Which array of a .npz, HDF5, NetCDF or Zarr file, or which part of an EXR file.")
    others: bool = _option(False, "Keep the scalar and text variables of a dataset, as coordinates of the chosen one.")
    series: int | None = _option(None, "Which series of a DICOM folder, or of a TIFF or HEIC file, counting from 0.")
    stack: bool = _option(False, "Read a folder of slices as one volume, in natural order (1, 2, 10).")
    values: str | None = _option(None, "The columns of a table that hold values, between commas; by default the last.")
    points: str | None = _option(None, "The columns of a table that hold coordinates; by default all other numbers.")
