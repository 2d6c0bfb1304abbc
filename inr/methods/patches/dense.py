"""Quantises one block whole, weighing each entry's error against its bits. Everything is in units of the step.

The entropy coder expects of an entry about the size of its neighbours in frequency, so the bits are modelled by a
geometric distribution with their mean: a lone entry among zeros takes many bits, and is dropped sooner.
"""

from __future__ import annotations

import numpy as np

from inr.codec.patches.transforms import DIAGONALS, EXTENTS, Array, Pointer, count_rows
from inr.methods.patches.rates import DENSE_ROUNDING, HEAD_BITS, LEAST_MEAN, OWN_SHARE, PER_BIT, PER_PARAMETER
from inr.runtime.compiling import routine
from inr.runtime.lanes import (
    LANES,
    floor,
    fma,
    larger,
    largest,
    load,
    rough_log2,
    smaller,
    splat,
    store,
    total,
    with_sign,
)

_COUNTING = np.arange(1, LANES + 1, dtype=np.float32)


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
            bits += rough_log2(1 + mean) + fma(size, slope, smaller(size, 1))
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
