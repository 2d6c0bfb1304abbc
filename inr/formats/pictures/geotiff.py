"""GeoTIFF's georeference and GDAL's tags: from a page to a GridInfo's fields, and back."""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from inr.errors import InrError
from inr.signals import headers, layout
from inr.signals.grid import Grid, GridInfo, stored_values

_TYPES = {"GeoKeyDirectoryTag": "H", "GeoDoubleParamsTag": "d", "GeoAsciiParamsTag": "s"}
_TYPES |= dict.fromkeys(("ModelPixelScaleTag", "ModelTiepointTag", "ModelTransformationTag", "RPCCoefficientTag"), "d")
_TYPES |= {"GDAL_NODATA": "s", "GDAL_METADATA": "s"}
_PIXEL_IS_POINT = (1025, 2)
"""The key of the raster's type, and its value."""


def is_map(page: Any) -> bool:
    """Whether the page has a georeference or a no-data value, so that its samples are to be taken as they are."""
    return any(name in page.tags for name in _TYPES if name != "GDAL_METADATA")


def read_tags(page: Any, axes: str, dtype: np.dtype) -> dict[str, Any]:
    """The geometry in map coordinates, `nodata`, `labels` and `header`."""
    found = {name: page.tags.valueof(name) for name in _TYPES}
    if rpc := page.tags.get("RPCCoefficientTag"):
        page.parent.filehandle.seek(rpc.valueoffset)
        found["RPCCoefficientTag"] = page.parent.filehandle.read_array(page.parent.byteorder + "f8", rpc.count)
    details: dict[str, Any] = {}
    if (matrix := _raster_to_map(found)) is not None:
        matrix[:, 3] += _first_centre(found) * (matrix[:, 0] + matrix[:, 1])
        details = _geometry(matrix, axes)
        found["affine"] = 1
    else:
        found["control points"] = found.pop("ModelTiepointTag")
        found["camera"] = found.pop("RPCCoefficientTag")
    if text := found["GDAL_NODATA"]:
        value = int(text) if text.lstrip("-").isdigit() else float(text.replace(",", "."))
        details["nodata"] = stored_values([value], dtype)
        found["GDAL_NODATA"] = None if math.isfinite(value) else str(value)
    if page.photometric == tifffile.PHOTOMETRIC.PALETTE and "c" not in axes:
        found["ColorMap"] = page.colormap
        details["labels"] = (0,)
    items = ElementTree.fromstring(found["GDAL_METADATA"] or "<none/>").findall("Item[@role][@sample]")
    found.update({f"{item.get('role')} {item.get('sample')}": item.text for item in items})
    return {**details, "value_unit": layout.one_line(found.get("unittype 0")), "header": headers.keep("tiff", found)}


def with_sidecars(grid: Grid, sidecars: list[Path]) -> Grid:
    """Placed by a world file, unless its own tags place it. What else GDAL would read beside it is refused."""
    for path in sidecars:
        info, ending = grid.info, path.suffix.lower()
        notes = path.read_bytes() if ending == ".xml" else b""
        if ending == ".msk" or re.search(rb"<(GeoTransform|NoDataValue|GCPList)", notes):
            raise InrError(f"{path.name} has its mask, no-data value or place: put that inside it with gdal_translate")
        if ending != ".xml" and not {"affine", "control points"} & set(info.kept("tiff")):
            numbers = path.read_text("utf-8-sig").replace(",", ".").split()
            if len(numbers) != 6:
                raise InrError(f"its world file {path.name} does not hold six numbers")
            matrix = np.eye(3, 4)
            matrix[:2, [0, 1, 3]] = np.array(numbers, float).reshape(3, 2).T  # It places the first pixel's centre.
            header = headers.keep("tiff", info.kept("tiff") | {"affine": 1})
            grid = grid.with_info(spacing=None, origin=None, unit=None, header=header)
            grid = grid.with_info(**_geometry(matrix, info.axes))
    return grid


