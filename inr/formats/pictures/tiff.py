"""Read TIFF: pictures, stacks, ImageJ hyperstacks and OME-TIFF, with the size of their pixels and their scale."""

from __future__ import annotations

import math
import struct
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from PIL import Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC, RESUNIT

from inr.errors import InrError
from inr.formats.arrays.bare import PICTURE_DTYPES, with_missing
from inr.formats.choices import choose_series
from inr.formats.options import ReadOptions
from inr.formats.pictures import common, geotiff
from inr.signals import layout
from inr.signals.grid import COLOURS, Grid, GridInfo, check_size

PLACEMENT_KEY = "inr_placement"
_STRAIGHT_LINE = 0
_NO_FUNCTION = 20
"""ImageJ's codes for the function that calibrates values."""
_SCREEN_DPI = (96, 96)
_FINEST_PRINT = 2400
"""Dots per inch. A picture with more is a micrograph."""


def read_tiff(path: Path, options: ReadOptions) -> Grid:
    with tifffile.TiffFile(path) as file:
        parts = _chosen_series(file, options.series)
        series, page = parts[0], parts[0].keyframe
        _check_complete(file, parts)
        mapped = len(parts) == 1 and series.dataoffset is not None and page.is_memmappable
        check_size((len(parts), *series.shape), series.dtype, loaded=not mapped)
        array: np.ndarray
        if mapped:
            array = np.memmap(path, file.byteorder + series.dtype.char, "r", series.dataoffset, series.shape)
        else:
            array = series.asarray() if len(parts) == 1 else np.stack([part.asarray() for part in parts])
        array, names = _as_shown(file, parts, array, "I" * (len(parts) > 1) + series.axes)
        is_map = geotiff.is_map(page)
        turn = 1 if is_map else page.tags.valueof("Orientation", 1)
        if "YX" in names:
            array = common.upright(array, turn, names.index("YX"))
        colour = _colour(page, array, names)
        array, axes = _lettered(array, names)
        details = read_calibration(file, series, axes, turn, is_picture=colour is not None)
        if is_map:
            tags = geotiff.read_tags(page, axes, array.dtype)
            # The resolution tags of a georeferenced file are only for printing it.
            is_placed = {"tiff:affine", "tiff:control points", "tiff:camera"} & set(dict(tags["header"] or ()))
            details = tags if is_placed else tags | {key: value for key, value in details.items() if value is not None}
        # tifffile's `photometric` is also MinIsWhite when the tag is missing.
        if page.tags.valueof("PhotometricInterpretation") == PHOTOMETRIC.MINISWHITE and not _is_microscopy(file):
            details["inverted"] = is_map or array.dtype.kind not in "bu"
        if colour:
            icc = common.fitting_profile(page.iccprofile, array.shape[axes.index("c")] if "c" in axes else 1)
            associated = colour in ("grey+alpha", "rgba") and EXTRASAMPLE.ASSOCALPHA in page.extrasamples
            details.update(colour=colour, icc=icc, premultiplied=associated)
            details["straight_alpha"] = colour in ("grey+alpha", "rgba") and array.dtype.kind == "f" and not associated
            if colour != "grey" and array.dtype == np.uint16 and page.bitspersample in range(9, 16):
                details["white"] = 2**page.bitspersample - 1
        return _masked(Grid.of(array, axes, **details), file, series, turn)


def _masked(grid: Grid, file: Any, series: Any, turn: int) -> Grid:
    """GDAL's internal mask is a page of the image's size that is zero where there is no data."""
    size = series.keyframe.imagelength, series.keyframe.imagewidth
    pages = [each.keyframe for each in file.series if each.keyframe.is_mask and each is not series]
    if not (pages := [page for page in pages if (page.imagelength, page.imagewidth) == size]):
        return grid
    if len(pages) > 1 or pages[0].shape != size or grid.info.coordinates != "yx":
        raise InrError("it has masks for several images or bands: make them a no-data value with gdalwarp -dstnodata")
    holes = common.upright(pages[0].asarray(), turn, 0)[..., None] == 0
    if grid.info.colour == "rgb" and grid.info.dtype == "uint8":  # It has no value to spare.
        return Grid(np.dstack([grid.samples, np.uint8(255) * ~holes]), replace(grid.info, channels=4, colour="rgba"))
    return with_missing(grid, holes)


