"""Compiled steps of the CP decomposition of one patch, by alternating least squares. `methods.shapes.decomposition`
has the objective, J. A step solves for one factor of one term, which is a banded system. Samples lie in the lanes.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from inr.runtime.compiling import inline, jit, routine
from inr.runtime.lanes import LANES, at, fma, larger, load, splat, stack_floats, store, total

MOST_SIDE = 32
"""Of a patch, in coefficients. A side is a multiple of four."""
MOST_RANK = 32
MOST_EXPONENT = 127
"""A term's step is 2^(-exponent / 2)."""

_BANDS = 4
"""Of the normal equations. Those of a higher degree are too small to matter to a step."""
_VECTOR, _SYSTEM, _PLANE = MOST_SIDE + _BANDS, (MOST_SIDE + _BANDS) * _BANDS, MOST_SIDE**2 + LANES
_TERM, _TERMS = 3 * MOST_SIDE, 3 * MOST_SIDE * MOST_RANK
_WEIGHT, _ERROR, _CURVATURE, _GRADIENT, _KNOTS, _SPLINES = 0, 1, 2, 3, 4, 7
"""The rows of a patch's table, which has a column for each sample. After the B-splines come the factors' values."""
_RELAXATION = 1.6
"""Each step goes this far past the minimum along its factor, which saves passes."""
_FIRST_PASSES = 3
"""Over a new term alone."""
_RECENT = 4
"""Of a patch with many terms, all are visited again after so many new ones."""
_ROUNDING = 0.4
"""Added to a magnitude before it is cut to a whole number. Less than a half saves more in bits than it costs."""
_TINY = np.float32(1e-30)
_GONE = 1e-24
"""A term is so small only if a factor has been rounded to zero."""


class _Patch(NamedTuple):
    table: Any
    stride: int
    samples: int
    side: int
    factors: Any
    errors: Any
    """t - c"""
    weights: Any
    ridge: np.float32


def table_size(samples: int, side: int, terms: int) -> int:
    return (_SPLINES + 3 * (side + terms)) * (samples + 2 * LANES)


@jit
def list_visits(knots: np.ndarray, numbers: np.ndarray, sizes: Any, ends: np.ndarray, visits: np.ndarray) -> None:
    """With no room in `visits`, it only counts them."""
    degree, inverse = sizes[1], 1 / sizes[0]
    for n in range(len(knots)):
        x, y, z = knots[n, 0], knots[n, 1], knots[n, 2]
        for i in range(int(x * inverse), int((x + degree) * inverse) + 1):
            for j in range(int(y * inverse), int((y + degree) * inverse) + 1):
                for k in range(int(z * inverse), int((z + degree) * inverse) + 1):
                    if numbers[i, j, k]:
                        if len(visits):
                            visits[ends[numbers[i, j, k]]] = n
                        ends[numbers[i, j, k]] += 1


@inline
def _row(patch: _Patch, row: int) -> Any:
    return at(patch.table, row * patch.stride)


@inline
def _splines(patch: _Patch, axis: int, index: int) -> Any:
    return _row(patch, _SPLINES + axis * patch.side + index)


@inline
def _values(patch: _Patch, term: int, axis: int) -> Any:
    return _row(patch, _SPLINES + 3 * (patch.side + term) + axis % 3)


@inline
def _factor(patch: _Patch, term: int, axis: int) -> Any:
    return at(patch.factors, (3 * term + axis % 3) * patch.side)


@inline
def _squared(vector: Any, length: int) -> np.float32:
    result = _TINY
    for i in range(length):
        result += vector[i] * vector[i]
    return result


@inline
def _outer(first: Any, second: Any, side: int, plane: Any) -> None:
    for j in range(side):
        for k in range(0, side, LANES):  # A short row spills into the next, which is written after it.
            store(plane, j * side + k, load(second, k) * first[j])


