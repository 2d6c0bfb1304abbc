"""The CPU twin of `reference.hashed`, and its adjoint, on NumPy arrays.

A point's taps along the last axis are consecutive rows of the table, so one vector holds them with all their features.
Levels are taken one at a time, each by one thread going backward, so that their gradients need no copies.
"""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np

from inr.kernels.cpu import BLOCK, LONGEST_TASK, aligned_zeros, geometry, loops, share
from inr.kernels.orders import Orders
from inr.runtime import lanes
from inr.runtime.compiling import inline, jit
from inr.runtime.lanes import (
    LANES,
    at,
    fma,
    load,
    load_some,
    prefetch,
    splat,
    stack_floats,
    stack_ints,
    store,
    store_some,
)
from inr.runtime.threads import in_parallel
from inr.splines.network import HASHED_FEATURES, Hashed

Array = np.ndarray
_FEATURES = HASHED_FEATURES
_TAP_LANES = np.eye(LANES // _FEATURES, dtype=np.float32).repeat(_FEATURES, axis=1)
"""For each tap, ones in its lanes."""
_for_each_tap = lanes.permutation([lane % _FEATURES for lane in range(LANES)])


def evaluate(hashed: Hashed, table: Array, points: Array, orders: Orders, bounds: Array | None = None) -> Array:
    """(N, K, width). `bounds`, (2, D), stands in for the unit cube."""
    out, forward = np.empty((len(points), len(orders), hashed.width), np.float32), _loops(hashed.degree, orders)[0]
    levels = _levels(hashed, None if bounds is None else tuple(map(tuple, bounds)))

    def work(start: int, stop: int) -> None:
        for n, level in enumerate(levels):
            forward(points[start:stop], level, table, out[start:stop], n * _FEATURES)

    in_parallel(work, len(points), min(LONGEST_TASK, share(len(points))))
    return out


def adjoint(hashed: Hashed, points: Array, orders: Orders, cotangent: Array) -> Array:
    """The gradient of `sum(cotangent * evaluate(...))` with respect to the table."""
    gradient, cotangent = aligned_zeros(sum(hashed.entries), _FEATURES), np.require(cotangent, requirements=["C", "W"])
    levels, backward = _levels(hashed, None), _loops(hashed.degree, orders)[1]

    def work(done: int, _: int) -> None:
        n = len(levels) - 1 - done  # The finest take longest.
        backward(points, levels[n], gradient, cotangent, n * _FEATURES)

    in_parallel(work, len(levels))
    return gradient


@functools.lru_cache(maxsize=64)
def _levels(hashed: Hashed, bounds: Any) -> list[tuple[Array, Array]]:
    return [(geometry(lattice, bounds), row) for lattice, row in zip(hashed.lattices, hashed.addressing)]


@functools.cache
def _loops(degree: int, orders: Orders) -> tuple[Any, Any]:
    prepare, table_of_orders = loops(degree, orders, False, 0).prepare, np.minimum(orders, degree + 1)
    count, dims = table_of_orders.shape
    taps, depth, last = degree + 1, int(table_of_orders.max()) + 1, dims - 1
    corners = np.array([(*corner, 0) for corner in itertools.product(range(taps), repeat=last)])
    per_axis, per_block, per_output = dims * BLOCK, dims * depth * taps * BLOCK, count * LANES
    lines, all_lines, used = len(corners), len(corners) * BLOCK, taps * _FEATURES

    @inline
    def spline(basis: Any, i: int, k: int, d: int, tap: int) -> float:
        return basis[((d * depth + table_of_orders[k, d]) * taps + tap) * BLOCK + i]

    @inline
    def along_last(basis: Any, i: int, k: int) -> Any:
        weights = splat(0.0)
        for tap in range(taps):
            weights = fma(load(_TAP_LANES, tap * LANES), spline(basis, i, k, last, tap), weights)
        return weights

    @inline
    def along_others(basis: Any, i: int, k: int, line: int) -> Any:
        weight = np.float32(1)
        for d in range(last):
            weight *= spline(basis, i, k, d, corners[line, d])
        return weight

    @inline
    def locate(points: Array, first: int, level: Any, table: Array, basis: Any, places: Any) -> int:
        """Fill in a block's B-splines and where their lines lie in the table, and start to fetch those."""
        size, spans, addressing = min(BLOCK, len(points) - first), stack_ints(per_axis), at(level[1], 0)
        prepare(at(points, first * dims), size, (level[0], None, None), spans, basis, None)
        for i in range(size):
            phase = 0
            for d in range(last):
                phase += spans[d * BLOCK + i] * addressing[d]
            for line in range(lines):
                own = phase
                for d in range(last):
                    own += corners[line, d] * addressing[d]
                row = ((own & 0xFFFFFFFF) * addressing[last] >> 32) + spans[last * BLOCK + i]
                places[i * lines + line] = place = (addressing[dims] + row) * _FEATURES
                prefetch(at(table, place))
                prefetch(at(table, place + used - 1))
        return size

    def forward(points: Array, level: Any, table: Array, out: Array, column: int) -> None:
        places, basis, sums = stack_ints(all_lines), stack_floats(per_block), stack_floats(per_output)
        for first in range(0, len(points), BLOCK):
            for i in range(locate(points, first, level, table, basis, places)):
                for k in range(count):
                    store(sums, k * LANES, splat(0.0))
                for line in range(lines):
                    values = load_some(table, places[i * lines + line], used)
                    for k in range(count):
                        store(sums, k * LANES, fma(values, along_others(basis, i, k, line), load(sums, k * LANES)))
                for k in range(count):
                    values = load(sums, k * LANES) * along_last(basis, i, k)
                    values += lanes.shifted(values, 8)
                    values += lanes.shifted(values, 4)
                    store_some(out, ((first + i) * count + k) * out.shape[2] + column, values, _FEATURES)

    def backward(points: Array, level: Any, gradient: Array, cotangent: Array, column: int) -> None:
        places, basis, spread = stack_ints(all_lines), stack_floats(per_block), stack_floats(per_output)
        for first in range(0, len(points), BLOCK):
            for i in range(locate(points, first, level, gradient, basis, places)):
                for k in range(count):
                    values = load_some(cotangent, ((first + i) * count + k) * cotangent.shape[2] + column, _FEATURES)
                    store(spread, k * LANES, _for_each_tap(values) * along_last(basis, i, k))
                for line in range(lines):
                    values = load_some(gradient, places[i * lines + line], used)
                    for k in range(count):
                        values = fma(load(spread, k * LANES), along_others(basis, i, k, line), values)
                    store_some(gradient, places[i * lines + line], values, used)

    variant = f"_{degree}_{dims}_{hash(orders) % 2**64:x}"
    return jit(forward, variant), jit(backward, variant)
