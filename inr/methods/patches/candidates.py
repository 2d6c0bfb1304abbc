"""The two quantised candidates for a patch, a dense block and a sum of terms, and the model of the bits that they take.

J = distortion + λ · bits, or + λ · parameters. Values are in units of the step Δ, and distortion and λ in units of Δ².

The entropy coder expects of a dense entry about the size of its neighbours in frequency, so the bits are modelled by a
geometric distribution with their mean: a lone entry among zeros takes many bits, and is dropped sooner.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from inr.codec.patches.transforms import DIAGONALS, EXTENTS, FACTORS, Array, Pointer, add_term, count_rows, outer, unit
from inr.runtime import lanes
from inr.runtime.compiling import inline, routine
from inr.runtime.lanes import LANES, at, floor, fma, larger, largest, load, rough_log2, splat, store, total, with_sign

PER_BIT, PER_PARAMETER = range(2)

BIT_LAMBDA = 0.115
"""ln(2) / 6, which is -d(distortion)/d(bits) of a uniform quantiser at high rates."""
_PARAMETER_LAMBDA = 6.0
"""So far above a step's own error of 1/12 that rounding takes little from a budget of parameters."""
NEW_TERMS = 3
"""In one visit. Terms that grow slowly settle into fewer."""
PASSES = 4
"""Over a new term, before the one that quantises it."""
TERM_ROUNDING, DENSE_ROUNDING = 0.38, 0.4
"""Below a half, because small entries cost more bits than they save error."""
HEAD_BITS = 4
"""Of a term or a dense block."""
ENTRY_BITS, NONZERO_BITS, OCTAVE_BITS = 0.3, 1.9, 1.4
"""Of a factor's entry q: for being there, for not being zero, and times log2(1 + |q|)."""
LEAST_MEAN, OWN_SHARE = 0.025, 0.2
"""What is expected of a dense entry among zeros; and how much of its own size is, since a large entry takes fewer bits
than its neighbours alone predict."""
LEAST_BITS = 8
"""An empty patch is skipped if its residual's energy is below λ times this many bits."""
_COUNTING = np.arange(1, LANES + 1, dtype=np.float32)
_TERM = FACTORS + LANES

Reserve = tuple[Pointer, int, int, float]
"""A patch's terms, how many there are, the most that there may be, and the step of their scales over the new one."""


def lambda_table(by_parameter: bool, scales: np.ndarray) -> np.ndarray:
    """(C, 2), with each channel's λ per bit and per parameter, times its scale."""
    table = np.zeros((len(scales), 2), np.float32)
    table[:, PER_PARAMETER if by_parameter else PER_BIT] = scales * (_PARAMETER_LAMBDA if by_parameter else BIT_LAMBDA)
    return table


@routine
def _neighbourhood(block: Pointer, sides: Array, out: Pointer, spare: Pointer) -> None:
    """The sum of the magnitudes in the box of three a side round each entry, mirrored at the block's faces."""
    rows = count_rows(sides)
    for row in range(rows):
        store(spare, (row + 1) * LANES, abs(load(block, row * LANES)))
    store(spare, 0, splat(0.0))
    store(spare, (rows + 1) * LANES, splat(0.0))
    counting = load(_COUNTING, 0)
    first, final = counting < 2, counting > LANES - 1
    for row in range(rows):
        place = (row + 1) * LANES
        before, after = load(spare, place - 1), load(spare, place + 1)
        store(out, row * LANES, load(spare, place) + before * (1 - first + final) + after * (1 + first - final))
    inner = 1
    for d in range(len(sides) - 2, -1, -1):
        side = sides[d]
        for start in range(0, rows, side * inner):
            for row in range(start, start + inner):
                here = load(out, row * LANES)
                before = load(out, (row + inner * min(1, side - 1)) * LANES)
                for i in range(side):
                    after = load(out, (row + (i + 1) * inner) * LANES) if i + 1 < side else before
                    store(out, (row + i * inner) * LANES, before + here + after)
                    before, here = here, after
        inner *= side


