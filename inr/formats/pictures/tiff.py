"""TIFF: pictures, stacks, ImageJ hyperstacks and OME-TIFF, with the size of their pixels and their scale."""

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
from inr.formats.axes import reordered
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
_CLASSIC_LIMIT = 2**32 - 2**27
_OME_UNITS = {"um": "µm", "angstrom": "Å", "inch": "in", "foot": "ft", "us": "µs"}


def read_tiff(path: Path, options: ReadOptions) -> Grid:
    with tifffile.TiffFile(path) as file:
        parts = _chosen_series(file, options.series)
        series, page = parts[0], parts[0].keyframe
        _check_complete(file, parts)
        mapped = len(parts) == 1 and series.dataoffset is not None and page.is_memmappable
        check_size((len(parts), *series.shape), series.dtype, loaded=not mapped)
        if mapped:
            array: Any = np.memmap(path, file.byteorder + series.dtype.char, "r", series.dataoffset, series.shape)
        else:
            array = series.asarray() if len(parts) == 1 else np.stack([part.asarray() for part in parts])
        array, names = _as_shown(file, parts, array, "I" * (len(parts) > 1) + series.axes)
        is_map = geotiff.is_map(page)
        turn = 1 if is_map else page.tags.valueof("Orientation", 1)
        array = common.upright(array, turn, names.index("YX")) if "YX" in names else array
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
    found = [each for each in file.series if not each.keyframe.is_reduced and not each.keyframe.is_mask] or file.series
    if not found:
        raise InrError("it holds no image: it is damaged or cut short")
    alike = len({(series.shape, series.axes, series.dtype, series.keyframe.photometric) for series in found}) == 1
    if choice is None and alike and not file.is_ome:
        return found
    return [found[choose_series([f"{series.shape} {series.dtype}" for series in found], choice)]]


def _check_complete(file: Any, parts: list[Any]) -> None:
    """tifffile reads what it can of a file that is cut short, and fills or drops the rest."""
    handle, form = file.filehandle, file.tiff
    handle.seek(file.pages.next_page_offset)
    broken_chain = handle.read(form.offsetsize) != bytes(form.offsetsize) and not file.is_scanimage
    promised = (file.imagej_metadata or {}).get("images", 0)
    held = sum(math.prod(series.shape) // series.keyframe.size for series in file.series)
    if broken_chain or held < promised:
        raise InrError("it is cut short: some of its pages are missing")
    # OME-TIFF stores the first page's ImageDescription last.
    handle.seek(file.pages.first.offset)
    (count,) = struct.unpack(form.tagnoformat, handle.read(form.tagnosize))
    tags = struct.iter_unpack(f"{file.byteorder}HH{2 * form.offsetformat[1]}", handle.read(count * form.tagsize))
    if any(code == 270 and size > form.offsetsize and start + size > handle.size for code, _, size, start in tags):
        raise InrError("it is cut short: the description of its axes is missing")
    if file.is_ome and any(page is None for series in parts for page in series.pages):
        raise InrError("some of its planes are missing: it is cut short, or the other files of its set are elsewhere")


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
    letters = [name.lower() if name in "XYZTC" else "?" for name in names.replace("S", "C")]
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
    numbers = {key: float(value) for key, value in notes.items() if isinstance(value, int | float)}
    steps = {letter: 1 / dots for letter, dots in zip("yx" if turn in (5, 6, 7, 8) else "xy", density)}
    steps.update(z=numbers.get("spacing") or 1.0, t=numbers.get("finterval", 0.0))
    for letter in "yz":
        steps[letter] *= layout.unit_ratio(layout.unit_name(notes.get(letter + "unit")), unit)
    origins = {letter: -numbers.get(letter + "origin", 0.0) * steps[letter] for letter in "xyz"}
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
    named &= all(0 < len(name) < 256 and name.isprintable() for name in names)
    details = {"unit": unit, "time_unit": unit_of("TimeIncrement", default="s") if "t" in axes else None}
    geometry = _placement(None if before else placement, axes, steps, origins)
    return {**details, **geometry, "channel_names": names if named else None}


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
        cause = f"ImageJ calibrates its values with a curve (cf={function!r}), and only a straight line is supported"
        raise InrError(f"{cause}: apply the curve with Image > Type > 32-bit")
    return details


def write_tiff(info: GridInfo, slabs: layout.Slabs, path: Path) -> str | None:
    """Uncompressed, in the dialect that keeps the most: ImageJ's, OME's or tifffile's own."""
    info, slabs = _oriented(info, slabs)
    axes, dtype = _page_axes(info), info.physical_dtype
    names = _names(info, axes)
    if info.kept("tiff"):
        return _write(info, slabs, path, axes, dtype, ome=False, metadata={"axes": names})
    calibrated = any((info.spacing, info.origin, info.placement, info.unit))
    trailing_channels = axes[-1] == "c" and not info.is_picture
    # Readers of the ImageJ and OME dialects drop axes of length 1.
    in_a_dialect = (calibrated or len(info.shape) > 2) and not trailing_channels and 1 not in layout.sizes(info, axes)
    in_a_dialect &= not info.inverted  # In both, that would be only a look-up table.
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
    units = {key: layout.plain_unit(unit) for key, unit in (("unit", info.unit), ("vunit", info.value_unit)) if unit}
    keys: dict[str, Any] = {"axes": names, **units}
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
