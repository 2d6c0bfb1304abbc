"""The two quantised candidates for a patch, a dense block and a sum of terms, and the model of the bits that they take.

J = distortion + λ · bits, or + λ · parameters. Values are in units of the step Δ, and distortion and λ in units of Δ².

The entropy coder expects of a dense entry about the size of its neighbours in frequency, so the bits are modelled by a
geometric distribution with their mean: a lone entry among zeros takes many bits, and is dropped sooner.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from inr.codec.patches import transforms
from inr.codec.patches.transforms import DIAGONALS, EXTENTS, FACTORS, MAX_DIMS, TRELLIS_UNIT, Array, Pointer, count_rows
from inr.runtime import lanes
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
    store,
    total,
    with_sign,
)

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
_BRANCHES = 4
"""A branch's number is twice the parity of its state, plus the parity of its index."""
TRELLIS_BUFFERS = _BRANCHES + 2
_COSTS = _BRANCHES * LANES
_BIT_SHARE = 0.75
"""Of λ. It was found by trial: an entry that is dropped saves fewer bits than the model says."""
_MEAN_GAIN = 1.3
"""The entries' expected magnitudes come from rounding, which drops more small ones than the trellis does."""
_LEAST_TRELLIS_MEAN = 0.1
_UNREACHABLE = 1e30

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
    store(units, d * LANES, transforms.unit(factor))


@routine
def _alternate(block: Pointer, sides: Array, rounding: float, term: Pointer, a: Pointer, b: Pointer) -> float:
    """Solve for each factor of `term` in turn against the others. Returns the best scale for the result."""
    last, units, sums = len(sides) - 1, lanes.stack_floats(FACTORS), lanes.stack_floats(LANES)
    for d in range(1, last + 1):
        store(units, d * LANES, transforms.unit(load(term, d * LANES)))
    for d in range(last):
        rows = transforms.outer(units, sides, d + 1, a)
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
    transforms.add_term(block, term, -1.0, sides, a)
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
        transforms.add_term(block, at(terms, n * size), -ratio, sides, a)
    for n in range(count):
        term = at(terms, kept * size)
        copy(at(terms, n * size), term, size)
        transforms.add_term(block, term, ratio, sides, a)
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


@inline
def _state_before(state: int, parity: int) -> int:
    """The inverse of `state_after`."""
    top = state >> 3
    return (state ^ 9 * top ^ 2 * parity) << 1 | top


_by_even_index = lanes.permutation([_state_before.py_func(state, 0) for state in range(LANES)])
_by_odd_index = lanes.permutation([_state_before.py_func(state, 1) for state in range(LANES)])
_IS_ODD = (np.arange(LANES) % 2).astype(np.float32)


@inline
def _weigh_branches(exact: Any, mean: Any, per_bit: float, costs: Pointer, sizes: Pointer, stride: int) -> None:
    """For a row, in the trellis's units: the best magnitude on each branch, and its squared error plus its cost."""
    slope = rough_log2(1 + 1 / mean)
    shrunk = exact - np.float32(0.5) * per_bit * slope
    for odd in range(2):
        # Zero has the weight 1, and a magnitude m of either sign 2^(-m · slope).
        bits = rough_log2(1 + 2 * mean * (mean + odd) / (1 + 2 * mean))
        for parity in range(2):
            least = 4 - 2 * parity - odd
            size = larger(floor((shrunk - least) * 0.25 + 0.5), 0) * 4 + least
            cost = (exact - size) * (exact - size) + per_bit * size * slope
            if parity == 0:
                size, cost = size * (cost < exact * exact), lanes.smaller(cost, exact * exact)
            store(costs, (2 * odd + parity) * LANES, fma(bits, per_bit, cost))
            store(sizes, (2 * odd + parity) * stride, size)


@inline
def _extend(paths: Any, costs: Pointer, length: int) -> tuple[Any, Any]:
    """The least J that ends in each state after a row, and its choices: bit i is the parity of entry i's index."""
    is_odd, choices, bit = load(_IS_ODD, 0), splat(0.0), np.float32(1)
    for i in range(length):
        even = _by_even_index(paths + fma(is_odd, costs[2 * LANES + i], (1 - is_odd) * costs[i]))
        odd = _by_odd_index(paths + fma(is_odd, costs[3 * LANES + i], (1 - is_odd) * costs[LANES + i]))
        paths, choices, bit = lanes.smaller(odd, even), fma(odd < even, bit, choices), bit + bit
    return paths, choices


@routine
def fit_trellis(
    block: Pointer, means: Pointer, head: Array, sides: Array, per_bit: float, out: Pointer, work: Pointer, stride: int
) -> None:
    """Trellis-coded quantisation of the entries that `head` covers, by Viterbi's algorithm with a state in each lane.

    `codec.patches.blocks` describes the trellis. At high rates its best path is nearly 1 dB closer than rounding, for
    the same bits. `means` has the magnitudes that are expected. `work` has `TRELLIS_BUFFERS` buffers, `stride` apart.
    """
    choices, lengths = at(work, _BRANCHES * stride), at(work, (_BRANCHES + 1) * stride)
    rows, index, costs = count_rows(sides), lanes.stack_ints(MAX_DIMS), lanes.stack_floats(_COSTS)
    scaled: Any = np.float32(per_bit * _BIT_SHARE / TRELLIS_UNIT**2)
    for d in range(MAX_DIMS):
        index[d] = 0
    paths = (1 - lanes.first_lanes(1)) * _UNREACHABLE
    for row in range(rows):
        lengths[row] = length = transforms.row_length(head, index, len(sides))
        transforms.advance(index, sides)
        if length > 0:
            exact = abs(load(block, row * LANES)) * (1 / TRELLIS_UNIT)
            mean = fma(load(means, row * LANES), _MEAN_GAIN / TRELLIS_UNIT, _LEAST_TRELLIS_MEAN)
            _weigh_branches(exact, mean, scaled, costs, at(work, row * LANES), stride)
            paths, chosen = _extend(paths, costs, length)
            store(choices, row * LANES, chosen)

    store(costs, 0, paths)
    state = 0
    for other in range(LANES):
        state = other if costs[other] < costs[state] else state
    for row in range(rows - 1, -1, -1):
        start = row * LANES
        store(out, start, splat(0.0))
        for i in range(np.int64(lengths[row]) - 1, -1, -1):
            parity = np.int64(choices[start + state]) >> i & 1
            state = _state_before(state, parity)
            out[start + i] = work[(2 * (state & 1) + parity) * stride + start + i]
    for row in range(rows):
        store(out, row * LANES, with_sign(load(out, row * LANES), load(block, row * LANES)))
