"""A field's levels and MLP as one array of RGBA texels, which `shaders/levels.glsl` reads.

A place in the array is a whole number, which float32 holds exactly. Terms go four to a texel. With L levels and D axes:

| texels                    | content                                                                               |
|---------------------------|---------------------------------------------------------------------------------------|
| 1 + D for each level      | (degree, place of its blocks, rows, rows + width); (scale, shift, spans, their place) |
| 1 for each dense layer    | (inputs, outputs, place, 0)                                                           |
| 1                         | (place of the bias, place of the anchors, their number, 0)                            |
| 2 for each span           | for each patch under it: (patch offset, row of tap 0, first tap, last tap + 1)        |
| 1 for 4 blocks of patches | the place of each block's patches: see `patch_table`                                  |
| 1 for 2 patches           | (place of its terms, number of groups of four), twice                                 |
| for each group of terms   | a texel for each row of coefficients, then one for each row of weights                |
| for each dense output     | its bias, then its weights                                                            |
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from inr.models.exterior import Exterior
from inr.models.record import Record
from inr.models.spline import Spline
from inr.splines.lattice import Lattice
from inr.splines.level import Level

_BITS = range(3, 11)


class Texels(NamedTuple):
    array: np.ndarray
    """float32 (N, 4)"""
    defines: dict[str, int]
    """The sizes that the shader is compiled for."""


def patch_table(level: Level, bits: int) -> tuple[np.ndarray, np.ndarray]:
    """The row of each block, and the rows, (1 + blocks with terms, 2^bits + 1).

    A fine level of a shape has millions of patches, and only those at its surface have terms. So the patches are cut
    into blocks of 2^bits consecutive ones, and all the empty blocks share one row.
    The terms of patch p start at `rows[row[p >> bits], p % 2^bits]`, and end at the next entry. Row 0 is all zeros.
    """
    is_used = _has_terms(level, bits)
    patches = (np.flatnonzero(is_used)[:, None] << bits) + np.arange(2**bits + 1)
    rows = level.starts[np.minimum(patches, len(level.starts) - 1)]
    return np.cumsum(is_used) * is_used, np.pad(rows, ((1, 0), (0, 0)))


def block_bits(levels: Sequence[Level]) -> int:
    """The `bits` that give the smallest tables."""

    def entries(bits: int) -> int:
        blocks = [_has_terms(level, bits) for level in levels]
        return sum(len(is_used) + (int(np.count_nonzero(is_used)) << bits) for is_used in blocks)

    return min(_BITS, key=entries)


def _has_terms(level: Level, bits: int) -> np.ndarray:
    return np.diff(level.starts[: -1 : 2**bits], append=level.starts[-1]) > 0


def pack(field: Record, spline: Spline, most: int) -> Texels | None:
    """The shader gives `spline`'s values, after the frame's mixing and before its offset and scale.

    None if that takes more than about `most` texels.
    """
    bits = block_bits(spline.levels)
    tables = [patch_table(level, bits) for level in spline.levels]
    if sum(_texel_count(level, *each) for level, each in zip(spline.levels, tables)) > most:
        return None
    spline = _mixed(spline, field.frame.mixing)
    table = _Table(len(spline.levels) * (1 + field.dims) + len(spline.layers) + 1)
    head: list[tuple[float, ...]] = []
    for level, patches in zip(spline.levels, tables):
        lattice, rows = level.lattice, len(level.coefficients)
        head.append((lattice.degree, _add_terms(table, level, *patches, bits), rows, rows + len(level.weights)))
        for axis, numbers in enumerate(zip(lattice.scale, lattice.shift, lattice.spans)):
            head.append((*numbers, table.add(_spans(lattice, axis))))
    for matrix, bias in spline.layers:
        weights = np.pad(matrix, ((0, 0), (0, -matrix.shape[1] % 4)))
        head.append((*matrix.shape[::-1], table.add(np.hstack([bias[:, None] * [1, 0, 0, 0], weights])), 0))
    balls = np.zeros((0, 4)) if field.anchors is None else unit_balls(field)
    head.append((table.add(spline.bias[:, None] * [1, 0, 0, 0]), table.add(balls), len(balls), 0))
    defines = {
        "INR_DIMS": field.dims,
        "INR_CHANNELS": field.channels,
        "INR_LEVELS": len(spline.levels),
        "INR_BLOCK_BITS": bits,
        "INR_TAPS": 1 + max((level.lattice.degree for level in spline.levels), default=1),
        "INR_LAYERS": len(spline.layers),
        "INR_HIDDEN": len(spline.bias) - field.channels,
        "INR_WIDEST": max((max(matrix.shape) for matrix, _ in spline.layers), default=0),
    }
    return Texels(np.concatenate([np.array(head), *table.parts], dtype=np.float32), defines)


def _mixed(spline: Spline, mixing: np.ndarray | None) -> Spline:
    """`mixing @ spline`"""
    if mixing is None:
        return spline

    def mix(rows: np.ndarray) -> np.ndarray:
        return np.concatenate([mixing @ rows[: len(mixing)], rows[len(mixing) :]], dtype=np.float32)

    levels = [Level(level.lattice, level.starts, level.coefficients, mix(level.weights)) for level in spline.levels]
    last = [(mix(matrix), mix(bias)) for matrix, bias in spline.layers[-1:]]
    return Spline(levels, mix(spline.bias), [*spline.layers[:-1], *last])


def unit_balls(field: Record) -> np.ndarray:
    """A shape's anchors: (K, 4) centres from the low corner of its box, and radii, over the longest side."""
    assert field.anchors is not None
    balls = Exterior(field.anchors, field.bounds)._balls[: len(field.anchors)]
    return (balls - np.append(field.bounds[0], 0)) / field.frame.extent.max()


