"""Reorder a flipped or permuted grid for a format whose axes can only run along +x, +y and +z."""

from __future__ import annotations

import itertools
from dataclasses import replace

import numpy as np

from inr.signals import layout
from inr.signals.grid import GridInfo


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
        steps, origins = (
            dict(zip("xyzt", [*values, in_time]))
            for values, in_time in zip((np.diag(matrix)[:3], matrix[:3, 3]), layout.step_and_origin(info, "t"))
        )
        return replace(info, **layout.aligned_geometry(info.axes, steps, origins)), tuple(flipped)
    axes = info.axes.translate(str.maketrans("xyz", "".join("xyz"[row] for row in nearest)))
    placement = layout.placement(matrix[:, [*np.argsort(nearest), 3]])
    return replace(info, axes=axes, placement=placement, space=space), tuple(flipped)
