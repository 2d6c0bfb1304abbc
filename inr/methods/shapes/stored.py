"""Levels that are quantised one by one, each with its own step."""

from __future__ import annotations

import math

import numpy as np

from inr.codec.trained import Quantiser, decode_spline
from inr.models.frame import Frame
from inr.models.spline import Spline
from inr.splines.level import Level, merged

_UNIT = Frame.unit(3, 1)
_ROUNDING = 0.18
"""The error that quantising a level adds, over the error that it leaves."""


class StoredLevels:
    """A sum of levels on the unit cube. `stored` has them as they will be read from `encode`."""

    def __init__(self) -> None:
        self.stored: list[Level] = []
        self._exact: list[Level] = []
        self._steps: list[float] = []

    def add(self, level: Level, error: float) -> None:
        """Quantise a level so as to add a small share to `error`. It joins the last one if their knots are the same."""
        if not level.weights.size:
            return
        if self._exact and self._exact[-1].lattice == level.lattice:
            self._exact[-1] = merged(self._exact[-1], level)
            self.stored[-1] = merged(self.stored[-1], _quantised(level, self._steps[-1]))
            return
        # A step's error is counted over the cube, but falls in the patches that have terms.
        occupied = np.count_nonzero(np.diff(level.starts)) / (len(level.starts) - 1)
        self._steps.append(max(_ROUNDING * error, 1e-8) * math.sqrt(12 * occupied / level.parameters))
        self._exact.append(level)
        self.stored.append(_quantised(level, self._steps[-1]))

    def values(self, points: np.ndarray) -> np.ndarray:
        return _spline(self.stored).level_sum(_UNIT, np.ascontiguousarray(points), 0)[:, 0, 0]

    def with_gradient(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        both = _spline(self.stored).level_sum(_UNIT, np.ascontiguousarray(points), 1)
        return both[:, 0, 0], both[:, 1:, 0]

    def encode(self) -> bytes:
        return Quantiser(_spline(self._exact)).encode(self._steps)


def _spline(levels: list[Level]) -> Spline:
    return Spline(levels, np.zeros(1, np.float32), [])


def _quantised(level: Level, step: float) -> Level:
    return decode_spline(Quantiser(_spline([level])).encode(step), _UNIT).levels[0]
