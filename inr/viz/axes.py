"""A field's axes as the viewer shows them: their names and coordinates, which are in view, and which way they point."""

from __future__ import annotations

import itertools
import re
from typing import Any

import numpy as np

from inr.formats.arrays.cf import letter_of
from inr.formats.axes import Axis, CoordinateMap
from inr.models.record import Record
from inr.signals import layout
from inr.signals.grid import FEW_AXES, GridInfo

_ENDS = "LR", "PA", "IS"
_DOWNWARD = r"depth.*|p?lev(el)?s?|pressure.*|isobaric.*"
_THIRD_SIDE = 0.6
"""Of the longest: the side of a volume along an axis in other units, such as pressure beside degrees."""


class ViewAxes:
    def __init__(self, field: Record) -> None:
        self._field, self._info, dims = field, field.frame.grid, field.dims
        if info := self._info:
            grid = CoordinateMap(info)
            self.is_named = grid.is_named and info.placement is None
            self._axes = grid.axes if self.is_named or info.dimensions else [*map(Axis, info.coordinates)]
            self._letters = info.coordinates
        else:
            self.is_named = bool(field.frame.names)
            names = field.frame.names or ("xyz" if dims <= 3 else [f"x{d + 1}" for d in range(dims)])
            self._axes = [*map(Axis, names[:dims])]
            self._letters = "".join(letter_of(axis.name, {}) or "?" for axis in self._axes)
        self._steps = field.affine[:-1, :-1]
        self.space = self._space()
        """The axes that point right, up (or to the front) and, in 3-D, to the top; with their signs."""

    def described(self) -> dict[str, Any]:
        lengths = np.linalg.norm(self._steps, axis=0)
        directions = self._steps / np.where(lengths > 0, lengths, 1)
        axes = [self._axis(d, float(length) or 1.0) for d, length in enumerate(lengths)]
        shown = [axes[each["axis"]] for each in self.space]
        longest = max(axis["extent"] * axis["width"] for axis in shown[:2])
        for axis in shown[1:] if self._info and self.is_named and len(shown) == 3 else ():
            if axis["kind"] != shown[0]["kind"]:
                axis["width"] = _THIRD_SIDE * longest / axis["extent"]
        cosines = (directions.T @ directions).clip(-0.99, 0.99)
        return {"axes": axes, "space": self.space, "cosines": cosines.tolist(), "world": self._world()}

    def _axis(self, d: int, spacing: float) -> dict[str, Any]:
        """`spacing` is the length in the world of a step of 1 along the axis, and `width` that on the screen."""
        axis, letter, frame, info = self._axes[d], self._letters[d], self._field.frame, self._info
        numbers = axis.numbers if self.is_named else None
        if numbers is not None and len(numbers) > 1:
            spacing = float(np.ptp(numbers)) / (len(numbers) - 1)
        is_plane = letter in "xy" or axis.name == "z"
        kind = (axis.unit or "").lower().partition("_")[0] or ("plane" if is_plane else axis.name)
        return {
            "name": axis.name,
            "low": float(frame.bounds[0, d]),
            "extent": float(frame.extent[d]),
            "count": info and info.shape[d],
            "spacing": spacing,
            "width": spacing,
            "unit": axis.unit if self.is_named else info.time_unit if info and letter == "t" else self._field.unit,
            "kind": kind if self.is_named else "",
            "isTime": letter == "t",
            "signs": [self._sign(d, n) for n in range(3)],
        } | (_coordinates(axis) if self.is_named and axis.values is not None else {})

    def _space(self) -> list[dict[str, Any]]:
        info, letters, everything = self._info, self._letters, list(range(len(self._axes)))
        if info is None:
            shown = everything if self._field.frame.is_shape else self._by_letter(everything)[:2]
            return [{"axis": d, "sign": 1} for d in shown]
        spatial = [d for d in everything if letters[d] != "t"]
        shown = spatial if len(spatial) > 1 else everything
        shown = shown[:3] if letters[shown[0]] == "x" else shown[::-1]
        # With many axes any two may be chosen, which the three slices of a volume do not allow.
        shown = self._by_letter(shown)[: 2 if len(everything) > FEW_AXES else 3]
        if len(shown) < 3 or info.placement is None:
            return [{"axis": d, "sign": self._sign(d, n)} for n, d in enumerate(shown)]
        columns = layout.world_matrix(info, "RAS")[:3, ["xyz".find(letter) for letter in letters]]
        order = max(itertools.permutations(shown), key=lambda axes: np.abs(columns[range(3), axes]).prod())
        return [
            {"axis": d, "sign": 1 if columns[n, d] >= 0 else -1, "ends": info.space and _ENDS[n]}
            for n, d in enumerate(order)
        ]

    def _by_letter(self, axes: list[int]) -> list[int]:
        """x before y before z; but time runs across, if there is no plane of two others."""
        order = "xyz?t" if sum(self._letters[d] != "t" for d in axes) > 1 else "txyz?"
        ranks = {d: order.index(self._letters[d] if self._letters[d] in order else "?") for d in axes}
        return sorted(axes, key=ranks.__getitem__) if self.is_named else axes

    def _sign(self, d: int, n: int) -> int:
        """Of an axis in the place n of `space`. Rows go down, as in a picture, unless the grid says otherwise."""
        info, axis = self._info, self._axes[d]
        if info is None:
            return 1
        is_picture_row = info.is_picture and axis.name == "y" and info.dimensions
        rise = self._rise(info, d) if self.is_named and not is_picture_row else 0
        if not rise:
            is_backward = not self.is_named and info.spacing and info.spacing[d] < 0
            return (1 if not n or info.coordinates[0] == "x" else -1) * (-1 if is_backward else 1)
        usual = "down" if re.fullmatch(_DOWNWARD, axis.name.lower()) else "up"
        return -rise if n and info.kept("cf").get(f"{axis.name}/positive", usual).lower() == "down" else rise

    def _rise(self, info: GridInfo, d: int) -> int:
        """Whether its coordinate rises or falls along an axis; or else the 2-D longitude or latitude of its letter."""
        axis = self._axes[d]
        if axis.numbers is not None:
            return int(np.sign(axis.numbers[-1] - axis.numbers[0]))
        for each in info.coordinate_variables or ():
            letter = letter_of(each.name, {"units": info.kept("cf").get(f"{each.name}/units", "")})
            if axis.name in each.dimensions and each.values.dtype.kind == "f" and letter == self._letters[d]:
                steps = np.diff(each.values, axis=each.dimensions.index(axis.name))
                return int(np.sign(np.nansum(np.sign(steps))))
        return 0

    def _world(self) -> dict[str, Any] | None:
        """For a scan, the rows of the matrix from indices to its world."""
        info = self._info
        if info is None or self.is_named or not (info.placement or info.spacing or info.origin):
            return None
        letters = [letter for letter in "xyz" if letter in info.axes]
        rows = [*map(info.coordinates.index, letters)]
        if info.placement:
            rows = [*range(3 if info.space else len(letters))]
        names = info.space or "XYZ"[: len(rows)]
        return {"names": names, "rows": info.affine[rows].tolist(), "unit": info.unit} if letters else None


def _coordinates(axis: Axis) -> dict[str, Any]:
    """What `web/axes.js` needs to show an axis's numbers, dates or texts."""
    assert axis.values is not None
    numbers, dates = axis.numbers, axis.dates
    if numbers is None or len(numbers) == 1:
        texts = axis.values if dates is None else dates.astype("datetime64[s]") if dates.dtype.kind == "M" else dates
        return {"texts": [*map(str, texts)]}
    rates = None if axis.curve is None else axis.curve(np.arange(len(numbers)), 1).tolist()
    stride = len(numbers) - 1 if rates is None and np.ptp(np.diff(numbers)) <= 1e-9 * np.ptp(numbers) else 1
    found: dict[str, Any] = {"coordinates": {"numbers": numbers[::stride].tolist(), "rates": rates, "stride": stride}}
    if dates is not None and dates.dtype.kind == "M":
        first, last = (dates[[0, -1]] - np.datetime64(0, "s")) / np.timedelta64(1, "ms")
        unit = (last - first) / (numbers[-1] - numbers[0])
        found["clock"] = [first - unit * numbers[0], unit]
    elif dates is not None:
        found["texts"] = [str(date).removesuffix(" 00:00:00") for date in dates]
    return found
