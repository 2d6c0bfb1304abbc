"""Cutting an array into chunks that are coded independently, and decoding only those that a box needs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from inr.export.binary import DamagedFile, Reader, blobs, varints
from inr.field.model import Box, box_shape
from inr.kernels.threads import in_parallel

MAX_TILE = 1 << 26
"""Numbers in one chunk."""

Content = TypeVar("Content")


@dataclass(frozen=True)
class Tiling:
    """Axis d is cut at `shape[d] * i // counts[d]`. Tiles are numbered in C order."""

    shape: tuple[int, ...]
    counts: tuple[int, ...]

    @staticmethod
    def of(shape: Sequence[int], most: float) -> Tiling:
        """Tiles that are nearly cubes, of about `most` cells or fewer."""
        counts = np.ones(len(shape), np.int64)
        while (sides := -(-np.array(shape) // counts)).prod(dtype=float) > max(most, 1):
            axis = sides.argmax()
            counts[axis] = min(shape[axis], counts[axis] + 1 + counts[axis] // 8)
        return Tiling(tuple(shape), tuple(counts.tolist()))

    def __len__(self) -> int:
        return math.prod(self.counts)

    def box(self, tile: int) -> Box:
        places = map(int, np.unravel_index(tile, self.counts))
        return tuple(slice(n * i // k, n * (i + 1) // k) for n, k, i in zip(self.shape, self.counts, places))

    def touching(self, box: Box) -> list[int]:
        runs = (
            range(((run.start + 1) * k - 1) // n, (run.stop * k - 1) // n + 1)
            for run, n, k in zip(box, self.shape, self.counts)
        )
        return [int(np.ravel_multi_index(place, self.counts)) for place in itertools.product(*runs)]


def encode_tiles(tiling: Tiling, encode: Callable[[int], bytes]) -> bytes:
    chunks = [b""] * len(tiling)
    in_parallel(lambda tile, _: chunks.__setitem__(tile, encode(tile)), len(tiling))
    return pack_tiles(tiling, chunks)


def pack_tiles(tiling: Tiling, chunks: Sequence[bytes]) -> bytes:
    return varints(*tiling.counts) + blobs(chunks)


class CodedTiles(Generic[Content]):
    """Chunks that are decoded on demand. Those of the last request are kept, as the next is often beside it."""

    def __init__(self, reader: Reader, shape: Sequence[int], numbers: int, decode: Callable[[bytes, Box], Content]):
        """Each cell of `shape` stands for so many `numbers`."""
        self.tiling = Tiling(tuple(shape), tuple(reader.number("a tile count", 1, n) for n in shape))
        largest = math.prod(-(-n // k) for n, k in zip(shape, self.tiling.counts))
        if len(self.tiling) > reader.remaining or largest * numbers > MAX_TILE:
            raise DamagedFile("its chunks are too many or too large")
        self.chunks = [reader.blob() for _ in range(len(self.tiling))]
        self._decode = decode
        self._kept: dict[int, Content] = {}

    def within(self, box: Box) -> list[tuple[Box, Content]]:
        """Each tile that `box` touches: where it lies, and what it holds."""
        tiles, before = self.tiling.touching(box), self._kept
        self._kept = kept = {tile: before[tile] for tile in tiles if tile in before}
        del before
        # The longest first, so that the threads finish together.
        new = sorted((tile for tile in tiles if tile not in kept), key=lambda tile: -len(self.chunks[tile]))
        in_parallel(lambda n, _: kept.__setitem__(new[n], self.decode(new[n])), len(new))
        return [(self.tiling.box(tile), kept[tile]) for tile in tiles]

    def decode(self, tile: int) -> Content:
        return self._decode(self.chunks[tile], self.tiling.box(tile))


def overlap(a: Box, b: Box) -> tuple[Box, Box]:
    """What two boxes share, counted from the start of each."""
    shared = [slice(max(p.start, q.start), min(p.stop, q.stop)) for p, q in zip(a, b)]
    first, second = (
        tuple(slice(s.start - own.start, s.stop - own.start) for s, own in zip(shared, box)) for box in (a, b)
    )
    return first, second


def cells(box: Box) -> int:
    return math.prod(box_shape(box))
