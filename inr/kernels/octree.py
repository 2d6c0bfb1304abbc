"""A sum of nested cubic levels in three dimensions, as an octree of dense blocks.

Where each level has twice the spans of the last, their sum in any cell is one cubic spline on the finest knots there.
A block has its 11³ coefficients for 8³ cells, so a query reads 4³ numbers however many levels and terms there are.
Blocks are numbered with the roots first, in C order. `children[block, octant]` is zero where none is finer.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from inr.runtime.compiling import inline, jit
from inr.runtime.lanes import LANES, at, fma, load, prefetch, splat, stack_floats, stack_ints, store, total
from inr.splines.basis import span_polynomials

CELLS = 8
SIDE = CELLS + 3
SIZE = 1344
"""The numbers of a block, in whole cache lines. A vector may be read past its last coefficient."""

_PLANE = SIDE * SIDE
_BATCH = 32
"""Points whose coefficients are on their way from memory at one time."""
_PLACES = 4 * _BATCH


def _polynomials() -> np.ndarray:
    """(order, kind, power, lane). A vector from a block covers two rows of four coefficients, 11 lanes apart. The kinds
    are a lane's B-spline along z; along y, for the first two rows and the last two; and the four B-splines in order."""
    splines = np.full((4, LANES), 4)
    splines[:3, :4], splines[:3, SIDE : SIDE + 4] = [range(4), [0] * 4, [2] * 4], [range(4), [1] * 4, [3] * 4]
    splines[3, :4] = range(4)
    padded = np.pad([span_polynomials(3, order) for order in range(3)], ((0, 0), (0, 0), (0, 1)))
    return np.ascontiguousarray(padded[:, :, splines].swapaxes(1, 2), np.float32)


_POLYNOMIALS = _polynomials()


@inline
def _splines(kind: int, order: int, fraction: float) -> Any:
    start = (4 * order + kind) * 4 * LANES
    value = load(_POLYNOMIALS, start + 3 * LANES)
    for power in range(2, -1, -1):
        value = fma(value, fraction, load(_POLYNOMIALS, start + power * LANES))
    return value


@inline
def _derivative(first: Any, fractions: Any, a: int, b: int, c: int) -> float:
    """Of the orders a, b and c, in knots, in the cell whose coefficients start at `first`."""
    along, near, far = stack_floats(LANES), splat(0.0), splat(0.0)
    store(along, 0, _splines(3, a, fractions[0]))
    for i in range(4):
        near = fma(load(first, i * _PLANE), along[i], near)
        far = fma(load(first, i * _PLANE + 2 * SIDE), along[i], far)
    rows = fma(near, _splines(1, b, fractions[1]), far * _splines(2, b, fractions[1]))
    return total(rows * _splines(0, c, fractions[2]))


@inline
def _locate(children: np.ndarray, shape: Any, x: float, y: float, z: float, place: Any) -> int:
    """For a point in the roots' knots: where its coefficients start. `place` gets its fractions and their scale."""
    roots, depth = shape
    scale = np.float64(1 << depth)
    i, j, k = np.int64(x * scale), np.int64(y * scale), np.int64(z * scale)
    block = ((i >> depth + 3) * roots + (j >> depth + 3)) * roots + (k >> depth + 3)
    while depth:
        child = children[block, (i >> depth + 2 & 1) * 4 + (j >> depth + 2 & 1) * 2 + (k >> depth + 2 & 1)]
        if not child:
            break
        block, depth = np.int64(child), depth - 1
    scale, i, j, k = np.float64(1 << shape[1] - depth), i >> depth, j >> depth, k >> depth
    place[0], place[1], place[2], place[3] = x * scale - i, y * scale - j, z * scale - k, scale
    return block * SIZE + (i & 7) * _PLANE + (j & 7) * SIDE + (k & 7)


@inline
def _knot(x: float, box: np.ndarray, axis: int) -> float:
    """Clamped to the box. NaN goes to its low end."""
    return min((x - box[0, axis]) * box[2, axis], box[3, axis]) if x > box[0, axis] else 0.0


@jit
def evaluate(
    blocks: np.ndarray, children: np.ndarray, box: np.ndarray, points: np.ndarray, out: np.ndarray, highest: int
) -> int:
    """`out`, (N, 1, 4 or 13), gets the value, the gradient and the Hessian. Returns how many points are not in the box.

    The rows of `box` are its corners, the roots' knots in a unit, the last knot; then the roots along an axis, the
    depth, and the gain of the values. A derivative along a clamped axis is zero.
    """
    shape, gain, outside = (np.int64(box[4, 0]), np.int64(box[4, 1])), box[4, 2], 0
    starts, places, rates = stack_ints(_BATCH), stack_floats(_PLACES), stack_floats(4)
    for begin in range(0, len(points), _BATCH):
        count = min(_BATCH, len(points) - begin)
        for n in range(count):
            point = at(points, 3 * (begin + n))
            x, y, z = _knot(point[0], box, 0), _knot(point[1], box, 1), _knot(point[2], box, 2)
            starts[n] = _locate(children, shape, x, y, z, at(places, 4 * n))
            for i in range(4):
                for offset in (0, 16, 32, 37):
                    prefetch(at(blocks, starts[n] + i * _PLANE + offset))
        for n in range(count):
            first, place, point = at(blocks, starts[n]), at(places, 4 * n), at(points, 3 * (begin + n))
            row, is_inside = at(out, (begin + n) * out.shape[1]), True
            row[0] = gain * _derivative(first, place, 0, 0, 0)
            for axis in range(3):
                is_free = (box[0, axis] <= point[axis]) & (point[axis] <= box[1, axis])
                rates[axis], is_inside = is_free * place[3] * box[2, axis], is_inside & is_free
            outside += not is_inside
            if highest:
                row[1] = gain * rates[0] * _derivative(first, place, 1, 0, 0)
                row[2] = gain * rates[1] * _derivative(first, place, 0, 1, 0)
                row[3] = gain * rates[2] * _derivative(first, place, 0, 0, 1)
            for i in range(3 * (highest > 1)):
                for j in range(3):
                    a, b, c = (i == 0) + (j == 0), (i == 1) + (j == 1), (i == 2) + (j == 2)
                    row[4 + 3 * i + j] = gain * rates[i] * rates[j] * _derivative(first, place, a, b, c)
    return outside


