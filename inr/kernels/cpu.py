"""The fused CPU twin of `reference.evaluate`, and its adjoint, on NumPy arrays.

Lanes run over terms. A kernel is compiled for one degree and one tuple of derivative orders, so that its short loops
unroll and a point's factors stay in registers.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from inr.kernels.compiling import inline, jit
from inr.kernels.lanes import (
    LANES,
    first_lanes,
    fma,
    load,
    load_some,
    splat,
    stack_floats,
    stack_ints,
    store,
    store_some,
    total,
)
from inr.kernels.orders import Orders
from inr.kernels.threads import in_parallel, thread_count
from inr.splines.basis import span_polynomials
from inr.splines.lattice import Lattice

Array = np.ndarray
_GRAIN = 8192
_NO_WEIGHTS = np.zeros((0, 0), np.float32)


@functools.cache
def _kernels(degree: int, orders: Orders) -> tuple[Any, Any]:
    table = np.array(orders)
    outputs, dims = len(orders), len(orders[0])
    depth, taps = int(table.max()) + 1, degree + 1
    polynomials = np.zeros((depth, taps, LANES), np.float32)
    polynomials[:, :, :taps] = [span_polynomials(degree, order) for order in range(depth)]
    per_order, per_axis = dims * depth * LANES, dims * 4

    @inline
    def locate(points: Array, n: int, geometry: Array, places: Array, basis: Any, cell: Any) -> int:
        """Fill `basis` with each axis's B-splines, a tap in each lane, and `cell` with its first row, first and last
        patch, and the number of taps in the first patch. Returns a bit for each axis that straddles two patches."""
        straddled = 0
        for d in range(dims):
            x, low, high, scale = np.float64(points[n, d]), geometry[d, 0], geometry[d, 1], geometry[d, 2]
            clamped = high if x > high else low if x < low else x
            t = (clamped - low) * scale + geometry[d, 3]
            first = int(min(t, geometry[d, 4])) if t > 0 else 0  # NaN takes span 0 and spreads through the weights.
            gain = 1.0
            for order in range(depth):
                weights = load(polynomials, (order * taps + degree) * LANES)
                for power in range(degree - 1, -1, -1):
                    weights = fma(weights, t - first, load(polynomials, (order * taps + power) * LANES))
                store(basis, (d * depth + order) * LANES, weights * gain if order else weights)
                gain *= scale if clamped == x else 0.0
            cell[4 * d] = places[d, first, 1]
            cell[4 * d + 1] = places[d, first, 0]
            cell[4 * d + 2] = places[d, first + degree, 0]
            if cell[4 * d + 1] != cell[4 * d + 2]:
                straddled |= 1 << d
                cell[4 * d + 3] = degree - places[d, first + degree, 1] + places[d, 0, 1]
        return straddled

    @inline
    def patch_at(corner: int, cell: Any) -> int:
        patch = 0
        for d in range(dims):
            patch += cell[4 * d + 2] if corner >> d & 1 else cell[4 * d + 1]
        return patch

    @inline
    def restrict(corner: int, straddled: int, places: Array, basis: Any, cell: Any, own: Any, rows: Any) -> None:
        """The B-splines of one of the patches that a point touches, and their rows. Other patches' taps weigh zero."""
        for d in range(dims):
            split = cell[4 * d + 3] if straddled >> d & 1 else taps
            second = corner >> d & 1
            mask = 1.0 - first_lanes(split) if second else first_lanes(split)
            for order in range(depth):
                store(own, (d * depth + order) * LANES, load(basis, (d * depth + order) * LANES) * mask)
            for j in range(taps):
                rows[d * taps + j] = cell[4 * d] + j if j < split else places[d, 0, 1] + j - split

    @inline
    def fill_factors(coefficients: Array, term: int, count: int, own: Any, rows: Any, factors: Any) -> None:
        for d in range(dims):
            for order in range(depth):
                factor = splat(0.0)
                for j in range(taps):
                    row = load_some(coefficients, rows[d * taps + j] * coefficients.shape[1] + term, count)
                    factor = fma(row, own[(d * depth + order) * LANES + j], factor)
                store(factors, (d * depth + order) * LANES, factor)

    @inline
    def product(factors: Any, k: int, without: int) -> Any:
        result = splat(1.0)
        for d in range(dims):
            if d != without:
                result *= load(factors, (d * depth + table[k, d]) * LANES)
        return result

    all_taps = dims * taps

    def forward(
        points: Array,
        geometry: Array,
        places: Array,
        starts: Array,
        coefficients: Array,
        weights: Array,
        sums: Array,
        out: Array,
    ) -> None:
        basis, own, factors = stack_floats(per_order), stack_floats(per_order), stack_floats(per_order)
        cell, rows = stack_ints(per_axis), stack_ints(all_taps)
        channels, terms = len(weights), coefficients.shape[1]
        for n in range(len(points)):
            straddled = locate(points, n, geometry, places, basis, cell)
            corner, touched = 0, False
            while True:
                patch = patch_at(corner, cell)
                term, stop = starts[patch], starts[patch + 1]
                if term < stop:
                    touched = True
                    restrict(corner, straddled, places, basis, cell, own, rows)
                while term < stop:
                    fill_factors(coefficients, term, stop - term, own, rows, factors)
                    for k in range(outputs):
                        value = product(factors, k, -1)
                        if channels == 0:
                            store_some(out, (n * outputs + k) * terms + term, value, stop - term)
                        for c in range(channels):
                            weight, slot = load_some(weights, c * terms + term, stop - term), (c * outputs + k) * LANES
                            store(sums, slot, fma(value, weight, load(sums, slot)))
                    term += LANES
                corner = (corner - straddled) & straddled
                if corner == 0:
                    break
            for c in range(channels if touched else 0):
                for k in range(outputs):
                    out[n, k, c] += total(load(sums, (c * outputs + k) * LANES))
                    store(sums, (c * outputs + k) * LANES, splat(0.0))

    @inline
    def add_to(array: Array, index: int, value: Any, count: int) -> None:
        store_some(array, index, load_some(array, index, count) + value, count)

    def backward(
        points: Array,
        geometry: Array,
        places: Array,
        starts: Array,
        coefficients: Array,
        weights: Array,
        cotangent: Array,
        to_coefficients: Array,
        to_weights: Array,
    ) -> None:
        basis, own, factors = stack_floats(per_order), stack_floats(per_order), stack_floats(per_order)
        to_factors, cell, rows = stack_floats(per_order), stack_ints(per_axis), stack_ints(all_taps)
        channels, terms = len(weights), coefficients.shape[1]
        for n in range(len(points)):
            straddled = locate(points, n, geometry, places, basis, cell)
            corner = 0
            while True:
                patch = patch_at(corner, cell)
                term, stop = starts[patch], starts[patch + 1]
                if term < stop:
                    restrict(corner, straddled, places, basis, cell, own, rows)
                while term < stop:
                    count = stop - term
                    fill_factors(coefficients, term, count, own, rows, factors)
                    for slot in range(dims * depth):
                        store(to_factors, slot * LANES, splat(0.0))
                    for k in range(outputs):
                        pull = splat(0.0) if channels else load_some(cotangent, (n * outputs + k) * terms + term, count)
                        value = product(factors, k, -1)
                        for c in range(channels):
                            pull = fma(load_some(weights, c * terms + term, count), cotangent[n, k, c], pull)
                            add_to(to_weights, c * terms + term, value * cotangent[n, k, c], count)
                        for d in range(dims):
                            slot = (d * depth + table[k, d]) * LANES
                            store(to_factors, slot, fma(pull, product(factors, k, d), load(to_factors, slot)))
                    for d in range(dims):
                        for j in range(taps):
                            change = splat(0.0)
                            for slot in range(d * depth, (d + 1) * depth):
                                change = fma(load(to_factors, slot * LANES), own[slot * LANES + j], change)
                            add_to(to_coefficients, rows[d * taps + j] * terms + term, change, count)
                    term += LANES
                corner = (corner - straddled) & straddled
                if corner == 0:
                    break

    variant = f"_{degree}_{dims}_{hash(orders) % 2**64:x}"
    return jit(forward, variant), jit(backward, variant)


