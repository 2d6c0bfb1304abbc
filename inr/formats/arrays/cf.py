"""What the attributes of the CF conventions say of a variable's samples and of its dimensions."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from inr.errors import InrError
from inr.signals import layout
from inr.signals.coordinates import LONGITUDE
from inr.signals.grid import MAX_AXES, GridInfo, stored_values

_NAMES = {
    "x": r"x|n?lon(gitude)?|rlon|east(ing)?|west_east(_stag)?|xi?_\w+|cols?|columns?|width",
    "y": r"y|n?lat(itude)?|rlat|north(ing)?|south_north(_stag)?|(y|eta)_\w+|rows?",
    "z": r"z|[pi]?lev(el)?s?|\w+_levels?|depth\w?|height|alt(itude)?|pressure|isobaric\w*|bottom_top(_stag)?|[sz]_\w+",
    "t": r"t|\w*time\w*|date|frames?",
    "c": r"c|bands?|channels?|rgba?|colou?r|components?|variable",
}
_UNITS = {"x": LONGITUDE, "y": r"degrees?_?n(orth)?", "t": r"\w+ since .*"}


def declared(attributes: Mapping[str, Any], info: GridInfo) -> dict[str, Any]:
    """GridInfo's fields for the packing, fill values, units and flags of stored samples."""
    details: dict[str, Any] = {"value_unit": text(attributes, "units")}
    for field, name in (("slope", "scale_factor"), ("intercept", "add_offset")):
        if name in attributes:
            details[field] = float(np.ravel(attributes[name])[0])
    details["nodata"] = stored_values(
        [*numbers(attributes, "_FillValue"), *numbers(attributes, "missing_value")], info.dtype
    )
    if "flag_values" in attributes or "flag_masks" in attributes:
        details["labels"] = tuple(range(info.channels))
    return details


def numbers(attributes: Mapping[str, Any], name: str) -> list[Any]:
    values = np.ravel(attributes.get(name, []))
    return values.tolist() if values.dtype.kind in "biuf" else []


def text(attributes: Mapping[str, Any], name: str) -> str | None:
    return layout.one_line(next(iter(np.ravel(attributes.get(name, ""))), None))


def axes_of(dimensions: Sequence[str], attributes: Sequence[Mapping[str, Any]]) -> str:
    """A letter for each dimension, by the `attributes` of its coordinate variable or else by its name.

    Those that neither explains take the letters that are left, x first, from the last dimension to the first.
    """
    if not 1 <= len(dimensions) <= MAX_AXES + 1:
        raise InrError(
            f"it has {len(dimensions)} dimensions ({', '.join(dimensions)}), and 1 to {MAX_AXES + 1} are supported: "
            "select or stack some with xarray, and pass the result to inr.fit"
        )
    letters = [letter_of(name, each) for name, each in zip(dimensions, attributes)]
    letters = [None if letter in letters[n + 1 :] else letter for n, letter in enumerate(letters)]
    if not any(letters) and 3 <= len(letters) <= MAX_AXES:
        return "ijkl"[: len(letters)]
    if letters == ["c"]:
        return "x"
    free = (letter for letter in "xyztc" if letter not in letters)
    return "".join([letter or next(free) for letter in reversed(letters)][::-1])


def letter_of(name: str, attributes: Mapping[str, Any]) -> str | None:
    axis, units = ((text(attributes, key) or "").lower() for key in ("axis", "units"))
    if axis in ("x", "y", "z", "t"):
        return axis
    by_units = (letter for letter, pattern in _UNITS.items() if re.fullmatch(pattern, units))
    by_name = (letter for letter, pattern in _NAMES.items() if re.fullmatch(pattern, name.lower()))
    return next(by_units, "z" if "positive" in attributes else next(by_name, None))
