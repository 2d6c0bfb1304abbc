"""NRRD, attached or detached. Arrays are fastest axis first, (x, y, z), as pynrrd gives them."""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import Any, BinaryIO

import nrrd
import numpy as np

from inr.errors import InrError
from inr.formats.options import ReadOptions
from inr.signals import headers, layout
from inr.signals.grid import COLOURS, Grid, GridInfo, check_size

_SPACES = {"RAS": "right-anterior-superior", "LAS": "left-anterior-superior", "LPS": "left-posterior-superior"}
_COLOUR_KINDS = {"rgb": "RGB-color", "rgba": "RGBA-color"}
_FIELDS = (
    *("axis mins", "axis maxs", "old min", "old max", "line skip", "byte skip", "data file", "sample units"),
    *("space dimension", "space units", "space origin", "space directions", "measurement frame"),
)
_SPELLINGS = {field.replace(" ", ""): field for field in _FIELDS} | {"centers": "centerings"}
_ENCODINGS = ("raw", "txt", "text", "ascii", "gz", "gzip", "bz2", "bzip2")
_PLAIN_KINDS = ("vector", "domain", "space", "???", "none", "rgb-color", "rgba-color")


def read_nrrd(path: Path, options: ReadOptions) -> Grid:
    with open(path, "rb") as file:
        header, pairs = _read_header(file)
        check_size(header["sizes"].tolist(), nrrd.reader._determine_datatype(header), copies=2)
        array = nrrd.read_data(header, file, str(path))
    axes = _axes(header)
    details = _geometry(header, axes)
    channels = array.shape[axes.index("c")] if "c" in axes else 1
    kind = _per_axis(header, "kinds", "none")[axes.index("c")] if "c" in axes else "none"
    if kind.lower() in ("rgb-color", "rgba-color"):
        details["colour"] = COLOURS.get(channels)
    is_fractional = any("Fractional" in pairs.get(f"Segmentation_{n}Representation", "") for n in ("Master", "Source"))
    if any(re.match(r"Segment\d+_", key) for key in pairs) and not is_fractional:
        details["labels"] = tuple(range(channels))
    own = {"kind": None if kind.lower() in _PLAIN_KINDS else kind, "measurement frame": header.get("measurement frame")}
    details["header"] = headers.keep("nrrd", pairs | own)
    return Grid.of(array, axes, value_unit=layout.one_line(header.get("sample units", "").strip('"')), **details)


def data_file(path: Path) -> Path:
    """The file that holds the samples of a detached header."""
    with open(path, "rb") as file:
        return path.parent / _read_header(file)[0].get("data file", path.name)


def _read_header(file: BinaryIO) -> tuple[dict[str, Any], dict[str, str]]:
    """The fields and the key/value pairs. Of the spellings that the format allows, pynrrd knows one for each field."""
    lines, pairs = [file.readline(16).decode(errors="replace")], {}
    if not lines[0].startswith("NRRD"):
        raise InrError("it is not a NRRD file, or its header is damaged")
    while line := file.readline().decode(errors="replace").rstrip():
        name, _, value = line.partition(":")
        if line.startswith("#"):
            continue
        if value.startswith("="):
            pairs[name] = value[1:].strip()
            continue
        name = name.strip().lower()
        field, value = _SPELLINGS.get(name, name), value.strip()
        if field in ("type", "encoding", "endian", "centerings"):
            value = value.lower()
        elif field in ("space origin", "space directions", "measurement frame"):
            value = " ".join(re.sub(r"\s", "", vector) for vector in re.findall(r"\(.*?\)|none", value.lower()))
        elif field == "data file" and re.fullmatch(r"LIST( \d+)?|.*%.*( -?\d+){3,4}", value):
            raise InrError("its samples are spread over several data files: join them with unu save -f nrrd")
        lines.append(f"{field}: {value}")
    header = nrrd.read_header(lines)
    encoding = header.get("encoding", "raw")
    if encoding not in _ENCODINGS or (encoding[1] == "z" and header.get("byte skip", 0) > 0):
        skip = " with a byte skip" if encoding in _ENCODINGS else ""
        raise InrError(f"its encoding, {encoding!r}{skip}, is not supported: convert it with unu save -f nrrd -e raw")
    return header, pairs


def _per_axis(header: dict[str, Any], field: str, default: Any) -> list[Any]:
    return list(header.get(field, [default] * header["dimension"]))


def _axes(header: dict[str, Any]) -> str:
    """Axes of space are x, y and z in their order, and a fourth is time. One that lists values holds the channels."""
    axes = ""
    fields = (("kinds", "domain"), ("labels", ""), ("space directions", 0.0))
    for kind, label, direction in zip(*(_per_axis(header, *field) for field in fields)):
        kind = kind.lower()
        spatial = kind in ("domain", "space", "???", "none") and np.isfinite(np.array(direction, float)).all()
        wanted = "t" if "time" in (kind, label) else "xyztc" if spatial else "ct"
        axes += next((letter for letter in wanted if letter not in axes), "?")
    if "?" in axes or len(axes) != header["dimension"]:
        raise InrError(f"its axes, of kinds {header.get('kinds')}, are not up to three of space, time and channels")
    return axes


