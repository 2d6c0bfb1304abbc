"""Corrections: for each decoded sample, the whole number of steps that brings it within a bound."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from inr.codec.binary import DamagedFile, Reader, narrowed
from inr.codec.exact import IntegerChunks
from inr.codec.integers import LARGEST
from inr.codec.tags import Tag
from inr.models.elementary import expm1, log1p
from inr.models.model import Overlay
from inr.signals.boxes import Box
from inr.signals.grid import GridInfo, stored_zero, type_limits

_SPARSE = 0.1
_MOST_LAYERS = 16


@dataclass(frozen=True, eq=False)
class Steps:
    """At a stored value `stored_zero` + x, a step is `least + growth * max(0, |x| - knee)` long. Each is (C,).

    A corrected sample is g⁻¹(g(x) + count), where g(x) = ∫ dx / step, clipped to `limits`, (2, C).
    """

    info: GridInfo
    least: np.ndarray
    growth: np.ndarray
    knee: np.ndarray
    limits: np.ndarray

    def pack(self) -> bytes:
        return b"".join(map(narrowed, (self.least, self.growth, self.knee, self.limits)))

    @staticmethod
    def read(reader: Reader, info: GridInfo) -> Steps:
        least, growth, knee = (reader.narrowed(info.channels) for _ in range(3))
        limits, (lowest, highest) = reader.narrowed(2, info.channels), type_limits(info.dtype)
        is_ordered = (lowest <= limits[0]) & (limits[0] <= limits[1]) & (limits[1] <= highest)
        if not np.all(is_ordered & (least >= 0) & (growth >= 0) & (knee >= 0) & ((least > 0) | (growth == 0))):
            raise DamagedFile("its corrections' steps are out of range")
        return Steps(info, least, growth, knee, limits)

    def clip(self, samples: np.ndarray) -> None:
        """In place, (..., C)."""
        np.clip(samples, *self.limits.astype(samples.dtype), out=samples)

    def counts(self, c: int, decoded: np.ndarray, true: np.ndarray) -> np.ndarray:
        """The steps from each of a channel's (N,) decoded samples to the true one."""
        with np.errstate(all="ignore"):
            if self.growth[c]:
                counts = self._forward(c, true) - self._forward(c, decoded)
            else:
                counts = np.subtract(true, decoded, dtype=np.float64) / (self.least[c] or np.inf)
            return np.clip(np.nan_to_num(np.rint(counts)), -LARGEST, LARGEST).astype(np.int32)

    def corrected(self, c: int, decoded: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """(N,) samples of a channel, with the same bits on every machine."""
        with np.errstate(all="ignore"):
            if self.growth[c]:
                values = self._inverse(c, self._forward(c, decoded) + counts)
                values = values if decoded.dtype.kind == "f" else np.floor(values + 0.5)
            else:
                values = decoded + counts * self.least[c]
            return np.fmin(np.fmax(values, self.limits[0, c]), self.limits[1, c]).astype(decoded.dtype)

    def _forward(self, c: int, samples: np.ndarray) -> np.ndarray:
        x = samples - stored_zero(self.info)
        linear = np.minimum(np.abs(x), self.knee[c])
        log1p(beyond := (np.abs(x) - linear) * self.growth[c] / self.least[c])
        return np.copysign(linear / self.least[c] + beyond / self.growth[c], x)

    def _inverse(self, c: int, steps: np.ndarray) -> np.ndarray:
        linear = np.minimum(np.abs(steps), self.knee[c] / self.least[c])
        expm1(beyond := (np.abs(steps) - linear) * self.growth[c])
        return stored_zero(self.info) + np.copysign((linear + beyond / self.growth[c]) * self.least[c], steps)


class Corrections(Overlay):
    """The section of format version 1 has one step for all samples, and clips only to their type."""

    rests_on_model = True

    def __init__(self, tag: int, payload: bytes, info: GridInfo) -> None:
        self.section = tag, payload
        reader, zeros = Reader(payload), np.zeros(info.channels)
        if tag == Tag.UNIFORM_CORRECTIONS:
            step = reader.reals("the corrections' step", "f8", low=0)
            self._steps = Steps(info, zeros + step, zeros, zeros, np.add.outer(type_limits(info.dtype), zeros))
        else:
            self._steps = Steps.read(reader, info)
        self._counts = IntegerChunks(reader, info, is_grouped=tag == Tag.CORRECTIONS)

    def apply(self, box: Box, samples: np.ndarray) -> None:
        def change(where: Box, counts: np.ndarray) -> None:
            for c in range(samples.shape[-1]):
                plane, wanted = samples[where][..., c], counts[..., c] != 0
                if np.count_nonzero(wanted) < _SPARSE * wanted.size:  # Then indices are quicker than a mask.
                    wanted = np.unravel_index(np.flatnonzero(wanted), wanted.shape)
                plane[wanted] = self._steps.corrected(c, plane[wanted], counts[..., c][wanted])

        if self.section[0] != Tag.UNIFORM_CORRECTIONS:
            self._steps.clip(samples)
        self._counts.each(box, change)


class LocalCorrections(Overlay):
    """Layers of corrections with ever shorter steps, for the samples that need a tighter bound than the others."""

    rests_on_model = True

    def __init__(self, tag: int, payload: bytes, info: GridInfo) -> None:
        self.section = tag, payload
        reader = Reader(payload)
        count = reader.number("the number of layers", 1, _MOST_LAYERS)
        self._layers = [Corrections(Tag.CORRECTIONS, reader.blob(), info) for _ in range(count)]
        reader.finish()

    def apply(self, box: Box, samples: np.ndarray) -> None:
        for layer in self._layers:
            layer.apply(box, samples)
