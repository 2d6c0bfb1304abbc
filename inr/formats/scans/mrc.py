"""MRC and CCP4 maps. Arrays are (sections, rows, columns), which is nearly always (z, y, x), and lengths are in Å."""

from __future__ import annotations

import gzip
import re
from pathlib import Path
from typing import Any

import mrcfile
import numpy as np

from inr.errors import InrError
from inr.formats.arrays.bare import stored_samples
from inr.formats.axes import reordered
from inr.formats.options import ReadOptions
from inr.signals import headers, layout
from inr.signals.grid import Grid, GridInfo, check_size

_HEADER_BYTES = 1024
_IMOD_STAMP = 1146047817
_SPACE_GROUPS = range(2, 231)
_MAX_SYMMETRY = 192 * 80
"""The largest space group has 192 operations, and each is a line of 80 characters."""


def read_mrc(path: Path, options: ReadOptions) -> Grid:
    compressed = path.suffix.lower() == ".gz"
    with gzip.open(path) if compressed else open(path, "rb") as file:
        header = _header(file.read(_HEADER_BYTES))
        extended = file.read(min(int(header.nsymbt), _MAX_SYMMETRY))
    shape, dtype = mrcfile.utils.data_shape_from_header(header), mrcfile.utils.data_dtype_from_header(header)
    stamp, flags = np.frombuffer(header.tobytes(), header.mode.dtype, 2, 152)
    if header.mode == 0 and stamp == _IMOD_STAMP and not flags & 1:
        dtype = np.dtype("uint8")  # IMOD's bytes are unsigned unless it says otherwise.
    check_size(shape, dtype, loaded=compressed)
    array = stored_samples(path, _HEADER_BYTES + int(header.nsymbt), shape, dtype)
    order = [int(header.maps), int(header.mapr), int(header.mapc)]
    letters = "".join("xyz"[n - 1] for n in order) if sorted(order) == [1, 2, 3] else "zyx"
    # Tomograms often have a stack's space group too, so only the suffix makes the sections frames.
    axes = "tyx" if path.suffix.lower() == ".mrcs" and array.ndim == 3 else ("t" + letters)[-array.ndim :]
    return Grid.of(array, axes, **_geometry(header, extended, letters, axes))


def _header(data: bytes) -> Any:
    """The header in the byte order that makes sense of it: many microscopes omit the stamp that should tell."""
    for order in "<>":
        header = np.frombuffer(data, mrcfile.dtypes.HEADER_DTYPE.newbyteorder(order), 1).reshape(()).view(np.recarray)
        if 0 <= header.mode < 256 and 0 <= header.mapc <= 3 and header.nsymbt >= 0:
            return header
    raise InrError("it is not an MRC file, or its header is damaged")


def _geometry(header: Any, extended: bytes, letters: str, axes: str) -> dict[str, Any]:
    intervals = np.maximum([header.mx, header.my, header.mz], 1)
    steps = np.array(header.cella.tolist()) / intervals
    details: dict[str, Any] = {"unit": "angstrom" if steps[0] > 0 else None}
    steps = np.where(steps > 0, steps, 1.0)
    matrix = _cell_axes(np.array(header.cellb.tolist())) * steps
    along_xyz = [letters.index(letter) for letter in "xyz"]
    start = np.array([header.nzstart, header.nystart, header.nxstart])[along_xyz]
    counts = np.array([header.nz, header.ny, header.nx])[along_xyz]
    given = np.nan_to_num(header.origin.tolist())
    origin, corner = (given, given - matrix @ start) if given.any() else (matrix @ start, None)
    # In a stack of volumes, MZ and the space group only tell how the sections are grouped.
    has_cell = start.any() or (intervals != counts).any() or header.ispg in _SPACE_GROUPS
    if "t" not in axes and (has_cell or (header.ispg == 0 and "z" in axes)):
        # Other extended headers are a microscope's records, with dates and names.
        is_symmetry = header.ispg > 0 and re.fullmatch(rb"[-+*/,. \dxyzXYZ]+", extended)
        cell = {"ispg": header.ispg, "cella": steps * intervals, "corner": corner}
        details["header"] = headers.keep("mrc", {**cell, "symmetry": extended if is_symmetry else None})
    if (matrix != np.diag(steps)).any():
        return {**details, "placement": layout.placement(np.column_stack([matrix, origin]))}
    return {**details, **layout.aligned_geometry(axes, dict(zip("xyz", steps)), dict(zip("xyz", origin)))}


def _cell_axes(degrees: np.ndarray) -> np.ndarray:
    """Unit vectors, as columns, along a crystal cell with these angles: a along x, and b in the xy plane."""
    if not ((degrees > 0) & (degrees < 180)).all() or np.allclose(degrees, 90):
        return np.eye(3)
    alpha, beta, gamma = np.cos(np.radians(degrees))
    return np.linalg.cholesky([[1, gamma, beta], [gamma, 1, alpha], [beta, alpha, 1]]).T


def write_mrc(info: GridInfo, slabs: layout.Slabs, path: Path) -> None:
    info, slabs = reordered(layout.lettered(info, "tzyx"), slabs)
    axes = "".join(letter for letter in "tz" if letter in info.axes) + "yx"
    array = info.physical(layout.arrange(info, layout.assemble(info, slabs), axes))
    dtype = "float32" if info.is_scaled else {"bool": "int8", "uint8": "uint16"}.get(info.dtype, info.dtype)
    matrix = layout.world_matrix(info)[:3] * layout.unit_ratio(info.unit, "angstrom")
    a, b, c = np.eye(3) if layout.is_upright(info) else layout.directions(info).T
    with mrcfile.new(path, np.ascontiguousarray(array, dtype), overwrite=True) as file:
        is_stack = axes == "tyx" or (axes == "zyx" and path.suffix == ".mrcs")
        if is_stack:
            file.set_image_stack()
        file.voxel_size = tuple(np.linalg.norm(matrix[:, :3], axis=0))
        file.header.origin = tuple(matrix[:, 3])
        file.header.cellb = tuple(np.degrees(np.arccos([b @ c, a @ c, a @ b])))
        file.header.label[0] = "inr"  # In place of the time of day, so that equal data gives equal files.
        if not is_stack and "t" not in axes and {"cella", "ispg"} <= set(kept := info.kept("mrc")):
            _set_cell(file, matrix, kept)
        if (info.unit, info.spacing, info.placement) == (None, None, None):
            file.voxel_size = 0  # Unknown.


def _set_cell(file: Any, matrix: np.ndarray, kept: dict[str, Any]) -> None:
    """Place the map in the input's cell by NSTART, if its samples still lie on a grid that divides the cell."""
    intervals = kept["cella"] / np.linalg.norm(matrix[:, :3], axis=0)
    start = np.linalg.lstsq(matrix[:, :3], matrix[:, 3] - kept.get("corner", 0))[0]
    numbers = np.array([intervals, start])
    if not np.allclose(numbers, np.rint(numbers), rtol=0, atol=1e-3) or np.abs(numbers).max() >= 2**31:
        return
    header = file.header
    header.mx, header.my, header.mz = np.rint(intervals)
    header.nxstart, header.nystart, header.nzstart = np.rint(start)
    header.cella = kept["cella"]
    (header.ispg,) = kept["ispg"]
    if "corner" not in kept:
        header.origin = (0, 0, 0)
    if "symmetry" in kept:
        file.set_extended_header(np.frombuffer(kept["symmetry"].encode(), "V1"))
        header.exttyp = b"CCP4"