@jit
def sample(blocks: np.ndarray, children: np.ndarray, box: np.ndarray, axes: Any, out: np.ndarray) -> None:
    """The values, without their gain, on the tensor grid of three `axes`."""
    shape, place = (np.int64(box[4, 0]), np.int64(box[4, 1])), stack_floats(4)
    for i in range(len(axes[0])):
        for j in range(len(axes[1])):
            x, y = _knot(axes[0][i], box, 0), _knot(axes[1][j], box, 1)
            for k in range(len(axes[2])):
                start = _locate(children, shape, x, y, _knot(axes[2][k], box, 2), place)
                out[i, j, k] = _derivative(at(blocks, start), place, 0, 0, 0)


@inline
def _halve(source: Any, out: Any, step: int) -> None:
    """From seven coefficients to the eleven of the same spline on half the knots, for vectors that lie `step` apart."""
    for n in range(SIDE):
        a, b = load(source, n // 2 * step), load(source, (n // 2 + 1) * step)
        store(out, n * step, (a + 6 * b + load(source, (n // 2 + 2) * step)) * 0.125 if n % 2 else (a + b) * 0.5)


_WIDE = SIDE * SIDE * LANES
_HALVES = np.array([np.pad(np.array([1, 4, 6, 4, 1]) / 8, (2 * n, 24))[3 : 3 + LANES] for n in range(7)], np.float32)
"""What each of seven coefficients gives to the eleven finer ones."""


@jit
def fill(blocks: np.ndarray, first: int, parents: np.ndarray, cells: np.ndarray, level: Any) -> None:
    """Make the blocks from `first` on, which lie at `cells`: a part of their parents, if any, plus a level."""
    places, starts, coefficients, weights = level
    wide, other, factors = stack_floats(_WIDE), stack_floats(_WIDE), stack_floats(48)
    for n in range(len(cells)):
        for row in range(_PLANE):
            store(wide, row * LANES, splat(0.0))
        if len(parents):
            corner = (cells[n, 0] & 1) * _PLANE + (cells[n, 1] & 1) * SIDE + (cells[n, 2] & 1)
            source = at(blocks, parents[n] * SIZE + 4 * corner)
            for i in range(7):
                for j in range(7):
                    line = splat(0.0)
                    for k in range(7):
                        line = fma(load(_HALVES, k * LANES), source[i * _PLANE + j * SIDE + k], line)
                    store(wide, (i * SIDE + j) * LANES, line)
                _halve(at(wide, i * SIDE * LANES), at(other, i * SIDE * LANES), LANES)
            for j in range(SIDE):
                _halve(at(other, j * LANES), at(wide, j * LANES), SIDE * LANES)
        x, y, z = CELLS * cells[n, 0], CELLS * cells[n, 1], CELLS * cells[n, 2]
        for i in range(SIDE):
            for j in range(SIDE * _starts_patch(places, 0, x, i)):
                for k in range(SIDE * _starts_patch(places, 1, y, j)):
                    if _starts_patch(places, 2, z, k):
                        patch = places[0, x + i, 0] + places[1, y + j, 0] + places[2, z + k, 0]
                        for term in range(starts[patch], starts[patch + 1]):
                            rows = _gather(places[0], x, i, coefficients, term, at(factors, 0))
                            columns = _gather(places[1], y, j, coefficients, term, at(factors, LANES))
                            _gather(places[2], z, k, coefficients, term, at(factors, 2 * LANES))
                            line = load(factors, 2 * LANES) * weights[0, term]
                            for a in range(i, rows):
                                for b in range(j, columns):
                                    height, row = factors[a] * factors[LANES + b], (a * SIDE + b) * LANES
                                    store(wide, row, fma(line, height, load(wide, row)))
        for row in range(_PLANE):
            store(blocks, (first + n) * SIZE + row * SIDE, load(wide, row * LANES))


@inline
def _starts_patch(places: np.ndarray, axis: int, origin: int, i: int) -> bool:
    """Whether the i-th coefficient of a block along an axis is its first of some patch."""
    return origin + i < places.shape[1] and (i == 0 or places[axis, origin + i, 0] != places[axis, origin + i - 1, 0])


@inline
def _gather(places: np.ndarray, origin: int, i: int, coefficients: np.ndarray, term: int, out: Any) -> int:
    """A term's factor on a block, in which its patch starts at `i`. Returns where it ends."""
    store(out, 0, splat(0.0))
    patch = places[origin + i, 0]
    while i < SIDE and origin + i < len(places) and places[origin + i, 0] == patch:
        out[i] = coefficients[places[origin + i, 1], term]
        i += 1
    return i