def _geometry(header: dict[str, Any], axes: str) -> dict[str, Any]:
    spacings, lows, highs = (np.array(_per_axis(header, f, np.nan)) for f in ("spacings", "axis mins", "axis maxs"))
    # The minimum and maximum are the first and last samples of a node-centred axis, and otherwise the cells' edges.
    is_cell = np.array(_per_axis(header, "centerings", "cell")) != "node"
    intervals = np.maximum(header["sizes"] - 1 + is_cell, 1)
    spacings = np.nan_to_num(np.where(np.isnan(spacings), (highs - lows) / intervals, spacings), nan=1.0)
    lows = np.where(np.isnan(lows), highs - intervals * spacings, lows)
    steps, origins = dict(zip(axes, spacings)), dict(zip(axes, lows + is_cell * spacings / 2))
    units = dict(zip(axes, _per_axis(header, "units", None)))
    unit, time_unit = header.get("space units", [units.get("x")])[0], units.get("t")
    details: dict[str, Any] = {"unit": layout.unit_name(unit), "time_unit": layout.unit_name(time_unit)}
    if "space directions" in header:
        directions = {letter: np.array(row, float) for letter, row in zip(axes, header["space directions"])}
        matrix = np.zeros((4, 4))
        corner = np.nan_to_num(header.get("space origin", np.zeros(3)))
        for column, vector in enumerate([*(directions.get(letter, np.empty(0)) for letter in "xyz"), corner]):
            matrix[: len(vector), column] = vector
        if np.size(directions.get("t", [])) == 4 and np.isfinite(directions["t"][3]):
            steps["t"], origins["t"] = directions["t"][3], matrix[3, 3]
        name = re.sub("-time$", "", header.get("space", "")).lower()
        space = next((key for key, long in _SPACES.items() if name in (long, key.lower(), key.lower() + "t")), None)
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
    """The header is written here, as pynrrd adds the time of day and cannot write a segment's name in UTF-8."""
    info = layout.lettered(info, "xyzt")
    axes, pairs = layout.file_axes(info, "cxyzt"), info.kept("nrrd")
    dtype = np.dtype({"bool": "uint8", "float16": "float32"}.get(info.physical_dtype.name, info.physical_dtype))
    # ITK and 3D Slicer take a time series only as a list.
    kinds = {"t": "list", "c": layout.plain_unit(pairs.pop("kind", _COLOUR_KINDS.get(info.colour or "", "vector")))}
    fields = {"type": {"float32": "float", "float64": "double"}.get(dtype.name, dtype.name), "dimension": len(axes)}
    fields["sizes"] = " ".join(map(str, layout.sizes(info, axes)))
    fields["kinds"] = " ".join(kinds.get(letter, "domain") for letter in axes)
    fields.update(endian="little", encoding="raw", **_space_fields(info, axes, pairs.pop("measurement frame", ())))
    if "t" in axes:
        step, start = layout.step_and_origin(info, "t")
        for field, word in {"labels": "time", "units": layout.plain_unit(info.time_unit or "")}.items():
            fields[field] = " ".join(f'"{word}"' if letter == "t" else '""' for letter in axes)
        for field, number in {"spacings": step, "axis mins": start - step / 2}.items():
            fields[field] = " ".join(nrrd.format_number(number) if letter == "t" else "nan" for letter in axes)
    if info.value_unit:
        fields["sample units"] = info.value_unit
    lines = ["NRRD0005", *(f"{field}: {value}" for field, value in fields.items())]
    lines += [f"{key}:=" + re.sub(r"[\r\n]", r"\\n", value) for key, value in pairs.items()]
    with open(path, "wb") as file:
        file.write("\n".join([*lines, "", ""]).encode())
        layout.stream(info, slabs, axes[::-1], file, dtype.newbyteorder("<"))


def _space_fields(info: GridInfo, axes: str, frame: tuple[float, ...]) -> dict[str, str]:
    rows = [row for row, letter in enumerate("xyz") if letter in axes or info.placement]
    if not rows:
        return {}
    matrix = layout.world_matrix(info)[rows]
    columns = dict(zip("xyz", map(nrrd.format_vector, matrix.T)))
    fields = {"space": _SPACES[info.space]} if info.space and info.placement else {"space dimension": str(len(rows))}
    fields["space directions"] = " ".join(columns.get(letter, "none") for letter in axes)
    fields["space origin"] = nrrd.format_vector(matrix[:, 3])
    if info.unit:
        fields["space units"] = " ".join([f'"{layout.plain_unit(info.unit)}"'] * len(rows))
    if side := math.isqrt(len(frame)):
        # The input's space may have had time among its axes, or only two.
        vectors = np.eye(4)
        vectors[:side, :side] = np.reshape(frame[: side * side], (side, side))
        fields["measurement frame"] = nrrd.format_matrix(vectors[: len(rows), : len(rows)])
    return fields