def _chosen_series(file: Any, choice: int | None) -> list[Any]:
    """The series to read; several if the pages of one stack were saved one at a time."""
    found = [series for series in file.series if not series.keyframe.is_reduced and not series.keyframe.is_mask]
    found = found or file.series
    if not found:
        raise InrError("it holds no image: it is damaged or cut short")
    alike = len({(series.shape, series.axes, series.dtype, series.keyframe.photometric) for series in found}) == 1
    if choice is None and alike and not file.is_ome:
        return found
    return [found[choose_series([f"{series.shape} {series.dtype}" for series in found], choice)]]


def _check_complete(file: Any, parts: list[Any]) -> None:
    """tifffile reads what it can of a file that is cut short, and fills or drops the rest."""
    handle = file.filehandle
    handle.seek(file.pages.next_page_offset)
    broken_chain = handle.read(file.tiff.offsetsize) != bytes(file.tiff.offsetsize) and not file.is_scanimage
    promised = (file.imagej_metadata or {}).get("images", 0)
    held = sum(math.prod(series.shape) // series.keyframe.size for series in file.series)
    if broken_chain or held < promised:
        raise InrError("it is cut short: some of its pages are missing")
    if _loses_description(file):
        raise InrError("it is cut short: the description of its axes is missing")
    if file.is_ome and any(page is None for series in parts for page in series.pages):
        raise InrError("some of its planes are missing: it is cut short, or the other files of its set are elsewhere")


def _loses_description(file: Any) -> bool:
    """Whether the first page's ImageDescription, which OME-TIFF stores last, runs past the end of the file."""
    handle, form = file.filehandle, file.tiff
    handle.seek(file.pages.first.offset)
    (count,) = struct.unpack(form.tagnoformat, handle.read(form.tagnosize))
    tags = struct.iter_unpack(f"{file.byteorder}HH{2 * form.offsetformat[1]}", handle.read(count * form.tagsize))
    return any(code == 270 and size > form.offsetsize and start + size > handle.size for code, _, size, start in tags)


def _is_microscopy(file: Any) -> bool:
    return file.is_imagej or file.is_ome or file.is_lsm


def _as_shown(file: Any, parts: list[Any], array: np.ndarray, names: str) -> tuple[np.ndarray, str]:
    """Turn palettes, inks and inverted greys into grey or RGB. `names` has tifffile's letter for each axis."""
    page = parts[0].keyframe
    kind, bits = page.photometric, page.bitspersample
    # In a microscope's file or a map, a palette or an inversion is only the display's look-up table.
    measured = _is_microscopy(file) or geotiff.is_map(page)
    if kind == PHOTOMETRIC.PALETTE and not measured:
        tables = np.stack([each.aspage().colormap.T for series in parts for each in series.pages])
        tables = (tables >> 8 if tables.max() > 255 else tables).astype(np.uint8)
        pages = array.reshape(len(tables), -1).astype(np.uint16, copy=False)
        return np.stack([table[indices] for table, indices in zip(tables, pages)]).reshape(*array.shape, 3), names + "S"
    if kind in (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK) and not measured and array.dtype.kind in "bu":
        if kind == PHOTOMETRIC.MINISWHITE:
            array = array.copy()
            grey = np.moveaxis(array, names.index("S"), 0)[0] if "S" in names else array
            grey ^= array.dtype.type(2**bits - 1)
        return array * np.uint8(255 // (2**bits - 1)) if bits in (2, 4) else array, names
    decoded_as_rgb = page.compression in (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG)
    modes = {PHOTOMETRIC.SEPARATED: "CMYK", PHOTOMETRIC.CIELAB: "LAB", PHOTOMETRIC.YCBCR: "YCbCr"}
    if kind in modes and not (kind == PHOTOMETRIC.YCBCR and decoded_as_rgb):
        array, mode = np.moveaxis(array, names.index("S"), -1), modes[kind]
        if array.dtype != np.uint8 or array.shape[-1] != Image.getmodebands(mode):
            raise InrError(f"its {mode} colours have {bits} bits or extra channels: save it as RGB")
        image = Image.frombytes(mode, (array.shape[-2], math.prod(array.shape[:-2])), array.tobytes())
        image.info["icc_profile"] = page.iccprofile
        return common.plain_pixels(image).reshape(*array.shape[:-1], 3), names.replace("S", "") + "S"
    return array, names


def _colour(page: Any, array: np.ndarray, names: str) -> str | None:
    if array.dtype.name not in PICTURE_DTYPES or "C" in names:
        return None
    if "S" not in names:
        return "grey" if array.ndim == 2 else None
    alpha = tuple(page.extrasamples) in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
    grey = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
    count = array.shape[names.index("S")]
    # A fourth sample of RGB that the file does not explain is alpha to every viewer.
    unexplained = not grey and count == 4 and not page.extrasamples
    return COLOURS[count] if count == (1 if grey else 3) + (alpha or unexplained) else None


def _lettered(array: np.ndarray, names: str) -> tuple[np.ndarray, str]:
    """Our letters for tifffile's. Axes that the file does not name are z, then t, then the channels."""
    if "C" in names and "S" in names:
        array = np.moveaxis(array, names.index("S"), names.index("C") + 1)
        names = names.replace("S", "")
        at = names.index("C")
        array = array.reshape(*array.shape[:at], -1, *array.shape[at + 2 :])
    known = {"X": "x", "Y": "y", "Z": "z", "T": "t", "C": "c", "S": "c"}
    letters = [known.get(name, "?") for name in names]
    if letters[-1] == "?" and "x" in letters and "c" not in letters:
        letters[-1] = "c"
    free = [letter for letter in "xyztc" if letter not in letters][: letters.count("?")]
    if len(free) < letters.count("?"):
        raise InrError(f"its axes {names} {array.shape} are more than three of space, time and channels")
    fill = iter(sorted(free, key="tzcyx".index))
    return array, "".join(next(fill) if letter == "?" else letter for letter in letters)


def read_calibration(file: Any, series: Any, axes: str, turn: int, is_picture: bool) -> dict[str, Any]:
    """GridInfo's geometry, units, slope and intercept. `turn` is the page's orientation."""
    if series.kind == "ome":
        return _ome_calibration(file, series, axes)
    page = series.keyframe
    notes = file.imagej_metadata or (file.shaped_metadata or [{}])[0]
    ratios = [page.tags.valueof(name, (1, 1)) for name in ("XResolution", "YResolution")]
    density = [top / bottom if top and bottom else 1.0 for top, bottom in ratios]
    unit = layout.unit_name(notes.get("unit"))
    details = _value_scale(notes)
    if unit is None and page.resolutionunit == RESUNIT.INCH:
        details["dpi"] = dpi = common.print_resolution(density, turn)
        if dpi in (None, _SCREEN_DPI) or (is_picture and max(density) <= _FINEST_PRINT):
            return details
        unit, density = "um", [dots / layout.unit_ratio("inch", "um") for dots in density]
    metric = {RESUNIT.CENTIMETER: "cm", RESUNIT.MILLIMETER: "mm", RESUNIT.MICROMETER: "um"}
    unit = unit or metric.get(page.resolutionunit)

    def number(key: str) -> float:
        return float(notes[key]) if isinstance(notes.get(key), int | float) else 0.0

    steps = {letter: 1 / dots for letter, dots in zip("yx" if turn in (5, 6, 7, 8) else "xy", density)}
    steps.update(z=number("spacing") or 1.0, t=number("finterval"))
    for letter in "yz":
        steps[letter] *= layout.unit_ratio(layout.unit_name(notes.get(letter + "unit")), unit)
    origins = {letter: -number(letter + "origin") * steps[letter] for letter in "xyz"}
    time_unit = layout.unit_name(notes.get("tunit", "s")) if "t" in axes and steps["t"] else None
    geometry = _placement(notes.get(PLACEMENT_KEY), axes, steps, origins)
    return {**details, **geometry, "unit": unit, "time_unit": time_unit}


def _ome_calibration(file: Any, series: Any, axes: str) -> dict[str, Any]:
    image = ElementTree.fromstring(file.ome_metadata).findall("{*}Image")[file.series.index(series)]
    (pixels,) = image.findall("{*}Pixels")
    before, _, placement = image.findtext("{*}Description", "").partition(f"{PLACEMENT_KEY}=")

    def unit_of(key: str, element: Any = pixels, default: str = "um") -> str | None:
        return layout.unit_name(element.get(key + "Unit", default)) if element.get(key) else None

    def length(key: str, element: Any) -> float:
        return float(element.get(key, 0)) * layout.unit_ratio(unit_of(key, element), unit)

    unit = unit_of("PhysicalSizeX") or unit_of("PhysicalSizeZ")
    steps = {letter: length(f"PhysicalSize{letter.upper()}", pixels) for letter in "xyz"}
    steps["t"] = float(pixels.get("TimeIncrement", 0))
    plane = pixels.find("{*}Plane")
    origins = {} if plane is None else {letter: length(f"Position{letter.upper()}", plane) for letter in "xyz"}
    names = tuple(channel.get("Name", "") for channel in pixels.findall("{*}Channel"))
    named = "C" in series.axes and "S" not in series.axes and len(names) == series.shape[series.axes.index("C")]
    return {
        "unit": unit,
        "time_unit": unit_of("TimeIncrement", default="s") if "t" in axes else None,
        "channel_names": names if named and all(0 < len(name) < 256 and name.isprintable() for name in names) else None,
        **_placement(None if before else placement, axes, steps, origins),
    }


def placement_text(info: GridInfo) -> str | None:
    """The grid's place in the world, for the description, if the tags and keys that other programs read lose it."""
    if info.placement is None or (layout.is_upright(info) and info.space != "LPS"):
        return None
    return " ".join([info.space or "none", *map(repr, map(float, info.placement))])


def _placement(text: str | None, axes: str, steps: dict[str, float], origins: dict[str, float]) -> dict[str, Any]:
    """The geometry from `placement_text` if there is one, and otherwise from the steps and origins."""
    if not text:
        return layout.aligned_geometry(axes, steps, origins)
    space, matrix = text.split()[0], np.array(text.split()[1:], float).reshape(3, 4)
    placed = {"space": None if space == "none" else space, "placement": layout.placement(matrix)}
    return placed | layout.aligned_geometry(axes, {"t": steps["t"]})


def _value_scale(notes: dict[str, Any]) -> dict[str, Any]:
    """ImageJ's calibration, which is also how it stores signed 16-bit samples."""
    unit = layout.one_line(notes.get("vunit"))
    details: dict[str, Any] = {"value_unit": None if unit == "Gray Value" else unit}
    function = notes.get("cf", _NO_FUNCTION)
    if function == _STRAIGHT_LINE:
        details.update(slope=float(notes.get("c1", 1)), intercept=float(notes.get("c0", 0)))
    elif function != _NO_FUNCTION:
        raise InrError(
            f"ImageJ calibrates its values with a curve (cf={function!r}), and only a straight line is supported: "
            "apply the curve with Image > Type > 32-bit"
        )
    return details
