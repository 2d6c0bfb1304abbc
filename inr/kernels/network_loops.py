"""The compiled loops behind `cpu_network`.

A tile of points goes through all levels and layers while it is in the cache. It has a row for each derivative of each
point, and that row holds the results of all steps side by side. Going backward, a second tile holds their cotangents.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from llvmlite.binding import get_host_cpu_features

from inr.kernels.cpu import BLOCK, loops
from inr.kernels.orders import Orders
from inr.runtime import lanes
from inr.runtime.compiling import inline, jit, routine
from inr.runtime.lanes import LANES, at, fma, larger, load, smaller, splat, stack_floats, stack_ints, store, total
from inr.splines.network import ACTIVATIONS

Array = np.ndarray
Pointer = Any

LEVEL, LINEAR, ACTIVATION, ADDEND, RESULT = range(5)
"""A step is (kind, source, inputs, target, outputs, a, b): two ranges of a row, and two further numbers.
For a level, its source is its number and a is where its coefficients start. For a linear map, a and b are where its
matrix and the transpose start. An activation has its number as a. The addend's source and the result's target are
columns of their own arrays."""
ROWS = 8
"""The rows of a matrix product are rounded up to a multiple of this."""
_NARROW = 4
"""Up to so many outputs, dot products beat a matrix product that leaves most lanes idle."""
_FOUR_VECTORS = 4 * LANES
_HAS_32_VECTORS = bool(get_host_cpu_features().get("avx512f"))

_, _SILU, _RELU, _SIGMOID, _TANH, _SOFTPLUS, _ELU, _GELU, _ = range(len(ACTIVATIONS))
"""Their numbers, which the file format fixes."""
_LN2, _LOG2_E = math.log(2), 1 / math.log(2)
_LARGEST = 40.0
"""Exponents are clamped to this size, so that no product of two results is infinite or denormal."""
_WHOLE = 1.5 * 2**23
"""Adding this rounds a float32 to a whole number."""
_EXP = tuple(1 / math.factorial(n) for n in range(6, 0, -1))
_ATANH = tuple(2 / n for n in range(13, 0, -2))
_ERFC = 1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592
_ERFC_SCALE = 0.3275911 / math.sqrt(2)
"""Abramowitz and Stegun, 7.1.26."""
_GELU_LINEAR = 2 * math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715 * _GELU_LINEAR
_DENSITY = 1 / math.sqrt(2 * math.pi)


@inline
def _polynomial(x: Any, coefficients: tuple[float, ...]) -> Any:
    """The highest power comes first."""
    value = splat(coefficients[0])
    for n in range(1, len(coefficients)):
        value = fma(value, x, coefficients[n])
    return value


@inline
def _exp(x: Any) -> tuple[Any, Any]:
    """e^x and e^x - 1, from e^x = 2^k e^r with |r| <= ln(2) / 2."""
    x = smaller(_LARGEST, larger(-_LARGEST, x))
    k = fma(x, _LOG2_E, _WHOLE) - _WHOLE
    r, power = fma(k, -_LN2, x), lanes.power_of_two(k)
    series = r * _polynomial(r, _EXP)
    return fma(power, series, power), fma(power, series, power - 1)


@inline
def _sigmoid(x: Any) -> tuple[Any, Any, Any]:
    s = (x > -_LARGEST) / (1 + _exp(0 - x)[0])
    first = s - s * s
    return s, first, first * fma(s, -2, 1)


@inline
def _gated(x: Any, gate: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
    """x g(x)"""
    return x * gate[0], fma(x, gate[1], gate[0]), fma(x, gate[2], 2 * gate[1])


@inline
def _activated(kind: int, parameter: float, x: Any) -> tuple[Any, Any, Any]:
    """f(x), f'(x) and f''(x), to about 1e-7, for `ACTIVATIONS[kind]`, which is not the identity."""
    if kind == _RELU:
        gain = fma(x > 0, 1 - parameter, parameter)
        return x * gain, gain, splat(0.0)
    if kind == _SILU:
        return _gated(x, _sigmoid(x))
    if kind == _SIGMOID:
        return _sigmoid(x)
    if kind == _TANH:
        excess = _exp(2 * x)[1]
        t = excess / (excess + 2)
        return t, 1 - t * t, -2 * t * (1 - t * t)
    if kind == _SOFTPLUS:  # ln(1 + e) = 2 atanh(e / (e + 2))
        (s, first, _), e = _sigmoid(parameter * x), _exp(0 - abs(parameter * x))[0]
        t = e / (e + 2)
        return fma(t, _polynomial(t * t, _ATANH), larger(0, parameter * x)) / parameter, s, parameter * first
    if kind == _ELU:
        e, excess = _exp(smaller(0, x))
        decay = parameter * e * (1 - (x > 0))
        return fma(parameter, excess, larger(0, x)), decay + (x > 0), decay
    if kind == _GELU:
        t, bell = 1 / fma(abs(x), _ERFC_SCALE, 1), _exp(-0.5 * x * x)[0]
        tail = 0.5 * t * _polynomial(t, _ERFC) * bell
        return _gated(x, (0.5 + lanes.with_sign(0.5 - tail, x), _DENSITY * bell, -_DENSITY * x * bell))
    s, first, second = _sigmoid(x * fma(x * x, _GELU_CUBIC, _GELU_LINEAR))
    inner = fma(x * x, 3 * _GELU_CUBIC, _GELU_LINEAR)
    return _gated(x, (s, first * inner, fma(second, inner * inner, first * x * (6 * _GELU_CUBIC))))


