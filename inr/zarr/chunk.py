"""The bytes of one chunk: its fill value, under some parts that replace it. See docs/format.md."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from inr.codec import container
from inr.codec.binary import DamagedFile, Reader, blobs, little_endian, varints
from inr.codec.integers import decode_integers
from inr.errors import InrError
from inr.signals.boxes import Box, box_shape
from inr.signals.grid import FEW_AXES

MAGIC = b"INRC"
VERSION = 4
MOST_PARTS = 512

RAW, FITTED, ROUNDED = range(3)
"""The kinds of part."""
_AT_ONCE = 1 << 15
"""Samples that are rounded together, so that they stay in the cache."""
_OFFSET = 0.5031415926
"""Of a float's point in its cell. It is no round number, so data that was rounded elsewhere is not on it."""


class Part(NamedTuple):
    box: Box
    mask: bytes
    """Deflated bits that say which samples of the box it holds; empty for all."""
    kind: int
    payload: bytes
    """The deflated samples that it holds; or a .inrz file of the box, after its lattice and moves if it is rounded."""

    @staticmethod
    def raw(box: Box, samples: np.ndarray, holds: np.ndarray) -> Part:
        """Of the box's `samples`."""
        mask = b"" if holds.all() else zlib.compress(np.packbits(holds).tobytes(), wbits=-15)
        return Part(box, mask, RAW, zlib.compress(little_endian(samples[holds], samples.dtype), wbits=-15))

    def holds(self) -> np.ndarray | bool:
        if not self.mask:
            return True
        count = math.prod(shape := box_shape(self.box))
        bits = np.frombuffer(_inflated(self.mask, -(-count // 8)), np.uint8)
        return np.unpackbits(bits, count=count).view(bool).reshape(shape)


def grid_shape(shape: Sequence[int]) -> tuple[int, ...]:
    """The shape in which a box is fitted: without axes of length 1, and with the first ones joined if too many."""
    sides = [n for n in shape if n > 1] or [1]
    return (math.prod(sides[: 1 - FEW_AXES]), *sides[1 - FEW_AXES :]) if len(sides) > FEW_AXES else tuple(sides)


def encode_chunk(parts: Sequence[Part]) -> bytes:
    body = MAGIC + varints(VERSION if any(part.kind == ROUNDED for part in parts) else 3)
    for part in parts:
        body += varints(*(end for side in part.box for end in (side.start, side.stop)), part.kind)
        body += blobs([part.mask, part.payload])
    return body + zlib.crc32(body).to_bytes(4, "little")


def decode_chunk(data: bytes, shape: tuple[int, ...], fill: np.ndarray) -> np.ndarray:
    if data.startswith(MAGIC) and data[len(MAGIC) : len(MAGIC) + 1] > bytes([VERSION]):
        raise InrError(f"it has format version {data[len(MAGIC)]}, and this release reads up to {VERSION}; upgrade inr")
    if not data.startswith(MAGIC) or zlib.crc32(memoryview(data)[:-4]) != int.from_bytes(data[-4:], "little"):
        raise DamagedFile("its checksum is wrong, so it was cut short or changed")
    reader, parts = Reader(data[len(MAGIC) : -4]), list[Part]()
    sides = shape or (1,)
    reader.number("its version", 3, VERSION)
    while reader.remaining and len(parts) < MOST_PARTS:
        box = tuple(slice(low := reader.number("a box", 0, n - 1), reader.number("a box", low + 1, n)) for n in sides)
        kind = reader.number("a part's kind", RAW, ROUNDED)
        parts.append(Part(box, reader.blob(), kind, reader.blob()))
    reader.finish()
    samples = np.full(sides, fill)
    for part in parts:
        holds = part.holds()
        np.copyto(samples[part.box], part_samples(part, holds, fill.dtype), where=holds)
    return samples.reshape(shape)


def part_samples(part: Part, holds: np.ndarray | bool, dtype: np.dtype) -> np.ndarray:
    """In the part's box. Those that it does not hold are arbitrary."""
    shape = box_shape(part.box)
    if part.kind != RAW:
        reader = Reader(part.payload)
        lattice, moves = (Lattice.read(reader), reader.blob()) if part.kind == ROUNDED else (None, b"")
        field = container.decode(reader.take(reader.remaining))
        info = field.frame.grid
        if info is None or (info.shape, info.channels, info.physical_dtype) != (grid_shape(shape), 1, dtype):
            raise DamagedFile("a part does not suit its box")
        samples = field.to_array()
        if lattice:
            np.copyto(samples, lattice.nearest(samples), where=~info.is_nodata(samples))
        if lattice and moves:
            cells = decode_integers(moves, (1, *samples.shape), is_grouped=True)[0]
            samples[cells != 0] = lattice.nearest(samples[cells != 0], cells[cells != 0])
        return samples.reshape(shape)
    samples, holds = np.zeros(shape, dtype), np.broadcast_to(holds, shape)
    count = int(np.count_nonzero(holds))
    samples[holds] = Reader(_inflated(part.payload, count * dtype.itemsize)).array(dtype, count)
    return samples


def _inflated(data: bytes, size: int) -> bytes:
    try:
        return Reader(zlib.decompressobj(wbits=-15).decompress(data, max(size, 1))).take(size)
    except zlib.error as error:
        raise DamagedFile("a part does not inflate") from error


class Lattice(NamedTuple):
    """The values that decoded samples are rounded to, by which the codec knows them when they are written again.

    It has cells of width `step`, or of `step` times the power of two above a sample. Each has one point, in its middle.
    The cells of whole numbers start at ±1, so zero has its own.
    """

    step: float
    is_relative: bool

    def nearest(self, samples: np.ndarray, cells: Any = 0) -> np.ndarray:
        """The point of each sample's cell, or of the one so many above it, with the same bits on every machine."""
        if samples.size > _AT_ONCE and np.ndim(cells) == 0:
            pieces = np.array_split(samples.ravel(), 1 + samples.size // _AT_ONCE)
            return np.concatenate([self.nearest(piece, cells) for piece in pieces]).reshape(samples.shape)
        x = samples.astype(np.float64)
        with np.errstate(all="ignore"):
            step = np.ldexp(self.step, np.frexp(x)[1]) if self.is_relative else self.step
            x += cells * step
            if samples.dtype.kind == "f":
                return np.where(np.isfinite(x), (np.floor(x / step) + _OFFSET) * step, x).astype(samples.dtype)
            step, first = np.maximum(np.floor(step), 1), not self.is_relative
            points = np.sign(x) * ((np.abs(x) - first) // step * step + step // 2 + first)
            return points.clip(np.iinfo(samples.dtype).min, np.iinfo(samples.dtype).max).astype(samples.dtype)

    def pack(self) -> bytes:
        return little_endian([self.step], "f8") + varints(self.is_relative)

    @staticmethod
    def read(reader: Reader) -> Lattice:
        step = float(reader.reals("the lattice's step", "f8", low=math.ulp(0)))
        return Lattice(step, bool(reader.number("the lattice's kind", 0, 1)))
