"""Compiled steps on one patch in its stored layout: a block of frequencies, with the last axis in the lanes.

A chunk of patches is these arrays, with a slot for each patch:

    heads    int32    (slots, C, HEAD)            the entries named below
    terms    float32  (slots, C, most, D + 1, 16) each term's integer factors, then its scale in half steps
    blocks   float32  (slots, C, rows * 16)       the integers of a dense block
    places   int64    (slots, D)                  each patch's position along each axis
    steps    float32  (C,)                        what one of the integers is worth

In each channel a patch has terms, a dense block or nothing.

A dense block may be trellis-coded. Its entries are then walked in C order from state 0. The file has an index k ≥ 0 for
each, whose magnitude is 2k in an even state and max(2k - 1, 0) in an odd one. The parity of k gives the next state.

`sides` has the block's size along each axis, and `rows` is the product of all but the last. A level's tables
are `windows`, (D, patches, 3): a patch's first sample, their number, and where they start in `analysis`, (total, 16),
and in its padded transpose, `synthesis`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from inr.runtime.compiling import inline, jit, routine
from inr.runtime.lanes import LANES, at, fma, load, load_some, splat, stack_floats, stack_ints, store, store_some, total

Array = np.ndarray
Pointer = Any

RANK = 0
"""How many terms the patch has."""
TRIED = 1
"""How many the solver has in hand, used or not."""
DIAGONALS = 2
"""One more than the largest sum of frequencies in the dense block, or 0 if there is none."""
EXTENTS = 3
"""From here on, one more than its highest frequency along each axis."""
TRELLIS = 7
"""1 if the dense block is trellis-coded."""
MAX_DIMS = 4
HEAD = 8
FACTORS = MAX_DIMS * LANES
WINDOW = 2 * MAX_DIMS
TRELLIS_UNIT = 21 / 32
"""Steps that one integer of a trellis-coded block is worth."""
_ONE: Any = np.int64(1)
"""numba compiles a function once more for each literal number that it is called with. This is not one."""
WHOLE: Any = np.int64(0)
CORE = _ONE


@inline
def count_rows(sides: Array) -> int:
    rows = 1
    for d in range(len(sides) - 1):
        rows *= sides[d]
    return rows


@inline
def row_length(head: Array, index: Pointer, dims: int) -> int:
    """How many entries of a dense block's row are coded. `index` is its place along all axes but the last."""
    start, length = 0, int(head[EXTENTS + dims - 1])
    for d in range(dims - 1):
        start, length = start + index[d], length if index[d] < head[EXTENTS + d] else 0
    return min(length, head[DIAGONALS] - start)


@inline
def advance(index: Pointer, sides: Array) -> None:
    """To the next row."""
    for d in range(len(sides) - 2, -1, -1):
        index[d] += 1
        if index[d] < sides[d]:
            break
        index[d] = 0


@inline
def state_after(state: int, parity: int) -> int:
    """Ungerboeck's code of 16 states, with the parity-check polynomials 23 and 04 in octal."""
    return state >> 1 ^ 9 * (state & 1) ^ 2 * parity


@inline
def term_at(terms: Array, slot: int, channel: int, term: int) -> Pointer:
    return at(terms, ((slot * terms.shape[1] + channel) * terms.shape[2] + term) * terms.shape[3] * LANES)


@inline
def block_at(blocks: Array, slot: int, channel: int) -> Pointer:
    return at(blocks, (slot * blocks.shape[1] + channel) * blocks.shape[2])


@inline
def unit(vector: Any) -> Any:
    return vector * (np.float32(1) / np.sqrt(max(total(vector * vector), np.float32(1e-30))))


@inline
def outer(factors: Pointer, sides: Array, first: int, out: Pointer) -> int:
    """The outer product of the factors from axis `first` on. Returns its rows."""
    store(out, 0, load(factors, (len(sides) - 1) * LANES))
    rows = 1
    for d in range(len(sides) - 2, first - 1, -1):
        for i in range(sides[d] - 1, -1, -1):
            for row in range(rows):
                store(out, (i * rows + row) * LANES, load(out, row * LANES) * factors[d * LANES + i])
        rows *= sides[d]
    return rows


@routine
def add_term(block: Pointer, term: Pointer, gain: float, sides: Array, scratch: Pointer) -> None:
    """Add `gain` times a term, in steps, to `block`."""
    dims, units = len(sides), stack_floats(FACTORS)
    for d in range(dims):
        store(units, d * LANES, unit(load(term, d * LANES)))
    rows, size = outer(units, sides, _ONE, scratch), np.float32(0.5) * term[dims * LANES] * np.float32(gain)
    for i in range(sides[0] if dims > 1 else 1):
        weight = units[i] * size if dims > 1 else size
        if weight != 0:
            for row in range(rows):
                place = (i * rows + row) * LANES
                store(block, place, fma(load(scratch, row * LANES), weight, load(block, place)))


