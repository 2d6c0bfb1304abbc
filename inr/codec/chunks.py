"""Cutting an array into chunks that are coded independently, and decoding only those that a box needs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from inr.codec.binary import DamagedFile, Reader, blobs, varints
from inr.runtime.threads import in_parallel
from inr.signals.boxes import Box, overlap

MAX_CHUNK = 1 << 26
"""Numbers in one chunk."""
_KEPT_NUMBERS = 1 << 26
"""In the chunks that stay decoded, as the next request is often near an earlier one."""

Content = TypeVar("Content")
Item = TypeVar("Item")


@dataclass(frozen=True)
class Chunking:
    """Axis d is cut at `shape[d] * i // counts[d]`. Chunks are numbered in C order."""

    shape: tuple[int, ...]
    counts: tuple[int, ...]

    @staticmethod
    def of(shape: Sequence[int], most: float, thickest: int | None = None) -> Chunking:
        """Chunks that are nearly cubes, of `most` cells or fewer, and no more than `thickest` along the first axis."""
        counts = np.ones(len(shape), np.int64)
        counts[0] = -(-shape[0] // max(1, shape[0] if thickest is None else thickest))
        while (sides := -(-np.array(shape) // counts)).prod(dtype=float) > max(most, 1):
            axis = sides.argmax()
            counts[axis] = min(shape[axis], counts[axis] + 1 + counts[axis] // 8)
        return Chunking(tuple(shape), tuple(counts.tolist()))

    def __len__(self) -> int:
        return math.prod(self.counts)

    def box(self, chunk: int) -> Box:
        places = (chunk // math.prod(self.counts[d + 1 :]) % count for d, count in enumerate(self.counts))
        return tuple(slice(n * i // k, n * (i + 1) // k) for n, k, i in zip(self.shape, self.counts, places))

    def touching(self, box: Box) -> list[int]:
        chunks = [0]
        for interval, n, k in zip(box, self.shape, self.counts):
            places = range(((interval.start + 1) * k - 1) // n, (interval.stop * k - 1) // n + 1)
            chunks = [chunk * k + place for chunk in chunks for place in places]
        return chunks


def pack_chunks(chunking: Chunking, streams: Sequence[bytes]) -> bytes:
    return varints(*chunking.counts) + blobs(streams)


class LazyChunks(Generic[Content]):
    """Chunks that are loaded on demand. Those of the last request are kept, and the `most` that were used last."""

    def __init__(
        self, chunking: Chunking, streams: Sequence[bytes | None], load: Callable[[int], Content], most: int = 0
    ) -> None:
        self.chunking, self._streams, self._load, self._most = chunking, streams, load, most
        self._kept: dict[int, Content] = {}

    def contents(self, box: Box) -> list[Content]:
        """Of the chunks that `box` touches."""
        chunks, others = self.chunking.touching(box), dict(self._kept)
        own = {chunk: others.pop(chunk) for chunk in chunks if chunk in others}
        self._kept = dict(list(others.items())[max(0, len(others) + len(chunks) - self._most) :]) | own
        del others
        # The longest first, so that the threads finish together.
        new = sorted(set(chunks) - own.keys(), key=lambda chunk: -len(self._streams[chunk] or b""))
        own.update(zip(new, map_in_parallel(self._load, new)))
        self._kept = self._kept | own
        return [own[chunk] for chunk in chunks]

    def within(self, box: Box) -> list[tuple[Box, Box, Content]]:
        """For each chunk that `box` touches: their overlap, counted from the start of each, and its content."""
        parts = zip(self.chunking.touching(box), self.contents(box))
        return [(*overlap(box, self.chunking.box(chunk)), content) for chunk, content in parts]


def read_chunks(
    reader: Reader, shape: Sequence[int], numbers: int, decode: Callable[[bytes, Box], Content]
) -> LazyChunks[Content]:
    """What `pack_chunks` wrote. Each cell of `shape` stands for so many `numbers`."""
    chunking = Chunking(tuple(shape), tuple(reader.number("a chunk count", 1, n) for n in shape))
    largest = math.prod(-(-n // k) for n, k in zip(shape, chunking.counts))
    if len(chunking) > reader.remaining or largest * numbers > MAX_CHUNK:
        raise DamagedFile("its chunks are too many or too large")
    streams = [reader.blob() for _ in range(len(chunking))]
    most = _KEPT_NUMBERS // (largest * numbers)
    return LazyChunks(chunking, streams, lambda chunk: decode(streams[chunk], chunking.box(chunk)), most)


def map_in_parallel(function: Callable[[Item], Content], items: Sequence[Item]) -> list[Content]:
    results: dict[int, Content] = {}
    in_parallel(lambda n, _: results.__setitem__(n, function(items[n])), len(items))
    return [results[n] for n in range(len(items))]
