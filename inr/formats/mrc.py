"""MRC and CCP4 maps. Arrays are (sections, rows, columns), which is nearly always (z, y, x), and lengths are in Å."""

from __future__ import annotations

import gzip
import math
from pathlib import Path
from typing import Any

import mrcfile
import numpy as np

from inr.errors import InrError
from inr.formats import layout
from inr.formats.grid import Grid, GridInfo, check_size
from inr.formats.options import ReadOptions

_HEADER_BYTES = 1024
_IMOD_STAMP = 1146047817


def read_mrc(path: Path, options: ReadOptions) -> Grid:
    compressed = path.suffix.lower() == ".gz"
    opener: Any = gzip.open if compressed else open
    with opener(path, "rb") as file:
        header = _header(file.read(_HEADER_BYTES))
    shape, dtype = mrcfile.utils.data_shape_from_header(header), mrcfile.utils.data_dtype_from_header(header)
    stamp, flags = np.frombuffer(header.tobytes(), header.mode.dtype, 2, 152)
    if header.mode == 0 and stamp == _IMOD_STAMP and not flags & 1:
        dtype = np.dtype("uint8")  # IMOD's bytes are unsigned unless it says otherwise.
    check_size(shape, dtype, loaded=compressed)
    offset = _HEADER_BYTES + int(header.nsymbt)
    if compressed:
        with gzip.open(path) as file:
            file.seek(offset)
            array = np.frombuffer(file.read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)
    else:
        array = np.memmap(path, dtype, "r", offset, shape)
    order = [int(header.maps), int(header.mapr), int(header.mapc)]
    letters = "".join("xyz"[n - 1] for n in order) if sorted(order) == [1, 2, 3] else "zyx"
    axes = ("t" + letters)[-array.ndim :]
    return Grid.of(array, axes, **_geometry(header, letters, axes))


def _header(data: bytes) -> Any:
    """The header in the byte order that makes sense of it: many microscopes omit the stamp that should tell."""
    for order in "<>":
        header = np.frombuffer(data, mrcfile.dtypes.HEADER_DTYPE.newbyteorder(order), 1).reshape(()).view(np.recarray)
        if 0 <= header.mode < 256 and 0 <= header.mapc <= 3 and header.nsymbt >= 0:
            return header
    raise InrError("it is not an MRC file, or its header is damaged")


def _geometry(header: Any, letters: str, axes: str) -> dict[str, Any]:
    cell = np.array(header.cella.tolist())
    steps = cell / np.maximum([header.mx, header.my, header.mz], 1)
    unit = "angstrom" if steps[0] > 0 else None
    steps = np.where(steps > 0, steps, 1.0)
    matrix = _cell_axes(np.array(header.cellb.tolist())) * steps
    start = dict(zip(letters, (header.nzstart, header.nystart, header.nxstart)))
    origin = np.nan_to_num(header.origin.tolist())
    if not origin.any():
        origin = matrix @ [start[letter] for letter in "xyz"]
    if (matrix != np.diag(steps)).any():
        return {"unit": unit, "placement": layout.placement(np.column_stack([matrix, origin]))}
    return {"unit": unit, **layout.aligned_geometry(axes, dict(zip("xyz", steps)), dict(zip("xyz", origin)))}


def _cell_axes(degrees: np.ndarray) -> np.ndarray:
    """Unit vectors, as columns, along a crystal cell with these angles: a along x, and b in the xy plane."""
    if not ((degrees > 0) & (degrees < 180)).all() or np.allclose(degrees, 90):
        return np.eye(3)
    alpha, beta, gamma = np.cos(np.radians(degrees))
    return np.linalg.cholesky([[1, gamma, beta], [gamma, 1, alpha], [beta, alpha, 1]]).T


def write_mrc(info: GridInfo, slabs: layout.Slabs, path: Path) -> None:
    info = layout.lettered(info, "tzyx")
    axes = "tzyx" if "t" in info.axes else "zyx" if "z" in info.axes else "yx"
    array = info.physical(layout.arrange(info, layout.assemble(info, slabs), axes))
    dtype = "float32" if info.is_scaled else {"bool": "int8", "uint8": "uint16"}.get(info.dtype, info.dtype)
    steps, origin = np.transpose([layout.step_and_origin(info, letter) for letter in "xyz"])
    matrix, degrees = layout.world_matrix(info)[:3], np.full(3, 90.0)
    if info.placement and np.allclose(np.tril(matrix[:, :3], -1), 0) and (np.diag(matrix) > 0).all():
        a, b, c = matrix[:, :3].T / steps[:, None]
        degrees, origin = np.degrees(np.arccos([b @ c, a @ c, a @ b])), matrix[:, 3]
    scale = layout.unit_ratio(info.unit, "angstrom")
    with mrcfile.new(path, np.ascontiguousarray(array, dtype), overwrite=True) as file:
        file.voxel_size = tuple(np.abs(steps) * scale)
        file.header.origin = tuple(origin * scale)
        file.header.cellb = tuple(degrees)
        file.header.label[0] = "inr"  # In place of the time of day, so that equal data gives equal files.
