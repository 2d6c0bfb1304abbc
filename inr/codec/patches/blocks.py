"""Codes a dense block: how far its frequencies reach, then each integer within that, a row at a time.

Whatever a row's contexts take from earlier rows is worked out for the whole row at once, in lanes. Those hold only
whole numbers below 2^24, which float32 adds and multiplies exactly, so this is integer arithmetic like all the rest.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from inr.codec.coder import Coder, Contexts, code_bit, code_count, code_header, grade, is_reading
from inr.codec.patches import transforms
from inr.codec.patches.transforms import DIAGONALS, EXTENTS, MAX_DIMS, Array, Pointer
from inr.codec.terms import TERM_CONTEXTS
from inr.runtime import lanes
from inr.runtime.compiling import inline, routine
from inr.runtime.lanes import LANES, at, first_lanes, larger, load, shifted, smaller, splat, store_words

BLOCK_CONTEXTS = Contexts(TERM_CONTEXTS)
_EXTENT = BLOCK_CONTEXTS.family(12 * 2)
_EXTENT_BEFORE = BLOCK_CONTEXTS.family(10 * 2)
_MEANS = 80
_MEAN = BLOCK_CONTEXTS.family(_MEANS)
_PLACE = BLOCK_CONTEXTS.family(11 * 8 * 3)
_OTHERS = BLOCK_CONTEXTS.family(13 * 12)
_SIGN_NEAR = BLOCK_CONTEXTS.family(3**5)
_SIGN_OTHERS = BLOCK_CONTEXTS.family(3**5)
TRELLIS_CONTEXTS = _MEANS + _SIGN_NEAR - _MEAN
"""Of a trellis-coded block's sizes: `_MEAN` for odd states, then `_MEAN`, `_PLACE` and `_OTHERS` once more."""

