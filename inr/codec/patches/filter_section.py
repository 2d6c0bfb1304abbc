"""Stores the filter that may follow a grid's patch levels."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from inr.codec.binary import DamagedFile, Reader, blobs, little_endian, varints
from inr.codec.integers import decode_integers, encode_integers
from inr.codec.patches.filtering import MAX_CHANNELS, MAX_HIDDEN, Filter, FilteredModel, count_inputs
from inr.codec.patches.model import PatchModel


def encode_filter(units: np.ndarray, layers: Sequence[np.ndarray], quanta: Sequence[float]) -> bytes:
    """Each layer is rounded to a multiple of its quantum."""
    stored = np.array(quanta, np.float16)
    integers = np.concatenate([np.rint(layer / np.float32(quantum)).ravel() for layer, quantum in zip(layers, stored)])
    head = varints(len(layers[0]), len(layers[1])) + little_endian(units, "f4") + little_endian(stored, "f2")
    return head + blobs([encode_integers(integers[None])])


def decode_filter(reader: Reader, dims: int, channels: int) -> Filter:
    if channels > MAX_CHANNELS:
        raise DamagedFile("it has a filter for too many channels")
    widths = [
        count_inputs(dims, channels),
        *(reader.number("a filter's width", 1, MAX_HIDDEN) for _ in range(2)),
        channels,
    ]
    units, quanta = (
        reader.reals("a filter's unit", "f4", channels, low=1e-20),
        reader.reals("a filter's quantum", "f2", 3),
    )
    shapes = [(outputs, inputs + 1) for inputs, outputs in itertools.pairwise(widths)]
    ends = np.cumsum([rows * columns for rows, columns in shapes])
    parts = np.split(decode_integers(reader.blob(), (1, ends[-1]))[0].astype(np.float32), ends[:-1])
    reader.finish()
    return Filter(
        units, [part.reshape(shape) * np.float32(quantum) for part, shape, quantum in zip(parts, shapes, quanta)]
    )


def with_filter(model: PatchModel, coded: bytes) -> FilteredModel:
    return FilteredModel(model, decode_filter(Reader(coded), len(model.shape), model.channels))