@routine
def _fill_splines(patch: _Patch, degree: int) -> None:
    """B(x) = Σ over k of (-1)^k C(degree + 1, k) max((degree + 1) / 2 - |x| - k, 0)^degree / degree!"""
    second, third, scale = -(degree + 1.0), degree * (degree + 1) / 2, 1 / math.gamma(degree + 1)
    for axis in range(3):
        for index in range(patch.side):
            knots, out = _row(patch, _KNOTS + axis), _splines(patch, axis, index)
            for n in range(0, patch.samples, LANES):
                a = larger((degree + 1) / 2 - abs(load(knots, n) - (index - (degree - 1) / 2)), 0)
                b, c = larger(a - 1, 0), larger(a - 2, 0)
                x, y, z = a, b, c
                for _ in range(degree - 1):
                    x, y, z = x * a, y * b, z * c
                store(out, n, fma(z, third, fma(y, second, x)) * scale)


@inline
def _spline(patch: _Patch, axis: int, coefficients: Any, n: int) -> Any:
    """At 16 samples from the n-th on."""
    even = odd = splat(0.0)
    for i in range(0, patch.side, 2):
        even = fma(load(_splines(patch, axis, i), n), coefficients[i], even)
        odd = fma(load(_splines(patch, axis, i + 1), n), coefficients[i + 1], odd)
    return even + odd


@routine
def _add_block(patch: _Patch, sign: float) -> None:
    """Add the spline of the dense block to the samples' errors."""
    for n in range(0, patch.samples, LANES):
        value = splat(0.0)
        for i in range(patch.side):
            for j in range(patch.side):
                line = _spline(patch, 2, at(patch.errors, (i * patch.side + j) * patch.side), n)
                value = fma(line, load(_splines(patch, 0, i), n) * load(_splines(patch, 1, j), n), value)
        store(_row(patch, _ERROR), n, fma(value, sign, load(_row(patch, _ERROR), n)))


@routine
def _move(patch: _Patch, term: int, axis: int, change: Any) -> None:
    """Add `change` to a factor, and keep its values and all errors up to date."""
    errors, own, area = _row(patch, _ERROR), _values(patch, term, axis), patch.side**2
    second, third = _values(patch, term, axis + 1), _values(patch, term, axis + 2)
    for n in range(0, patch.samples, LANES):
        moved = _spline(patch, axis, change, n)
        store(own, n, load(own, n) + moved)
        store(errors, n, load(errors, n) - moved * load(second, n) * load(third, n))
    x, y, z = _factor(patch, term, 0), _factor(patch, term, 1), _factor(patch, term, 2)
    plane, heights = stack_floats(_PLANE), change if axis == 0 else x
    _outer(change if axis == 1 else y, change if axis == 2 else z, patch.side, plane)
    for i in range(patch.side):
        for n in range(0, area, LANES):
            store(patch.errors, i * area + n, fma(load(plane, n), -heights[i], load(patch.errors, i * area + n)))
    for i in range(patch.side):
        _factor(patch, term, axis)[i] += change[i]


@routine
def _evaluate(patch: _Patch, term: int) -> None:
    for axis in range(3):
        for n in range(0, patch.samples, LANES):
            store(_values(patch, term, axis), n, _spline(patch, axis, _factor(patch, term, axis), n))


@routine
def _rescale(patch: _Patch, term: int, gain: float) -> None:
    change = stack_floats(_VECTOR)
    for i in range(patch.side):
        change[i] = (gain - 1) * _factor(patch, term, 0)[i]
    _move(patch, term, np.int64(0), change)


