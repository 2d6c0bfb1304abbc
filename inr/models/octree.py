"""Quick queries of a shape whose levels nest, from an octree of dense blocks. `kernels.octree` has the layout."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from inr.kernels import octree
from inr.kernels.cpu import aligned_zeros
from inr.kernels.octree import CELLS, SIZE
from inr.kernels.orders import hessian_positions
from inr.models.frame import Frame
from inr.models.model import Model
from inr.models.sparse import SparseModel
from inr.models.spline import Spline
from inr.runtime.threads import in_parallel
from inr.splines.level import Level

_MOST_BLOCKS = 60_000
"""They take 320 MB. The levels that do not fit are evaluated from their terms."""
_GRAIN = 1 << 14
_COLUMNS = 1, 4, 13


class Octree:
    """Of the first levels of a `spline`, with the coordinates and values of a `frame`. Make it with `of`."""

    def __init__(self, spline: Spline, frame: Frame, levels: list[Level], cells: list[np.ndarray]) -> None:
        spans, total = levels[0].lattice.scale[0], sum(map(len, cells))
        shape = math.ceil(spans / CELLS), len(levels) - 1, frame.scale[0]
        self._box = np.array([*frame.bounds, spans / frame.extent, [spans * (1 - 1e-12)] * 3, shape])
        self._frame, self._blocks = frame, aligned_zeros(total * SIZE + 16)
        self._children, first = np.zeros((total, 8), np.int32), 0
        self._rest = replace(spline, levels=spline.levels[len(levels) :]) if spline.levels[len(levels) :] else None
        for n, (level, own) in enumerate(zip(levels, cells)):
            parents = np.empty(0, np.int64)
            if n:
                parents = first - len(cells[n - 1]) + np.searchsorted(_keys(cells[n - 1]), _keys(own >> 1))
                self._children[parents, (own & 1) @ [4, 2, 1]] = first + np.arange(len(own))
            arrays = level.lattice.places, level.starts, level.coefficients, level.weights

            def work(start: int, stop: int) -> None:
                octree.fill(self._blocks, first + start, parents[start:stop], own[start:stop], arrays)  # noqa: B023

            in_parallel(work, len(own), 256)
            first += len(own)

    @staticmethod
    def of(model: Model, frame: Frame) -> Octree | None:
        """None unless the model is a shape's sum of cubic levels, of which the first is coarse."""
        spline = model.spline if isinstance(model, SparseModel) else model
        if not frame.is_shape or frame.offset[0] or type(spline) is not Spline or spline.layers or spline.bias.any():
            return None
        spans = spline.levels[0].lattice.scale[0] if spline.levels else 0

        def nests(n: int) -> bool:
            lattice, scale = spline.levels[n].lattice, spans * 2**n
            is_cubic = lattice.degree == 3 and lattice.scale == (scale,) * 3 and not any(lattice.shift)
            return is_cubic and len(set(lattice.spans)) == 1 and lattice.spans[0] >= scale >= 1 and scale % 1 == 0

        levels = [spline.levels[n] for n in itertools.takewhile(nests, range(len(spline.levels)))]
        while levels and spans <= 16 * CELLS:
            cells = [np.indices((math.ceil(spans / CELLS),) * 3).reshape(3, -1).T.copy()]
            for level in levels[:0:-1]:
                cells.insert(1, _reached(level, cells[1] >> 1 if len(cells) > 1 else cells[0][:0]))
            if sum(map(len, cells)) <= _MOST_BLOCKS:
                return Octree(spline, frame, levels, cells)
            levels.pop()
        return None

    def derivatives(self, points: np.ndarray, highest: int) -> tuple[np.ndarray, int]:
        """For (N, 3) points: the value, the gradient and the Hessian side by side, and how many are outside the box."""
        out, outside = np.empty((len(points), _COLUMNS[highest])), []

        def work(start: int, stop: int) -> None:
            rows = slice(start, stop)
            outside.append(octree.evaluate(self._blocks, self._children, self._box, points[rows], out[rows], highest))

        if len(points) <= _GRAIN:
            work(0, _GRAIN)
        else:
            in_parallel(work, len(points), _GRAIN)
        if self._rest is not None:
            columns = [0, 1, 2, 3, *np.ravel(hessian_positions(3))][: _COLUMNS[highest]]
            out += self._frame.scale[0] * self._rest.level_sum(self._frame, points, highest)[:, columns, 0]
        return out, sum(outside)

    def values_at(self, frame: Frame, positions: Sequence[np.ndarray]) -> np.ndarray:
        """As `Model.values_at`."""
        x, y, z = (np.ascontiguousarray(each, np.float64) for each in positions)
        out = np.empty((len(x), len(y), len(z)), np.float32)

        def work(start: int, stop: int) -> None:
            octree.sample(self._blocks, self._children, self._box, (x[start:stop], y, z), out[start:stop])

        in_parallel(work, len(x), max(1, 4 * _GRAIN // out[0].size))
        return out[None] if self._rest is None else out + self._rest.values_at(frame, positions)


def _keys(cells: np.ndarray) -> np.ndarray:
    return cells[:, 0] << 40 | cells[:, 1] << 20 | cells[:, 2]


def _reached(level: Level, parents: np.ndarray) -> np.ndarray:
    """(N, 3) in order: the blocks that a level's terms reach, and those that are the `parents` of finer ones."""
    lattice, found = level.lattice, [_keys(parents)]
    places = np.unravel_index(np.flatnonzero(level.starts[1:] != level.starts[:-1]), lattice.patches)
    low, high = (np.column_stack([np.array(e)[p + end] for e, p in zip(lattice.edges, places)]) for end in (0, 1))
    low, high = np.maximum(low - 3, 0) // CELLS, (np.minimum(high, int(lattice.scale[0])) - 1) // CELLS
    for step in np.ndindex(*(high - low + 1).max(axis=0, initial=0)):
        found.append(_keys(np.minimum(low + step, high)))
    keys = np.unique(np.concatenate(found))
    return np.column_stack([keys >> 40, keys >> 20 & 0xFFFFF, keys & 0xFFFFF])
