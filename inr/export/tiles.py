"""Cutting an array into chunks that are coded independently, and decoding only those that a box needs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from inr.export.binary import DamagedFile, Reader, blobs, varints
from inr.field.model import Box
from inr.runtime.threads import in_parallel

MAX_TILE = 1 << 26
"""Numbers in one chunk."""

Content = TypeVar("Content")
Item = TypeVar("Item")


@dataclass(frozen=True)
class Tiling:
    """Axis d is cut at `shape[d] * i // counts[d]`. Tiles are numbered in C order."""

    shape: tuple[int, ...]
    counts: tuple[int, ...]

    @staticmethod
    def of(shape: Sequence[int], most: float, thickest: int | None = None) -> Tiling:
        """Tiles that are nearly cubes, of `most` cells or fewer, and no more than `thickest` along the first axis."""
        counts = np.ones(len(shape), np.int64)
        counts[0] = -(-shape[0] // max(1, shape[0] if thickest is None else thickest))
        while (sides := -(-np.array(shape) // counts)).prod(dtype=float) > max(most, 1):
            axis = sides.argmax()
            counts[axis] = min(shape[axis], counts[axis] + 1 + counts[axis] // 8)
        return Tiling(tuple(shape), tuple(counts.tolist()))

    def __len__(self) -> int:
        return math.prod(self.counts)

    def box(self, tile: int) -> Box:
        places = (tile // math.prod(self.counts[d + 1 :]) % count for d, count in enumerate(self.counts))
        return tuple(slice(n * i // k, n * (i + 1) // k) for n, k, i in zip(self.shape, self.counts, places))

    def touching(self, box: Box) -> list[int]:
        runs = (
            range(((run.start + 1) * k - 1) // n, (run.stop * k - 1) // n + 1)
            for run, n, k in zip(box, self.shape, self.counts)
        )
        tiles = [0]
        for run, count in zip(runs, self.counts):
            tiles = [tile * count + place for tile in tiles for place in run]
        return tiles


def pack_tiles(tiling: Tiling, chunks: Sequence[bytes]) -> bytes:
    return varints(*tiling.counts) + blobs(chunks)


class LazyTiles(Generic[Content]):
    """Tiles that are loaded on demand. Those of the last request are kept, as the next is often beside it."""

    def __init__(self, tiling: Tiling, chunks: Sequence[bytes | None], load: Callable[[int], Content]) -> None:
        self.tiling, self._chunks, self._load = tiling, chunks, load
        self._kept: dict[int, Content] = {}

    def contents(self, box: Box) -> list[Content]:
        """Of the tiles that `box` touches."""
        tiles, before = self.tiling.touching(box), self._kept
        self._kept = kept = {tile: before[tile] for tile in tiles if tile in before}
        del before
        # The longest first, so that the threads finish together.
        new = sorted((tile for tile in tiles if tile not in kept), key=lambda tile: -len(self._chunks[tile] or b""))
        kept.update(zip(new, map_in_parallel(self._load, new)))
        return [kept[tile] for tile in tiles]

    def within(self, box: Box) -> list[tuple[Box, Box, Content]]:
        """For each tile that `box` touches: their overlap, counted from the box and from the tile, and its content."""
        parts = zip(self.tiling.touching(box), self.contents(box))
        return [(*_overlap(box, self.tiling.box(tile)), content) for tile, content in parts]


def read_tiles(
    reader: Reader, shape: Sequence[int], numbers: int, decode: Callable[[bytes, Box], Content]
) -> LazyTiles[Content]:
    """What `pack_tiles` wrote. Each cell of `shape` stands for so many `numbers`."""
    tiling = Tiling(tuple(shape), tuple(reader.number("a tile count", 1, n) for n in shape))
    largest = math.prod(-(-n // k) for n, k in zip(shape, tiling.counts))
    if len(tiling) > reader.remaining or largest * numbers > MAX_TILE:
        raise DamagedFile("its chunks are too many or too large")
    chunks = [reader.blob() for _ in range(len(tiling))]
    return LazyTiles(tiling, chunks, lambda tile: decode(chunks[tile], tiling.box(tile)))


def map_in_parallel(function: Callable[[Item], Content], items: Sequence[Item]) -> list[Content]:
    results: dict[int, Content] = {}
    in_parallel(lambda n, _: results.__setitem__(n, function(items[n])), len(items))
    return [results[n] for n in range(len(items))]


def _overlap(a: Box, b: Box) -> tuple[Box, Box]:
    """What two boxes share, counted from the start of each."""
    shared = [slice(max(p.start, q.start), min(p.stop, q.stop)) for p, q in zip(a, b)]
    first, second = (
        tuple(slice(s.start - own.start, s.stop - own.start) for s, own in zip(shared, box)) for box in (a, b)
    )
    return first, second