@routine
def expand(
    heads: Array, terms: Array, blocks: Array, slot: int, c: int, sides: Array, out: Pointer, scratch: Pointer
) -> None:
    """All that a patch holds in one channel, as a block in units of the step."""
    dense, stored = heads[slot, c, DIAGONALS] > 0, block_at(blocks, slot, c)
    worth = TRELLIS_UNIT if heads[slot, c, TRELLIS] else 1.0
    for row in range(count_rows(sides)):
        store(out, row * LANES, load(stored, row * LANES) * worth if dense else splat(0.0))
    for term in range(heads[slot, c, RANK]):
        add_term(out, term_at(terms, slot, c, term), 1.0, sides, scratch)


@routine
def _mix(source: Pointer, out: Pointer, matrix: Pointer, shape: tuple[int, ...], along: tuple[int, int]) -> None:
    """Along a middle axis, out[o, k, i] = sum over j of source[o, j, i] * matrix[j * along[0] + k * along[1]]."""
    (outers, length, used, results, inner), (per_j, per_k) = shape, along
    for o in range(outers):
        for k in range(0, results, 4):
            k1, k2, k3 = min(k + 1, results - 1), min(k + 2, results - 1), min(k + 3, results - 1)
            for i in range(inner):
                a = b = c = d = splat(0.0)
                for j in range(used):
                    x, row = load(source, ((o * length + j) * inner + i) * LANES), at(matrix, j * per_j)
                    a, b = fma(x, row[k * per_k], a), fma(x, row[k1 * per_k], b)
                    c, d = fma(x, row[k2 * per_k], c), fma(x, row[k3 * per_k], d)
                for place, value in ((k, a), (k1, b), (k2, c), (k3, d)):
                    store(out, ((o * results + place) * inner + i) * LANES, value)


@inline
def _four_rows(rows: tuple[Pointer, ...], count: int, matrix: Pointer, stride: int) -> tuple[Any, ...]:
    """Four rows of `count` numbers, each times a matrix with its columns in the lanes."""
    a = b = c = d = splat(0.0)
    for j in range(count):
        x = load(matrix, j * stride)
        a, b, c, d = fma(x, rows[0][j], a), fma(x, rows[1][j], b), fma(x, rows[2][j], c), fma(x, rows[3][j], d)
    return a, b, c, d


@routine
def locate(
    windows: Array, places: Array, slot: int, shape: Array, origin: Array, window: Pointer, starts: Array, part: int
) -> int:
    """Where a patch lies in an array of `shape` that starts at the grid's sample `origin`.

    Fills `window` with each axis's (number of samples, place in the tables), and `starts` with where each row of the
    window starts in the array. Returns the number of rows, which is 0 if the patch misses the array.
    `part` is `WHOLE`, or `CORE` for the window up to the middle of each overlap.
    """
    dims, rows = len(shape), 1
    starts[0] = 0
    for d in range(dims):
        patch = places[slot, d]
        first = windows[d, patch, 0] - origin[d]
        low, high = first, first + windows[d, patch, 1]
        if part == CORE and patch:
            low = (low + windows[d, patch - 1, 0] + windows[d, patch - 1, 1] - origin[d]) // 2
        if part == CORE and patch + 1 < windows.shape[1] and windows[d, patch + 1, 1]:
            high = (high + windows[d, patch + 1, 0] - origin[d]) // 2
        low, high = max(low, 0), min(high, shape[d])
        if low >= high:
            return 0
        window[2 * d], window[2 * d + 1] = high - low, windows[d, patch, 2] + low - first
        count = high - low if d < dims - 1 else 1
        for row in range(rows - 1, -1, -1):
            base = starts[row] * shape[d] + low
            for i in range(count):
                starts[row * count + i] = base + i
        rows *= count
    return rows


@inline
def window_energy(samples: Pointer, starts: Array, rows: int, length: int) -> float:
    sums = splat(0.0)
    for row in range(rows):
        for x in range(0, length, LANES):
            values = load_some(samples, starts[row] + x, length - x)
            sums = fma(values, values, sums)
    return total(sums)


