"""The map between a grid's indices and its named coordinates, such as degrees, dates or millimetres.

Queries, xarray, masks and the viewer all take it from here. So do the writers, of which some need the grid reordered.
"""

from __future__ import annotations

import functools
import itertools
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from inr.errors import InrError
from inr.signals import layout
from inr.signals.coordinates import LONGITUDE, Coordinate
from inr.signals.grid import GridInfo

_TURN = 360.0
_WIDEST_SEAM = 1.5
"""In steps. Longitudes go round the globe if the last is this near to the first."""
_NEWTON_STEPS = 8
_GEOGRAPHIC = (1024, 2)
"""GeoTIFF's key and value for a map in degrees."""


@dataclass(frozen=True, eq=False)
class Axis:
    name: str
    values: np.ndarray | None = None
    """The coordinate of each sample, as numbers or text; None if that is its index."""
    unit: str | None = None
    calendar: str | None = None

    @property
    def is_longitude(self) -> bool:
        unit = (self.unit or "degrees").lower()
        is_named = re.fullmatch(r"lon|lng|longitude", self.name.lower()) and unit.startswith("deg")
        return bool(is_named or re.fullmatch(LONGITUDE, unit))

    @functools.cached_property
    def numbers(self) -> np.ndarray | None:
        """`values` as floats, with no jump at the date line; None unless they are numbers that rise or fall."""
        if self.values is None or self.values.dtype.kind not in "iuf":
            return None
        numbers = self.values.astype(np.float64)
        numbers = np.unwrap(numbers, period=_TURN) if self.is_longitude else numbers
        return numbers if (np.diff(numbers) > 0).all() or (np.diff(numbers) < 0).all() else None

    @functools.cached_property
    def dates(self) -> np.ndarray | None:
        """`values` as datetime64, or as cftime's dates in another calendar; None if xarray cannot read them so."""
        if " since " not in (self.unit or ""):
            return None
        try:
            import xarray

            attributes = {"units": self.unit, "calendar": self.calendar or "standard"}
            return xarray.coders.CFDatetimeCoder().decode(xarray.Variable("t", self.values, attributes)).values
        except (ImportError, ValueError):
            return None

    def numbers_at(self, dates: np.ndarray) -> np.ndarray:
        """The coordinates of datetime64 `dates`."""
        if self.numbers is None or self.dates is None or self.dates.dtype.kind != "M":
            raise InrError(f"the field's {self.name} has no ordinary dates: give numbers ({self.unit or 'indices'})")
        unit = Axis(self.name, self.numbers[0] + np.arange(2), self.unit, self.calendar).dates
        assert unit is not None
        return self.numbers[0] + (dates - unit[0]) / (unit[1] - unit[0])

    def to_indices(self, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The fractional indices of these coordinates, and their derivatives. Beyond the ends they are extrapolated.

        On longitudes that go round the globe, the first sample also has the index that follows the last.
        """
        if self.values is None:
            return wanted, np.ones(len(wanted))
        if (knots := self.numbers) is None:
            raise InrError(f"the field's {self.name} is no rising or falling list of numbers: give --units indices")
        if self.is_cyclic:
            knots = np.append(knots, knots[0] + np.sign(knots[1] - knots[0]) * _TURN)
        wanted = self.nearest_turn(wanted, knots[0], knots[-1])
        if len(knots) == 1:
            return (~np.isclose(wanted, knots[0], 1e-7, 0)).astype(np.float64), np.zeros(len(wanted))
        sign = np.sign(knots[-1] - knots[0])
        below = np.clip(np.searchsorted(sign * knots, sign * wanted, "right") - 1, 0, len(knots) - 2)
        steps = knots[below + 1] - knots[below]
        indices = below + (wanted - knots[below]) / steps
        if self.curve is not None:
            inside = (indices >= 0) & (indices <= len(self.values) - 1)
            for _ in range(_NEWTON_STEPS):
                steps[inside] = self.curve(indices[inside], 1)
                moved = indices[inside] - (self.curve(indices[inside]) - wanted[inside]) / steps[inside]
                indices[inside] = moved.clip(below[inside], below[inside] + 1)
        return indices, 1 / steps

    @functools.cached_property
    def curve(self) -> Any:
        """Uneven coordinates as the natural cubic spline of the index, which is what a field of them would be.

        None if they are even, or if that spline turns back. The coordinate is then linear between samples.
        """
        if self.values is None or self.numbers is None or Coordinate.of("", "", self.values).step_and_origin():
            return None
        from scipy.interpolate import CubicSpline

        curve = CubicSpline(np.arange(len(self.numbers)), self.numbers, bc_type="natural")
        return None if len(curve.derivative().roots(extrapolate=False)) else curve

    @property
    def is_cyclic(self) -> bool:
        if not self.is_longitude or self.numbers is None or len(self.numbers) < 2:
            return False
        return bool(0 < _TURN - np.ptp(self.numbers) <= _WIDEST_SEAM * np.abs(np.diff(self.numbers)).max())

    def nearest_turn(self, wanted: np.ndarray, first: float, last: float) -> np.ndarray:
        """Longitudes that lie outside these two, moved by whole turns to where they are nearest to them."""
        is_outside = (wanted < min(first, last)) | (wanted > max(first, last))
        return wanted - self.is_longitude * is_outside * _TURN * np.rint((wanted - (first + last) / 2) / _TURN)


class CoordinateMap:
    """`axes` has an entry for each of a grid's D axes. They come from its coordinate variables, or its geometry.

    If a grid is placed in a world, each axis has the name of the nearest axis of `space`, by default its own. If it is
    also rotated, their `values` are only distances, and `to_indices` uses its whole matrix.
    """

    def __init__(self, info: GridInfo, space: str | None = None) -> None:
        self.info = info
        self._matrix = layout.world_matrix(info, space)
        self.letters = nearest_axes(info).replace("c", "")
        """Of each axis in the world."""
        names = [name for name, letter in zip(info.dimensions or (), info.axes) if letter != "c"]
        self.axes = [self._labelled(name) for name in names] or [self._measured(d) for d in range(len(info.shape))]

    @property
    def is_named(self) -> bool:
        """Whether its owner thinks in its coordinates and not in indices, as in a climate variable or a map."""
        return any(each.shape for each in self.info.coordinate_variables or ()) or "affine" in self.info.kept("tiff")

    def to_indices(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(N, D) coordinates -> fractional indices (N, D), and their Jacobian ∂index / ∂coordinate (N, D, D)."""
        indices, jacobian = np.empty(points.shape), np.zeros((*points.shape, len(self.axes)))
        placed, matrix, origin = self.placement()
        for d in set(range(len(self.axes))) - set(placed):
            indices[:, d], jacobian[:, d, d] = self.axes[d].to_indices(points[:, d])
        if placed and np.linalg.matrix_rank(matrix) < len(placed):
            raise InrError("the field is a slice that stands upright in its world: give --units indices")
        inverse = np.linalg.inv(matrix)
        indices[:, placed] = (points[:, placed] - origin) @ inverse.T
        jacobian[:, np.array(placed, int)[:, None], placed] = inverse
        return indices, jacobian

    def placement(self) -> tuple[list[int], np.ndarray, np.ndarray]:
        """The K axes that the grid's matrix places, and its (K, K) part and origin, from indices to coordinates."""
        placed = [d for d, letter in enumerate(self.letters) if letter in "xyz" and self.info.placement is not None]
        rows, columns = (["xyz".index(each[d]) for d in placed] for each in (self.letters, self.info.coordinates))
        return placed, self._matrix[rows][:, columns], self._matrix[rows, 3]

    def _labelled(self, name: str) -> Axis:
        kept, found = self.info.kept("cf"), self.info.coordinate_variables or ()
        values = next((each.values for each in found if (each.name, each.dimensions) == (name, (name,))), None)
        return Axis(name, values, kept.get(f"{name}/units"), kept.get(f"{name}/calendar"))

    def _measured(self, d: int) -> Axis:
        info, letter, name = self.info, self.info.coordinates[d], self.letters[d]
        step, origin = layout.step_and_origin(info, letter)
        if info.placement is not None and letter in "xyz" and not is_rotated(info):
            step, origin = self._matrix["xyz".index(name), ["xyz".index(letter), 3]]
        unit = info.time_unit if letter == "t" else info.unit
        keys = info.kept("tiff").get("GeoKeyDirectoryTag", ())
        if _GEOGRAPHIC in zip(keys[4::4], keys[7::4]):
            unit = {"x": "degrees_east", "y": "degrees_north"}.get(name, unit)
        return Axis(name, origin + step * np.arange(info.shape[d]) if (step, origin) != (1, 0) or unit else None, unit)


def reordered(info: GridInfo, slabs: layout.Slabs) -> tuple[GridInfo, layout.Slabs]:
    """The same samples at the same places in the world, with each axis named for the nearest world axis, and rising."""
    new, flipped = _plan(info)
    if 0 in flipped:
        return new, [np.flip(layout.assemble(info, slabs), flipped)]
    return new, (np.flip(slab, flipped) for slab in slabs)


def is_rotated(info: GridInfo) -> bool:
    """Whether, however it is reordered, its x axis is off the world's, or its y axis is off the world's xy plane."""
    directions = layout.directions(_plan(info)[0])
    return bool(np.abs(np.tril(directions, -1)).max() > layout.SAME_DIRECTION)


def nearest_axes(info: GridInfo) -> str:
    """The grid's `axes`, each named for the nearest world axis."""
    return _plan(info)[0].axes


def _plan(info: GridInfo) -> tuple[GridInfo, tuple[int, ...]]:
    """The description of the reordered grid, and the axes of the array to reverse."""
    # LAS is left-handed, so its numbers alone would describe the mirror image.
    space = "RAS" if info.space == "LAS" else info.space
    directions, matrix = layout.directions(info, space), layout.world_matrix(info, space)
    nearest = max(itertools.permutations(range(3)), key=lambda rows: np.abs(directions[rows, range(3)]).sum())
    if any(letter not in info.axes and nearest[column] != column for column, letter in enumerate("xyz")):
        return info, ()  # A slice out of the xy plane. It is a picture, which has no handedness.
    flipped = []
    for column, letter in enumerate("xyz"):
        if directions[nearest[column], column] < 0:
            matrix[:, 3] += matrix[:, column] * (layout.sizes(info, letter)[0] - 1)
            matrix[:, column] *= -1
            flipped += [info.coordinates.index(letter)] if letter in info.axes else []
    if info.placement is None:
        step, origin = layout.step_and_origin(info, "t")
        steps, origins = dict(zip("xyz", np.diag(matrix)), t=step), dict(zip("xyz", matrix[:, 3]), t=origin)
        return replace(info, **layout.aligned_geometry(info.axes, steps, origins)), tuple(flipped)
    axes = info.axes.translate(str.maketrans("xyz", "".join("xyz"[row] for row in nearest)))
    placement = layout.placement(matrix[:, [*np.argsort(nearest), 3]])
    return replace(info, axes=axes, placement=placement, space=space), tuple(flipped)