def _geometry(matrix: np.ndarray, axes: str) -> dict[str, Any]:
    if matrix[0, 1] or matrix[1, 0]:
        return {"placement": layout.placement(matrix)}
    return layout.aligned_geometry(axes, dict(zip("xy", np.diag(matrix))), dict(zip("xy", matrix[:, 3])))


def _raster_to_map(tags: dict[str, Any]) -> np.ndarray | None:
    """The 3 x 4 matrix from (column, row, 0, 1) to the map; None if the tags give no affine map."""
    if tags["ModelPixelScaleTag"] is not None and tags["ModelTiepointTag"] is not None:
        column, row, _, x, y = np.ravel(tags["ModelTiepointTag"])[:5]
        dx, dy = tags["ModelPixelScaleTag"][:2]
        return np.array([[dx, 0, 0, x - column * dx], [0, -dy, 0, y + row * dy], [0, 0, 1, 0]], float)
    if tags["ModelTransformationTag"] is not None:
        return np.vstack([np.reshape(tags["ModelTransformationTag"], (4, 4))[:2] * [1, 1, 0, 1], [0.0, 0, 1, 0]])
    return None


def _first_centre(tags: dict[str, Any]) -> float:
    """The raster coordinate of the first pixel's centre. Rasters count from its corner unless a key says otherwise."""
    keys = tags.get("GeoKeyDirectoryTag") or ()
    return 0.0 if _PIXEL_IS_POINT in zip(keys[4::4], keys[7::4]) else 0.5


def extra_tags(info: GridInfo) -> list[tuple[Any, ...]]:
    """tifffile's `extratags` for this grid."""
    tags = info.kept("tiff")
    matrix, centre = layout.world_matrix(info), _first_centre(tags)
    if "affine" in tags and not {"ModelTiepointTag", "ModelTransformationTag"} & set(tags):
        x, y = matrix[:2, 3] - centre * (matrix[:2, 0] + matrix[:2, 1])
        (a, b), (c, d) = matrix[:2, :2]
        if b == c == 0 and a > 0 > d:
            tags.update(ModelPixelScaleTag=(a, -d, 0), ModelTiepointTag=(0, 0, 0, x, y, 0))
        else:
            tags["ModelTransformationTag"] = (a, b, 0, x, c, d, 0, y, 0, 0, 0, 0, 0, 0, 0, 1)
    # Without an affine, the grid's geometry leads from its indices to those of the input.
    step, first = np.diag(matrix)[:2], matrix[:2, 3]
    if "control points" in tags:
        points = np.array(tags["control points"], float).reshape(-1, 6)
        points[:, :2] = points[:, :2] / step + (centre - (centre + first) / step)
        tags["ModelTiepointTag"] = points.ravel()
    if "camera" in tags:
        rpc = np.array(tags["camera"], float)
        rpc[[3, 2]] = (rpc[[3, 2]] - first) / step  # SAMP_OFF and LINE_OFF, which count from the first centre.
        rpc[[8, 7]] /= step  # SAMP_SCALE and LINE_SCALE.
        tags["RPCCoefficientTag"] = rpc
    if info.nodata:
        tags["GDAL_NODATA"] = repr(layout.physical_nodata(info)[0].item())
    bands = ElementTree.Element("GDALMetadata")
    for key, text in tags.items():
        role, _, band = key.partition(" ")
        if band.isdigit():
            ElementTree.SubElement(bands, "Item", name=role.upper(), sample=band, role=role).text = text
    if len(bands):
        tags["GDAL_METADATA"] = ElementTree.tostring(bands).decode()
    values = {name: tags[name].encode() if kind == "s" else tags[name] for name, kind in _TYPES.items() if name in tags}
    return [(tifffile.TIFF.TAGS[name], _TYPES[name], len(tags[name]), value, True) for name, value in values.items()]
