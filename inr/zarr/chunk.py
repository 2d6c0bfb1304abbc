"""The bytes of one chunk: its fill value, under a part for each write that still shows. See docs/format.md.

A write that covers the chunk leaves one part. A smaller one adds a part and leaves the others as they are, so no sample
is ever fitted twice.
"""

from __future__ import annotations

import functools
import math
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from inr.codec import container
from inr.codec.binary import DamagedFile, Reader, blobs, little_endian, varints
from inr.errors import InrError
from inr.signals.boxes import Box, box_shape, whole_box
from inr.signals.grid import MAX_AXES

MAGIC = b"INRC"
VERSION = 3
MOST_PARTS = 512

_LEAST_FITTED = 128
"""Bytes. Fewer take less as they are than a fit's header does."""

Fitter = Callable[[np.ndarray, np.ndarray | None], bytes | None]
"""From samples, and where they are left out, to a .inrz file."""


class Part(NamedTuple):
    box: Box
    mask: bytes
    """Deflated bits that say which samples of the box it holds; empty for all."""
    is_fitted: bool
    payload: bytes
    """A .inrz file of the box, or the deflated samples that it holds."""

    def holds(self) -> np.ndarray | bool:
        if not self.mask:
            return True
        count = math.prod(shape := box_shape(self.box))
        return (
            np.unpackbits(np.frombuffer(_inflated(self.mask, -(-count // 8)), np.uint8), count=count)
            .view(bool)
            .reshape(shape)
        )


class Decoded(NamedTuple):
    samples: np.ndarray
    parts: list[Part]


def grid_shape(shape: Sequence[int]) -> tuple[int, ...]:
    """The shape in which a box is fitted: without axes of length 1, and with the first ones joined if too many."""
    sides = [n for n in shape if n > 1] or [1]
    return (math.prod(sides[: 1 - MAX_AXES]), *sides[1 - MAX_AXES :]) if len(sides) > MAX_AXES else tuple(sides)


def encode_chunk(samples: np.ndarray, fill: np.ndarray, old: Decoded | None, fit: Fitter) -> bytes:
    """Samples that equal those of `old`, the chunk as it was, keep their bytes."""
    samples = np.atleast_1d(samples)
    if old is None or (old.samples.size, old.samples.dtype) != (samples.size, samples.dtype):
        parts = _after_first_write(samples, fill, fit)
    else:
        parts = _after_write(samples, old, fit)
    body = MAGIC + varints(VERSION)
    for part in parts:
        body += varints(*(end for side in part.box for end in (side.start, side.stop)), part.is_fitted)
        body += blobs([part.mask, part.payload])
    return body + zlib.crc32(body).to_bytes(4, "little")


def decode_chunk(data: bytes, shape: tuple[int, ...], fill: np.ndarray) -> Decoded:
    sides = shape or (1,)
    parts = _read_parts(data, sides)
    if len(parts) == 1 and not parts[0].mask and box_shape(parts[0].box) == sides:
        return Decoded(_samples(parts[0], True, fill.dtype).reshape(shape), parts)
    samples = np.full(sides, fill)
    for part in parts:
        holds = part.holds()
        np.copyto(samples[part.box], _samples(part, holds, fill.dtype), where=holds)
    return Decoded(samples.reshape(shape), parts)


def _after_first_write(samples: np.ndarray, fill: np.ndarray, fit: Fitter) -> list[Part]:
    """Zarr puts the fill value where nothing was written, and beyond the array's edge."""
    bits, empty = _bits(samples), _bits(fill)
    # An edge along each axis with no fill value shows, with no look at the rest, that every plane was written.
    edges = (bits[(0,) * axis + (slice(None),) + (0,) * (bits.ndim - axis - 1)] for axis in range(bits.ndim))
    if all((edge != empty).all() for edge in edges):
        return [_part(samples, whole_box(bits.shape), None, fit)]
    found = _selection(bits != empty)
    return [] if found is None else [_part(samples, *found, fit)]


def _after_write(samples: np.ndarray, old: Decoded, fit: Fitter) -> list[Part]:
    is_changed = _bits(samples) != _bits(old.samples).reshape(samples.shape)
    if (found := _selection(is_changed)) is None:
        return old.parts
    box, is_selected = found
    owners = np.full(samples.shape, -1, np.int16)
    for number, part in enumerate(old.parts):
        np.copyto(owners[part.box], number, where=part.holds())
    # What was never written is still exact, so it can be fitted with the rest, and needs no mask.
    holds = is_changed[box] | ((owners[box] < 0) & (True if is_selected is None else is_selected))
    parts = [*old.parts, _part(samples, box, holds, fit)]
    np.copyto(owners[box], len(old.parts), where=holds)
    counts = np.bincount(owners.ravel() + 1, minlength=len(parts) + 1)[1:]
    kept = np.flatnonzero(counts)
    is_large = sum(len(parts[n].mask) + len(parts[n].payload) for n in kept) > samples.nbytes
    if len(kept) <= MOST_PARTS and not is_large:
        return [parts[n] for n in kept]
    # The parts that show least give way to their samples as they are.
    joined = kept if is_large else kept[np.argsort(counts[kept], kind="stable")[: MOST_PARTS // 2]]
    found = _selection(is_joined := np.isin(owners, joined))
    assert found is not None
    box = found[0]
    return [*(parts[n] for n in np.setdiff1d(kept, joined)), _part(samples, box, is_joined[box], None)]


def _part(samples: np.ndarray, box: Box, holds: np.ndarray | None, fit: Fitter | None) -> Part:
    samples, holds = samples[box], None if holds is None or holds.all() else holds
    mask = b"" if holds is None else zlib.compress(np.packbits(holds).tobytes(), wbits=-15)
    held = samples if holds is None else samples[holds]
    if fit is not None and held.nbytes >= _LEAST_FITTED:
        payload = fit(samples, None if holds is None else ~holds)
        if payload is not None and len(payload) < held.nbytes:
            return Part(box, mask, True, payload)
    return Part(box, mask, False, zlib.compress(little_endian(held, held.dtype), wbits=-15))


def _read_parts(data: bytes, shape: tuple[int, ...]) -> list[Part]:
    if data.startswith(MAGIC) and data[len(MAGIC) : len(MAGIC) + 1] > bytes([VERSION]):
        raise InrError(f"it has format version {data[len(MAGIC)]}, and this release reads up to {VERSION}; upgrade inr")
    if not data.startswith(MAGIC) or zlib.crc32(memoryview(data)[:-4]) != int.from_bytes(data[-4:], "little"):
        raise DamagedFile("its checksum is wrong, so it was cut short or changed")
    reader, parts = Reader(data[len(MAGIC) : -4]), list[Part]()
    reader.number("its version", VERSION, VERSION)
    while reader.remaining and len(parts) < MOST_PARTS:
        box = tuple(
            slice(start := reader.number("a box", 0, n - 1), reader.number("a box", start + 1, n)) for n in shape
        )
        is_fitted = bool(reader.number("a part's kind", 0, 1))
        parts.append(Part(box, reader.blob(), is_fitted, reader.blob()))
    reader.finish()
    return parts


def _samples(part: Part, holds: np.ndarray | bool, dtype: np.dtype) -> np.ndarray:
    """In the part's box. Those that it does not hold are arbitrary."""
    shape = box_shape(part.box)
    if part.is_fitted:
        field = container.decode(part.payload)
        info = field.frame.grid
        if info is None or (info.shape, info.channels, info.physical_dtype) != (grid_shape(shape), 1, dtype):
            raise DamagedFile("a part does not suit its box")
        return field.to_array().reshape(shape)
    samples, holds = np.zeros(shape, dtype), np.broadcast_to(holds, shape)
    count = int(np.count_nonzero(holds))
    samples[holds] = Reader(_inflated(part.payload, count * dtype.itemsize)).array(dtype, count)
    return samples


def _inflated(data: bytes, size: int) -> bytes:
    try:
        return Reader(zlib.decompressobj(wbits=-15).decompress(data, max(size, 1))).take(size)
    except zlib.error as error:
        raise DamagedFile("a part does not inflate") from error


def _selection(is_changed: np.ndarray) -> tuple[Box, np.ndarray | None] | None:
    """The box around a write, and in it the planes that the write touched, or None for all; None for no write."""
    touched: list[Any] = []
    rest: Any = is_changed
    for _ in range(is_changed.ndim):
        touched.append(rest.reshape(len(rest), -1).any(axis=1))
        rest = rest.any(axis=0)
    if not rest:
        return None
    box = tuple(slice(int(planes.argmax()), len(planes) - int(planes[::-1].argmax())) for planes in touched)
    touched = [planes[side] for planes, side in zip(touched, box)]
    return box, None if all(planes.all() for planes in touched) else functools.reduce(np.logical_and.outer, touched)


def _bits(samples: np.ndarray) -> np.ndarray:
    """As integers, so that NaN equals itself."""
    return samples.view(f"u{samples.itemsize}")
