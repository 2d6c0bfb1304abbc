"""What makes a grid's decoded samples exact at its own scale: corrections, then marks, then verbatim samples."""

from __future__ import annotations

import zlib
from collections.abc import Callable

import numpy as np

from inr.export.binary import DamagedFile, Reader, blobs, little_endian, varints
from inr.export.chunks import Chunking, LazyChunks, map_in_parallel, pack_chunks, read_chunks
from inr.export.integers import decode_integers, encode_integers
from inr.export.sections import Tag
from inr.field.frame import type_limits
from inr.field.model import Box, box_shape
from inr.formats.grid import GridInfo
from inr.runtime.threads import thread_count

_TILE = 1 << 20
MAX_MARKS = 16


def _integer_tiles(reader: Reader, info: GridInfo) -> LazyChunks[np.ndarray | None]:
    def decode(chunk: bytes, box: Box) -> np.ndarray | None:
        return np.moveaxis(decode_integers(chunk, (info.channels, *box_shape(box))), 0, -1) if chunk else None

    tiles = read_chunks(reader, info.shape, info.channels, decode)
    reader.finish()
    return tiles


def encode_integer_tiles(info: GridInfo, integers: Callable[[Box], np.ndarray]) -> bytes:
    """`integers` gives (..., C) for a box. It may use the threads itself, so it runs between the rounds of coding."""
    tiling = Chunking.of(info.shape, _TILE / info.channels)
    chunks, batch = [], 2 * thread_count()
    for start in range(0, len(tiling), batch):
        parts = [np.moveaxis(integers(tiling.box(tile)), -1, 0) for tile in range(len(tiling))[start : start + batch]]
        chunks += map_in_parallel(encode_integers, parts)
    return pack_chunks(tiling, chunks)


def _each_tile(tiles: LazyChunks[np.ndarray | None], box: Box, change: Callable[[Box, np.ndarray], None]) -> None:
    parts = [(in_box, integers[in_tile]) for in_box, in_tile, integers in tiles.within(box) if integers is not None]
    map_in_parallel(lambda part: change(*part), parts)


def corrected(samples: np.ndarray, counts: np.ndarray, quantum: float) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.clip(samples + counts * quantum, *type_limits(samples.dtype.name)).astype(samples.dtype)


class Corrections:
    """A whole number of quanta to add to each sample."""

    rests_on_model = True

    def __init__(self, payload: bytes, info: GridInfo) -> None:
        self.section: tuple[int, bytes] = Tag.CORRECTIONS, payload
        reader = Reader(payload)
        self._quantum = float(reader.reals("the corrections' quantum", "f8", low=0))
        self._tiles = _integer_tiles(reader, info)

    def apply(self, box: Box, samples: np.ndarray) -> None:
        def change(where: Box, counts: np.ndarray) -> None:
            part, wanted = samples[where], np.nonzero(counts)
            part[wanted] = corrected(part[wanted], counts[wanted], self._quantum)

        _each_tile(self._tiles, box, change)


class Marks:
    """A small number for each sample: zero, or which of a few values it has, such as NaN or opaque."""

    rests_on_model = False

    def __init__(self, payload: bytes, info: GridInfo) -> None:
        self.section: tuple[int, bytes] = Tag.MARKS, payload
        reader = Reader(payload)
        self._values = reader.array(info.dtype, reader.number("the number of marks", 1, MAX_MARKS))
        self._tiles = _integer_tiles(reader, info)

    def apply(self, box: Box, samples: np.ndarray) -> None:
        def change(where: Box, marks: np.ndarray) -> None:
            if marks.min() < 0 or marks.max() > len(self._values):
                raise DamagedFile("a mark is out of range")
            for mark, value in enumerate(self._values, 1):
                np.copyto(samples[where], value, where=marks == mark)

        _each_tile(self._tiles, box, change)


class Verbatim:
    """A list of samples as they are, by their place in the (..., C) array."""

    rests_on_model = False

    def __init__(self, payload: bytes, info: GridInfo) -> None:
        self.section: tuple[int, bytes] = Tag.VERBATIM, payload
        reader, shape = Reader(payload), (*info.shape, info.channels)
        total = int(np.prod(shape))
        count = reader.number("the number of verbatim samples", 1, min(total, len(payload)))
        try:
            gaps = Reader(zlib.decompressobj(wbits=-15).decompress(reader.blob(), 8 * count)).array("u8", count)
        except zlib.error as error:
            raise DamagedFile("the verbatim samples' places do not decode") from error
        self._values = reader.array(info.dtype, count)
        reader.finish()
        if gaps.sum(dtype=np.float64) >= total:
            raise DamagedFile("a verbatim sample lies outside the grid")
        self._places = np.unravel_index(gaps.cumsum().astype(np.int64), shape)

    @staticmethod
    def of(info: GridInfo, places: np.ndarray, values: np.ndarray) -> Verbatim:
        order = np.argsort(places)
        gaps = zlib.compress(little_endian(np.diff(places[order], prepend=0), "u8"), wbits=-15)
        return Verbatim(varints(len(places)) + blobs([gaps]) + little_endian(values[order], info.dtype), info)

    def apply(self, box: Box, samples: np.ndarray) -> None:
        inside = np.all([(run.start <= at) & (at < run.stop) for run, at in zip(box, self._places)], axis=0)
        starts = [*(run.start for run in box), 0]
        samples[tuple(at[inside] - start for at, start in zip(self._places, starts))] = self._values[inside]
