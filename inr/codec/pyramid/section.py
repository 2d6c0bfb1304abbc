"""Stores a pyramid's basis functions, coarse to fine, each expected where those before it put the surface.

A level's nodes are cut into octants of 8³. An octant is open if it holds a basis function, or a finer one lies
under it. For each open octant the coder sums what it has coded so far into a few maps, which are the contexts of every
place in it. The maps are float32 in a fixed order of operations, so they have the same bits on any machine.
"""

from __future__ import annotations

import itertools
from pathlib import Path
from typing import Any

import numpy as np

from inr.codec.binary import DamagedFile, Reader, blobs, varints
from inr.codec.coder import Coder, Contexts, code_bit, code_raw, grade, has_overrun, is_reading, log2, open_coder
from inr.codec.integers import decode_integers, encode_integers
from inr.codec.pyramid import model as pyramid
from inr.codec.pyramid.model import KIND, KINDS, LEVEL, MOST_LEVELS, NODE, ROUND, bell, stretch
from inr.models.sparse import NUMBERS_EACH, SparseModel
from inr.runtime.compiling import inline, jit, routine
from inr.runtime.lanes import LANES, at, fma, load, splat, stack_floats, store
from inr.signals.shape import CORNERS

PRIORS = Path(__file__).with_name("pyramid_priors.npz")
STEPS = np.ldexp(np.arange(256) % 8 + 8.0, np.arange(256) // 8 - 32)
"""What a file's byte for a step stands for."""
NO_SIGNS = np.zeros((pyramid.DENSE_SPANS + 3,) * 3, np.int8)
MOST_FUNCTIONS = 1 << 22
FAR_STEPS = 4
"""A multiple of this takes fewer bits, in the coarse levels and away from the surface."""

_VALUE = 5
"""The column after a basis function's place, for its whole number of steps."""
_MOST_POWER = 24
_FUNCTIONS_A_BYTE = 8
_SIDE, _NODES = 8, 512
_ROWS, _COLUMNS = (each.astype(np.float32) for each in np.divmod(np.arange(_SIDE**2), _SIDE))

# The maps: the distance in knots; this level's basis functions and the last one's, signed and not; and, spread more
# widely, the basis functions of each kind from both.
_DISTANCE, _OWN, _OWN_SIZE, _PARENT, _PARENT_SIZE, _WIDE = (_NODES * n for n in range(6))
_MAPS = _WIDE + KINDS * _NODES
_FAR, _COARSE_LEVELS = 9, 5

PYRAMID_CONTEXTS = _LAYOUT = Contexts()
_OCTANT_LEVEL, _OCTANT_DEPTH, _OCTANT_SIZE, _FAR_LEVEL = map(_LAYOUT.family, (MOST_LEVELS, 12, 16, MOST_LEVELS))
_LEVEL_KIND, _TIER, _NEAR, _FAMILY, _SLOPE, _ALIKE = map(_LAYOUT.family, (MOST_LEVELS * KINDS, 96, 64, 96, 72, 120))
_SIGN_OWN, _SIGN_PARENT, _SIGN_DISTANCE = map(_LAYOUT.family, (13, 13, 13))
_TYPICAL, _OWN_LEAN, _SECOND_BIT, _MULTIPLE = map(_LAYOUT.family, (32, 13, 4, 12))


def encode_pyramid(
    places: np.ndarray, integers: np.ndarray, steps: np.ndarray, signs: np.ndarray, model: Any = None
) -> bytes:
    """Basis functions at (N, 5) `places`, each a whole number, not zero, of its level's step.

    `steps` are indices of `STEPS`.
    `signs` are those of `pyramid_spline`. `model`, if given, stands in for the priors, and learns from this stream.
    """
    functions = np.column_stack([places, np.clip(integers, 1 - (2 << _MOST_POWER), (2 << _MOST_POWER) - 1)])
    nodes = places[:, NODE:KIND].T[::-1]
    functions = functions[np.lexsort([places[:, KIND], *nodes, *(nodes // _SIDE), places[:, LEVEL]])].astype(np.int32)
    counts = np.bincount(places[:, LEVEL], minlength=len(steps))
    kinds = np.zeros(len(steps), np.int64)
    np.bitwise_or.at(kinds, places[:, LEVEL], 1 << places[:, KIND])
    start = Contexts.stored(PRIORS, "pyramid").copy if model is None else model.view
    stream = _LAYOUT.write(_code, 8 * len(functions) + 64, functions, counts, kinds, STEPS[steps], start=start)
    header = b"".join(varints(count << KINDS | kind) for count, kind in zip(counts, kinds))
    # A reader may then refuse a short file that claims to hold very many.
    padding = bytes(max(0, len(functions) // _FUNCTIONS_A_BYTE - len(stream)))
    header = blobs([np.asarray(steps, np.uint8).tobytes()]) + header
    return header + blobs([stream, encode_integers(signs[None])]) + padding


def decode_functions(payload: bytes) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The arguments of `encode_pyramid`."""
    reader = Reader(payload)
    steps = reader.array("u1", reader.number("the level count", 1, MOST_LEVELS))
    counts, kinds = np.divmod([reader.number("a count", 0, MOST_FUNCTIONS << KINDS) for _ in steps], 1 << KINDS)
    if counts.sum() > min(MOST_FUNCTIONS, _FUNCTIONS_A_BYTE * len(payload)):
        raise DamagedFile("it claims too many basis functions")
    functions = np.zeros((counts.sum(), _VALUE + 1), np.int32)
    start = Contexts.stored(PRIORS, "pyramid").copy
    _LAYOUT.read(_code, reader.blob(), functions, counts, kinds, STEPS[steps], start=start)
    signs = np.sign(decode_integers(reader.blob(), (1, *NO_SIGNS.shape))[0])
    return functions[:, :_VALUE], functions[:, _VALUE], steps, signs


def decode_pyramid(payload: bytes) -> SparseModel:
    places, integers, steps, signs = decode_functions(payload)
    spline = pyramid.pyramid_spline(places, integers * STEPS[steps][places[:, LEVEL]], signs)
    counts = np.bincount(places[:, LEVEL], minlength=len(steps)).tolist()
    levels = [{"grid": [2 << n] * 3, "degree": 3, "basis_functions": count} for n, count in enumerate(counts)]
    return SparseModel(spline, NUMBERS_EACH * len(places), {"levels": levels, "mlp": []})


def _code(arrays: tuple, functions: np.ndarray, counts: np.ndarray, kinds: np.ndarray, steps: np.ndarray) -> bool:
    """Walks down the levels. A reader's `functions` are zeros, and what it makes of those yet to come is ignored."""
    octants, hints = CORNERS.astype(np.int64) - 1, np.zeros((8, 2), np.int64)
    lists = np.empty((2, len(functions)), np.int64)
    for level, (first, stop) in enumerate(itertools.pairwise([0, *np.cumsum(counts)])):
        if first == len(functions):
            break
        under = functions[first:, NODE:KIND] // _SIDE >> np.maximum(functions[first:, LEVEL, None] - level, 0)
        is_open = np.isin(_octant_numbers(octants), _octant_numbers(under))
        passed = np.zeros((len(octants), 8, 2), np.int64)
        sizes = level, len(counts) - 1 - level, int(kinds[level]), int(first), int(stop)
        if not _code_level(arrays, sizes, steps, (octants, hints, is_open, passed), functions, lists):
            return False
        children = (2 * octants[is_open, None] + CORNERS).reshape(-1, 3)
        real = np.flatnonzero(((children >= -1) & (children <= (4 << level) // _SIDE)).all(axis=1))
        real = real[np.argsort(_octant_numbers(children[real]))]
        octants, hints = children[real], passed[is_open].reshape(-1, 2)[real]
    return True


def _octant_numbers(octants: np.ndarray) -> np.ndarray:
    return (octants + 1) @ np.array([1 << 20, 1 << 10, 1])


@inline
def _reaches(functions: np.ndarray, n: int, level: int, axis: int, octant: int) -> bool:
    """Whether a basis function's maps may reach an octant along an axis. Those of this level spread twice as far."""
    size = 1 << level - functions[n, LEVEL]
    reach = 2 * max(size, 2) * stretch(functions[n, KIND], axis)
    return abs(2 * (functions[n, NODE + axis] * size - _SIDE * octant) - _SIDE + 1) < 2 * reach + _SIDE - 1


@routine
def _spread(maps: Any, function: Any, origin: Any, size: int, width: int, height: float) -> None:
    """Add to a map a basis function whose knots are `size` nodes apart, as wide as if they were `width` apart."""
    across, kind = stack_floats(LANES), function[KIND]
    x = function[NODE] * size - origin[0]
    y = function[NODE + 1] * size - origin[1]
    z = function[NODE + 2] * size - origin[2]
    store(across, 0, bell((load(_COLUMNS, 0) - x) / (width * stretch(kind, 0))) * (height / 216))
    along = bell((load(_COLUMNS, 0) - z) / (width * stretch(kind, 2)))
    for place in range(0, _SIDE * _SIDE, LANES):
        plane = bell((load(_ROWS, place) - y) / (width * stretch(kind, 1))) * along
        for i in range(_SIDE):
            store(maps, i * _SIDE * _SIDE + place, fma(plane, across[i], load(maps, i * _SIDE * _SIDE + place)))


@routine
def _note(maps: Any, function: Any, origin: Any, level: int, steps: np.ndarray) -> None:
    age, value = level - function[LEVEL], np.float64(function[_VALUE])
    size = 1 << age
    _spread(at(maps, _DISTANCE), function, origin, size, size, value * steps[function[LEVEL]] * (2 << level))
    if age < 2:
        _spread(at(maps, _PARENT if age else _OWN), function, origin, size, size, value)
        _spread(at(maps, _PARENT_SIZE if age else _OWN_SIZE), function, origin, size, size, abs(value))
        _spread(at(maps, _WIDE + function[KIND] * _NODES), function, origin, size, 2, 0.5 if age else 1.0)


@inline
def _size(value: float, unit: float, top: int) -> int:
    return grade(int(min(abs(value) / unit, 1e9)), top)


@inline
def _lean(value: float, unit: float) -> int:
    """0 to 12, with 6 for nearly zero."""
    size = min(log2(int(min(abs(value) / unit, 1e9)) + 1), 6)
    return 6 + (size if value > 0 else -size)


@inline
def _code_function(coder: Coder, value: int, maps: Any, kind: int, level: int, tier: int, typical: int) -> int:
    """`maps` points at its node. `tier` counts the finer levels, and `typical` is a running mean of sizes."""
    depth, is_round = _size(maps[_DISTANCE], 1 / 12, 11), kind == ROUND
    if depth >= _FAR and not is_round and not code_bit(coder, value != 0, (_FAR_LEVEL + level,), depth - _FAR):
        return 0
    slope = 0
    if not is_round:  # Whether it would lie along the surface or across it.
        slope = 1 + min(int(min(abs(maps[_SIDE * _SIDE >> 3 * kind] - maps[_DISTANCE]), 1) * 5), 4)
    wide = maps[_WIDE] + maps[_WIDE + _NODES] + maps[_WIDE + 2 * _NODES] + maps[_WIDE + 3 * _NODES]
    crowd, alike = _size(wide, 1 / 16, 11), 0 if is_round else 1 + _size(maps[_WIDE + kind * _NODES], 1 / 16, 8)
    own, parent = _size(maps[_OWN_SIZE], 1 / 48, 15), _size(maps[_PARENT_SIZE], 1 / 8, 15)
    place, seat = _LEVEL_KIND + KINDS * level + kind, _TIER + 12 * min(tier, 7) + depth
    near, family = _NEAR + 16 * (2 * is_round + (depth > 4)) + own, _FAMILY + 16 * (crowd // 2) + parent
    contexts = place, seat, near, family, _SLOPE + 12 * slope + depth, _ALIKE + 12 * alike + crowd
    if (depth < _FAR or is_round) and not code_bit(coder, value != 0, contexts, 0):
        return 0
    # Neighbours mostly have opposite signs, and a parent is mostly sharpened.
    unit, rank = typical / 1024, min(tier, 3)
    leans = _lean(maps[_OWN], unit), _lean(maps[_PARENT], 2 * unit), _lean(maps[_DISTANCE], 1 / 16)
    signs = _SIGN_OWN + leans[0], _SIGN_PARENT + leans[1], _SIGN_DISTANCE + leans[2]
    sign = -1 if code_bit(coder, value < 0, signs, rank + 4 * is_round) else 1
    lean = _OWN_LEAN + 6 + sign * (leans[0] - 6)
    if level < _COARSE_LEVELS and code_bit(coder, value % FAR_STEPS == 0, (_MULTIPLE + depth,), level):
        sign, value = sign * FAR_STEPS, value // FAR_STEPS
    sizes = _TYPICAL + grade(typical // (4 * abs(sign)), 31), lean, family, seat
    power, wanted = 0, log2(max(abs(value), 1))
    while power < _MOST_POWER and code_bit(coder, wanted > power, sizes, 1 + min(power, 14)):
        power += 1
    if power == 0:
        return sign
    size = 2 + code_bit(coder, abs(value) >> power - 1 & 1 != 0, (_SECOND_BIT + rank,), min(power, 15))
    return sign * (size << power - 1 | code_raw(coder, abs(value), power - 1))


@inline
def _pass_down(maps: Any, hints: np.ndarray) -> None:
    """For each eighth of an octant: how near the surface comes, and how large the basis functions are."""
    for corner in range(8):
        nearest, largest = np.inf, 0.0
        first = ((corner >> 2) * _SIDE * _SIDE + (corner >> 1 & 1) * _SIDE + (corner & 1)) * 4
        for n in range(64):
            node = first + (n >> 4) * _SIDE * _SIDE + (n >> 2 & 3) * _SIDE + (n & 3)
            nearest, largest = min(nearest, abs(maps[node])), max(largest, maps[_OWN_SIZE + node])
        hints[corner, 0], hints[corner, 1] = _size(nearest, 1 / 8, 11), _size(largest, 1 / 16, 15)


@jit
def _code_level(
    arrays: tuple, sizes: tuple[int, ...], steps: np.ndarray, tree: tuple, functions: np.ndarray, lists: np.ndarray
) -> bool:
    """`lists` holds the basis functions that reach the present slab of octants, and then its present row."""
    coder, maps = open_coder(arrays), stack_floats(_MAPS)
    (level, tier, kinds, done, stop), (octants, hints, is_open, passed) = sizes, tree
    spare, slab, row, in_slab, in_row, typical = len(functions) - done, -2, -2, 0, 0, 16 << min(tier, 5)
    for b in range(len(octants)):
        flag = _OCTANT_LEVEL + level, _OCTANT_DEPTH + hints[b, 0], _OCTANT_SIZE + hints[b, 1]
        is_open[b] = code_bit(coder, is_open[b], flag, min(tier, 2))
        if not is_open[b]:
            continue
        spare -= 1
        if spare < 0 or has_overrun(coder):
            return False
        if octants[b, 0] != slab:
            slab, row, in_slab = octants[b, 0], -2, 0
            for n in range(done):
                lists[0, in_slab] = n
                in_slab += _reaches(functions, n, level, 0, slab)
        if octants[b, 1] != row:
            row, in_row = octants[b, 1], 0
            for n in range(in_slab):
                lists[1, in_row] = lists[0, n]
                in_row += _reaches(functions, lists[0, n], level, 1, row)
        origin = _SIDE * slab, _SIDE * row, _SIDE * octants[b, 2]
        for place in range(0, _MAPS, LANES):
            store(maps, place, splat(0.0))
        for n in range(in_row):
            if _reaches(functions, lists[1, n], level, 2, octants[b, 2]):
                _note(maps, functions[lists[1, n]], origin, level, steps)
        for node in range(_NODES if kinds else 0):
            where = origin[0] + (node >> 6), origin[1] + (node >> 3 & 7), origin[2] + (node & 7)
            if min(where) < -1 or max(where) > (2 << level) + 1:
                continue
            for kind in range(KINDS):
                if not kinds >> kind & 1 or (kind != ROUND and where[kind] & 1) or done == stop:
                    continue
                function, value = functions[done], 0
                if not is_reading(coder) and (function[NODE], function[NODE + 1], function[NODE + 2]) == where:
                    value = function[_VALUE] * (function[KIND] == kind)
                value = _code_function(coder, value, at(maps, node), kind, level, tier, typical)
                if value:
                    function[LEVEL], function[KIND], function[_VALUE] = level, kind, value
                    function[NODE], function[NODE + 1], function[NODE + 2] = where
                    _note(maps, function, origin, level, steps)
                    lists[0, in_slab] = lists[1, in_row] = done
                    in_slab, in_row, done = in_slab + 1, in_row + 1, done + 1
                    typical += (16 * abs(value) - typical) >> 4
        _pass_down(maps, passed[b])
    return done == stop