def _geometry(lattice: Lattice, bounds: Array | None) -> Array:
    """For each axis: where to clamp, the map from there to knots, and the last span."""
    low, high = (np.zeros(lattice.dims), np.ones(lattice.dims)) if bounds is None else bounds
    scale = np.array(lattice.scale) / np.where(high > low, high - low, np.inf)
    return np.stack([low, high, scale, lattice.shift, np.array(lattice.spans) - 1.0], axis=1)


def aligned_zeros(*shape: int) -> Array:
    """float32 zeros that start on a cache line, so that no vector of lanes straddles two."""
    size = int(np.prod(shape))
    memory = np.zeros(size + LANES, np.float32)
    skip = -memory.ctypes.data // 4 % LANES
    return memory[skip : skip + size].reshape(shape)


def evaluate(
    lattice: Lattice,
    starts: Array,
    coefficients: Array,
    weights: Array | None,
    points: Array,
    orders: Orders,
    bounds: Array | None = None,
    out: Array | None = None,
) -> Array:
    """`reference.evaluate` for C-contiguous float32 factors. `bounds`, (2, D), stands in for the unit cube, and the
    result is added to `out` if that is given."""
    forward = _kernels(lattice.degree, orders)[0]
    geometry, mixing = _geometry(lattice, bounds), _NO_WEIGHTS if weights is None else weights
    if out is None:
        blank = np.empty if weights is None and lattice.is_global else np.zeros
        out = blank((len(points), len(orders), coefficients.shape[1] if weights is None else len(weights)), np.float32)

    def work(start: int, stop: int) -> None:
        sums = aligned_zeros(len(mixing) * len(orders) * LANES)
        forward(points[start:stop], geometry, lattice.places, starts, coefficients, mixing, sums, out[start:stop])

    in_parallel(work, len(points), max(_GRAIN // 4, min(8 * _GRAIN, -(-len(points) // (2 * thread_count())))))
    return out


def adjoint(
    lattice: Lattice,
    starts: Array,
    coefficients: Array,
    weights: Array | None,
    points: Array,
    orders: Orders,
    cotangent: Array,
) -> tuple[Array, Array]:
    """The gradients of `sum(cotangent * evaluate(...))` with respect to the coefficients and the weights."""
    backward = _kernels(lattice.degree, orders)[1]
    geometry, mixing = _geometry(lattice, None), _NO_WEIGHTS if weights is None else weights
    # Each piece sums into its own copy, and the copies are added in order: the result does not depend on timing.
    grain = max(_GRAIN // 4, -(-len(points) // thread_count()))
    parts = [
        (aligned_zeros(*coefficients.shape), aligned_zeros(*mixing.shape)) for _ in range(0, len(points) or 1, grain)
    ]

    def work(start: int, stop: int) -> None:
        piece, part = slice(start, stop), parts[start // grain]
        backward(points[piece], geometry, lattice.places, starts, coefficients, mixing, cotangent[piece], *part)

    in_parallel(work, len(points), grain)
    to_coefficients, to_weights = parts[0]
    for more_coefficients, more_weights in parts[1:]:
        to_coefficients += more_coefficients
        to_weights += more_weights
    return to_coefficients, to_weights
