"""Write TIFF, uncompressed, in the dialect that keeps the most: ImageJ's, OME's or tifffile's own."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from inr.formats.axes import reordered
from inr.formats.pictures import geotiff
from inr.formats.pictures.tiff import PLACEMENT_KEY, placement_text
from inr.signals import layout
from inr.signals.grid import GridInfo

_CLASSIC_LIMIT = 2**32 - 2**27
_OME_UNITS = {"um": "µm", "angstrom": "Å", "inch": "in", "foot": "ft", "us": "µs"}


def write_tiff(info: GridInfo, slabs: layout.Slabs, path: Path) -> str | None:
    info, slabs = _oriented(info, slabs)
    axes, dtype = _page_axes(info), info.physical_dtype
    if info.kept("tiff"):
        return _write(info, slabs, path, axes, dtype, ome=False, metadata={"axes": _names(info, axes)})
    calibrated = any((info.spacing, info.origin, info.placement, info.unit))
    trailing_channels = axes[-1] == "c" and not info.is_picture
    # Readers of the ImageJ and OME dialects drop axes of length 1.
    in_a_dialect = (calibrated or len(info.shape) > 2) and not trailing_channels and 1 not in layout.sizes(info, axes)
    in_a_dialect &= not info.inverted  # In both, that would be only a look-up table.
    names = _names(info, axes)
    is_rgb = names[-1] == "S" and (info.colour, dtype.name) == ("rgb", "uint8")
    is_imagej = is_rgb if "S" in names else dtype.char in "BHhf"
    is_imagej &= list(names) == sorted(names, key="TZCYXS".index)
    if in_a_dialect and is_imagej and math.prod(layout.sizes(info, axes)) * dtype.itemsize < _CLASSIC_LIMIT:
        return _write(info, slabs, path, axes, dtype, imagej=True, metadata=_imagej_keys(info, names))
    if in_a_dialect and calibrated and dtype.name not in ("bool", "uint64", "int64", "float16"):
        return write_ome_tiff(info, slabs, path)
    return _write(info, slabs, path, axes, dtype, ome=False, metadata=_imagej_keys(info, names))


def write_ome_tiff(info: GridInfo, slabs: layout.Slabs, path: Path) -> str | None:
    info, slabs = _oriented(replace(info, header=None), slabs)
    axes = _page_axes(info)
    if axes[-1] == "c" and not info.is_picture:
        axes = axes[:-3] + "cyx"
    dtype = np.dtype({"bool": "uint8", "float16": "float32"}.get(info.physical_dtype.name, info.physical_dtype))
    names = _names(info, axes)
    metadata: dict[str, Any] = {"axes": names, "UUID": "urn:uuid:00000000-0000-0000-0000-000000000000"}
    planes = {name: n for n, name in zip(layout.sizes(info, axes), names) if name in "TZC"}
    count = math.prod(planes.values())
    unit = _OME_UNITS.get(info.unit or "", info.unit) if info.unit in layout.METRES else "pixel"
    for letter in (letter for letter in "xyz" if letter in axes):
        step, origin = layout.step_and_origin(info, letter)
        key = letter.upper()
        metadata.update({f"PhysicalSize{key}": abs(step), f"PhysicalSize{key}Unit": unit})
        if origin:
            along = np.indices([*planes.values()])[[*planes].index("Z")].ravel() if letter == "z" else np.zeros(count)
            positions = {f"Position{key}": (origin + step * along).tolist(), f"Position{key}Unit": [unit] * count}
            metadata.setdefault("Plane", {}).update(positions)
    if "t" in axes and info.time_unit in layout.SECONDS:
        time_unit = _OME_UNITS.get(info.time_unit, info.time_unit)
        metadata.update(TimeIncrement=layout.step_and_origin(info, "t")[0], TimeIncrementUnit=time_unit)
    if info.channel_names and "C" in names:
        metadata["Channel"] = {"Name": list(info.channel_names)}
    if text := placement_text(info):
        metadata["Description"] = f"{PLACEMENT_KEY}={text}"
    return _write(info, slabs, path, axes, dtype, ome=True, metadata=metadata)


def _oriented(info: GridInfo, slabs: layout.Slabs) -> tuple[GridInfo, layout.Slabs]:
    """Only GeoTIFF's tags can say that an axis runs backward."""
    info = layout.lettered(info, "tzyx")
    return (info, slabs) if "affine" in info.kept("tiff") else reordered(info, slabs)