def _strip(rows: int, vectors: int) -> Any:
    """`_multiply` for so many vectors of columns. The sums of so many rows stay in registers."""
    size = rows * vectors * LANES

    @inline
    def multiply(a: Any, b: Any, c: Any, height: int, depth: int, column: int) -> None:
        sums = stack_floats(size)
        for row in range(0, height, rows):
            first, out = at(a[0], row * a[1]), at(c[0], row * c[1] + column)
            for n in range(rows * vectors):
                store(sums, n * LANES, load(out, n // vectors * c[1] + n % vectors * LANES))
            for k in range(depth):
                for i in range(rows):
                    for j in range(vectors):
                        slot, right = (i * vectors + j) * LANES, load(b[0], k * b[1] + column + j * LANES)
                        store(sums, slot, fma(right, first[i * a[1] + k * a[2]], load(sums, slot)))
            for n in range(rows * vectors):
                store(out, n // vectors * c[1] + n % vectors * LANES, load(sums, n * LANES))

    return multiply


_four_vectors, _two_vectors, _one_vector = _strip(4, 4), _strip(ROWS, 2), _strip(ROWS if _HAS_32_VECTORS else 4, 1)


@routine
def _multiply(a: Any, b: Any, c: Any, height: int, depth: int, width: int) -> None:
    """c += a @ b, in whole vectors. Each is a pointer and the step between rows; `a` also has that between columns."""
    column = 0
    while column < width:
        if _HAS_32_VECTORS and width - column > 3 * LANES:
            _four_vectors(a, b, c, height, depth, column)
            column += 4 * LANES
        elif _HAS_32_VECTORS and width - column > LANES:
            _two_vectors(a, b, c, height, depth, column)
            column += 2 * LANES
        else:
            _one_vector(a, b, c, height, depth, column)
            column += LANES


@routine
def _add_dot_products(a: Any, b: Any, c: Any, height: int, depth: int, width: int) -> None:
    """c += a @ b.T, where rows end in zeros up to a whole vector."""
    for j in range(width):
        for row in range(0, height, 4):
            sums = stack_floats(_FOUR_VECTORS)
            for i in range(4):
                store(sums, i * LANES, splat(0.0))
            for k in range(0, depth, LANES):
                for i in range(4):
                    left = load(a[0], (row + i) * a[1] + k)
                    store(sums, i * LANES, fma(left, load(b[0], j * b[1] + k), load(sums, i * LANES)))
            for i in range(4):
                c[0][(row + i) * c[1] + j] += total(load(sums, i * LANES))


@routine
def _add_rows(source: Any, target: Any, height: int, width: int) -> None:
    whole = width - width % LANES
    for row in range(height if whole else 0):
        for j in range(0, whole, LANES):
            place = row * target[1] + j
            store(target[0], place, load(target[0], place) + load(source[0], row * source[1] + j))
    for j in range(whole, width):  # Not with masks, as a load would wait for the store before it.
        for row in range(height):
            target[0][row * target[1] + j] += source[0][row * source[1] + j]


@inline
def _copy_rows(source: Any, target: Any, height: int, width: int) -> None:
    for row in range(height):
        for j in range(0, width, LANES):
            store(target[0], row * target[1] + j, load(source[0], row * source[1] + j))


@inline
def _whole(count: int) -> int:
    return (count + LANES - 1) // LANES * LANES


@functools.cache
def network_loops(degree: int, orders: Orders) -> tuple[Any, Any]:
    """The forward and the backward loop. With an activation, `orders` are `up_to` 2, and going backward 1."""
    prepare, enter, fill_factors, product, pull_back, scatter = loops(degree, orders, False, 0)[2:]
    count, dims = np.shape(orders)
    depth = min(int(np.max(orders)), degree + 1) + 1
    per_axis, all_taps, per_factor = dims * BLOCK, dims * (degree + 1), dims * depth * LANES
    per_visit, per_block = all_taps * depth, all_taps * depth * BLOCK
    # For a second derivative, the rows of the two first derivatives whose product enters the chain rule.
    pairs = np.array([[*(1 + np.repeat(range(dims), order)), 0, 0][:2] for order in orders])

    @inline
    def through_level(points: Any, size: int, level: Any, coefficients: Any, terms: int, tile: Any, to: Any) -> None:
        """Write the terms' products into the tile. `to` is None, or their cotangents and the coefficients' gradient."""
        spans, basis, factors = stack_ints(per_axis), stack_floats(per_block), stack_floats(per_factor)
        own, rows, to_factors = stack_floats(per_visit), stack_ints(all_taps), stack_floats(per_factor)
        for i in range(prepare(points, size, level, spans, basis, None)):
            enter(i, level, terms, spans, basis, own, rows)
            term = 0
            while term < terms:
                place = i * count * tile[1] + term
                fill_factors(coefficients, term, terms - term, own, rows, factors)
                for k in range(count):
                    store(tile[0], place + k * tile[1], product(factors, k, -1))
                if to is not None:
                    pull_back(factors, at(to[0], place), tile[1], (own, 0, 0), (own, 0), terms - term, to_factors)
                    scatter(to_factors, own, rows, term, terms - term, to[1])
                term += LANES

    @inline
    def activate(kind: int, parameter: float, tile: Any, step: Any, size: int, to: Any) -> None:
        """Fill an activation's target. `to` is None, or the tile of cotangents, in which it fills the source."""
        (rows, stride), (_, source, inputs, target, _, _, _) = tile, step
        for j in range(0, inputs, LANES):
            for i in range(size):
                x, y = i * count * stride + source + j, i * count * stride + target + j
                value, first, second = _activated(kind, parameter, load(rows, x))
                store(rows, y, value)
                for k in range(1, count):
                    value = first * load(rows, x + k * stride)
                    if k > dims:
                        left, right = load(rows, x + pairs[k, 0] * stride), load(rows, x + pairs[k, 1] * stride)
                        value = fma(second * left, right, value)
                    store(rows, y + k * stride, value)
                if to is not None:
                    to_value = first * load(to, y)
                    for k in range(1, count):
                        to_value = fma(second * load(rows, x + k * stride), load(to, y + k * stride), to_value)
                        store(to, x + k * stride, first * load(to, y + k * stride))
                    store(to, x, to_value)

    @inline
    def through_activation(parameter: float, tile: Any, step: Any, size: int, to: Any) -> None:
        """The two usual kinds each get a loop without branches."""
        if step[5] == _RELU:
            activate(np.int64(_RELU), parameter, tile, step, size, to)
        elif step[5] == _SILU:
            activate(np.int64(_SILU), parameter, tile, step, size, to)
        else:
            activate(step[5], parameter, tile, step, size, to)

    @inline
    def fill_tile(points: Any, size: int, program: Any, numbers: Any, addend: Any, tile: Pointer, out: Any) -> None:
        (steps, arguments, geometry, places, starts, stride, summed, _), (parameters, packed) = program, numbers
        height = size * count
        for row in range(height):
            for j in range(0, summed, LANES):
                store(tile, row * stride + j, splat(0.0) if row % count else load(packed, j))
        for n in range(len(steps)):
            kind, source, inputs, target, outputs, a, b = steps[n]
            x, y = (at(tile, source), stride), (at(tile, target), stride)
            if kind == LEVEL:
                level = geometry[source], places[source], starts[source]
                through_level(points, size, level, at(parameters, a), outputs, y, None)
            elif kind == LINEAR and outputs <= _NARROW:
                _add_dot_products(x, (at(packed, a), _whole(inputs)), y, height, inputs, outputs)
            elif kind == LINEAR:
                _multiply((x[0], stride, np.int64(1)), (at(packed, b), _whole(outputs)), y, height, inputs, outputs)
            elif kind == ACTIVATION:
                through_activation(arguments[n], (tile, stride), steps[n], size, None)
            elif kind == ADDEND:
                _add_rows((at(addend[0], source), addend[1]), y, height, inputs)
            elif out[1]:
                _add_rows(x, (at(out[0], target), out[1]), height, inputs)

    @inline
    def rows_from(array: Array, point: int) -> tuple[Pointer, int]:
        return at(array, point * count * array.shape[2]), array.shape[2]

    def forward(points: Array, program: Any, numbers: Any, addend: Array, tile: Array, kept: Array, out: Array) -> None:
        """Adds to `out`. `kept`, if it has columns, gets the sums of each row, from which the rest follows."""
        for first in range(0, len(points), BLOCK):
            size, own = min(BLOCK, len(points) - first), at(tile, 0)
            block = at(points, first * dims)
            fill_tile(block, size, program, numbers, rows_from(addend, first), own, rows_from(out, first))
            _copy_rows((own, program[5]), rows_from(kept, first), size * count, kept.shape[2])

    def backward(
        points: Array, program: Any, numbers: Any, addend: Array, tile: Array, kept: Array, cotangent: Array, to: Any
    ) -> None:
        """`to` has the gradients of the two kinds of `numbers` and of the addend, and the tile of cotangents."""
        (steps, arguments, geometry, places, starts, stride, summed, needed), (parameters, packed) = program, numbers
        to_parameters, to_packed, to_addend, to_tile = to
        for first in range(0, len(points), BLOCK):
            block, size, own = at(points, first * dims), min(BLOCK, len(points) - first), at(tile, 0)
            height = size * count
            if kept.shape[2]:
                _copy_rows(rows_from(kept, first), (own, stride), height, kept.shape[2])
            elif needed:
                fill_tile(block, size, program, numbers, rows_from(addend, first), own, (own, np.int64(0)))
            for j in range(0, len(to_tile), LANES):
                store(to_tile, j, splat(0.0))
            for n in range(len(steps) - 1, -1, -1):
                kind, source, inputs, target, outputs, a, _ = steps[n]
                to_x, to_y = (at(to_tile, source), stride), (at(to_tile, target), stride)
                if kind == LEVEL:
                    level, y = (geometry[source], places[source], starts[source]), (at(tile, target), stride)
                    through_level(block, size, level, at(parameters, a), outputs, y, (to_y[0], at(to_parameters, a)))
                elif kind == LINEAR:
                    matrix = at(packed, a), _whole(inputs)
                    _multiply((to_y[0], stride, np.int64(1)), matrix, to_x, height, outputs, inputs)
                elif kind == ACTIVATION:
                    through_activation(arguments[n], (own, stride), steps[n], size, at(to_tile, 0))
                elif kind == ADDEND:
                    rows, step = rows_from(to_addend, first)
                    _add_rows(to_y, (at(rows, source), step), height, inputs)
                else:
                    rows, step = rows_from(cotangent, first)
                    _add_rows((at(rows, target), step), to_x, height, inputs)
            for n in range(len(steps)):  # Only now are all of the tile's columns filled.
                kind, source, inputs, target, outputs, a, _ = steps[n]
                if kind == LINEAR:
                    transposed = at(to_tile, target), np.int64(1), stride
                    to_matrix = at(to_packed, a), _whole(inputs)
                    _multiply(transposed, (at(tile, source), stride), to_matrix, outputs, height, inputs)
            _add_rows((at(to_tile, 0), count * stride), (at(to_packed, 0), np.int64(0)), size, summed)

    variant = f"_{degree}_{dims}_{hash(orders) % 2**64:x}"
    return jit(forward, variant), jit(backward, variant)
