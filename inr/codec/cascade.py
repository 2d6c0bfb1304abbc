"""A cascade: levels of patches on the unit cube, whose terms are stored as whole numbers.

A term is `scale · step / 2` times the product of its three integer factors made unit length, as in `terms`. Each term
has its own step, `2^(-exponent / 2)`, since the allowed error differs a hundredfold between a thin wall and open space.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from inr.codec.binary import DamagedFile, Reader, blobs, little_endian, varints
from inr.codec.coder import Contexts, code_header, grade, has_overrun, open_coder
from inr.codec.terms import TERM_CONTEXTS, code_factor
from inr.kernels.decomposition import MOST_EXPONENT
from inr.models.frame import Frame
from inr.models.sparse import SparseModel
from inr.models.spline import Spline
from inr.runtime.compiling import inline, jit
from inr.runtime.lanes import at
from inr.runtime.memory import require_memory
from inr.splines.basis import from_frequencies
from inr.splines.lattice import Lattice
from inr.splines.level import Level, merged
from inr.splines.sizes import MAX_DEGREE

PATCH, SCALE, EXPONENT = range(3)
"""The columns of a term's head."""
AXES = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
"""Of the three channels of a shape's colours, in sRGB."""
MOST_SPANS = 4093
MOST_PATCHES = 256
"""Along an axis."""

_CONTEXTS = Contexts(TERM_CONTEXTS)
_GAP = _CONTEXTS.family(32)
_RANK = _CONTEXTS.family(16)
_SCALE = _CONTEXTS.family(32)
_PLACE = _CONTEXTS.family(8)
_EXPONENT = _CONTEXTS.family(8)
_ANY = _CONTEXTS.family(1)


@functools.cache
def cubic_lattice(spans: int, side: int, degree: int = 3) -> Lattice:
    """So many spans across the unit cube, in equal patches of `side` coefficients. The last may reach beyond it."""
    edges = tuple(range(0, spans + degree + side, side))
    return Lattice(degree, (edges,) * 3, (float(spans),) * 3, (0.0,) * 3)


@dataclass(frozen=True, eq=False)
class Terms:
    """One level, on a `cubic_lattice`."""

    lattice: Lattice
    heads: np.ndarray
    """int64 (terms, 3), by rising patch."""
    factors: np.ndarray
    """float32 (terms, 3, side): whole numbers, by frequency."""

    def joined(self, other: Terms) -> Terms:
        heads, factors = np.concatenate([self.heads, other.heads]), np.concatenate([self.factors, other.factors])
        order = np.argsort(heads[:, PATCH], kind="stable")
        return Terms(self.lattice, heads[order], factors[order])

    @functools.cached_property
    def level(self) -> Level:
        side = self.lattice.sides[0]
        units = self.factors / np.linalg.norm(self.factors, axis=2, keepdims=True)
        coefficients = np.einsum("tdk,ki->dit", units, from_frequencies(np.eye(side), self.lattice.degree))
        weights = self.heads[:, SCALE] / 2 * 2.0 ** (-self.heads[:, EXPONENT] / 2)
        return level_of_terms(self.lattice, self.heads[:, PATCH], coefficients.reshape(3 * side, -1), weights)


def level_of_terms(lattice: Lattice, patches: np.ndarray, coefficients: np.ndarray, weights: np.ndarray) -> Level:
    """From each term's patch, in rising order, its column of `coefficients` and its weight."""
    starts = np.repeat(np.arange(len(patches) + 1), np.diff(patches, prepend=-1, append=math.prod(lattice.patches)))
    return Level(lattice, starts, np.ascontiguousarray(coefficients, np.float32), weights[None].astype(np.float32))


def encode_cascade(levels: Sequence[Terms]) -> bytes:
    out = varints(len(levels))
    for level in levels:
        out += varints(int(level.lattice.scale[0]), level.lattice.sides[0], level.lattice.degree, len(level.heads))
    arrays = _side_by_side([(len(level.heads), level.lattice.sides[0]) for level in levels])
    if levels:
        arrays[1][:] = np.concatenate([level.heads for level in levels])
        arrays[2][:] = np.concatenate([level.factors.ravel() for level in levels])
    return out + _CONTEXTS.write(_code, 2 * len(arrays[2]), *arrays)


