"""The values that decoded samples are rounded to, by which the codec knows them when they are written again."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from inr.codec.binary import Reader, little_endian, varints

_OFFSET = 0.5031415926
"""Of a float's point in its cell. It is no round number, so data that was rounded elsewhere is not on it."""


class Lattice(NamedTuple):
    """Cells of width `step`, or of `step` times the power of two above a sample. Each has one point, in its middle.

    The cells of whole numbers start at ±1, so zero has its own.
    """

    step: float
    is_relative: bool

    def nearest(self, samples: np.ndarray, cells: int = 0) -> np.ndarray:
        """The point of each sample's cell, or of the one so many above it, with the same bits on every machine."""
        x = samples.astype(np.float64)
        with np.errstate(all="ignore"):
            step = np.ldexp(self.step, np.frexp(x)[1]) if self.is_relative else self.step
            x += cells * step
            if samples.dtype.kind == "f":
                return np.where(np.isfinite(x), (np.floor(x / step) + _OFFSET) * step, x).astype(samples.dtype)
            step, first = np.maximum(np.floor(step), 1), not self.is_relative
            points = np.sign(x) * ((np.abs(x) - first) // step * step + step // 2 + first)
            return points.clip(np.iinfo(samples.dtype).min, np.iinfo(samples.dtype).max).astype(samples.dtype)

    def pack(self) -> bytes:
        return little_endian([self.step], "f8") + varints(self.is_relative)

    @staticmethod
    def read(reader: Reader) -> Lattice:
        step = float(reader.reals("the lattice's step", "f8", low=math.ulp(0)))
        return Lattice(step, bool(reader.number("the lattice's kind", 0, 1)))
