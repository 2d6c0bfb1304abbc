"""The fused CPU twin of `reference.evaluate`, and its adjoint, on NumPy arrays.

Points are taken a block at a time. First, with a point in each lane, come their B-splines and a list of visits: one for
each patch with terms that a point touches. Then each visit runs with a term in each lane. Making the list takes no
branch that depends on a point, so the processor overlaps the cache misses of successive visits.
"""

from __future__ import annotations

import collections
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from inr.kernels.orders import Orders
from inr.runtime.compiling import inline, jit
from inr.runtime.lanes import LANES, at, fma, load, load_some, splat, stack_floats, stack_ints, store, store_some, total
from inr.runtime.threads import in_parallel, thread_count
from inr.splines.basis import span_polynomials
from inr.splines.lattice import Lattice

Array = np.ndarray
BLOCK = 2 * LANES
FUSED_OUTPUTS = 8
"""Past this many outputs, a matrix product with a global level's rank products beats the kernel's own sums."""
_LEAST_TASK = 2048
"""In points. Fewer are not worth waking a thread for."""
LONGEST_TASK = 65536
"""More points would delay Ctrl-C."""
_NO_WEIGHTS = np.zeros((0, 0), np.float32)
# A visit is one integer: the point's place in its block, a bit for each axis along which it is to the second of two
# patches, and the patch.
_POINT, _SECOND, _PATCH = 255, 8, 32
Loops = collections.namedtuple("Loops", "forward backward prepare enter fill_factors product pull_back scatter")
"""The two loops, and the parts of them that other kernels are built from."""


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
    """`reference.evaluate` for C-contiguous float32 factors. `bounds`, (2, D), stands in for the unit cube. With
    weights, the result is added to `out` if that is given."""
    if out is None:
        blank = np.empty if weights is None and lattice.is_global else np.zeros
        out = blank((len(points), len(orders), coefficients.shape[1] if weights is None else len(weights)), np.float32)
    kernel, level, coefficients, mixing = _bind(lattice, starts, coefficients, weights, len(points), orders, bounds)

    def work(start: int, stop: int) -> None:
        sums = aligned_zeros(len(mixing), len(orders) * LANES) if len(mixing) > 1 else _NO_WEIGHTS
        kernel.forward(points[start:stop], level, coefficients, mixing, _visits(lattice), sums, out[start:stop])

    in_parallel(work, len(points), min(LONGEST_TASK, share(len(points))))
    return out