class _Table:
    def __init__(self, start: int) -> None:
        self.parts: list[np.ndarray] = []
        self._end = start

    def add(self, numbers: np.ndarray) -> int:
        """Append them, filling up the last texel, and return their place."""
        self.parts.append(np.pad(numbers.ravel(), (0, -numbers.size % 4)).reshape(-1, 4))
        self._end += len(self.parts[-1])
        return self._end - len(self.parts[-1])


def _texel_count(level: Level, row_of_block: np.ndarray, starts: np.ndarray) -> int:
    groups = -(-np.diff(starts) // 4)
    rows = len(level.coefficients) + len(level.weights)
    return int(groups.sum()) * rows + groups.size // 2 + len(row_of_block) // 4


def _add_terms(table: _Table, level: Level, row_of_block: np.ndarray, starts: np.ndarray, bits: int) -> int:
    """Returns the place of the level's table of blocks."""
    ranks, columns = np.diff(starts).ravel(), np.vstack([level.coefficients, level.weights])
    groups = -(-ranks // 4)
    first_groups = np.cumsum(groups) - groups
    slots = np.arange(columns.shape[1]) + np.repeat(4 * first_groups - starts[:, :-1].ravel(), ranks)
    terms = np.zeros((groups.sum(), len(columns), 4), np.float32)
    terms[slots // 4, :, slots % 4] = columns.T
    places = table.add(terms) + len(columns) * first_groups

    start = table.add(np.column_stack([places * (groups > 0), groups]))
    return table.add(start + (row_of_block << (bits - 1)))


def _spans(lattice: Lattice, axis: int) -> np.ndarray:
    """(spans, 2, 4)"""
    taps = lattice.degree + 1
    offsets, rows = np.moveaxis(lattice.places[axis][np.arange(lattice.spans[axis])[:, None] + np.arange(taps)], -1, 0)
    split = (offsets == offsets[:, :1]).sum(axis=1)
    first = offsets[:, 0], rows[:, 0], np.zeros_like(split), split
    second = offsets[:, -1], rows[:, -1] - lattice.degree, split, np.full_like(split, taps)
    return np.transpose([first, second], (2, 0, 1))