@routine
def _block_equations(patch: _Patch, term: int, axis: int, bands: Any, gradient: Any) -> None:
    """What the dense block gives to a factor's normal equations, whose entry (i, i + k) is `bands[4 i + k]`."""
    side, area, moments, masses = patch.side, patch.side**2, stack_floats(_PLANE), stack_floats(_PLANE)
    x, y, z = _factor(patch, term, 0), _factor(patch, term, 1), _factor(patch, term, 2)
    if axis == 0:
        _outer(y, z, side, masses)
        for i in range(side):
            moment = mass = splat(0.0)
            for n in range(0, area, LANES):
                weighted = load(patch.weights, i * area + n) * load(masses, n)
                moment = fma(weighted, load(patch.errors, i * area + n), moment)
                mass = fma(weighted, load(masses, n), mass)
            gradient[i], bands[_BANDS * i] = total(moment), total(mass)
        return
    for n in range(0, area, LANES):
        moment = mass = splat(0.0)
        for i in range(side):
            weighted = load(patch.weights, i * area + n) * x[i]
            moment, mass = fma(weighted, load(patch.errors, i * area + n), moment), fma(weighted, x[i], mass)
        store(moments, n, moment)
        store(masses, n, mass)
    other, along, across = (z, side, 1) if axis == 1 else (y, 1, side)
    for i in range(side):
        first = second = np.float32(0)
        for j in range(side):
            first += moments[i * along + j * across] * other[j]
            second += masses[i * along + j * across] * (other[j] * other[j])
        gradient[i], bands[_BANDS * i] = first, second


@routine
def _equations(patch: _Patch, term: int, axis: int, bands: Any, gradient: Any) -> None:
    _block_equations(patch, term, axis, bands, gradient)
    curvatures, gradients, stride = _row(patch, _CURVATURE), _row(patch, _GRADIENT), patch.stride
    second, third = _values(patch, term, axis + 1), _values(patch, term, axis + 2)
    for n in range(0, patch.samples, LANES):
        others = load(second, n) * load(third, n)
        weighted = others * load(_row(patch, _WEIGHT), n)
        store(curvatures, n, weighted * others)
        store(gradients, n, weighted * load(_row(patch, _ERROR), n))
    for i in range(patch.side):
        splines = _splines(patch, axis, i)
        a = b = c = d = moment = splat(0.0)
        for n in range(0, patch.samples, LANES):
            own = load(splines, n)
            weighted = own * load(curvatures, n)
            a, b = fma(weighted, own, a), fma(weighted, load(splines, stride + n), b)
            c, d = fma(weighted, load(splines, 2 * stride + n), c), fma(weighted, load(splines, 3 * stride + n), d)
            moment = fma(own, load(gradients, n), moment)
        bands[_BANDS * i] += total(a)
        bands[_BANDS * i + 1], bands[_BANDS * i + 2], bands[_BANDS * i + 3] = total(b), total(c), total(d)
        gradient[i] += total(moment)


@inline
def _solve(bands: Any, vector: Any, side: int) -> None:
    """In place, by the factorisation L D Lᵀ."""
    for i in range(_BANDS * _BANDS):
        bands[_BANDS * side + i] = vector[side + i % _BANDS] = 0
    for i in range(side):
        inverse = np.float32(1) / max(bands[_BANDS * i], _TINY)
        for k in range(1, _BANDS):
            ratio = bands[_BANDS * i + k] * inverse
            for m in range(k, _BANDS):
                bands[_BANDS * (i + k) + m - k] -= ratio * bands[_BANDS * i + m]
            vector[i + k] -= ratio * vector[i]
        bands[_BANDS * i] = inverse
    for i in range(side - 1, -1, -1):
        for k in range(1, min(_BANDS, side - i)):
            vector[i] -= bands[_BANDS * i + k] * vector[i + k]
        vector[i] *= bands[_BANDS * i]


@routine
def _update(patch: _Patch, term: int, axis: int, relaxation: float) -> float:
    """Move one factor to the minimum of J. Returns its mean curvature, as if the others had norm 1."""
    side, bands, change, trace = patch.side, stack_floats(_SYSTEM), stack_floats(_VECTOR), np.float32(0)
    norms = _squared(_factor(patch, term, axis + 1), side) * _squared(_factor(patch, term, axis + 2), side)
    if norms < _GONE:
        return 0.0
    _equations(patch, term, axis, bands, change)
    for i in range(side):
        trace += bands[_BANDS * i]
        bands[_BANDS * i] = bands[_BANDS * i] * np.float32(1.0001) + patch.ridge * norms
        change[i] = (change[i] - patch.ridge * norms * _factor(patch, term, axis)[i]) * np.float32(relaxation)
    _solve(bands, change, side)
    _move(patch, term, axis, change)
    return trace / (side * norms + _TINY)