_CEILING = 1 << 14
"""Magnitudes are cut to this before they are summed."""
_SUM, _SHARE, _PLACES, _OTHER, _NEAR_SIGNS, _OTHER_SIGNS, _TABLES = range(0, 7 * LANES, LANES)
"""Where each of a row's tables starts."""
_COUNTING = np.arange(LANES, dtype=np.float32)
_NEARS, _FARS, _PLACE_IN_ROW = np.indices((MAX_DIMS, 10, LANES))
_LEFT, _SECOND = _PLACE_IN_ROW > 0, _PLACE_IN_ROW > 1
_WEIGHTS = _NEARS * (7 + 2 * _LEFT + _SECOND) + _FARS * (3 + _LEFT) + 4 * _LEFT + 2 * _SECOND
_SHARES = ((1 << 16) // np.maximum(_WEIGHTS, 1)).astype(np.float32).reshape(-1, LANES)
"""65536 over the sum of the weights of an entry's neighbours, by the rows that are one and two steps before its own."""


@routine
def code_extents(coder: Coder, head: Array, widths: Array) -> bool:
    shortfall = np.int64(0)
    for d in range(len(widths)):
        most, later = min(head[DIAGONALS], widths[d]), d > 0
        contexts = _EXTENT + 2 * grade(head[DIAGONALS], 11) + later, _EXTENT_BEFORE + 2 * grade(shortfall, 9) + later
        shortfall = code_header(coder, most - head[EXTENTS + d], np.int64(0), *contexts)
        if shortfall >= most:
            return False
        head[EXTENTS + d] = most - shortfall
    return True


@inline
def _size(block: Pointer, row: int) -> Any:
    return smaller(abs(load(block, row * LANES)), _CEILING)


@inline
def _signs(block: Pointer, row: int) -> Any:
    return smaller(larger(load(block, row * LANES), -1), 1)


@inline
def _grades(x: Any, top: int) -> Any:
    return smaller(smaller(x, lanes.half_octaves(larger(x, 4))), top)


@inline
def _blurred(x: Any) -> Any:
    return 2 * x + shifted(x, 1) + shifted(x, -1)


@inline
def _earlier_rows(block: Pointer, row: int, index: Pointer, sides: Array) -> tuple[Any, Any, int]:
    """The summed magnitudes of the rows one step before this one; those of the rows two steps before or a diagonal step
    away; and the row of `_SHARES` for how many each has."""
    near = far = splat(0.0)
    kind, stride = 0, 1
    for d in range(len(sides) - 2, -1, -1):
        if index[d]:
            near, kind = near + _size(block, row - stride), kind + 10
            if index[d] > 1:
                far, kind = far + _size(block, row - 2 * stride), kind + 1
            lesser = 1
            for e in range(len(sides) - 2, d, -1):
                if index[e]:
                    far, kind = far + _size(block, row - stride - lesser), kind + 1
                if index[e] + 1 < sides[e]:
                    far, kind = far + _size(block, row - stride + lesser), kind + 1
                lesser *= sides[e]
        stride *= sides[d]
    return near, far, kind


@inline
def _prepare_sizes(block: Pointer, row: int, index: Pointer, sides: Array, diagonals: int, tables: Pointer) -> None:
    near, far, kind = _earlier_rows(block, row, index, sides)
    sums = 2 * _blurred(near) + shifted(near, 2) + shifted(near, -2) + _blurred(far)
    store_words(tables, _SUM, sums + first_lanes(1) * (diagonals * diagonals // len(sides) ** 3 if row == 0 else 0))
    store_words(tables, _SHARE, load(_SHARES, kind * LANES))
    ring, zeros = load(_COUNTING, 0), first_lanes(1)
    for d in range(len(sides) - 1):
        ring, zeros = ring + index[d], zeros + np.int64(index[d] == 0)
    beyond = _grades(larger(diagonals - 1 - ring, 0), 7)
    store_words(tables, _PLACES, _PLACE + 24 * _grades(ring, 10) + 3 * beyond + smaller(zeros, 2))


@inline
def _prepare_others(
    block: Pointer, others: tuple[Pointer, ...], row: int, y: int, line: int, chroma: bool, tables: Pointer
) -> None:
    """`y` is the row's place among the `line` rows along the last axis but one."""
    earlier, left, up = others
    cross = _blurred(_size(earlier, row)) + _size(earlier, row - (y > 0)) + _size(earlier, row + (y + 1 < line))
    beside = _grades(_blurred(_size(left, row) + _size(up, row)), 11)
    store_words(tables, _OTHER, _OTHERS + 12 * (1 + _grades(cross, 11)) * np.int64(chroma) + beside)
    above, higher = _signs(block, row - min(y, 1)) * min(y, 1), _signs(block, row - min(y, 2)) * np.int64(y > 1)
    # In a block of low rank, two rows' signs agree or differ all along.
    store_words(tables, _NEAR_SIGNS, _SIGN_NEAR + 121 + 9 * above * shifted(above, -1) + 27 * above + 81 * higher)
    patterns = 9 * above * shifted(above, -2) + _signs(earlier, row) + 27 * _signs(left, row) + 81 * _signs(up, row)
    store_words(tables, _OTHER_SIGNS, _SIGN_OTHERS + 121 + patterns)


@inline
def _code_row(coder: Coder, entries: Pointer, length: int, y: int, tables: Pointer, trellis: int, state: int) -> int:
    """`trellis` is as for `code_block`. Returns the state after the row, which stays 0 in a plain block."""
    halved, offset = np.int64(trellis > 0), trellis + _MEANS - _MEAN if trellis else 0
    left = second = left_sign = second_sign = 0
    for i in range(length):
        mean = (tables[_SUM + i] + 4 * left + 2 * second) * tables[_SHARE + i] >> 10
        of_mean = _MEAN + grade(mean, _MEANS - 1) - _MEANS * (state & 1)
        contexts = offset + of_mean, offset + tables[_PLACES + i], offset + tables[_OTHER + i]
        index = code_count(coder, np.int64(abs(entries[i])) + halved >> halved, mean >> 2 + halved, contexts)
        size, sign = max((index << halved) - (state & 1), 0), 0
        state = transforms.state_after(state, index & halved)
        if size:
            signs = tables[_NEAR_SIGNS + i] + left_sign + 3 * second_sign, tables[_OTHER_SIGNS + i] + 3 * second_sign
            slot = min(size - 1, 1) + 2 * (y == 0) + 4 * (i & 1) + 8 * (y & 1)
            sign = 1 - 2 * code_bit(coder, entries[i] < 0, signs, slot)
        entries[i] = size * sign
        left, second, left_sign, second_sign = min(size, _CEILING), left, sign, left_sign
    return state


@routine
def code_block(
    coder: Coder, block: Pointer, head: Array, sides: Array, others: tuple[Pointer, ...], chroma: bool, trellis: int
) -> None:
    """`others` are the blocks of the channel before and of two neighbouring patches, or zeros.

    `trellis` is where the `TRELLIS_CONTEXTS` start if the block is trellis-coded, and otherwise 0.
    """
    last, diagonals = len(sides) - 1, int(head[DIAGONALS])
    state = np.int64(0)
    index, tables = lanes.stack_ints(MAX_DIMS), lanes.stack_words(_TABLES)
    for d in range(MAX_DIMS):
        index[d] = 0
    if is_reading(coder):
        # A fresh page that is read before it is written faults twice, and the second fault stops every other thread.
        for row in range(transforms.count_rows(sides) // sides[0] * head[EXTENTS] if last else 1):
            block[row * LANES] = 0
    for row in range(transforms.count_rows(sides)):
        length = transforms.row_length(head, index, len(sides))
        if length > 0:
            y, line = (index[last - 1], sides[last - 1]) if last else (0, 1)
            _prepare_sizes(block, row, index, sides, diagonals, tables)
            _prepare_others(block, others, row, y, line, chroma, tables)
            state = _code_row(coder, at(block, row * LANES), length, y, tables, trellis, state)
        transforms.advance(index, sides)
