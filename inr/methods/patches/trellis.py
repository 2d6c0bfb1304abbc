"""Trellis-coded quantisation of a dense block, by Viterbi's algorithm with a state in each lane.

`kernels.blocks` describes the trellis. At high rates the best path is nearly 1 dB closer to a block than rounding is,
for the same bits. Those are modelled as in `candidates`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from inr.codec.patches.transforms import MAX_DIMS, TRELLIS_UNIT, Array, Pointer, advance, count_rows, row_length
from inr.runtime import lanes
from inr.runtime.compiling import inline, routine
from inr.runtime.lanes import LANES, at, floor, fma, larger, load, rough_log2, smaller, splat, store, with_sign

_BRANCHES = 4
"""A branch's number is twice the parity of its state, plus the parity of its index."""
TRELLIS_BUFFERS = _BRANCHES + 2
_COSTS = _BRANCHES * LANES
_BIT_SHARE = 0.75
"""Of λ. It was found by trial: an entry that is dropped saves fewer bits than the model says."""
_MEAN_GAIN = 1.3
"""The entries' expected magnitudes come from rounding, which drops more small ones than the trellis does."""
_LEAST_MEAN = 0.1
_UNREACHABLE = 1e30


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
                size, cost = size * (cost < exact * exact), smaller(cost, exact * exact)
            store(costs, (2 * odd + parity) * LANES, fma(bits, per_bit, cost))
            store(sizes, (2 * odd + parity) * stride, size)


@inline
def _extend(paths: Any, costs: Pointer, length: int) -> tuple[Any, Any]:
    """The least J that ends in each state after a row, and its choices: bit i is the parity of entry i's index."""
    is_odd, choices, bit = load(_IS_ODD, 0), splat(0.0), np.float32(1)
    for i in range(length):
        even = _by_even_index(paths + fma(is_odd, costs[2 * LANES + i], (1 - is_odd) * costs[i]))
        odd = _by_odd_index(paths + fma(is_odd, costs[3 * LANES + i], (1 - is_odd) * costs[LANES + i]))
        paths, choices, bit = smaller(odd, even), fma(odd < even, bit, choices), bit + bit
    return paths, choices


@routine
def fit_trellis(
    block: Pointer, means: Pointer, head: Array, sides: Array, per_bit: float, out: Pointer, work: Pointer, stride: int
) -> None:
    """Quantise the entries of `block` that `head` covers. `means` has the magnitudes that are expected of them.

    `work` has `TRELLIS_BUFFERS` buffers, `stride` apart.
    """
    choices, lengths = at(work, _BRANCHES * stride), at(work, (_BRANCHES + 1) * stride)
    rows, index, costs = count_rows(sides), lanes.stack_ints(MAX_DIMS), lanes.stack_floats(_COSTS)
    scaled: Any = np.float32(per_bit * _BIT_SHARE / TRELLIS_UNIT**2)
    for d in range(MAX_DIMS):
        index[d] = 0
    paths = (1 - lanes.first_lanes(1)) * _UNREACHABLE
    for row in range(rows):
        lengths[row] = length = row_length(head, index, len(sides))
        advance(index, sides)
        if length > 0:
            exact = abs(load(block, row * LANES)) * (1 / TRELLIS_UNIT)
            mean = fma(load(means, row * LANES), _MEAN_GAIN / TRELLIS_UNIT, _LEAST_MEAN)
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