@routine
def project(
    samples: Pointer, window: Pointer, starts: Array, rows: int, sides: Array, analysis: Array, a: Pointer, b: Pointer
) -> Pointer:
    """The block of frequencies of a located window of `samples`. It is left in `a` or `b`, which are scratch."""
    last = len(sides) - 1
    for row in range(0, rows, 4):
        r1, r2, r3 = min(row + 1, rows - 1), min(row + 2, rows - 1), min(row + 3, rows - 1)
        lines = at(samples, starts[row]), at(samples, starts[r1]), at(samples, starts[r2]), at(samples, starts[r3])
        sums = _four_rows(lines, window[2 * last], at(analysis, window[2 * last + 1] * LANES), np.int64(LANES))
        for place, value in ((row, sums[0]), (r1, sums[1]), (r2, sums[2]), (r3, sums[3])):
            store(a, place * LANES, value)
    inner, along = _ONE, (np.int64(LANES), _ONE)
    for d in range(last - 1, -1, -1):
        count = window[2 * d]
        rows //= count
        _mix(a, b, at(analysis, window[2 * d + 1] * LANES), (rows, count, count, sides[d], inner), along)
        a, b, inner = b, a, inner * sides[d]
    return a


@routine
def add_block(
    samples: Pointer,
    window: Pointer,
    starts: Array,
    sides: Array,
    used: tuple[int, int],
    gain: float,
    synthesis: Array,
    a: Pointer,
    b: Pointer,
) -> None:
    """Add `gain` times the block in `a` to a located window of `samples`. `a` and `b` are overwritten.

    The block is zero past `used` frequencies along its first and its last axis.
    """
    last, stride, rows, inner = len(sides) - 1, synthesis.shape[1], _ONE, count_rows(sides)
    for d in range(last):
        inner //= sides[d]
        shape = rows, sides[d], used[0] if d == 0 else sides[d], window[2 * d], inner
        _mix(a, b, at(synthesis, window[2 * d + 1]), shape, (stride, _ONE))
        a, b, rows = b, a, rows * window[2 * d]
    for row in range(0, rows, 4):
        r1, r2, r3 = min(row + 1, rows - 1), min(row + 2, rows - 1), min(row + 3, rows - 1)
        lines = at(a, row * LANES), at(a, r1 * LANES), at(a, r2 * LANES), at(a, r3 * LANES)
        for x in range(0, window[2 * last], LANES):
            sums = _four_rows(lines, used[1], at(synthesis, window[2 * last + 1] + x), stride)
            count = window[2 * last] - x
            for n in range(4):
                if row + n < rows:
                    place = starts[row + n] + x
                    store_some(samples, place, fma(sums[n], gain, load_some(samples, place, count)), count)


@jit
def synthesise(chunk: tuple, sides: Array, tables: tuple, target: tuple, scratch: Array, starts: Array) -> None:
    """Add a chunk to `out`, (C, samples), which has `shape` and starts at the grid's sample `origin`."""
    heads, terms, blocks, places, steps = chunk
    (windows, _, synthesis, _), (out, shape, origin) = tables, target
    window, last = stack_ints(WINDOW), len(sides) - 1
    a, b = at(scratch, 0), at(scratch, scratch.shape[1])
    for slot in range(len(heads)):
        located = False
        for c in range(len(steps)):
            head = heads[slot, c]
            if head[RANK] or head[DIAGONALS]:
                if not (located or locate(windows, places, slot, shape, origin, window, starts, WHOLE)):
                    break
                located = True
                expand(heads, terms, blocks, slot, c, sides, a, b)
                extents = np.int64(head[EXTENTS]), np.int64(head[EXTENTS + last])
                used = (sides[0], sides[last]) if head[RANK] else extents
                add_block(at(out, c * out.shape[1]), window, starts, sides, used, steps[c], synthesis, a, b)


@jit
def analyse(
    chunk: tuple, sides: Array, least: float, tables: tuple, source: tuple, scratch: Array, starts: Array
) -> None:
    """Make each patch of an empty chunk a dense block: the projection of `values`, which is as `synthesise`'s `out`."""
    heads, _, blocks, places, steps = chunk
    (windows, analysis, _, _), (values, shape, origin) = tables, source
    window, a, b = stack_ints(WINDOW), at(scratch, 0), at(scratch, scratch.shape[1])
    for slot in range(len(heads)):
        lines = locate(windows, places, slot, shape, origin, window, starts, WHOLE)
        for c in range(len(steps)):
            samples = at(values, c * values.shape[1])
            if window_energy(samples, starts, lines, window[2 * len(sides) - 2]) > least * steps[c] * steps[c]:
                block = project(samples, window, starts, lines, sides, analysis, a, b)
                stored = block_at(blocks, slot, c)
                for row in range(count_rows(sides)):
                    store(stored, row * LANES, load(block, row * LANES) / steps[c])
                heads[slot, c, DIAGONALS] = 1
                for d in range(len(sides)):
                    heads[slot, c, EXTENTS + d] = sides[d]
