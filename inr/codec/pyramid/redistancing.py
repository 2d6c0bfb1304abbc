"""A shape's distances away from its surface follow from the surface, so a small file need not hold them."""

from __future__ import annotations

import itertools

import numpy as np

from inr.geometry.meshing import project
from inr.models.frame import Frame
from inr.models.spline import Spline
from inr.runtime.compiling import inline, jit
from inr.runtime.lanes import LANES, at, fma, load, smaller, store
from inr.runtime.threads import in_parallel

_KEPT, _REPLACED = 2.0, 2.6
"""In knots from the surface. The B-splines beyond the first hardly reach it."""
_BLOCK, _NODES = 8, 512
_OFFSETS = (np.indices((_BLOCK,) * 3).reshape(3, -1) - (_BLOCK - 1) / 2).astype(np.float32)
_QUARTERS = np.array(list(itertools.product((-0.25, 0.25), repeat=3)))


def redistanced(spline: Spline, coefficients: np.ndarray) -> np.ndarray:
    """The (n, n, n) cubic `coefficients` of one level of `spline`, changed so that away from its zero set it gives the
    distance to that. `spline` is on the unit cube, and is roughly a distance near its zero set."""
    size = len(coefficients)
    spans, points = size - 3, _surface_points(spline, coefficients)
    if not len(points):
        return coefficients
    # With a ring of further nodes, for the second differences.
    padded = _distances(points * spans + 2, size + 2) * np.pad(np.where(coefficients < 0, -1, 1), 1, "edge")
    distances = padded[1:-1, 1:-1, 1:-1]
    around = sum(np.roll(padded, shift, axis)[1:-1, 1:-1, 1:-1] for shift in (-1, 1) for axis in range(3))
    sharpened = 2 * distances - around / 6  # Undoes the blur of the B-splines, to second order.
    share = np.clip((np.abs(distances) - _KEPT) / (_REPLACED - _KEPT), 0, 1)
    return coefficients + share * (sharpened / spans - coefficients)


def _surface_points(spline: Spline, coefficients: np.ndarray) -> np.ndarray:
    """About half a knot apart. They are found by Newton steps, which a wall thinner than that does not escape."""
    frame, spans = Frame.unit(3, 1), len(coefficients) - 3

    def distance(points: np.ndarray) -> np.ndarray:
        return spline.level_sum(frame, points, 0)[:, 0, 0]

    def within(points: np.ndarray, knots: float) -> np.ndarray:
        return points[np.abs(distance(points)) < knots / spans]

    nodes = within(np.argwhere(np.abs(coefficients[1:-1, 1:-1, 1:-1]) < 4 / spans).copy(order="C") / spans, 1.1)
    seeds = within((nodes[:, None] + _QUARTERS / spans).reshape(-1, 3), 0.45)
    moved = project(distance, lambda points: spline.level_sum(frame, points, 1)[:, 1:, 0], seeds, 0.4 / spans, 3)
    return within(moved, 0.01)


def _distances(points: np.ndarray, size: int) -> np.ndarray:
    """From each node of a cubic lattice, at whole coordinates from zero, to the nearest of the (N, 3) `points`."""
    count, points = -(-size // _BLOCK), points.astype(np.float32)
    centres = (np.indices((count,) * 3).reshape(3, -1).T * _BLOCK + (_BLOCK - 1) / 2).astype(np.float32, order="C")
    squares = np.full((len(centres), _NODES), np.inf, np.float32)
    in_parallel(lambda start, stop: _nearest(points, centres[start:stop], squares[start:stop]), len(centres), count)
    blocks = np.sqrt(squares).reshape(count, count, count, _BLOCK, _BLOCK, _BLOCK)
    return blocks.transpose(0, 3, 1, 4, 2, 5).reshape((count * _BLOCK,) * 3)[:size, :size, :size]


@inline
def _from(points: np.ndarray, n: int, centres: np.ndarray, block: int) -> tuple[float, float, float]:
    return points[n, 0] - centres[block, 0], points[n, 1] - centres[block, 1], points[n, 2] - centres[block, 2]


@jit
def _nearest(points: np.ndarray, centres: np.ndarray, squares: np.ndarray) -> None:
    """A point is passed over if the one nearest to a block's centre is nearer to all of that block."""
    for block in range(len(centres)):
        least, a, b, c = np.float32(np.inf), np.float32(0), np.float32(0), np.float32(0)
        for n in range(len(points)):
            x, y, z = _from(points, n, centres, block)
            if x * x + y * y + z * z < least:
                least, a, b, c = x * x + y * y + z * z, x, y, z
        own = at(squares, block * _NODES)
        for n in range(len(points)):
            x, y, z = _from(points, n, centres, block)
            if x * x + y * y + z * z - least <= _BLOCK * (abs(x - a) + abs(y - b) + abs(z - c)):
                for node in range(0, _NODES, LANES):
                    u, v = load(_OFFSETS, node) - x, load(_OFFSETS, _NODES + node) - y
                    w = load(_OFFSETS, 2 * _NODES + node) - z
                    store(own, node, smaller(fma(u, u, fma(v, v, w * w)), load(own, node)))
