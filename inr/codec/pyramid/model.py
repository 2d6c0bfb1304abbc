"""A pyramid: a few cubic B-splines from each of several levels, whose sum is a function on the unit cube.

Level n has `2 << n` spans a side. A basis function of it is one product of three B-splines, centred on a node. It is
round, or twice as long along one axis, where it then has the B-spline and the nodes of the level before.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from inr.codec.pyramid.redistancing import redistanced
from inr.models.sparse import level_of
from inr.models.spline import Spline
from inr.runtime.compiling import inline
from inr.runtime.lanes import larger
from inr.splines.lattice import Lattice
from inr.splines.level import Level

MOST_LEVELS = 10
LEVEL, NODE, KIND = 0, 1, 4
"""The columns of a basis function's place. Its node is three numbers from -1 to spans + 1."""
ROUND, KINDS = 3, 4
"""A kind is the axis along which a basis function is long, or this."""

_HALVING = np.array([1, 4, 6, 4, 1]) / 8
"""A B-spline in terms of those of half its width."""
_DENSE_LEVELS, DENSE_SPANS = 6, 64
"""These are summed into one level, so that a query visits few patches."""
_PATCH, _LINES = 8, 4
_AWAY, _DOUBTFUL, _CLEAR = 2.3, 0.1, 2
"""In knots of that level."""


@inline
def bell(knots: Any) -> Any:
    """Six times the cubic B-spline, for lanes of offsets from its centre."""
    outer = larger(2 - abs(knots), 0)
    inner = larger(outer - 1, 0)
    return outer * outer * outer - 4 * inner * inner * inner


@inline
def stretch(kind: int, axis: int) -> int:
    return 2 if kind == axis else 1


def pyramid_spline(places: np.ndarray, values: np.ndarray, signs: np.ndarray | None = None) -> Spline:
    """The sum of the basis functions at (N, 5) `places`, times their `values`.

    With `signs`, from `wrong_signs`, that holds near its zero set alone, and further away it is the distance to that.
    """
    dense = _dense(places, values)
    if signs is not None:
        dense = np.where(signs, signs * _CLEAR / DENSE_SPANS, dense)
    fine = [
        level_of(Lattice.uniform([2 << n] * 3, 3, _PATCH), *_coefficients(places, values, n))
        for n in range(_DENSE_LEVELS, places[:, LEVEL].max(initial=0) + 1)
    ]
    spline = Spline([_dense_level(dense), *fine], np.zeros(1, np.float32), [])
    if signs is not None:
        spline.levels[0] = _dense_level(redistanced(spline, dense))
    return spline


def wrong_signs(places: np.ndarray, values: np.ndarray, true: np.ndarray) -> np.ndarray:
    """Where the sum comes near zero or crosses it far from the surface, the sign that it should have; elsewhere zero.

    `true` has the distances at the nodes of `DENSE_SPANS`, from -1 to one past the last.
    """
    is_wrong = (np.abs(true) > _AWAY / DENSE_SPANS) & (np.sign(true) * _dense(places, values) < _DOUBTFUL / DENSE_SPANS)
    return np.sign(true).astype(np.int8) * is_wrong


def _dense(places: np.ndarray, values: np.ndarray) -> np.ndarray:
    dense = np.zeros((4, 4, 4))
    for n in range(_DENSE_LEVELS):
        indices, added, *_ = _coefficients(places, values, n)
        dense = _halved(dense)
        np.add.at(dense, tuple(indices.T), added)
    return dense


def _coefficients(places: np.ndarray, values: np.ndarray, level: int) -> tuple[np.ndarray, ...]:
    """A level's basis functions as the arguments of `level_of`."""
    places, values = (each[places[:, LEVEL] == level] for each in (places, values))
    taps = np.where(places[:, KIND, None] == ROUND, np.eye(5)[2], _HALVING)
    functions, tap = np.nonzero(taps)
    axes = places[functions, KIND] % 3
    indices = places[functions, NODE:KIND] + 1 + np.eye(3, dtype=int)[axes] * (tap[:, None] - 2)
    inside = ((indices >= 0) & (indices < (2 << level) + 3)).all(axis=1)
    return indices[inside], (values[functions] * taps[functions, tap])[inside], functions[inside], axes[inside]


def _halved(dense: np.ndarray) -> np.ndarray:
    """The coefficients of the same function on twice the spans."""
    finer = np.zeros((2 * len(dense) + 3, len(dense)))
    for index in range(len(dense)):
        finer[2 * index : 2 * index + 5, index] = _HALVING
    return np.einsum("ijk,ai,bj,ck->abc", dense, *[finer[3:-3]] * 3, optimize=True)


def _dense_level(dense: np.ndarray) -> Level:
    """A term for each line of coefficients along the last axis, in patches of as many lines as fill the lanes."""
    size = len(dense)
    across = (*range(0, size, _LINES), size)
    lattice = Lattice(3, (across, across, (0, size)), (size - 3.0,) * 3, (0.0,) * 3)
    ends = np.indices((size, size, 1)).reshape(3, -1).T
    lines = np.arange(len(ends))
    # Each line's number stands in for its first coefficient, and so tells which term it became.
    level = level_of(lattice, ends, lines, lines, np.full(len(ends), 2))
    last = level.coefficients[lattice.rows(2)]
    last[:] = dense.reshape(-1, size)[last[0].astype(int)].T
    return level
