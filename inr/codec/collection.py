"""Stores a collection: its shared model, and its members' codes and names."""

from __future__ import annotations

import zlib

import numpy as np

from inr.codec.binary import DamagedFile, Reader, blobs, little_endian, varints
from inr.codec.networks import decode_arrays, encode_arrays
from inr.codec.trained import MAX_NUMBERS, MAX_SPANS, MAX_WIDTH
from inr.models.collection import PLACE, Decoder, SharedModel
from inr.models.frame import Frame
from inr.runtime.memory import require_memory
from inr.splines.lattice import Lattice

_LEVELS = 64
"""Steps in the root mean square of an array."""
_LONGEST_NAME = 4096


def encode_collection(model: SharedModel) -> bytes:
    d = model.decoder
    codes, places = np.hsplit(model.codes, [d.A.shape[1]])
    sizes = varints(len(codes), *d.U.shape, d.M.shape[1], codes.shape[1], *model.lattice.spans)
    arrays = [*d, codes.astype(np.float32)]
    # A step that is a power of two stays the same when the rounded arrays are stored again.
    steps = [2 ** np.floor(np.log2(np.sqrt(np.square(array).mean()) / _LEVELS + 1e-30)) for array in arrays]
    names = zlib.compress(blobs(name.encode(errors="replace") for name in model.names), wbits=-15)
    return sizes + little_endian([model.noise, *places.ravel()], "f8") + blobs([names]) + encode_arrays(arrays, steps)


def decode_collection(payload: bytes, frame: Frame) -> SharedModel:
    reader, channels = Reader(payload), frame.channels
    members = reader.number("the members", 1, MAX_NUMBERS)
    rank, modulation, hidden, code = (reader.number("a size", 1, MAX_WIDTH) for _ in range(4))
    lattice = Lattice.uniform([reader.number("a grid", 1, MAX_SPANS) for _ in range(frame.dims)])
    noise = float(reader.reals("the noise", "f8", low=1e-30))
    places = reader.reals("a place", "f8", members, PLACE * frame.is_shape)
    names = reader.inflated("the list of names", _LONGEST_NAME * members)
    listed = [names.blob().decode(errors="replace") for _ in range(members)]
    width = channels + hidden
    shapes = [(sum(lattice.sides), rank), (width, rank), (width,), (channels, hidden), (channels,)]
    shapes += [(rank, code), (rank,), (modulation, code), (modulation,), (rank, modulation), (members, code)]
    if (numbers := sum(np.prod(shape, dtype=float) for shape in shapes)) > MAX_NUMBERS:
        raise DamagedFile("its collection is too large")
    require_memory(24 * numbers, "loading the collection")
    *arrays, codes = decode_arrays(reader, shapes)
    reader.finish()
    return SharedModel(lattice, Decoder(*arrays), np.hstack([codes, places]), listed, noise)
