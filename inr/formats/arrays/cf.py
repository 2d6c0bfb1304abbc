"""What the attributes of the CF conventions say of a variable's samples and of its dimensions."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from inr.errors import InrError
from inr.formats.arrays.bare import with_missing
from inr.signals import layout
from inr.signals.boxes import row_slabs
from inr.signals.coordinates import LONGITUDE
from inr.signals.grid import BARE_AXES, FEW_AXES, MAX_AXES, Grid, stored_values

_NAMES = {
    "x": r"x|n?lon(gitude)?|rlon|east(ing)?|west_east(_stag)?|xi?_\w+|cols?|columns?|width",
    "y": r"y|n?lat(itude)?|rlat|north(ing)?|south_north(_stag)?|(y|eta)_\w+|rows?",
    "z": r"z|[pi]?lev(el)?s?|\w+_levels?|depth\w?|height|alt(itude)?|pressure|isobaric\w*|bottom_top(_stag)?|[sz]_\w+",
    "t": r"t|\w*time\w*|date|frames?",
    "c": r"c|bands?|channels?|rgba?|colou?r|components?|variable",
}
_ROUNDING = 0.01
"""Of a packed unit: how far the rounding of a scale factor moves the end of a range."""
_UNITS = {"x": LONGITUDE, "y": r"degrees?_?n(orth)?", "t": r"\w+ since .*"}


def declared(grid: Grid, attributes: Mapping[str, Any]) -> Grid:
    """With its packing, fill values, units and flags. What lies outside its valid range is missing."""
    info = grid.info
    details: dict[str, Any] = {"value_unit": text(attributes, "units")}
    for field, name in (("slope", "scale_factor"), ("intercept", "add_offset")):
        if name in attributes:
            details[field] = float(np.ravel(attributes[name])[0])
    fills = numbers(attributes, "_FillValue") + numbers(attributes, "missing_value")
    details["nodata"] = stored_values(fills, info.dtype)
    if "flag_values" in attributes or "flag_masks" in attributes:
        details["labels"] = tuple(range(info.channels))
    grid, (low, high) = grid.with_info(**details), valid_range(attributes, info.dtype)

    def is_outside(samples: np.ndarray) -> np.ndarray:
        return ((samples < low) | (samples > high)) & ~grid.info.is_nodata(samples)

    slabs = () if (low, high) == (-np.inf, np.inf) else row_slabs(grid.samples.shape)
    if not any(is_outside(grid.samples[rows]).any() for rows in slabs):
        return grid
    if not ((grid.samples >= low) & (grid.samples <= high)).any():
        raise InrError(f"all its samples are outside its valid range, {low:g} to {high:g}: correct or drop that")
    return with_missing(grid, is_outside(grid.samples))


def valid_range(attributes: Mapping[str, Any], dtype: Any, encoding: Mapping[str, Any] | None = None) -> np.ndarray:
    """Its two ends as samples of `dtype` are, which xarray has unpacked if the packing is in their `encoding`.

    It is in packed units, unless it is of floats and the packed samples are not.
    """
    lowest, highest = (numbers(attributes, name)[:1] for name in ("valid_min", "valid_max"))
    given = numbers(attributes, "valid_range")[:2]
    ends = np.array(given if len(given) == 2 else [*(lowest or [-np.inf]), *(highest or [np.inf])], np.float64)
    is_unpacked = bool({"scale_factor", "add_offset", "_Unsigned"} & set(encoding or ()))
    packing: Any = encoding if is_unpacked else attributes
    packed = np.dtype(packing.get("dtype", dtype) if is_unpacked else dtype)
    slope, intercept = [*numbers(packing, "scale_factor"), 1][0], [*numbers(packing, "add_offset"), 0][0]
    is_physical = packed.kind != "f" and any(isinstance(end, float) for end in (*given, *lowest, *highest))
    if is_physical and not is_unpacked:
        ends = np.sort((ends - intercept) / slope)
        return np.array([np.ceil(ends[0] - _ROUNDING), np.floor(ends[1] + _ROUNDING)])
    if is_unpacked and not is_physical:
        if (text(packing, "_Unsigned") or "").lower() == "true":
            ends = np.where(np.isfinite(ends) & (ends < 0), ends + 256**packed.itemsize, ends)
        ends = np.sort((ends + np.multiply([-0.5, 0.5], packed.kind != "f")) * slope + intercept)
    with np.errstate(over="ignore"):
        return ends.astype(dtype).astype(np.float64) if np.dtype(dtype).kind == "f" else ends


def numbers(attributes: Mapping[str, Any], name: str) -> list[Any]:
    values = np.ravel(attributes.get(name, []))
    return values.tolist() if values.dtype.kind in "biuf" else []


def text(attributes: Mapping[str, Any], name: str) -> str | None:
    return layout.one_line(next(iter(np.ravel(attributes.get(name, ""))), None))


def axes_of(dimensions: Sequence[str], attributes: Sequence[Mapping[str, Any]]) -> str:
    """A letter for each dimension, by the `attributes` of its coordinate variable or else by its name.

    Those that neither explains take the letters that are left, x first, from the last dimension to the first. With
    more than four, they take a bare array's letters.
    """
    if not 1 <= len(dimensions) <= MAX_AXES + 1:
        cause = f"it has {len(dimensions)} dimensions ({', '.join(dimensions)}), and 1 to {MAX_AXES + 1} are supported"
        raise InrError(f"{cause}: select or stack some with xarray, and pass the result to inr.fit")
    letters = [letter_of(name, each) for name, each in zip(dimensions, attributes)]
    letters = [None if letter in letters[n + 1 :] else letter for n, letter in enumerate(letters)]
    if not any(letters) and 3 <= len(letters) <= FEW_AXES:
        return BARE_AXES[: len(letters)]
    if letters == ["c"]:
        return "x"
    if len(letters) - letters.count("c") > FEW_AXES:
        bare = iter(BARE_AXES + "c")
        return "".join(letter or next(bare) for letter in letters)
    free = (letter for letter in "xyzt" if letter not in letters)
    return "".join([letter or next(free) for letter in reversed(letters)][::-1])


def letter_of(name: str, attributes: Mapping[str, Any]) -> str | None:
    axis, units = ((text(attributes, key) or "").lower() for key in ("axis", "units"))
    if axis in ("x", "y", "z", "t"):
        return axis
    by_units = (letter for letter, pattern in _UNITS.items() if re.fullmatch(pattern, units))
    by_name = (letter for letter, pattern in _NAMES.items() if re.fullmatch(pattern, name.lower()))
    return next(by_units, "z" if "positive" in attributes else next(by_name, None))
