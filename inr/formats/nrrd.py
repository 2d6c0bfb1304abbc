"""NRRD, attached or detached. Arrays are fastest axis first, (x, y, z), as pynrrd gives them."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import nrrd
import numpy as np

from inr.errors import InrError
from inr.formats import layout
from inr.formats.grid import COLOURS, Grid, GridInfo, check_size
from inr.formats.options import ReadOptions

_SPACES = {"RAS": "right-anterior-superior", "LAS": "left-anterior-superior", "LPS": "left-posterior-superior"}
_COLOUR_KINDS = {"rgb": "RGB-color", "rgba": "RGBA-color"}


def read_nrrd(path: Path, options: ReadOptions) -> Grid:
    with open(path, "rb") as file:
        header = nrrd.read_header(file)
        check_size(header["sizes"].tolist(), nrrd.reader._determine_datatype(header), copies=2)
        array = nrrd.read_data(header, file, str(path))
    axes = _axes(header)
    details = _geometry(header, axes)
    if "c" in axes and "kinds" in header and header["kinds"][axes.index("c")] in _COLOUR_KINDS.values():
        details["colour"] = COLOURS.get(array.shape[axes.index("c")])
    return Grid.of(array, axes, **details)


def data_file(path: Path) -> Path:
    """The file that holds the samples of a detached header."""
    header = nrrd.read_header(str(path))
    return path.parent / header.get("data file", header.get("datafile", path.name))


def _per_axis(header: dict[str, Any], field: str, default: Any) -> list[Any]:
    return list(header.get(field, [default] * header["dimension"]))


def _axes(header: dict[str, Any]) -> str:
    """Axes of space are x, y and z in their order, and a fourth is time. One that lists values holds the channels."""
    axes = ""
    fields = (("kinds", "domain"), ("labels", ""), ("space directions", 0.0))
    for kind, label, direction in zip(*(_per_axis(header, *field) for field in fields)):
        spatial = kind in ("domain", "space", "???", "none") and np.isfinite(np.array(direction, float)).all()
        wanted = "t" if "time" in (kind, label) else "xyztc" if spatial else "ct"
        axes += next((letter for letter in wanted if letter not in axes), "?")
    if "?" in axes or len(axes) != header["dimension"]:
        raise InrError(f"its axes, of kinds {header.get('kinds')}, are not up to three of space, time and channels")
    return axes


def _geometry(header: dict[str, Any], axes: str) -> dict[str, Any]:
    steps = dict(zip(axes, _per_axis(header, "spacings", 1.0)))
    origins = dict(zip(axes, _per_axis(header, "axis mins", np.nan)))
    for letter, centring in zip(axes, _per_axis(header, "centerings", "cell")):
        origins[letter] += steps[letter] / 2 * (centring != "node")
    units = dict(zip(axes, _per_axis(header, "units", None)))
    details: dict[str, Any] = {
        "unit": layout.unit_name(header.get("space units", [units.get("x")])[0]),
        "time_unit": layout.unit_name(units.get("t")),
    }
    if "space directions" in header:
        directions = {letter: np.array(row, float) for letter, row in zip(axes, header["space directions"])}
        matrix = np.zeros((4, 4))
        corner = np.nan_to_num(header.get("space origin", np.zeros(3)))
        for column, vector in enumerate([*(directions.get(letter, np.empty(0)) for letter in "xyz"), corner]):
            matrix[: len(vector), column] = vector
        if np.size(directions.get("t", [])) == 4 and np.isfinite(directions["t"][3]):
            steps["t"], origins["t"] = directions["t"][3], matrix[3, 3]
        name = re.sub("-time$", "", header.get("space", "")).lower()
        space = next(
            (short for short, long in _SPACES.items() if name in (long, short.lower(), short.lower() + "t")), None
        )
        diagonal = np.diag(matrix)[:3]
        if space or (matrix[:3, :3] != np.diag(diagonal)).any():
            details.update(placement=layout.placement(_completed(matrix[:3])), space=space)
        else:
            steps.update(zip("xyz", diagonal))
            origins.update(zip("xyz", matrix[:3, 3]))
    return {**details, **layout.aligned_geometry(axes, steps, origins)}


def _completed(matrix: np.ndarray) -> np.ndarray:
    """Give a line or a plane unit steps along the axes that it lacks, so that the matrix can be inverted."""
    for column in (1, 2):
        if not matrix[:, column].any():
            other = matrix[:, 1] if column == 2 else np.eye(3)[np.abs(matrix[:, 0]).argmin()]
            normal = np.cross(matrix[:, 0], other)
            matrix[:, column] = normal / np.linalg.norm(normal)
    return matrix


def write_nrrd(info: GridInfo, slabs: layout.Slabs, path: Path) -> None:
    info = layout.lettered(info, "xyzt")
    axes = layout.file_axes(info, "cxyzt")
    array = info.physical(layout.arrange(info, layout.assemble(info, slabs), axes))
    array = array.astype({"bool": "uint8", "float16": "float32"}.get(array.dtype.name, array.dtype), copy=False)
    # ITK and 3D Slicer take a time series only as a list.
    kinds = {"t": "list", "c": _COLOUR_KINDS.get(info.colour or "", "vector")}
    header: dict[str, Any] = {"kinds": [kinds.get(letter, "domain") for letter in axes], "encoding": "raw"}
    rows = [row for row, letter in enumerate("xyz") if letter in axes or info.placement]
    if rows:
        matrix = layout.world_matrix(info)[rows]
        columns = dict(zip("xyz", matrix.T))
        header.update(
            {"space": _SPACES[info.space]} if info.space and info.placement else {"space dimension": len(rows)}
        )
        header["space directions"] = np.array([columns.get(letter, np.full(len(rows), np.nan)) for letter in axes])
        header["space origin"] = matrix[:, 3]
        if info.unit:
            header["space units"] = [layout.plain_unit(info.unit)] * len(rows)
    if "t" in axes:
        step, start = layout.step_and_origin(info, "t")
        for field, value, other in (
            ("labels", "time", ""),
            ("units", layout.plain_unit(info.time_unit or ""), ""),
            ("spacings", step, np.nan),
            ("axis mins", start - step / 2, np.nan),
        ):
            header[field] = [value if letter == "t" else other for letter in axes]
    with open(path, "w+b") as file:
        nrrd.write(file, array, header)
        # Blank the comment that gives the time of day, so that equal data gives equal files.
        file.seek(0)
        if stamp := re.search(rb"\n#( on .*)", file.read(256)):
            file.seek(stamp.start(1))
            file.write(b" " * len(stamp[1]))