@inline
def _weighted_squares(errors: Any, weights: Any, count: int) -> float:
    sums = splat(0.0)
    for n in range(0, count, LANES):
        sums = fma(load(errors, n) * load(errors, n), load(weights, n), sums)
    return total(sums)


@routine
def _relax(patch: _Patch, first: int, rank: int, passes: int) -> float:
    """Passes over the terms from `first` on. Returns the weighted sum of the squared errors."""
    for done in range(passes):
        relaxation = _RELAXATION if (done < passes - 1 or passes > 3) and rank - first > 1 else 1.0
        for axis in range(3):
            for term in range(first, rank):
                _update(patch, term, axis, relaxation)
    at_samples = _weighted_squares(_row(patch, _ERROR), _row(patch, _WEIGHT), patch.samples)
    return at_samples + _weighted_squares(patch.errors, patch.weights, patch.side**3)


@inline
def _worst(errors: Any, weights: Any, count: int) -> tuple[int, np.float32]:
    worst, most = 0, np.float32(0)
    for n in range(count):
        if errors[n] * errors[n] * weights[n] > most:
            worst, most = n, errors[n] * errors[n] * weights[n]
    return worst, most


@routine
def _start_term(patch: _Patch, term: int) -> None:
    """As a bump of no height about the coefficient or the sample with the worst error."""
    node, at_node = _worst(patch.errors, patch.weights, patch.side**3)
    sample, at_sample = _worst(_row(patch, _ERROR), _row(patch, _WEIGHT), patch.samples)
    for axis in range(2, -1, -1):
        centre = node % patch.side if at_node >= at_sample else _row(patch, _KNOTS + axis)[sample] + 1
        node //= patch.side
        for i in range(patch.side):
            _factor(patch, term, axis)[i] = (axis > 0) / (1 + (i - centre) ** 2 / 4) ** 2
    _evaluate(patch, term)


@inline
def _times(matrix: np.ndarray, vector: Any, out: Any) -> None:
    for i in range(len(matrix)):
        out[i] = 0
        for j in range(len(matrix)):
            out[i] += matrix[i, j] * vector[j]


@routine
def _round(patch: _Patch, rank: int, bases: np.ndarray, noise: float, heads: Any) -> None:
    """Round the factors one by one, each after it has made up for those before it. They end as whole numbers, by
    frequency, and `heads` gets each term's scale and exponent."""
    side, spectrum, change, integers = patch.side, stack_floats(_VECTOR), stack_floats(_VECTOR), stack_floats(_TERMS)
    for term in range(rank):
        curvature, power = 1e-30, 1.0
        for axis in range(3):
            curvature += _update(patch, term, axis, 1.0) / 3
            _times(bases[0], _factor(patch, term, axis), spectrum)
            power *= (_squared(spectrum, side) / _squared(_factor(patch, term, axis), side)) ** (2 / 3)
        # A step adds step² / 12 to the square of a factor, whose coefficients have about twice that power.
        heads[2 * term + 1] = min(max(round(math.log2(curvature / (6 * noise * power))), 0), MOST_EXPONENT)
    for axis in range(3):
        for term in range(rank):
            _update(patch, term, axis, 1.0)
            size = 2.0 ** (heads[2 * term + 1] / 2)
            for other in range(axis + 1, axis + 4):
                _times(bases[0], _factor(patch, term, other), spectrum)
                size *= math.sqrt(_squared(spectrum, side))
            whole, unit = at(integers, (3 * term + axis) * side), math.sqrt(_squared(spectrum, side)) / size
            for i in range(side):
                whole[i] = math.copysign(math.floor(abs(spectrum[i]) / unit + _ROUNDING), spectrum[i])
            _times(bases[1], whole, change)
            # The rounded factor keeps the part of the term that lies along it.
            overlap = 0.0
            for i in range(side):
                overlap += whole[i] * spectrum[i] / _squared(whole, side)
            for i in range(side):
                change[i] = change[i] * overlap - _factor(patch, term, axis)[i]
            _move(patch, term, axis, change)
            heads[2 * term] = round(2 * overlap / unit * math.sqrt(_squared(whole, side)))
    for i in range(rank * 3 * side):
        patch.factors[i] = integers[i]


