"""A grid's samples as they are, for pictures of text, label masks and whatever else a spline would only enlarge.

Those repeat themselves, so each chunk is LZMA after whichever of a palette and differences suits it.
"""

from __future__ import annotations

import functools
import lzma
import math
import zlib
from collections.abc import Iterable, Iterator

import numpy as np

from inr.codec.binary import DamagedFile, Reader, little_endian, varints
from inr.codec.chunks import Chunking, map_in_parallel, pack_chunks, read_chunks
from inr.models.frame import Frame
from inr.models.model import SampledModel
from inr.runtime.threads import thread_count
from inr.signals.boxes import Box, box_shape
from inr.signals.grid import Grid

_CHUNK_BYTES = 1 << 21
_PALETTE = 256
_STRIPS, _STRIP_BYTES = 12, 1 << 13
_FEED_BYTES = 1 << 17


class StoredSamples(SampledModel):
    is_lossless = True

    def __init__(self, payload: bytes, frame: Frame) -> None:
        assert frame.grid is not None
        self._info, reader = frame.grid, Reader(payload)
        self._chunks = read_chunks(reader, self._info.shape, self._info.channels, self._decode)
        reader.finish()

    @property
    def parameters(self) -> int:
        return math.prod(self._info.shape) * self._info.channels

    def describe(self) -> dict[str, object]:
        return {"lossless": True}

    def read(self, frame: Frame, box: Box) -> np.ndarray:
        out = np.empty((*box_shape(box), self._info.channels), self._info.dtype)
        for in_box, in_chunk, samples in self._chunks.within(box):
            out[in_box] = samples[in_chunk]
        return out

    def _decode(self, stream: bytes, box: Box) -> np.ndarray:
        reader, shape, channels = Reader(stream), box_shape(box), self._info.channels
        colours, differences = reader.number("a palette's size", 0, _PALETTE), reader.number("the differences", 0, 2)
        palette = reader.array(self._info.dtype, colours, channels)
        if colours == 1:
            return np.broadcast_to(palette[0], (*shape, channels))
        count, width = (math.prod(shape), 1) if colours else (math.prod(shape) * channels, palette.itemsize)
        size = -(-count // 8) if colours == 2 else count * width
        decompressor = lzma.LZMADecompressor(lzma.FORMAT_RAW, filters=_filters(size))
        try:
            planes = Reader(decompressor.decompress(reader.rest(), size)).array("u1", size)
        except lzma.LZMAError as error:
            raise DamagedFile("its samples do not decode") from error
        planes = np.unpackbits(planes, count=count) if colours == 2 else planes
        words = np.ascontiguousarray(planes.reshape(width, count).T).view(f"<u{width}").reshape(*shape, -1)
        for axis in range(len(shape))[::-1][:differences]:
            words = words.cumsum(axis, dtype=words.dtype)
        if not colours:
            return Reader(little_endian(words, words.dtype)).array(self._info.dtype, *shape, channels)
        if words.max() >= colours:
            raise DamagedFile("a sample is not in its palette")
        return palette[words[..., 0]]


def encode_samples(grid: Grid, most: float) -> bytes | None:
    """The section's payload, or None as soon as it is seen to need more than `most` bytes."""
    samples = grid.samples
    if _surely_larger(samples, most):
        return None
    chunking = Chunking.of(grid.info.shape, _CHUNK_BYTES / (samples.shape[-1] * samples.itemsize))
    streams, batch = [], thread_count()
    for start in range(0, len(chunking), batch):
        parts = [samples[chunking.box(chunk)] for chunk in range(len(chunking))[start : start + batch]]
        for stream in map_in_parallel(functools.partial(_encode_chunk, most=most), parts):
            if stream is None or (most := most - len(stream)) < 0:
                return None
            streams.append(stream)
    return pack_chunks(chunking, streams)


def _surely_larger(samples: np.ndarray, most: float) -> bool:
    """From a few strips and quick deflate, which LZMA beats by little on photographs but by far on flat pictures."""
    line = samples.shape[-2]
    lines = samples.size // (line * samples.shape[-1])
    if samples.nbytes <= 4 * _STRIPS * _STRIP_BYTES or lines < _STRIPS:
        return False
    length = min(line, max(1, _STRIP_BYTES // 4 // samples[(0,) * (samples.ndim - 1)].nbytes))
    rng = np.random.default_rng(0)
    rows = (np.arange(_STRIPS) + rng.random(_STRIPS)) * lines // _STRIPS
    height = max(1, _STRIP_BYTES * lines * line // (samples.nbytes * length))
    rows = np.minimum(rows[:, None] + np.arange(height), lines - 1)
    columns = rng.integers(line - length + 1, size=(_STRIPS, 1, 1)) + np.arange(length)
    strips = samples[*np.unravel_index(rows.astype(np.int64)[..., None], samples.shape[:-2]), columns]
    share = min(len(zlib.compress(data, 1)) for _, data in _variants(strips)) / strips.nbytes
    return share * samples.nbytes / (2 if share > 0.2 else 20) > most


def _encode_chunk(samples: np.ndarray, most: float) -> bytes | None:
    variants: Iterable[tuple[bytes, bytes]] = _variants(samples)
    if samples.nbytes > _FEED_BYTES:
        variants = [min(variants, key=lambda variant: len(zlib.compress(variant[1], 1)))]
    streams = (head + body for head, data in variants if (body := _compress(data, most)) is not None)
    return min(streams, key=len, default=None)


def _compress(data: bytes, most: float) -> bytes | None:
    compressor, out = lzma.LZMACompressor(lzma.FORMAT_RAW, filters=_filters(len(data))), bytearray()
    for at in range(0, len(data), _FEED_BYTES):
        out += compressor.compress(data[at : at + _FEED_BYTES])
        if len(out) > most:
            return None
    return bytes(out + compressor.flush()) if data else b""


def _filters(size: int) -> list[dict[str, int]]:
    return [{"id": lzma.FILTER_LZMA2, "preset": 5, "pb": 0, "dict_size": max(4096, min(size, 1 << 20))}]


def _variants(samples: np.ndarray) -> Iterator[tuple[bytes, bytes]]:
    """Each way to lay out (..., C) samples: a chunk's head, and the bytes to compress."""
    words = np.frombuffer(little_endian(samples, samples.dtype), f"<u{samples.itemsize}").reshape(samples.shape)
    palette, indices = _palette(words)
    if 1 <= len(palette) <= 2:
        yield varints(len(palette), 0) + palette.tobytes(), np.packbits(indices).tobytes() if len(palette) == 2 else b""
        return
    if len(palette):
        yield varints(len(palette), 0) + palette.tobytes(), indices.tobytes()
    for differences in range(min(3, samples.ndim)):
        if differences:
            words = np.diff(words, axis=samples.ndim - 1 - differences, prepend=words.dtype.type(0))
        planes = words.astype(f"<u{words.itemsize}", order="C").view("u1").reshape(-1, words.itemsize).T
        yield varints(0, differences), planes.tobytes()


def _palette(words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows of channels and each sample's index among them, or two empty arrays if there are too many."""
    rows = words.reshape(-1, words.shape[-1]).view("u1")
    if rows.shape[1] <= 8:
        keys = np.zeros((len(rows), 1 << (rows.shape[1] - 1).bit_length()), np.uint8)
        keys[:, : rows.shape[1]] = rows
        keys = keys.view(f"<u{keys.shape[1]}")[:, 0]
        # Only where a run starts can a new value appear, and a glance at some of those rules out most pictures.
        firsts = keys[np.append(True, keys[1:] != keys[:-1])]
        glance = np.unique(firsts[:: 1 + len(firsts) // 4096])
        if len(glance) <= _PALETTE and len(distinct := np.unique(firsts)) <= _PALETTE:
            palette = distinct.view("u1").reshape(len(distinct), -1)[:, : rows.shape[1]]
            return palette, np.searchsorted(distinct, keys).astype(np.uint8)
    return np.zeros(0, np.uint8), np.zeros(0, np.uint8)
