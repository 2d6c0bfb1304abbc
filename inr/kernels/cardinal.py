"""The natural cubic spline with a knot at each sample: its B-spline coefficients, and its derivatives at points.

    u(x) = Σ over m of c[m_1, ..., m_D] · Π over d of B(x_d - m_d),      m_d from -1 to N_d

The coefficients lie in cells of 2^shift spans a side, each with all that its spans use, (spans + 3, ..., C).
`addresses` has an entry for each cell in C order: 0 if it is absent; its address; or that plus `CONSTANT` if it is
C numbers alone. An axis of one sample has one coefficient, and 3 C finite numbers must follow the last cell.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from inr.runtime.compiling import inline, jit
from inr.runtime.lanes import add_four, at, pointer_to, prefetch

Array = np.ndarray
Ints = tuple[int, ...]
Weights = tuple[float, float, float, float]

CONSTANT = 1
_ZEROS = 0.0, 0.0, 0.0, 0.0
_LINES = 8
"""Fewer consecutive numbers than this are not worth a vector loop."""
_AHEAD = 8
"""Points whose coefficients are on their way from memory while one is evaluated."""
_PIVOTS = np.zeros(32)
"""Of the tridiagonal system (1, 4, 1), inverted. They converge to 2 - √3."""
for _n in range(1, len(_PIVOTS)):
    _PIVOTS[_n] = 1 / (4 - _PIVOTS[_n - 1])


def solve_along(values: Array, axis: int) -> None:
    """Turn C-contiguous samples into coefficients along one axis, in place. The two at the ends equal their samples."""
    _solve(_three_axes(values, axis), _PIVOTS.astype(values.dtype))


def filter_along(values: Array, axis: int, taps: Array, weights: Array) -> Array:
    """out[..., n, ...] = Σ over t of `weights[n, t] * values[..., taps[n, t], ...]`"""
    out = np.empty((*values.shape[:axis], len(taps), *values.shape[axis + 1 :]), values.dtype)
    source = _three_axes(np.ascontiguousarray(values), axis)
    _filter(source, np.ascontiguousarray(taps), np.ascontiguousarray(weights, values.dtype), _three_axes(out, axis))
    return out


def _three_axes(array: Array, axis: int) -> Array:
    return array.reshape(math.prod(array.shape[:axis]), array.shape[axis], -1)


@inline
def _solve_lines(first: Any, length: int, step: int, lines: int, gap: int, pivots: Array) -> None:
    """Thomas's algorithm for c[n - 1] + 4 c[n] + c[n + 1] = 6 s[n], on several lines that lie `gap` apart."""
    for n in range(1, length - 1):
        pivot, row, before = pivots[min(n, len(pivots) - 1)], at(first, n * step), at(first, (n - 1) * step)
        for i in range(lines):
            row[i * gap] = (np.float32(6) * row[i * gap] - before[i * gap]) * pivot
    for n in range(length - 2, 0, -1):
        pivot, row, after = pivots[min(n, len(pivots) - 1)], at(first, n * step), at(first, (n + 1) * step)
        for i in range(lines):
            row[i * gap] -= pivot * after[i * gap]


@jit
def _solve(values: Array, pivots: Array) -> None:
    outers, length, inner = values.shape
    if inner >= _LINES:
        for o in range(outers):
            _solve_lines(at(values, o * length * inner), length, inner, inner, 1, pivots)
        return
    for o in range(0, outers, _LINES):
        for i in range(inner):
            first = at(values, o * length * inner + i)
            _solve_lines(first, length, inner, min(_LINES, outers - o), length * inner, pivots)


@jit
def _filter(values: Array, taps: Array, weights: Array, out: Array) -> None:
    (outers, length, inner), count = values.shape, taps.shape[1]
    for o in range(outers):
        source = at(values, o * length * inner)
        for n in range(len(taps)):
            row, tap, weight = at(out, (o * len(taps) + n) * inner), at(taps, n * count), at(weights, n * count)
            if inner < _LINES:
                for i in range(inner):
                    total = weight[0] * source[tap[0] * inner + i]
                    for t in range(1, count):
                        total += weight[t] * source[tap[t] * inner + i]
                    row[i] = total
                continue
            for t in range(count):
                line, factor = at(source, tap[t] * inner), weight[t]
                for i in range(inner):
                    row[i] = row[i] + factor * line[i] if t else factor * line[i]


@inline
def _span(x: float, last: int) -> tuple[int, float]:
    """The span of a coordinate that is clamped to [0, last], and its fraction of that span."""
    clamped = min(np.float64(x), np.float64(last)) if x > 0 else 0.0
    span: Any = min(np.int64(clamped), max(last - 1, 0))
    return span, clamped - span


