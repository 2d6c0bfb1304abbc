"""Codes a dense block: how far its frequencies reach, then each integer within that, a row at a time."""

from __future__ import annotations

import numpy as np

from inr.export.coder import Coder, ContextLayout, code_bit, code_count, code_header, grade, is_reading, sign_of
from inr.export.terms import TERM_CONTEXTS
from inr.kernels.blocks import DIAGONALS, EXTENTS, MAX_DIMS, Array, Pointer, count_rows
from inr.kernels.compiling import inline, routine
from inr.kernels.lanes import LANES, at, load, smaller, splat, stack_floats, stack_ints, store

BLOCK_CONTEXTS = ContextLayout(TERM_CONTEXTS)
_EXTENT = BLOCK_CONTEXTS.family(12 * 2)
_EXTENT_BEFORE = BLOCK_CONTEXTS.family(10 * 2)
_MEAN = BLOCK_CONTEXTS.family(2 * 40)
_PLACE = BLOCK_CONTEXTS.family(11 * 8 * 2)
_NEAR = BLOCK_CONTEXTS.family(3 * 3 * 4 * 3 * 3)
_OTHERS = BLOCK_CONTEXTS.family(13 * 12)
_RING = BLOCK_CONTEXTS.family(24 * 3)
_SIGN_MINOR = BLOCK_CONTEXTS.family(27)
_SIGN_WAVE = BLOCK_CONTEXTS.family(81)
_SIGN_OTHERS = BLOCK_CONTEXTS.family(27 * 2)