def decode_cascade(payload: bytes) -> list[Terms]:
    reader, lattices, counts = Reader(payload), [], []
    for _ in range(reader.number("the level count", 0, 64)):
        spans = reader.number("a level's spans", 1, MOST_SPANS)
        side = reader.number("a patch's side", max(MAX_DEGREE, -(-(spans + MAX_DEGREE) // (MOST_PATCHES + 1))), 64)
        lattices.append(cubic_lattice(spans, side, reader.number("a degree", 1, MAX_DEGREE)))
        counts.append(reader.number("a level's terms", 0, 1024 * len(payload)))  # A term takes over 1/100 of a bit.
    sizes = [(count, lattice.sides[0]) for count, lattice in zip(counts, lattices)]
    require_memory(sum(64 * count * side for count, side in sizes), "loading the model")
    _, heads, factors = arrays = _side_by_side(sizes)
    _CONTEXTS.read(_code, reader.rest(), *arrays)
    levels = []
    for lattice, (count, side) in zip(lattices, sizes):
        (own, heads), (numbers, factors) = np.split(heads, [count]), np.split(factors, [3 * side * count])
        if own[:, PATCH].max(initial=0) >= math.prod(lattice.patches):
            raise DamagedFile("a term's patch is out of range")
        levels.append(Terms(lattice, own, numbers.reshape(count, 3, side)))
    return levels


def encode_shape(levels: Sequence[Terms], tolerance: float, margins: tuple[float, float]) -> bytes:
    """With what its checks measured: |f - d| ≤ tolerance + margin · |d|, at 99% of them and at all."""
    return little_endian([tolerance, *margins], "f4") + encode_cascade(levels)


def decode_shape(payload: bytes, frame: Frame) -> SparseModel:
    reader = Reader(payload)
    tolerance, usual, worst = reader.reals("a margin", "f4", 3, low=0).tolist()
    levels = decode_cascade(reader.rest())
    spline = Spline([terms.level for terms in levels], np.zeros(1, np.float32), [])
    if not spline.levels:
        raise DamagedFile("its cascade has no levels")
    margins = {"tolerance": tolerance * float(frame.scale[0]), "margin_99": usual, "margin": worst}
    return SparseModel(spline, sum(each.factors.size + len(each.heads) for each in levels), margins | spline.describe())


def encode_colours(mean: np.ndarray, channels: Sequence[Sequence[Terms]]) -> bytes:
    """Both are along the `AXES`."""
    return little_endian(mean, "f4") + blobs(map(encode_cascade, channels))


def decode_colours(payload: bytes, frame: Frame) -> Spline:
    """From the unit cube to sRGB, which is then clipped to 0 ... 1."""
    reader, levels = Reader(payload), dict[Lattice, Level]()
    mean = reader.reals("the mean colour", "f4", 3, low=-2, high=2)
    for axis in AXES:
        for terms in decode_cascade(reader.blob()):
            level = replace(terms.level, weights=(axis[:, None] * terms.level.weights).astype(np.float32))
            levels[level.lattice] = merged(levels[level.lattice], level) if level.lattice in levels else level
    reader.finish()
    if frame.channels != 3:
        raise DamagedFile("its colours stand where its model should")
    return Spline(list(levels.values()), (mean @ AXES).astype(np.float32), [])


def _side_by_side(sizes: list[tuple[int, int]]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The terms and the side of each level, and room for all their heads and factors."""
    table = np.array(sizes, np.int64).reshape(-1, 2)
    return table, np.zeros((table[:, 0].sum(), 3), np.int64), np.zeros(3 * table.prod(axis=1).sum(), np.float32)


@inline
def _folded(difference: int) -> int:
    """0, -1, 1, -2, ... as 0, 1, 2, 3, ..."""
    return 2 * difference if difference >= 0 else -2 * difference - 1


@jit
def _code(arrays: tuple, sizes: np.ndarray, heads: np.ndarray, factors: np.ndarray) -> bool:
    coder, term, start = open_coder(arrays), 0, 0
    for level in range(len(sizes)):
        side = sizes[level, 1]
        patch = place = gap = scale = first_scale = exponent = 0
        for n in range(sizes[level, 0]):
            expected = 16 * (scale * 2 // 3)
            gap = code_header(coder, heads[term, PATCH] - patch, 0, _GAP + grade(scale, 31), _RANK + min(place, 15))
            patch, place = patch + gap, 0 if gap or not n else place + 1
            expected = expected if place else 16 * first_scale
            contexts = _SCALE + grade(expected >> 4, 31), _PLACE + min(place, 7)
            scale = code_header(coder, heads[term, SCALE], expected, *contexts)
            first_scale = first_scale if place else (first_scale + scale) >> 1
            change = code_header(coder, _folded(heads[term, EXPONENT] - exponent), 0, _EXPONENT + min(place, 7), _ANY)
            exponent += (change >> 1) ^ -(change & 1)
            heads[term, PATCH], heads[term, SCALE], heads[term, EXPONENT] = patch, scale, exponent
            for axis in range(3):
                factor, earlier = at(factors, start + axis * side), at(factors, start + (axis - 3) * side)
                if not code_factor(coder, factor, earlier, place, side, scale, axis == 0):
                    return False
            if has_overrun(coder) or not 0 <= exponent <= MOST_EXPONENT:
                return False
            term, start = term + 1, start + 3 * side
    return True
