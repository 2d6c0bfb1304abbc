"""Some of a grid's channels stored as they are, beside a model of the others."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from inr.codec.binary import Reader, varints
from inr.codec.lossless import StoredSamples, encode_samples
from inr.codec.tags import Tag
from inr.models.frame import Frame
from inr.models.model import Overlay
from inr.signals.boxes import Box
from inr.signals.grid import Grid, GridInfo


class Labels(Overlay):
    def __init__(self, tag: int, payload: bytes, info: GridInfo) -> None:
        self.section = tag, payload
        reader = Reader(payload)
        count = reader.number("the number of label channels", 1, info.channels)
        self.channels = [reader.number("a label channel", 0, info.channels - 1) for _ in range(count)]
        self._frame = Frame.of_grid(_part(info, count), np.zeros((2, count)), np.zeros(count), np.ones(count))
        self._samples = StoredSamples(reader.take(reader.remaining), self._frame)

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
