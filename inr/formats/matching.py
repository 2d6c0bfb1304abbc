"""Lay one grid over another by their places in the world, as a mask over its scan or an input over its fit."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from inr.errors import InrError
from inr.formats.axes import CoordinateMap
from inr.signals import layout
from inr.signals.grid import Grid, GridInfo

_SAME_PLACE = 0.1
"""In samples. Headers round their numbers."""


def has_place(info: GridInfo) -> bool:
    return bool(info.placement or info.origin or info.dimensions) or min(info.spacing or (1,)) < 0


def laid_over(grid: Grid, info: GridInfo) -> Grid:
    """An input in the order of its fit's samples, if both say where they lie."""
    if not (has_place(grid.info) and has_place(info)):
        return grid
    return Grid(matched(grid, info, "the input"), replace(grid.info, shape=info.shape))


def matched(grid: Grid, info: GridInfo, noun: str) -> np.ndarray:
    """The samples of `grid` at the indices of `info`, (*info.shape, C): transposed, flipped or rolled, never resampled.

    If either does not say where it lies, their axes are paired by letter or else in order. `noun` names the grid.
    """
    source, target = CoordinateMap(grid.info, info.space), CoordinateMap(info)
    is_placed = has_place(grid.info) and has_place(info)
    names = [[axis.name for axis in each.axes] for each in (source, target)]
    namings: list[Any] = [names, [source.letters, target.letters]] if is_placed else []
    namings.append([grid.info.coordinates, info.coordinates])
    usual = list(range(len(source.axes)))
    order = next(([*map(own.index, wanted)] for own, wanted in namings if sorted(own) == sorted(wanted)), usual)
    samples = grid.samples.transpose(*order, -1)
    if samples.shape[:-1] != info.shape:
        raise InrError(f"{noun} has shape {samples.shape[:-1]}, but the grid has {info.shape}")
    for d in usual if is_placed else ():
        if (indices := _indices_along(d, source, target, order)) is None:
            advice = "resample it to that grid or, to pair their samples by index, give it as a bare array (.npy)"
            raise InrError(f"{noun} lies elsewhere than the grid along {target.axes[d].name}: {advice}")
        if not np.array_equal(indices, np.arange(len(indices))):
            samples = samples.take(indices, d)
    return samples


def _indices_along(d: int, source: CoordinateMap, target: CoordinateMap, order: list[int]) -> np.ndarray | None:
    """For each sample along the target's axis d, the source's index at the same place; None if there is none."""
    own, wanted, size = source.axes[order[d]], target.axes[d], target.info.shape[d]
    if d in target.placement()[0] or order[d] in source.placement()[0]:
        found = _placed_indices(d, source, target, order)
    elif wanted.values is None or own.values is None or (target.letters[d] == "t" and not target.info.dimensions):
        return np.arange(size) if _agree_along(wanted.name, source, target) else None
    elif own.numbers is None or wanted.numbers is None:
        places = {value: n for n, value in enumerate(own.values.tolist())}
        is_same = np.array_equal(own.values, wanted.values)
        found = np.array([n if is_same else places.get(value, -1) for n, value in enumerate(wanted.values.tolist())])
    else:
        are_dates = own.unit != wanted.unit and own.dates is not None and wanted.dates is not None
        ratio = layout.unit_ratio(layout.unit_name(wanted.unit), layout.unit_name(own.unit))
        found = own.to_indices(own.numbers_at(np.asarray(wanted.dates)) if are_dates else wanted.numbers * ratio)[0]
        found = np.where(own.is_cyclic & (found > size - 0.5), found - size, found)
    indices = np.rint(found).astype(np.int64)
    return indices if np.all((np.abs(found - indices) <= _SAME_PLACE) & (indices >= 0) & (indices < size)) else None


def _placed_indices(d: int, source: CoordinateMap, target: CoordinateMap, order: list[int]) -> np.ndarray:
    """Where either has a matrix, the index must be the same along both the first and the last line of the grid."""
    shape = target.info.shape
    own, wanted = (layout.world_matrix(each.info, target.info.space) for each in (source, target))
    wanted[:3] *= layout.unit_ratio(target.info.unit, source.info.unit)
    lines = np.zeros((2, 4, shape[d]))
    lines[1, :3] = np.array(layout.sizes(target.info, "xyz"))[:, None] - 1
    lines[:, "xyz".find(target.info.coordinates[d])] = np.arange(shape[d])
    lines[:, 3] = 1
    first, last = (np.linalg.pinv(own) @ wanted @ lines)[:, "xyz".find(source.info.coordinates[order[d]])]
    return np.where(np.abs(first - last) <= _SAME_PLACE, first, -1)


def _agree_along(name: str, source: CoordinateMap, target: CoordinateMap) -> bool:
    """Whether the coordinates that lie along a dimension with none of its own are equal, such as 2-D latitudes."""
    theirs = {each.name: each for each in source.info.coordinate_variables or ()}
    for each in target.info.coordinate_variables or ():
        other = theirs.get(each.name)
        if other and name in each.dimensions and sorted(other.dimensions) == sorted(each.dimensions):
            values = other.values.transpose([*map(other.dimensions.index, each.dimensions)])
            is_numeric = values.shape == each.shape and values.dtype.kind == each.values.dtype.kind == "f"
            are_equal = functools.partial(np.allclose, equal_nan=True) if is_numeric else np.array_equal
            if not are_equal(values, each.values):
                return False
    return True
