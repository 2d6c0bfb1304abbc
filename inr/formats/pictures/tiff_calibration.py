"""What a TIFF says of the size of its pixels and the scale of its values, in its tags, ImageJ's keys or OME's XML."""

from __future__ import annotations

from typing import Any

import numpy as np
from tifffile import RESUNIT

from inr.errors import InrError
from inr.formats.pictures import common
from inr.signals import layout
from inr.signals.grid import GridInfo

PLACEMENT_KEY = "inr_placement"
_STRAIGHT_LINE = 0
_NO_FUNCTION = 20
"""ImageJ's codes for the function that calibrates values."""
_SCREEN_DPI = (96, 96)
_FINEST_PRINT = 2400
"""Dots per inch. A picture with more is a micrograph."""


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
    unit = unit or {RESUNIT.CENTIMETER: "cm", RESUNIT.MILLIMETER: "mm", RESUNIT.MICROMETER: "um"}.get(
        page.resolutionunit
    )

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
    from xml.etree import ElementTree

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
    space, *numbers = text.split()
    return {
        "space": None if space == "none" else space,
        "placement": layout.placement(np.array(numbers, float).reshape(3, 4)),
        **layout.aligned_geometry(axes, {"t": steps["t"]}),
    }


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