@inline
def _locate(points: Array, n: int, lasts: Ints, cells: Ints, shift: int, strides: Ints) -> tuple[int, int]:
    """A point's cell, and the place in it of the point's first coefficient."""
    cell = place = 0
    for d in range(len(lasts)):
        span = _span(points[n, d], lasts[d])[0]
        cell = cell * cells[d] + (span >> shift)
        place += (span & (1 << shift) - 1) * strides[d]
    return cell, place


@inline
def _weights(x: float, last: int, order: int) -> Weights:
    """The four B-splines of a coordinate's span, or their derivatives, which are zero outside [0, last]."""
    f = _span(x, last)[1]
    g = 1 - f
    if last == 0:
        return np.float64(order == 0), 0.0, 0.0, 0.0
    if order == 0:
        return g * g * g * (1 / 6), 2 / 3 - f * f * (1 - 0.5 * f), 2 / 3 - g * g * (1 - 0.5 * g), f * f * f * (1 / 6)
    if not 0 <= x <= last:
        return _ZEROS
    if order == 1:
        return -0.5 * g * g, f * (1.5 * f - 2), g * (2 - 1.5 * g), 0.5 * f * f
    return g, 3 * f - 2, 3 * g - 2, f


@inline
def _contract(first: Any, w: tuple[Weights, ...], strides: Ints) -> Weights:
    """Four numbers from `first` on, summed over all axes but the last. `w` has those axes' weights, from the last."""
    last = len(strides) - 1
    sums = add_four(_ZEROS, first, 1.0) if last == 0 else _ZEROS
    for i in range(4 if last > 2 else min(last, 1)):
        for j in range(4 if last > 1 else 1):
            corner = at(first, i * strides[0] + j * strides[max(last - 2, 0)])
            weight = (w[2][i] if last > 2 else 1.0) * (w[1][j] if last > 1 else 1.0)
            for row in range(4):
                sums = add_four(sums, at(corner, row * strides[max(last - 1, 0)]), weight * w[0][row])
    return sums


@inline
def _fetch(first: Any, strides: Ints) -> None:
    """Prefetch the rows of a point's last three axes."""
    last = len(strides) - 1
    for j in range(4 if last > 1 else 1):
        for row in range(4 if last else 1):
            start = at(first, j * strides[max(last - 2, 0)] + row * strides[max(last - 1, 0)])
            prefetch(start)
            prefetch(at(start, 4 * strides[last] - 1))


@inline
def _axis_weights(query: Any, from_last: int) -> Weights:
    points, n, lasts, orders, k = query
    d = max(len(lasts) - 1 - from_last, 0)
    return _weights(points[n, d], lasts[d], orders[k, d])


@jit
def evaluate(
    points: Array,
    addresses: Array,
    like: Array,
    lasts: Ints,
    cells: Ints,
    shift: int,
    strides: Ints,
    orders: Array,
    offset: Array,
    scale: Array,
    out: Array,
    absent: Array,
    scratch: Array,
) -> int:
    """`out`, (N, K, C), gets the derivatives `orders` of `offset + scale * u`; the first of them is the value.

    `like` has the coefficients' type, and `lasts` is each axis's last index. A point whose cell is absent is listed in
    `absent`, (N, 2), with that cell. Returns how many are. `scratch` has room for 4 C numbers.
    """
    count, channels = 0, len(scale)
    row, offsets, scales = at(scratch, 0), at(offset, 0), at(scale, 0)
    for n in range(len(points)):
        cell, place = _locate(points, min(n + _AHEAD, len(points) - 1), lasts, cells, shift, strides)
        if addresses[cell] and not addresses[cell] & CONSTANT:
            _fetch(at(pointer_to(addresses[cell], like), place), strides)
        cell, place = _locate(points, n, lasts, cells, shift, strides)
        first = pointer_to(addresses[cell] & ~CONSTANT, like)
        result = at(out, n * len(orders) * channels)
        if addresses[cell] == 0:
            absent[count, 0] = n
            absent[count, 1] = cell
            count += 1
        elif addresses[cell] & CONSTANT:
            for k in range(len(orders)):
                for i in range(channels):
                    result[k * channels + i] = 0.0 if k else offsets[i] + scales[i] * first[i]
        else:
            for k in range(len(orders)):
                query = points, n, lasts, orders, k
                w = _axis_weights(query, 1), _axis_weights(query, 2), _axis_weights(query, 3)
                # The four taps of the last axis, with their channels, are 4 C consecutive numbers.
                for i in range(0, 4 * channels, 4):
                    row[i], row[i + 1], row[i + 2], row[i + 3] = _contract(at(first, place + i), w, strides)
                a, b, c, d = _axis_weights(query, 0)
                for i in range(channels):
                    value = a * row[i] + b * row[channels + i]
                    value += c * row[2 * channels + i] + d * row[3 * channels + i]
                    result[k * channels + i] = (0.0 if k else offsets[i]) + scales[i] * value
    return count