_CEILING = 1 << 16
"""Magnitudes are cut to this before they are summed, so that the sums are whole numbers that float32 holds exactly."""
_SUMS = 6 * LANES
_RINGS = 2 * (MAX_DIMS * LANES + 2)
_RECIPROCALS = np.array([(1 << 16) // max(n, 1) for n in range(128)])


@inline
def _size(block: Pointer, row: int) -> object:
    return smaller(abs(load(block, row * LANES)), _CEILING)


@inline
def _unit(value: float) -> int:
    return np.int64(value > 0) - np.int64(value < 0)


@routine
def code_extents(coder: Coder, head: Array, widths: Array) -> bool:
    shortfall = 0
    for d in range(len(widths)):
        most = min(head[DIAGONALS], widths[d])
        contexts = (
            _EXTENT + 2 * grade(head[DIAGONALS], 11) + (d > 0),
            _EXTENT_BEFORE + 2 * grade(shortfall, 9) + (d > 0),
        )
        shortfall = code_header(coder, most - head[EXTENTS + d], 0, *contexts)
        if shortfall >= most:
            return False
        head[EXTENTS + d] = most - shortfall
    return True


@inline
def _gather(block: Pointer, row: int, index: Pointer, sides: Array, sums: Pointer) -> tuple[int, int]:
    """Sum the magnitudes in the rows one step before this one, and in those two steps before or a diagonal step away.

    Returns how many rows went into each.
    """
    near = far = splat(0.0)
    nearer = further = 0
    stride = 1
    for d in range(len(sides) - 2, -1, -1):
        if index[d]:
            near, nearer = near + _size(block, row - stride), nearer + 1
            if index[d] > 1:
                far, further = far + _size(block, row - 2 * stride), further + 1
            lesser = 1
            for e in range(len(sides) - 2, d, -1):
                if index[e]:
                    far, further = far + _size(block, row - stride - lesser), further + 1
                if index[e] + 1 < sides[e]:
                    far, further = far + _size(block, row - stride + lesser), further + 1
                lesser *= sides[e]
        stride *= sides[d]
    store(sums, 2, near)
    store(sums, 2 + 20, far)
    return nearer, further


@routine
def code_block(
    coder: Coder, block: Pointer, head: Array, sides: Array, others: tuple[Pointer, ...], chroma: bool
) -> None:
    """`others` are the blocks of the channel before and of two neighbouring patches, or zeros."""
    last, diagonals, rows = len(sides) - 1, head[DIAGONALS], count_rows(sides)
    index, sums, rings = stack_ints(MAX_DIMS), stack_floats(_SUMS), stack_ints(_RINGS)
    for place in range(0, _SUMS, LANES):
        store(sums, place, splat(0.0))
    for place in range(2 * diagonals + 4):
        rings[place] = 0
    near, far, cross, beside = at(sums, 2), at(sums, 22), at(sums, 42), at(sums, 62)
    line = sides[last - 1] if last else 1
    for d in range(MAX_DIMS):
        index[d] = 0
    for row in range(rows):
        start, zeros, length = 0, 0, np.int64(head[EXTENTS + last])
        for d in range(last):
            start, zeros = start + index[d], zeros + (index[d] == 0)
            length = length if index[d] < head[EXTENTS + d] else 0
        length = min(length, diagonals - start)
        if length > 0:
            nearer, further = _gather(block, row, index, sides, sums)
            y = index[last - 1] if last else 0
            up, down = row - (y > 0), row + (y + 1 < line)
            store(cross, 0, 2 * _size(others[0], row) + _size(others[0], up) + _size(others[0], down))
            store(beside, 0, _size(others[1], row) + _size(others[2], row))
            here = at(block, row * LANES)
            above = at(block, (row - 1) * LANES) if y else others[3]
            higher = at(block, (row - 2) * LANES) if y > 1 else others[3]
            behind = at(block, (row - line) * LANES) if last > 1 and index[last - 2] else others[3]
            left = second = 0
            for i in range(length):
                ring, close, distant = start + i, np.int64(near[i]), np.int64(far[i])
                total = 4 * (close + abs(left)) + 2 * (np.int64(near[i - 1] + near[i + 1]) + distant + abs(second))
                total += np.int64(near[i - 2] + near[i + 2] + far[i - 1] + far[i + 1])
                weight = nearer * (7 + 2 * (i > 0) + (i > 1)) + further * (3 + (i > 0)) + 4 * (i > 0) + 2 * (i > 1)
                mean = total * _RECIPROCALS[weight] >> 10 if weight else 4 * diagonals * diagonals // (last * last + 1)
                seen = rings[2 * ring] + 2 * rings[2 * ring + 2] + rings[2 * ring + 4]
                count = rings[2 * ring + 1] + 2 * rings[2 * ring + 3] + rings[2 * ring + 5]
                edge = min(zeros + (i == 0), 2)
                contexts = (
                    _MEAN + 2 * grade(mean, 39) + (weight < 8),
                    _PLACE + 16 * grade(ring, 10) + 2 * grade(diagonals - 1 - ring, 7) + (rings[2 * diagonals] > 0),
                    _NEAR
                    + 108 * edge
                    + 36 * min(abs(left), 2)
                    + 9 * min(close, 3)
                    + 3 * min(abs(second), 2)
                    + min(distant, 2),
                    _OTHERS
                    + 12 * (1 + grade(np.int64(2 * cross[i] + cross[i - 1] + cross[i + 1]) >> 1, 11) if chroma else 0)
                    + grade(np.int64(2 * beside[i] + beside[i - 1] + beside[i + 1]), 11),
                    _RING
                    + 3 * max(min(grade(16 * seen + 4, 63) - grade(count + 1, 63) + 6, 23), 0)
                    + (count > 3)
                    + (count > 15),
                )
                value = code_count(coder, np.int64(abs(here[i])), mean >> 2, contexts)
                if value:
                    before, corner = max(i - 1, 0), max(i - 2, 0)
                    signs = (
                        _SIGN_MINOR
                        + 9 * sign_of(left * _unit(above[i]) * _unit(above[before]))
                        + 3 * sign_of(second * _unit(above[i]) * _unit(above[corner]))
                        + sign_of(left * _unit(behind[i]) * _unit(behind[before])),
                        _SIGN_WAVE
                        + 27 * sign_of(left)
                        + 9 * sign_of(second)
                        + 3 * sign_of(above[i])
                        + sign_of(higher[i]),
                        _SIGN_OTHERS
                        + 18 * sign_of(others[0][row * LANES + i])
                        + 6 * sign_of(others[1][row * LANES + i])
                        + 2 * sign_of(others[2][row * LANES + i])
                        + (i == 0),
                    )
                    if code_bit(
                        coder, here[i] < 0, signs, min(value - 1, 1) + 2 * (y == 0) + 4 * (i & 1) + 8 * (y & 1)
                    ):
                        value = -value
                    if is_reading(coder):
                        here[i] = value
                rings[2 * ring + 2] += abs(value)
                rings[2 * ring + 3] += 1
                left, second = max(min(value, _CEILING), -_CEILING), left
        for d in range(last - 1, -1, -1):
            index[d] += 1
            if index[d] < sides[d]:
                break
            index[d] = 0