@routine
def fit_dense(block: Pointer, sides: Array, lambdas: Array, out: Pointer, means: Pointer, spare: Pointer) -> float:
    """Put the integers in `out`, and their expected magnitudes in `means`. Returns their squared error plus cost."""
    rows, per_bit, share = count_rows(sides), np.float32(lambdas[PER_BIT]), np.float32(1 / (3 ** len(sides) - 1))
    peaks = splat(0.0)
    for row in range(rows):
        size = floor(abs(load(block, row * LANES)) + DENSE_ROUNDING)
        store(out, row * LANES, size)
        peaks = larger(peaks, size)
    if largest(peaks) == 0:
        return np.inf
    errors = bits = splat(0.0)
    for _ in range(2):
        _neighbourhood(out, sides, means, spare)
        errors = bits = splat(0.0)
        for row in range(rows):
            exact, size = load(block, row * LANES), abs(load(out, row * LANES))
            mean = (load(means, row * LANES) - size) * share + OWN_SHARE * larger(size - 1, 0)
            slope = rough_log2(1 + 1 / (mean + LEAST_MEAN))
            size = larger(floor(abs(exact) + 0.5 - 0.5 * per_bit * slope), 0)
            store(out, row * LANES, with_sign(size, exact))
            store(means, row * LANES, mean)
            errors = fma(abs(exact) - size, abs(exact) - size, errors)
            bits += rough_log2(1 + mean) + fma(size, slope, lanes.smaller(size, 1))
    cost = per_bit * (HEAD_BITS + total(bits)) + lambdas[PER_PARAMETER] * rows * sides[len(sides) - 1]
    return total(errors) + cost


@routine
def describe_dense(block: Pointer, sides: Array, head: Array) -> float:
    """Set the head's diagonals and extents from a block of integers. Returns how many are not zero."""
    last, count = len(sides) - 1, splat(0.0)
    head[DIAGONALS : EXTENTS + last + 1] = 0
    for row in range(count_rows(sides)):
        length = int(largest((abs(load(block, row * LANES)) > 0) * load(_COUNTING, 0)))
        if length:
            count += abs(load(block, row * LANES)) > 0
            head[EXTENTS + last] = max(head[EXTENTS + last], length)
            rest = row
            for d in range(last - 1, -1, -1):
                head[EXTENTS + d] = max(head[EXTENTS + d], rest % sides[d] + 1)
                length, rest = length + rest % sides[d], rest // sides[d]
            head[DIAGONALS] = max(head[DIAGONALS], length)
    return total(count)


@inline
def energy(block: Pointer, rows: int) -> float:
    sums = splat(0.0)
    for row in range(rows):
        sums = fma(load(block, row * LANES), load(block, row * LANES), sums)
    return total(sums)


@inline
def _settle(contraction: Any, rounding: float, term: Pointer, units: Pointer, d: int) -> None:
    """Make `contraction` factor d, in whole numbers unless `rounding` is negative."""
    factor = contraction if rounding < 0 else with_sign(floor(abs(contraction) + rounding), contraction)
    store(term, d * LANES, factor)
    store(units, d * LANES, unit(factor))


@routine
def _alternate(block: Pointer, sides: Array, rounding: float, term: Pointer, a: Pointer, b: Pointer) -> float:
    """Solve for each factor of `term` in turn against the others. Returns the best scale for the result."""
    last, units, sums = len(sides) - 1, lanes.stack_floats(FACTORS), lanes.stack_floats(LANES)
    for d in range(1, last + 1):
        store(units, d * LANES, unit(load(term, d * LANES)))
    for d in range(last):
        rows = outer(units, sides, d + 1, a)
        store(sums, 0, splat(0.0))
        for i in range(sides[d]):
            dot = splat(0.0)
            for row in range(rows):
                dot = fma(load(block, (i * rows + row) * LANES), load(a, row * LANES), dot)
            sums[i] = total(dot)
        _settle(load(sums, 0), rounding, term, units, d)
        # The later axes need only the block summed against this factor.
        for row in range(rows):
            dot = splat(0.0)
            for i in range(sides[d]):
                dot = fma(load(block, (i * rows + row) * LANES), units[d * LANES + i], dot)
            store(b, row * LANES, dot)
        block = b
    _settle(load(block, 0), rounding, term, units, last)
    return total(load(block, 0) * load(units, last * LANES))


@inline
def term_cost(term: Pointer, sides: Array, lambdas: Array) -> float:
    """λ · bits, or λ · parameters, of one term."""
    bits, entries = splat(0.0), 0
    for d in range(len(sides)):
        size = abs(load(term, d * LANES))
        bits += NONZERO_BITS * (size > 0) + OCTAVE_BITS * rough_log2(1 + size)
        entries += sides[d]
    return lambdas[PER_BIT] * (HEAD_BITS + ENTRY_BITS * entries + total(bits)) + lambdas[PER_PARAMETER] * (entries + 1)


