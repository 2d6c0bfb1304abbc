"""Stores patch levels. Each chunk starts from the same trained model and decodes without the others."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from inr.codec.binary import DamagedFile, Reader, blobs, little_endian, varints
from inr.codec.chunks import Chunking, pack_chunks, read_chunks
from inr.codec.coder import Contexts, code_bit, code_header, grade, has_overrun, open_coder
from inr.codec.integers import decode_integers, encode_integers
from inr.codec.patches.axis import MAX_SAMPLES_PER_KNOT, MAX_SIDE, MIN_SIDE
from inr.codec.patches.bilateral import Bilateral, offsets
from inr.codec.patches.blocks import BLOCK_CONTEXTS, TRELLIS_CONTEXTS, code_block, code_extents
from inr.codec.patches.levels import Chunk, Layout, PatchLevel, lane_order
from inr.codec.patches.model import PatchModel
from inr.codec.patches.transforms import DIAGONALS, RANK, TRELLIS, Array, block_at, term_at
from inr.codec.terms import code_factor, code_scale
from inr.runtime.compiling import inline, jit
from inr.runtime.lanes import LANES, at
from inr.runtime.memory import require_memory
from inr.signals.boxes import Box
from inr.signals.grid import GridInfo

PATCH_CONTEXTS = Contexts(BLOCK_CONTEXTS)
_FORM = PATCH_CONTEXTS.family(5 * 5)
_FORM_CHANNEL = PATCH_CONTEXTS.family(1 + 4 * 8)
_FORM_BUSY = PATCH_CONTEXTS.family(16)
_RANK = PATCH_CONTEXTS.family(16)
_RANK_CHANNEL = PATCH_CONTEXTS.family(9)
_REACH = PATCH_CONTEXTS.family(33)
_REACH_CHANNEL = PATCH_CONTEXTS.family(2 + 32)
# Only lapped levels use the rest, and only their priors have them.
_TRELLIS = PATCH_CONTEXTS.family(3 * 3 * 2)
_TRELLIS_REACH = PATCH_CONTEXTS.family(65)
_TRELLIS_BLOCKS = PATCH_CONTEXTS.family(TRELLIS_CONTEXTS)

MAX_LEVELS = 4
_WIDEST = 1 << 12
PRIORS = Path(__file__).with_name("priors.npz")
LAPPED_PRIORS = Path(__file__).with_name("lapped_priors.npz")


def prior_name(layout: Layout) -> str:
    return ("volume" if len(layout.axes) > 2 else "image") + ("_coarse" if layout.axes[0].per_knot > 1 else "_fine")


def _prior(layout: Layout) -> np.ndarray:
    return Contexts.stored(LAPPED_PRIORS if layout.is_lapped else PRIORS, prior_name(layout))


def coder_arguments(layout: Layout, chunk: Chunk) -> tuple[object, ...]:
    counts = chunk.places[-1] - chunk.places[0] + 1
    zeros = np.zeros(layout.block_size, np.float32)
    return chunk, counts, layout.sides, layout.widths(chunk.places), zeros, layout.is_lapped


def encode_chunk(layout: Layout, chunk: Chunk) -> bytes:
    if not chunk.heads[..., [RANK, DIAGONALS]].any():
        return b""
    guess = chunk.blocks.size + 256
    return PATCH_CONTEXTS.write(code_chunk, guess, *coder_arguments(layout, chunk), start=_prior(layout).copy) or b"\0"


def decode_chunk(layout: Layout, steps: np.ndarray, stream: bytes, box: Box) -> Chunk:
    chunk = layout.empty_chunk(box, steps)
    if stream:
        PATCH_CONTEXTS.read(code_chunk, stream, *coder_arguments(layout, chunk), start=_prior(layout).copy)
    return chunk


def encode_level(layout: Layout, steps: np.ndarray, chunking: Chunking, streams: Sequence[bytes]) -> bytes:
    same = bool(np.all(steps == steps[0]))
    first = layout.axes[0]
    kind = (first.per_knot,) if first.overlap is None else (0, first.overlap)
    head = varints(*kind, *(axis.side for axis in layout.axes), same)
    return head + little_endian(steps[0] if same else steps, "f4") + pack_chunks(chunking, streams)


def join_levels(levels: Sequence[bytes], bilateral: Bilateral | None) -> bytes:
    filter = b"" if bilateral is None else blobs([encode_integers(bilateral.integers)])
    return varints(len(levels)) + b"".join(levels) + varints(bilateral.width if bilateral else 0) + filter


def decode_patches(payload: bytes, info: GridInfo, may_lap: bool) -> PatchModel:
    reader, shape = Reader(payload), [info.shape[d] for d in lane_order(info.shape)]
    count = reader.number("the level count", 1, MAX_LEVELS)
    levels = [_decode_level(reader, shape, info.channels, may_lap) for _ in range(count)]
    bilateral = None
    if may_lap and (width := reader.number("the bilateral filter's width", 0, _WIDEST)):
        if not (pairs := len(offsets(tuple(shape)))):
            raise DamagedFile("it has a bilateral filter for a grid that is too small")
        bilateral = Bilateral(tuple(shape), width, decode_integers(reader.blob(), (info.channels, 2, pairs)))
    model = PatchModel(levels, info.shape, info.channels, bilateral)
    if not reader.remaining:
        return model
    from inr.codec.patches.filtering import FilteredModel

    return FilteredModel(model, reader)


def _decode_level(reader: Reader, shape: list[int], channels: int, may_lap: bool) -> PatchLevel:
    per_knot = reader.number("the samples to a knot", 0 if may_lap else 1, MAX_SAMPLES_PER_KNOT)
    overlap = None if per_knot else reader.number("the overlap", 0, MAX_SIDE // 2)
    sides = [reader.number("a patch's side", MIN_SIDE, MAX_SIDE) for _ in shape]
    layout = Layout.of(shape, per_knot or 1, sides, overlap)
    steps = reader.reals("a step", "f4", 1 if reader.number("a flag", 0, 1) else channels, low=0, high=1e6)
    steps = np.resize(steps, channels).astype(np.float32)
    decode = functools.partial(decode_chunk, layout, steps)
    coded = read_chunks(reader, layout.patches, layout.numbers * channels, decode)
    require_memory(256 * sum(layout.patches), "decoding this grid")
    return PatchLevel(layout, coded.contents, steps)


@inline
def _form(head: Array) -> int:
    return (head[RANK] > 0) + 2 * (head[DIAGONALS] > 0)


@inline
def _kind(head: Array) -> int:
    """0 with no dense block, 1 with a plain one, and 2 with a trellis-coded one."""
    return (head[DIAGONALS] > 0) + head[TRELLIS]


@inline
def _reach(head: Array) -> int:
    """A guess at the diagonals that a patch would have if it were dense."""
    return max(head[DIAGONALS], 6 + 2 * grade(head[RANK], 10) if head[RANK] else 0)


@jit
def code_chunk(
    arrays: tuple, chunk: Chunk, counts: Array, sides: Array, widths: Array, zeros: Array, is_lapped: bool
) -> bool:
    heads, terms, blocks = chunk[:3]
    coder, dims, blank, likely = open_coder(arrays), len(sides), at(zeros, 0), np.int64(8)
    for slot in range(len(heads)):
        # The patches before this one along the last three axes, or -1.
        row = counts[dims - 1]
        sheet = row * counts[dims - 2] if dims > 1 else row
        left = slot - 1 if slot % row else -1
        up = slot - row if slot % sheet >= row else -1
        back = slot - sheet if dims > 2 and slot // sheet % counts[dims - 3] else -1
        for c in range(heads.shape[1]):
            head, earlier = heads[slot, c], heads[slot, max(c - 1, 0)]
            known = reaches = ranks = 0
            for other in (left, up, back):
                if other >= 0:
                    known, reaches, ranks = known + 1, reaches + _reach(heads[other, c]), ranks + heads[other, c, RANK]
            reach, rank = 2 * reaches // max(known, 1), 4 * ranks // max(known, 1)
            contexts = (
                _FORM + 5 * (_form(heads[left, c]) if left >= 0 else 4) + (_form(heads[up, c]) if up >= 0 else 4),
                _FORM_CHANNEL + (1 + 8 * _form(earlier) + min(_reach(earlier) // 3, 7) if c else 0),
                _FORM_BUSY + grade(reach, 15),
            )
            dense = code_bit(coder, head[DIAGONALS] > 0, contexts, np.int64(0))
            if not dense and code_bit(coder, head[RANK] > 0, contexts, np.int64(1)):
                near = _RANK_CHANNEL + (1 + grade(earlier[RANK], 7) if c else 0)
                head[RANK] = 1 + code_header(coder, head[RANK] - 1, 3 * rank, _RANK + grade(rank, 15), near)
                if head[RANK] > terms.shape[2]:
                    return False
            for n in range(head[RANK]):
                term, before = term_at(terms, slot, c, n), term_at(terms, slot, c, max(n - 1, 0))
                scale = code_scale(coder, np.int64(term[dims * LANES]), np.int64(before[dims * LANES]), n, likely)
                term[dims * LANES], likely = scale, likely if n else (likely + scale) >> 1
                for d in range(dims):
                    factor, above = at(term, d * LANES), at(before, d * LANES)
                    if not code_factor(coder, factor, above, n, widths[slot, d], scale, d == 0):
                        return False
            if dense:
                near = _REACH_CHANNEL + (2 + min(_reach(earlier), 31) if c else 0)
                # Expecting 4 codes it in fours, so that the adaptive bins span most of its range.
                nearby = _REACH + min(reach >> 1, 32)
                head[DIAGONALS] = 1 + code_header(coder, head[DIAGONALS] - 1, np.int64(64), nearby, near)
                if head[DIAGONALS] > dims * LANES or not code_extents(coder, head, widths[slot]):
                    return False
                if is_lapped:
                    kinds = 3 * (_kind(heads[left, c]) if left >= 0 else 0) + (_kind(heads[up, c]) if up >= 0 else 0)
                    pair = _TRELLIS + 2 * kinds + (c > 0), _TRELLIS_REACH + np.int64(head[DIAGONALS])
                    head[TRELLIS] = code_bit(coder, head[TRELLIS] > 0, pair, np.int64(0))
                others = (
                    block_at(blocks, slot, c - 1) if c and earlier[DIAGONALS] else blank,
                    block_at(blocks, left, c) if left >= 0 and heads[left, c, DIAGONALS] else blank,
                    block_at(blocks, up, c) if up >= 0 and heads[up, c, DIAGONALS] else blank,
                )
                trellis = _TRELLIS_BLOCKS * np.int64(head[TRELLIS])
                code_block(coder, block_at(blocks, slot, c), head, sides, others, c > 0, trellis)
        if has_overrun(coder):
            return False
    return True
