"""What makes a grid's decoded samples exact at its own scale: marks, verbatim samples and labels."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Sequence

import numpy as np

from inr.codec.binary import DamagedFile, Reader, blobs, little_endian, varints
from inr.codec.chunks import Chunking, map_in_parallel, pack_chunks, read_chunks
from inr.codec.integers import decode_integers, encode_integers
from inr.codec.lossless import StoredSamples, encode_samples
from inr.codec.tags import Tag
from inr.models.frame import Frame
from inr.models.model import Overlay
from inr.runtime.threads import thread_count
from inr.signals.boxes import Box, box_shape
from inr.signals.grid import Grid, GridInfo

_CHUNK = 1 << 20
MAX_MARKS = 16


class IntegerChunks:
    """An integer for each sample of a grid, which is the rest of a section."""

    def __init__(self, reader: Reader, info: GridInfo, is_grouped: bool = False) -> None:
        def decode(chunk: bytes, box: Box) -> np.ndarray | None:
            shape = info.channels, *box_shape(box)
            return np.moveaxis(decode_integers(chunk, shape, is_grouped), 0, -1) if chunk else None

        self._chunks = read_chunks(reader, info.shape, info.channels, decode)
        reader.finish()

    def each(self, box: Box, change: Callable[[Box, np.ndarray], None], skip_zeros: bool = True) -> None:
        """Call `change`, on any thread, with each part of `box` and its (..., C) integers."""
        parts = [
            (where, np.zeros((), np.int32) if whole is None else whole[part])
            for where, part, whole in self._chunks.within(box)
            if whole is not None or not skip_zeros
        ]
        map_in_parallel(lambda part: change(*part), parts)


def encode_integer_chunks(info: GridInfo, integers: Callable[[Box], np.ndarray], is_grouped: bool = False) -> bytes:
    """`integers` gives (..., C) for a box. It may use the threads itself, so it runs between the rounds of coding."""
    chunking = Chunking.of(info.shape, _CHUNK / info.channels)
    chunks, batch = [], 2 * thread_count()
    for start in range(0, len(chunking), batch):
        parts = [np.moveaxis(integers(chunking.box(n)), -1, 0) for n in range(len(chunking))[start : start + batch]]
        chunks += map_in_parallel(lambda part: encode_integers(part, is_grouped), parts)
    return pack_chunks(chunking, chunks)


class Marks(Overlay):
    """A small number for each sample: zero, or which of a few values it has, such as NaN or opaque.

    Rows of zeros are coded at once. So where most samples have one value, its mark and zero change places.
    """

    def __init__(self, tag: int, payload: bytes, info: GridInfo) -> None:
        self.section = tag, payload
        reader = Reader(payload)
        self.marked = reader.array(info.dtype, reader.number("the number of marks", 1, MAX_MARKS))
        is_swapped = tag == Tag.BACKGROUND_MARKS
        self._background = reader.number("the background's mark", 1, len(self.marked)) if is_swapped else 0
        self._marks = IntegerChunks(reader, info)

    def apply(self, box: Box, samples: np.ndarray) -> None:
        def change(where: Box, marks: np.ndarray) -> None:
            if marks.min() < 0 or marks.max() > len(self.marked):
                raise DamagedFile("a mark is out of range")
            for mark, value in enumerate(self.marked, 1):
                np.copyto(samples[where], value, where=marks == (0 if mark == self._background else mark))

        self._marks.each(box, change, skip_zeros=not self._background)


class Verbatim(Overlay):
    """A list of samples as they are, by their place in the (..., C) array."""

    def __init__(self, tag: int, payload: bytes, info: GridInfo) -> None:
        self.section = tag, payload
        reader, shape = Reader(payload), (*info.shape, info.channels)
        total = int(np.prod(shape))
        count = reader.number("the number of verbatim samples", 1, min(total, len(payload)))
        gaps = reader.inflated("the list of verbatim samples", 8 * count).array("u8", count)
        self._values = reader.array(info.dtype, count)
        reader.finish()
        if gaps.sum(dtype=np.float64) >= total:
            raise DamagedFile("a verbatim sample lies outside the grid")
        self._places = np.unravel_index(gaps.cumsum().astype(np.int64), shape)

    @staticmethod
    def of(info: GridInfo, places: np.ndarray, values: np.ndarray) -> Verbatim:
        order = np.argsort(places)
        gaps = zlib.compress(little_endian(np.diff(places[order], prepend=0), "u8"), wbits=-15)
        payload = varints(len(places)) + blobs([gaps]) + little_endian(values[order], info.dtype)
        return Verbatim(Tag.VERBATIM, payload, info)

    def apply(self, box: Box, samples: np.ndarray) -> None:
        inside = np.all([(run.start <= at) & (at < run.stop) for run, at in zip(box, self._places)], axis=0)
        starts = [*(run.start for run in box), 0]
        samples[tuple(at[inside] - start for at, start in zip(self._places, starts))] = self._values[inside]


class Labels(Overlay):
    """Some channels stored as they are, beside a model of the others."""

    def __init__(self, tag: int, payload: bytes, info: GridInfo) -> None:
        self.section = tag, payload
        reader = Reader(payload)
        count = reader.number("the number of label channels", 1, info.channels)
        self.channels = [reader.number("a label channel", 0, info.channels - 1) for _ in range(count)]
        self._frame = Frame.of_grid(_part(info, count), np.zeros((2, count)), np.zeros(count), np.ones(count))
        self._samples = StoredSamples(reader.rest(), self._frame)

    @staticmethod
    def of(info: GridInfo, channels: Sequence[int], samples: np.ndarray) -> Labels:
        """`samples` has only those channels."""
        payload = encode_samples(Grid(samples, _part(info, len(channels))), math.inf)
        assert payload is not None
        return Labels(Tag.LABELS, varints(len(channels), *channels) + payload, info)

    def apply(self, box: Box, samples: np.ndarray) -> None:
        samples[..., self.channels] = self._samples.read(self._frame, box)


def _part(info: GridInfo, channels: int) -> GridInfo:
    return GridInfo(info.shape, channels, info.dtype, info.coordinates + "c")
