"""One axis of a function, as lines through the box show it: its knots, and a basis for its values along that axis."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.linalg
from scipy.interpolate import BSpline, make_interp_spline

_MOST_SPANS = 1 << 16
_REFINEMENT = 4
"""In one step, so that a function with jumps has a coarser fit before its evaluations run out."""
_DEGREE = 3


@dataclass(frozen=True)
class Axis:
    """A basis in Newton's form: function k is zero at the first k points."""

    points: np.ndarray
    """(r,), in [0, 1]."""
    at_points: np.ndarray
    """(r, r), lower triangular."""
    coefficients: np.ndarray
    """(spans + 3, r), of the B-splines."""
    costs: np.ndarray
    """(r,), rising from zero: the log of the first singular value over each function's own."""

    @property
    def spans(self) -> int:
        return len(self.coefficients) - _DEGREE


def resolved(
    lines: Callable[[np.ndarray], np.ndarray], spans: int, excess: Callable[[np.ndarray], float]
) -> tuple[np.ndarray, bool]:
    """The values of `lines`, which maps N positions to (N, lines), at the nodes of `spans` or of up to 4 times as
    many; and whether cubic interpolation of them has errors whose `excess` is at most one."""
    most = min(_REFINEMENT * spans, _MOST_SPANS)
    while True:
        values = lines(_nodes(spans))
        between = (np.arange(spans) + np.random.default_rng(spans).uniform(0.25, 0.75, spans)) / spans
        ratio = excess(_spline(values)(between) - lines(between))
        if ratio <= 1 or spans == most:
            return values, ratio <= 1 or spans == _MOST_SPANS
        spans = min(math.ceil(spans * max(1.05 * ratio**0.25, 1.15)), most)  # The error falls as h⁴.


def every_node(spans: int) -> Axis:
    """The basis of all splines, for an axis along which a function has no low rank."""
    identity = np.eye(spans + _DEGREE)
    return Axis(_nodes(spans), identity, _spline(identity).c, np.zeros(len(identity)))


def basis(values: np.ndarray, error: float) -> Axis:
    """The leading singular vectors of the lines, to that root mean square error, with the pivots of their LU
    decomposition as points (the discrete empirical interpolation method)."""
    vectors, singular, _ = np.linalg.svd(values, full_matrices=False)
    rank = max(1, np.count_nonzero(np.cumsum(singular[::-1] ** 2) > error**2 * values.size))
    rows, lower, _ = scipy.linalg.lu(vectors[:, :rank], p_indices=True)
    costs = np.log((singular[0] + error) / (singular[:rank] + error))
    return Axis(_nodes(len(values) - _DEGREE)[np.argsort(rows)[:rank]], lower[:rank], _spline(lower[rows]).c, costs)


def _nodes(spans: int) -> np.ndarray:
    """The knots, and the middles of the two end spans, so that the ends are as accurate as the rest."""
    return np.sort(np.append(np.arange(spans + 1.0), [0.5, spans - 0.5])) / spans


def _spline(values: np.ndarray) -> BSpline:
    spans = len(values) - _DEGREE
    return make_interp_spline(_nodes(spans), values, _DEGREE, np.arange(-_DEGREE, spans + _DEGREE + 1) / spans)