@routine
def _fit(patch: _Patch, rank: int, gains: np.ndarray, multiplier: float, passes: int) -> int:
    """Terms whose gain is zero are taken out first. Returns the new rank, and leaves each term's weighted energy."""
    for term in range(rank - 1, -1, -1):
        if not gains[term]:
            _evaluate(patch, term)
            _rescale(patch, term, 0.0)
            rank -= 1
            for i in range(3 * patch.side):
                _factor(patch, term, 0)[i] = _factor(patch, rank, 0)[i]
    for term in range(rank):
        _evaluate(patch, term)
    loss = _relax(patch, 0, rank, passes)
    while rank < len(gains) and loss > multiplier:
        _start_term(patch, rank)
        left = _relax(patch, rank, rank + 1, _FIRST_PASSES)
        if not loss - left > multiplier:
            _rescale(patch, rank, 0.0)
            break
        # Of many terms, the early ones have settled, and are visited only now and then.
        first = 0 if rank < 2 * _RECENT or rank % _RECENT == _RECENT - 1 else rank - _RECENT // 2
        loss, rank = _relax(patch, first, rank + 1, passes) if rank else left, rank + 1
    bands, gradient = stack_floats(_SYSTEM), stack_floats(_VECTOR)
    for term in range(rank):
        _equations(patch, term, np.int64(0), bands, gradient)
        gains[term], factor = _TINY, _factor(patch, term, 0)
        for i in range(patch.side):
            for k in range(min(_BANDS, patch.side - i)):
                gains[term] += (2 if k else 1) * bands[_BANDS * i + k] * factor[i] * factor[i + k]
    return rank


@jit
def visit(chosen: np.ndarray, blocks: Any, samples: Any, terms: Any, bases: np.ndarray, rule: Any, table: Any) -> None:
    starts, visits, knots, residuals, weights = samples
    corners, ranks, factors, gains, heads = terms
    (multiplier, ridge, noise, passes, degree, sweep), (most, _, side) = rule, factors.shape[1:]
    for p in chosen:
        own, count = at(visits, starts[p]), starts[p + 1] - starts[p]
        stride = (count // LANES + 1 | 1) * LANES  # An odd number of cache lines spreads the rows over the cache.
        for row in range(_SPLINES):
            store(table, row * stride + count // LANES * LANES, splat(0.0))
        for n in range(count):
            table[_ERROR * stride + n], table[_WEIGHT * stride + n] = residuals[own[n]], weights[own[n]]
            for axis in range(3):
                table[(_KNOTS + axis) * stride + n] = knots[own[n], axis] - corners[p, axis]
        errors, masses, mass = at(blocks[0], p * side**3), at(blocks[1], p * side**3), splat(0.0)
        for n in range(0, side**3, LANES):
            mass += load(masses, n)
        penalty = np.float32(ridge * total(mass) / side**3)
        patch = _Patch(at(table, 0), stride, count, side, at(factors, p * most * 3 * side), errors, masses, penalty)
        _fill_splines(patch, degree)
        if sweep < 2:
            _add_block(patch, 1.0 if sweep else -1.0)
        if sweep:
            ranks[p] = _fit(patch, ranks[p], gains[p], multiplier, passes)
        if noise:
            _round(patch, ranks[p], bases, noise, at(heads, 2 * p * most))
        for n in range(count):
            residuals[own[n]] = table[_ERROR * stride + n]
