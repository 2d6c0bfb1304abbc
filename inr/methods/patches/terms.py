"""Fits quantised terms to one block by alternating least squares. Everything is in units of the step."""

from __future__ import annotations

from typing import Any

import numpy as np

from inr.codec.patches.transforms import FACTORS, Array, Pointer, add_term, count_rows, outer, unit
from inr.methods.patches.rates import (
    ENTRY_BITS,
    HEAD_BITS,
    NEW_TERMS,
    NONZERO_BITS,
    OCTAVE_BITS,
    PASSES,
    PER_BIT,
    PER_PARAMETER,
    TERM_ROUNDING,
)
from inr.runtime.compiling import inline, routine
from inr.runtime.lanes import (
    LANES,
    at,
    floor,
    fma,
    larger,
    largest,
    load,
    rough_log2,
    splat,
    stack_floats,
    store,
    total,
    with_sign,
)

_TERM = FACTORS + LANES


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
    last, units, sums = len(sides) - 1, stack_floats(FACTORS), stack_floats(LANES)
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
def _copy(source: Pointer, target: Pointer, size: int) -> None:
    for place in range(0, size, LANES):
        store(target, place, load(source, place))


@routine
def _put_in_order(terms: Pointer, count: int, dims: int) -> None:
    """As the coder needs them: scales falling, and each factor but the first starting with a positive entry."""
    size, spare = (dims + 1) * LANES, stack_floats(_TERM)
    for n in range(count):
        _copy(at(terms, n * size), spare, size)
        for d in range(1, dims):
            i = 0
            while i < LANES - 1 and spare[d * LANES + i] == 0:
                i += 1
            if spare[d * LANES + i] < 0:
                store(spare, d * LANES, 0 - load(spare, d * LANES))
                store(spare, 0, 0 - load(spare, 0))
        place = n
        while place and terms[(place - 1) * size + dims * LANES] < spare[dims * LANES]:
            _copy(at(terms, (place - 1) * size), at(terms, place * size), size)
            place -= 1
        _copy(spare, at(terms, place * size), size)


@routine
def fit_terms(
    block: Pointer,
    sides: Array,
    lambdas: Array,
    terms: Pointer,
    counts: tuple[int, int],
    ratio: float,
    rival: float,
    a: Pointer,
    b: Pointer,
) -> tuple[int, float]:
    """Refit the terms in reserve, each against the others, then add more while J falls. The rest stays in `block`.

    `counts` is how many there are and the most that there may be; their scales are in steps `ratio` times this one.
    `rival` is the J that they must beat. Returns how many there are now, and their cost.
    """
    (count, most), dims = counts, len(sides)
    size, cost = (dims + 1) * LANES, 0.0
    kept: Any = np.int64(0)
    for n in range(count):
        add_term(block, at(terms, n * size), -ratio, sides, a)
    for n in range(count):
        term = at(terms, kept * size)
        _copy(at(terms, n * size), term, size)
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
