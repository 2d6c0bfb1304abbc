"""How a model on the unit cube, with values near one, relates to the signal that it stands for."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from inr.formats.grid import GridInfo
from inr.runtime.compiling import jit

Floats = tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Frame:
    """The signal at `low + u * (high - low)` is `offset + scale * (mixing @ model(u))`.

    For a grid that is the stored value, before any slope and intercept. All arrays are float64.
    """

    bounds: np.ndarray
    """(2, D): low and high. A grid's are its first and last indices."""
    offset: np.ndarray
    """(C,)"""
    scale: np.ndarray
    """(C,)"""
    mixing: np.ndarray | None = None
    """(C, C), for up to four channels; None for the identity."""
    grid: GridInfo | None = None
    limits: np.ndarray | None = None
    """(2, C): a grid's decoded samples are clipped to these."""
    is_shape: bool = False
    """Whether the signal is a signed distance."""
    length_unit: str | None = None
    """Of a shape's coordinates and distances, if its file said. A grid's is in `grid`."""

    @staticmethod
    def unit(dims: int, channels: int) -> Frame:
        return Frame(np.array([[0.0] * dims, [1.0] * dims]), np.zeros(channels), np.ones(channels))

    @staticmethod
    def of_grid(
        info: GridInfo, limits: np.ndarray, offset: np.ndarray, scale: np.ndarray, mixing: np.ndarray | None = None
    ) -> Frame:
        bounds = np.array([[0.0] * len(info.shape), [n - 1.0 for n in info.shape]])
        return Frame(bounds, offset, scale, mixing, info, limits)

    @property
    def dims(self) -> int:
        return self.bounds.shape[1]

    @property
    def channels(self) -> int:
        return len(self.offset)

    @property
    def extent(self) -> np.ndarray:
        """high - low, or one where they are equal."""
        return np.where(self.bounds[1] > self.bounds[0], self.bounds[1] - self.bounds[0], 1.0)

    def physical_map(self) -> tuple[np.ndarray, np.ndarray]:
        """The offset and the scale that lead to physical values."""
        slope, intercept = (self.grid.slope, self.grid.intercept) if self.grid else (1.0, 0.0)
        return slope * self.offset + intercept, slope * self.scale

    def to_samples(self, values: np.ndarray) -> np.ndarray:
        """A grid's samples, (..., C), rounded and clipped, from the model's float32 values, (C, ...).

        Corrections rest on this, so it gives the same bits on every machine.
        """
        assert self.grid is not None and self.limits is not None
        dtype = np.dtype(self.grid.dtype)
        out = np.empty((values[0].size, self.channels), {"bool": "uint8", "float16": "float32"}.get(dtype.name, dtype))
        planes = np.ascontiguousarray(values).reshape(self.channels, -1)
        if self.mixing is None:
            for c, numbers in enumerate(zip(self.scale, self.offset, *self.limits)):
                gain, *rest = ((number,) for number in numbers)
                _sample_kernel(dtype.kind != "f")(planes[c : c + 1], gain, *rest, out.reshape(-1)[c :: self.channels])
        else:
            numbers = (self.scale[:, None] * self.mixing).ravel(), self.offset, *self.limits
            _sample_kernel(dtype.kind != "f")(planes, *map(tuple, numbers), out.reshape(-1))
        return out.reshape(*values.shape[1:], self.channels).astype(dtype, copy=False)


@functools.cache
def _sample_kernel(whole: bool) -> Any:
    """The numbers come in tuples, whose length is part of their type, so that the loop over samples vectorises."""

    def to_samples(values: np.ndarray, gains: Floats, offset: Floats, low: Floats, high: Floats, out: Any) -> None:
        for n in range(values.shape[1]):
            for c in range(len(offset)):
                value = offset[c]
                for k in range(len(offset)):
                    value += gains[c * len(offset) + k] * values[k, n]
                value = np.floor(value + 0.5) if whole else value
                value = value if value > low[c] else low[c]
                out[n * len(offset) + c] = value if value < high[c] else high[c]

    return jit(to_samples, f"_{whole}")


def type_limits(name: str) -> tuple[float, float]:
    """The lowest and highest float64 numbers that the type holds."""
    dtype = np.dtype(name)
    if dtype.kind == "f":
        return float(np.finfo(dtype).min), float(np.finfo(dtype).max)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return float(low), float(high) if float(high) == high else float(np.nextafter(float(high), 0))