def _page_axes(info: GridInfo) -> str:
    """The axes in the file: the grid's own if they end in a page of rows and columns."""
    if info.axes.endswith(("yx", "yxc")) and (not info.is_picture or "c" not in info.axes[:-3]):
        return info.axes
    return "".join(letter for letter in ("tzyxc" if info.is_picture else "tzcyx") if letter in info.axes + "yx")


def _names(info: GridInfo, axes: str) -> str:
    """tifffile's letters, in which S is the samples of one pixel."""
    is_bands = axes.endswith("cyx") and bool(info.kept("tiff"))
    within_a_page = info.channels > 1 and (info.is_picture or axes[-1] == "c" or is_bands)
    return axes.upper().replace("C", "S" if within_a_page else "C")


def _imagej_keys(info: GridInfo, names: str) -> dict[str, Any]:
    keys: dict[str, Any] = {"axes": names}
    if info.unit:
        keys["unit"] = layout.plain_unit(info.unit)
    if info.value_unit:
        keys["vunit"] = layout.plain_unit(info.value_unit)
    if text := placement_text(info):
        keys[PLACEMENT_KEY] = text
    for letter in "xyz":
        step, origin = layout.step_and_origin(info, letter)
        if origin:
            keys[letter + "origin"] = -origin / abs(step)
    if "Z" in names:
        keys["spacing"] = abs(layout.step_and_origin(info, "z")[0])
    interval = layout.step_and_origin(info, "t")[0]
    if "T" in names and info.durations:
        keys.update(finterval=float(np.mean(info.durations)), tunit="ms")
    elif "T" in names and (info.time_unit or interval != 1):
        keys.update(finterval=interval, tunit=layout.plain_unit(info.time_unit or "unknown"))
    return keys


def _write(info: GridInfo, slabs: layout.Slabs, path: Path, axes: str, dtype: np.dtype, **settings: Any) -> str | None:
    # Programs show one grey channel over its own range, but colours over that of their type.
    info = info if info.is_picture and info.channels > 1 else replace(info, white=None)
    slabs = (layout.stretched(info, slab) for slab in slabs)
    shape = layout.sizes(info, axes)
    settings.update(_page_settings(info, _names(info, axes)))
    settings["bigtiff"] = math.prod(shape) * dtype.itemsize >= _CLASSIC_LIMIT
    if dtype.kind == "b":  # Bits are packed, so they cannot be streamed.
        tifffile.imwrite(path, layout.arrange(info, layout.assemble(info, slabs), axes), **settings)
        return None
    extent = tifffile.imwrite(path, shape=shape, dtype=dtype, returnoffset=True, **settings)
    assert extent is not None
    with open(path, "r+b") as file:
        file.seek(extent[0])
        layout.stream(info, slabs, axes, file, dtype)
    return layout.stretch_note(info)


def _page_settings(info: GridInfo, names: str) -> dict[str, Any]:
    kept = info.kept("tiff")
    photometric = "rgb" if info.colour in ("rgb", "rgba") else "miniswhite" if info.inverted else "minisblack"
    settings: dict[str, Any] = {"photometric": photometric, "iccprofile": info.icc, "software": "inr"}
    settings["extratags"] = geotiff.extra_tags(info)
    entries = {"uint8": 2**8, "uint16": 2**16}.get(info.physical_dtype.name)
    if entries and "ColorMap" in kept and info.channels == 1:
        table = np.array(kept["ColorMap"], np.uint16).reshape(3, -1)[:, :entries]
        settings.update(photometric="palette", colormap=np.pad(table, [(0, 0), (0, entries - table.shape[1])]))
    if "S" in names:
        settings["planarconfig"] = "contig" if names[-1] == "S" else "separate"
    if info.has_alpha:
        settings["extrasamples"] = ["assocalpha" if info.premultiplied else "unassalpha"]
    density = [1 / abs(layout.step_and_origin(info, letter)[0]) for letter in "xy"]
    if info.dpi and not info.unit:
        settings.update(resolution=info.dpi, resolutionunit="inch")
    elif all(2**-31 < dots < 2**31 for dots in density) and not kept:
        settings.update(resolution=density, resolutionunit="centimeter" if info.unit == "cm" else "none")
    return settings