@routine
def _take(block: Pointer, sides: Array, lambdas: Array, term: Pointer, a: Pointer, b: Pointer) -> float:
    """Refit and quantise a term, and take it from `block` if that lowers J. Returns its cost, or 0 if it does not."""
    best = _alternate(block, sides, TERM_ROUNDING, term, a, b)
    halves, cost = np.floor(2 * best + 0.5), term_cost(term, sides, lambdas)
    if not halves * best - 0.25 * halves * halves > cost:
        return 0.0
    term[len(sides) * LANES] = halves
    add_term(block, term, -1.0, sides, a)
    return cost


@routine
def _start(block: Pointer, sides: Array, term: Pointer) -> None:
    """A term through the block's largest entry."""
    rows, last, peaks = count_rows(sides), len(sides) - 1, splat(0.0)
    for row in range(rows):
        peaks = larger(peaks, abs(load(block, row * LANES)))
    peak, row = largest(peaks), 0
    while row < rows - 1 and largest(abs(load(block, row * LANES))) < peak:
        row += 1
    store(term, last * LANES, load(block, row * LANES))
    for d in range(last - 1, -1, -1):
        store(term, d * LANES, splat(0.0))
        term[d * LANES + row % sides[d]] = 1
        row //= sides[d]


@inline
def _grow(block: Pointer, sides: Array, lambdas: Array, term: Pointer, a: Pointer, b: Pointer) -> bool:
    """Find a new term, not yet quantised. Returns false as soon as it is far too weak to lower J."""
    entries = 0
    for side in sides:
        entries += side
    bits = HEAD_BITS + ENTRY_BITS * entries + (NONZERO_BITS + OCTAVE_BITS) * len(sides)
    least = lambdas[PER_BIT] * bits + lambdas[PER_PARAMETER] * (entries + 1)
    _start(block, sides, term)
    for done in range(PASSES):
        if _alternate(block, sides, -1.0, term, a, b) ** 2 < (least if done else least / 2):
            return False
    return True


@inline
def copy(source: Pointer, target: Pointer, size: int) -> None:
    for place in range(0, size, LANES):
        store(target, place, load(source, place))


@routine
def _put_in_order(terms: Pointer, count: int, dims: int) -> None:
    """As the coder needs them: scales falling, and each factor but the first starting with a positive entry."""
    size, spare = (dims + 1) * LANES, lanes.stack_floats(_TERM)
    for n in range(count):
        copy(at(terms, n * size), spare, size)
        for d in range(1, dims):
            i = 0
            while i < LANES - 1 and spare[d * LANES + i] == 0:
                i += 1
            if spare[d * LANES + i] < 0:
                store(spare, d * LANES, 0 - load(spare, d * LANES))
                store(spare, 0, 0 - load(spare, 0))
        place = n
        while place and terms[(place - 1) * size + dims * LANES] < spare[dims * LANES]:
            copy(at(terms, (place - 1) * size), at(terms, place * size), size)
            place -= 1
        copy(spare, at(terms, place * size), size)


@routine
def fit_terms(
    block: Pointer, sides: Array, lambdas: Array, reserve: Reserve, rival: float, a: Pointer, b: Pointer
) -> tuple[int, float]:
    """Refit the terms in `reserve` by alternating least squares, and add more while J falls. `block` keeps the rest.

    `rival` is the J that they must beat. Returns how many there are now, and their cost.
    """
    (terms, count, most, ratio), dims = reserve, len(sides)
    size, cost = (dims + 1) * LANES, 0.0
    kept: Any = np.int64(0)
    for n in range(count):
        add_term(block, at(terms, n * size), -ratio, sides, a)
    for n in range(count):
        term = at(terms, kept * size)
        copy(at(terms, n * size), term, size)
        add_term(block, term, ratio, sides, a)
        own_cost = _take(block, sides, lambdas, term, a, b)
        kept, cost = kept + (own_cost > 0), cost + own_cost
    for _ in range(min(most - kept, NEW_TERMS)):
        term = at(terms, kept * size)
        if kept:  # A later term seldom gains more than the last one did.
            last = at(terms, (kept - 1) * size)
            gain = 0.25 * last[dims * LANES] ** 2 - term_cost(last, sides, lambdas)
            if gain * (most - kept) < cost + energy(block, count_rows(sides)) - rival:
                break
        own_cost = _take(block, sides, lambdas, term, a, b) if _grow(block, sides, lambdas, term, a, b) else 0.0
        if own_cost == 0:
            break
        kept, cost = kept + 1, cost + own_cost
    _put_in_order(terms, kept, dims)
    return kept, cost