def adjoint(
    lattice: Lattice, starts: Array, factors: Array, weights: Array | None, points: Array, orders: Orders, to: Array
) -> list[Array]:
    """The gradients of `sum(to * evaluate(...))` with respect to the factors and the weights."""
    kernel, level, padded, mixing = _bind(lattice, starts, factors, weights, len(points), orders, None)
    cotangent = np.require(to, requirements=["C", "W"])

    def work(rows: slice) -> tuple[Array, Array]:
        gradients = aligned_zeros(*padded.shape), aligned_zeros(*mixing.shape)
        kernel.backward(points[rows], level, padded, mixing, _visits(lattice), cotangent[rows], gradients)
        return gradients

    grain = max(share(len(points)), padded.size // 256)  # A task has enough points to pay for its own gradients.
    return [np.ascontiguousarray(each[:, : factors.shape[1]]) for each in summed(work, len(points), grain)]


def summed(work: Callable[[slice], tuple[Array, ...]], count: int, grain: int) -> list[Array]:
    """The sums of the arrays that parallel tasks return. They are added in order, so as not to depend on timing."""
    parts: dict[int, tuple[Array, ...]] = {}
    in_parallel(lambda start, stop: parts.update({start: work(slice(start, stop))}), count or 1, grain)
    return [functools.reduce(operator.iadd, each) for each in zip(*(parts[start] for start in sorted(parts)))]


def aligned(*shape: int, make: Any = np.empty) -> Array:
    """A float32 array that starts on a cache line, so that no vector of lanes straddles two."""
    size = math.prod(shape)
    memory = make(size + LANES, np.float32)
    skip = -memory.ctypes.data // 4 % LANES
    return memory[skip : skip + size].reshape(shape)


aligned_zeros = functools.partial(aligned, make=np.zeros)


def _bind(
    lattice: Lattice, starts: Array, factors: Array, weights: Array | None, points: int, orders: Orders, bounds: Any
) -> tuple[Loops, tuple[Array, Array, Array], Array, Array]:
    """The loops for a call, and the level, factors and weights as they take them."""
    mixing, local = _NO_WEIGHTS if weights is None else weights, not lattice.is_global
    # Loads that straddle cache lines cost a third more, which repays a copy if each row is read often.
    if not local and points > 4 * len(factors) and (factors.ctypes.data // 4 | starts[1]) % LANES:
        factors, mixing = _in_whole_lines(factors), _in_whole_lines(mixing)
        starts = starts if weights is None else np.array([0, factors.shape[1]])
    level = geometry(lattice, bounds), lattice.places, starts
    return loops(lattice.degree, orders, local, min(len(mixing), 2)), level, factors, mixing


def _in_whole_lines(matrix: Array) -> Array:
    rows, terms = matrix.shape
    padded = aligned_zeros(rows, -(-terms // LANES) * LANES)
    padded[:, :terms] = matrix
    return padded


def geometry(lattice: Lattice, bounds: Any) -> Array:
    """For each axis: where to clamp, the map from there to knots, and the last span."""
    return _geometry(lattice.text, None if bounds is None else np.asarray(bounds, np.float64).tobytes())


@functools.lru_cache(maxsize=256)
def _geometry(text: str, bounds: bytes | None) -> Array:
    lattice = Lattice.parse(text)
    low, high = np.repeat([[0.0], [1.0]], lattice.dims, 1) if bounds is None else np.frombuffer(bounds).reshape(2, -1)
    scale = np.array(lattice.scale) / np.where(high > low, high - low, np.inf)
    return np.stack([low, high, scale, lattice.shift, np.array(lattice.spans) - 1.0], axis=1)


def _visits(lattice: Lattice) -> Array:
    """Room for a block's visits: a point touches at most two patches along an axis."""
    return np.empty(1 + (BLOCK << sum(len(edges) > 2 for edges in lattice.edges)), np.int64)


def share(points: int, cost: int = 1) -> int:
    """The points of each thread, in whole blocks. Each costs so many times what it does in a bare level."""
    return -(-max(_LEAST_TASK // cost, -(-points // thread_count()), 1) // BLOCK) * BLOCK


@functools.cache
def loops(degree: int, orders: Orders, local: bool, mixed: int) -> Loops:
    """The forward and the backward loop. With these arguments fixed, short loops unroll and factors stay in registers.

    `local` is whether there are several patches. `mixed` is the rows of weights: 0, 1, or 2 for any greater number.
    """
    table = np.minimum(orders, degree + 1)
    outputs, dims = table.shape
    depth, taps = int(table.max()) + 1, degree + 1
    polynomials = np.array([span_polynomials(degree, order) for order in range(depth)], np.float32)
    per_axis, all_taps, per_visit = dims * BLOCK, dims * taps, dims * depth * taps
    per_patch, per_factor, per_output = per_visit * BLOCK, dims * depth * LANES, outputs * LANES
    per_block = per_patch * (1 + local)

    @inline
    def locate(points: Any, count: int, geometry: Array, spans: Any, fractions: Any, scales: Any) -> None:
        """Along each axis: a point's span, its fraction of that, and knots per unit, or zero where it is clamped."""
        for d in range(dims):
            low, high, scale, shift, last = geometry[d]
            for i in range(count):
                x = np.float64(points[i * dims + d])
                clamped = high if x > high else x
                clamped = low if x < low else clamped
                t = (clamped - low) * scale + shift
                span = t if t > 0 else 0.0  # NaN takes span 0 and spreads through the B-splines.
                span = np.floor(span if span < last else last)
                spans[d * BLOCK + i], fractions[d * BLOCK + i] = np.int32(span), t - span
                if depth > 1:
                    scales[d * BLOCK + i] = scale if clamped == x else 0.0

    @inline
    def list_visits(count: int, spans: Any, places: Array, starts: Any, splits: Any, visits: Any) -> int:
        """Returns their number. `splits` gets how many of a point's taps along an axis lie in its first patch."""
        steps = stack_ints(per_axis)
        for i in range(count):
            patch = 0
            for d in range(dims):
                place = at(places, 2 * (d * places.shape[1] + spans[d * BLOCK + i]))
                patch += place[0]
                steps[d * BLOCK + i] = step = place[2 * degree] - place[0]
                splits[d * BLOCK + i] = degree - place[2 * degree + 1] + places[d, 0, 1] if step else taps
            visits[i] = patch << _PATCH | i
        for d in range(dims):
            for v in range(count):
                step = steps[d * BLOCK + (visits[v] & _POINT)]
                visits[count] = visits[v] + (step << _PATCH) + (1 << _SECOND + d)
                count += step != 0
        kept = 0
        for v in range(count):
            visits[kept] = visit = visits[v]
            kept += starts[visit >> _PATCH] < starts[(visit >> _PATCH) + 1]
        return kept

    @inline
    def fill_basis(fractions: Any, scales: Any, splits: Any, basis: Any) -> None:
        """The B-splines of the first patch and then of the second. The other patch's taps weigh zero."""
        for lane in range(0, per_axis, LANES):
            gain = splat(1.0)
            for order in range(depth):
                for j in range(taps):
                    value = splat(polynomials[order, degree, j])
                    for power in range(degree):
                        value = fma(value, load(fractions, lane), polynomials[order, degree - 1 - power, j])
                    value *= gain
                    slot = ((lane // BLOCK * depth + order) * taps + j) * BLOCK + lane % BLOCK
                    store(basis, slot, value * (load(splits, lane) > j) if local else value)
                    if local:
                        store(basis, per_patch + slot, value - load(basis, slot))
                gain *= load(scales, lane)

    @inline
    def prepare(points: Any, count: int, level: Any, spans: Any, basis: Any, visits: Array) -> int:
        geometry, places, starts = level
        fractions, scales, splits = stack_floats(per_axis), stack_floats(per_axis), stack_floats(per_axis)
        locate(points, count, geometry, spans, fractions, scales)
        if local:
            count = list_visits(count, spans, places, at(starts, 0), splits, at(visits, 0))
        if count:
            fill_basis(fractions, scales, splits, basis)
        return count

    @inline
    def enter(visit: int, level: Any, terms: int, spans: Any, basis: Any, own: Any, rows: Any) -> tuple[int, int]:
        """Fill in a visit's B-splines and where their rows start. Returns its run of terms."""
        _, places, starts = level
        i = visit & _POINT
        for d in range(dims):
            span, second = spans[d * BLOCK + i], visit >> _SECOND + d & 1 if local else 0
            for slot in range(depth * taps):
                own[d * depth * taps + slot] = basis[second * per_patch + (d * depth * taps + slot) * BLOCK + i]
            place = at(places, 2 * d * places.shape[1] + 1)
            for j in range(taps):
                rows[d * taps + j] = (place[2 * (span + j)] if local else place[0] + span + j) * terms
        run = at(starts, visit >> _PATCH if local else 0)
        return run[0], run[1]

    @inline
    def fill_factors(coefficients: Array, term: int, count: int, own: Any, rows: Any, factors: Any) -> None:
        for d in range(dims):
            for order in range(depth):
                factor = splat(0.0)
                for j in range(taps):
                    row = load_some(coefficients, rows[d * taps + j] + term, count)
                    factor = fma(row, own[(d * depth + order) * taps + j], factor)
                store(factors, (d * depth + order) * LANES, factor)

    @inline
    def product(factors: Any, k: int, without: int) -> Any:
        result = splat(1.0)
        for d in range(dims):
            if d != without:
                result *= load(factors, (d * depth + table[k, d]) * LANES)
        return result

    @inline
    def pass_on_nan(points: Array, out: Array) -> None:
        """A point that visits nothing would lose its NaN."""
        for index in range(points.size):
            if np.isnan(at(points, 0)[index]):
                for slot in range(outputs * out.shape[2]):
                    at(out, index // dims * outputs * out.shape[2])[slot] = np.nan

    def forward(
        points: Array, level: Any, coefficients: Array, weights: Array, visits: Array, scratch: Array, out: Array
    ) -> None:
        spans, basis, factors = stack_ints(per_axis), stack_floats(per_block), stack_floats(per_factor)
        own, rows = stack_floats(per_visit), stack_ints(all_taps)
        sums = at(scratch, 0) if mixed == 2 else stack_floats(per_output)
        channels, terms, width = len(weights) if mixed == 2 else mixed, coefficients.shape[1], out.shape[2]
        for first in range(0, len(points), BLOCK):
            size = min(BLOCK, len(points) - first)
            for v in range(prepare(at(points, first * dims), size, level, spans, basis, visits)):
                visit = at(visits, 0)[v] if local else v
                term, stop = enter(visit, level, terms, spans, basis, own, rows)
                result = at(out, (first + (visit & _POINT)) * outputs * width)
                for slot in range(channels * outputs):
                    store(sums, slot * LANES, splat(0.0))
                while term < stop:
                    count = stop - term
                    fill_factors(coefficients, term, count, own, rows, factors)
                    for k in range(outputs):
                        value = product(factors, k, -1)
                        if not mixed:
                            store_some(result, k * width + term, value, count)
                        for c in range(channels):
                            weight, slot = load_some(weights, c * terms + term, count), (k * channels + c) * LANES
                            store(sums, slot, fma(value, weight, load(sums, slot)))
                    term += LANES
                for slot in range(channels * outputs):
                    result[slot] += total(load(sums, slot * LANES))
        if local:
            pass_on_nan(points, out)

    @inline
    def scatter(to_factors: Any, own: Any, rows: Any, term: int, count: int, to_coefficients: Array) -> None:
        """The adjoint of `fill_factors`."""
        for d in range(dims):
            for j in range(taps):
                change = splat(0.0)
                for order in range(depth):
                    slot = d * depth + order
                    change = fma(load(to_factors, slot * LANES), own[slot * taps + j], change)
                row = rows[d * taps + j] + term
                store_some(to_coefficients, row, load_some(to_coefficients, row, count) + change, count)

    @inline
    def pull_back(
        factors: Any, cotangents: Any, step: int, mixing: Any, to_mixing: Any, count: int, to_factors: Any
    ) -> None:
        """From a point's cotangents, `step` apart for each derivative, to those of `count` terms' factors and weights.

        `mixing` has the first weight, the step between its rows, and their number. `to_mixing` has the first two.
        """
        (weights, stride, channels), (to_weights, to_stride) = mixing, to_mixing
        for slot in range(dims * depth):
            store(to_factors, slot * LANES, splat(0.0))
        for k in range(outputs):
            to_product = splat(0.0) if mixed else load_some(cotangents, k * step, count)
            value = product(factors, k, -1)
            for c in range(channels):
                cotangent = cotangents[k * step + c]
                to_product = fma(load_some(weights, c * stride, count), cotangent, to_product)
                before = load_some(to_weights, c * to_stride, count)
                store_some(to_weights, c * to_stride, fma(value, cotangent, before), count)
            for d in range(dims):
                slot = (d * depth + table[k, d]) * LANES
                store(to_factors, slot, fma(to_product, product(factors, k, d), load(to_factors, slot)))

    def backward(
        points: Array, level: Any, coefficients: Array, weights: Array, visits: Array, cotangent: Array, to: Any
    ) -> None:
        to_coefficients, to_weights = to
        spans, basis, factors = stack_ints(per_axis), stack_floats(per_block), stack_floats(per_factor)
        own, rows, to_factors = stack_floats(per_visit), stack_ints(all_taps), stack_floats(per_factor)
        channels, terms, width = len(weights) if mixed == 2 else mixed, coefficients.shape[1], cotangent.shape[2]
        for first in range(0, len(points), BLOCK):
            size = min(BLOCK, len(points) - first)
            for v in range(prepare(at(points, first * dims), size, level, spans, basis, visits)):
                visit = at(visits, 0)[v] if local else v
                term, stop = enter(visit, level, terms, spans, basis, own, rows)
                cotangents = at(cotangent, (first + (visit & _POINT)) * outputs * width)
                while term < stop:
                    mixing, to_mixing = (at(weights, term), terms, channels), (at(to_weights, term), terms)
                    own_cotangents = at(cotangents, 0 if mixed else term)
                    fill_factors(coefficients, term, stop - term, own, rows, factors)
                    pull_back(factors, own_cotangents, width, mixing, to_mixing, stop - term, to_factors)
                    scatter(to_factors, own, rows, term, stop - term, to_coefficients)
                    term += LANES

    variant = f"_{degree}_{dims}_{local:d}{mixed}_{hash(orders) % 2**64:x}"
    parts = prepare, enter, fill_factors, product, pull_back, scatter
    return Loops(jit(forward, variant), jit(backward, variant), *parts)
