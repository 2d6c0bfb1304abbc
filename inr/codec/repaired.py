"""A shape's model with a few more coefficients on its last level, which repair the topology of its surface."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from inr.codec.binary import DamagedFile, Reader, blobs, little_endian, varints
from inr.codec.tags import Tag
from inr.models.frame import Frame
from inr.models.model import Model
from inr.models.sparse import NUMBERS_EACH, SparseModel, with_coefficients

BYTES_EACH, HEADER_BYTES = 6, 5
MOST_REPAIRS = 1 << 12
REPAIRABLE = Tag.SPLINE, Tag.PYRAMID


def stored(values: Any) -> np.ndarray:
    """As float16, which is what a file holds, and not zero."""
    return np.copysign(np.clip(np.abs(values), 1e-6, 1), values).astype(np.float16)


def encode_repaired(section: tuple[int, bytes], sizes: Sequence[int], indices: np.ndarray, values: np.ndarray) -> bytes:
    """`sizes` are the last level's coefficients along each axis."""
    places = little_endian(np.ravel_multi_index(tuple(indices.T), sizes), "u4")
    return varints(section[0]) + blobs([section[1]]) + places + little_endian(values, "f2")


def decode_repaired(payload: bytes, frame: Frame, decode_model: Callable[[int, bytes, Frame], Model]) -> SparseModel:
    reader = Reader(payload)
    tag = reader.number("a section's tag")
    if tag not in REPAIRABLE or not frame.is_shape:
        raise DamagedFile("only a shape's spline can be repaired")
    model = decode_model(tag, reader.blob(), frame)
    count, spline = min(reader.remaining // BYTES_EACH, MOST_REPAIRS), model.as_spline()
    sizes = spline.levels[-1].lattice.sizes
    places, values = reader.array("u4", count).astype(np.int64), reader.reals("a repair", "f2", count)
    reader.finish()
    if places.max(initial=0) >= np.prod(sizes):
        raise DamagedFile("a repair is out of range")
    spline = with_coefficients(spline, np.column_stack(np.unravel_index(places, sizes)), values)
    return SparseModel(spline, model.parameters + NUMBERS_EACH * count, model.describe() | {"mends": count})
