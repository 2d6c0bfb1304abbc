"""How a model on the unit cube, with values near one, relates to the signal that it stands for."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from inr.kernels.cardinal import filter_along
from inr.models.elementary import sinh
from inr.runtime.compiling import jit
from inr.signals.grid import GridInfo, stored_zero

Floats = tuple[float, ...]

MOST_COLOURS = 4
"""Up to so many channels are mixed in float64, as their samples are rounded."""
MOST_MIXED = 2048
_GROUP = 32
"""Channels are mixed only within groups of this many, so that time and bytes are linear in their number."""


class ValueMap(NamedTuple):
    """From a model's values m to physical ones: w = `offset + scale * (mixing @ m)`, or `gain * sinh(w)` in a channel
    whose gain is not zero. Its arrays and its arguments are all NumPy's or all torch's."""

    offset: Any
    scale: Any
    mixing: Any
    """(C, C), or None for the identity."""
    gain: Any
    """(C,), or None for zeros."""

    def converted(self, convert: Callable[[np.ndarray], Any]) -> ValueMap:
        return ValueMap(*(None if array is None else convert(array) for array in self))

    def __call__(self, m: Any) -> Any:
        """(..., C) -> (..., C)"""
        w = self.linear(m) + self.offset
        return w if self.gain is None else self._transform(w)[0]

    def derivatives(self, m: Any, highest: int, hessian_positions: Any) -> list[Any]:
        """The value (N, C), gradient (N, C, D) and Hessian (N, C, D, D) as far as `highest`, by the chain rule.

        `m` is (N, K, C), the model's derivatives `orders.up_to(D, highest)` in the signal's coordinates.
        """
        w = self.linear(m)
        w[:, 0] += self.offset
        return self.chain(w, highest, hessian_positions)

    def chain(self, w: Any, highest: int, hessian_positions: Any) -> list[Any]:
        """`derivatives`, from those of w."""
        w = w.mT
        columns = 0, slice(1, 1 + len(hessian_positions)), hessian_positions
        results = [w[..., each] for each in columns[: highest + 1]]
        if self.gain is None:
            return results
        results[0], first, second = self._transform(results[0])
        if highest >= 2:
            outer = results[1][..., :, None] * results[1][..., None, :]
            results[2] = first[..., None, None] * results[2] + second[..., None, None] * outer
        if highest >= 1:
            results[1] = first[..., None] * results[1]
        return results

    def linear(self, m: Any) -> Any:
        """w without its offset."""
        if self.mixing is None:
            return m * self.scale
        if isinstance(m, np.ndarray):
            return (m.reshape(-1, m.shape[-1]) @ self.mixing.T.astype(m.dtype)).reshape(m.shape) * self.scale
        return (m[..., None, :] * self.mixing).sum(-1) * self.scale  # A matrix product might be in TF32.

    def _transform(self, w: Any) -> tuple[Any, Any, Any]:
        """The physical value, and its first and second derivatives in w."""
        library = np if isinstance(w, np.ndarray) else sys.modules["torch"]
        is_linear = self.gain == 0
        argument = w * ~is_linear
        second = self.gain * library.sinh(argument)
        return second + w * is_linear, self.gain * library.cosh(argument) + is_linear, second


@dataclass(frozen=True, eq=False)
class Frame:
    """The signal at `low + u * (high - low)` is `offset + scale * (mixing @ model(u))`.

    For a grid that is the stored value x, before any slope and intercept; or, in a channel that has a `knee`,
    asinh((x - `stored_zero`) / knee). All arrays are float64.
    """

    bounds: np.ndarray
    """(2, D): low and high. A grid's are its first and last indices."""
    offset: np.ndarray
    """(C,)"""
    scale: np.ndarray
    """(C,)"""
    mixing: np.ndarray | None = None
    """(C, C), zero outside its `channel_groups`; None for the identity."""
    grid: GridInfo | None = None
    limits: np.ndarray | None = None
    """(2, C): a grid's decoded samples are clipped to these."""
    is_shape: bool = False
    """Whether the signal is a signed distance."""
    length_unit: str | None = None
    """Of a shape's coordinates and distances, if its file said. A grid's is in `grid`."""
    knee: np.ndarray | None = None
    """(C,), for a grid: the magnitude at which its transform turns from linear to logarithmic; 0 for no transform."""
    names: tuple[str, ...] | None = None
    """Of the D coordinates and then the C values, for a field that was fitted to a table."""

    @staticmethod
    def unit(dims: int, channels: int) -> Frame:
        return Frame(np.array([[0.0] * dims, [1.0] * dims]), np.zeros(channels), np.ones(channels))

    @staticmethod
    def of_grid(
        info: GridInfo, limits: np.ndarray, offset: np.ndarray, scale: np.ndarray, mixing: Any = None, knee: Any = None
    ) -> Frame:
        bounds = np.array([[0.0] * len(info.shape), [n - 1.0 for n in info.shape]])
        return Frame(bounds, offset, scale, mixing, info, limits, knee=knee)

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

    @property
    def value_names(self) -> list[str]:
        """Of the C values: their own names, or else the variable's with a number."""
        stem = "distance" if self.is_shape else self.grid.kept("cf").get("name", "value") if self.grid else "value"
        usual = [stem] if self.channels == 1 else [f"{stem} {c + 1}" for c in range(self.channels)]
        own = self.grid.channel_names if self.grid else self.names and self.names[self.dims :]
        return [name or other for name, other in zip(own or usual, usual)]

    @functools.cached_property
    def value_map(self) -> ValueMap:
        slope, intercept = (self.grid.slope, self.grid.intercept) if self.grid else (1.0, 0.0)
        offset, scale = slope * self.offset + intercept, slope * self.scale
        if self.knee is None:
            return ValueMap(offset, scale, self.mixing, None)
        is_linear = self.knee == 0
        offset, scale = np.where(is_linear, offset, self.offset), np.where(is_linear, scale, self.scale)
        return ValueMap(offset, scale, self.mixing, slope * self.knee)

    def from_samples(self, samples: np.ndarray, dtype: type = np.float32) -> np.ndarray:
        """What the model stands for before mixing, (C, ...), at a grid's stored samples, (..., C)."""
        assert self.grid is not None
        values: np.ndarray = np.empty((self.channels, *samples.shape[:-1]), dtype)
        with np.errstate(all="ignore"):
            for c, plane in enumerate(np.moveaxis(samples, -1, 0)):
                if self.knee is not None and self.knee[c]:
                    plane = np.arcsinh((plane - stored_zero(self.grid)) / self.knee[c])
                np.divide(plane - self.offset[c], self.scale[c], out=values[c, ...], casting="same_kind")
        return values

    def to_samples(self, values: np.ndarray) -> np.ndarray:
        """A grid's samples, (..., C), from the model's float32 values, (C, ...): rounded, clipped, and never no-data.

        Corrections rest on this, so it gives the same bits on every machine.
        """
        assert self.grid is not None and self.limits is not None
        dtype = np.dtype(self.grid.dtype)
        planes = np.ascontiguousarray(values).reshape(self.channels, -1)
        if self.knee is None:
            out = self._affine(planes, {"bool": "uint8", "float16": "float32"}.get(dtype.name, dtype), self.limits)
        else:
            out = self._affine(planes, np.float64, np.outer([-np.inf, np.inf], np.ones(self.channels)))
            for c in np.flatnonzero(self.knee):
                sinh(column := out[:, c].copy())
                with np.errstate(over="ignore"):
                    out[:, c] = stored_zero(self.grid) + self.knee[c] * column
            out = np.clip(out if dtype.kind == "f" else np.floor(out + 0.5), *self.limits)
        samples = out.reshape(*values.shape[1:], self.channels).astype(dtype, copy=False)
        for code, neighbour in self._nodata_neighbours:
            samples[samples == code] = neighbour
        return samples

    def _affine(self, planes: np.ndarray, dtype: Any, limits: np.ndarray) -> np.ndarray:
        """`offset + scale * (mixing @ planes)`, rounded to `dtype` and clipped: (C, N) -> (N, C)."""
        out = np.empty(planes.shape[::-1], dtype)
        kernel = _sample_kernel(out.dtype.kind != "f")
        if self.mixing is not None and self.channels > MOST_COLOURS:
            planes = mixed(self.mixing, planes)
        if self.mixing is None or self.channels > MOST_COLOURS:
            for c, numbers in enumerate(zip(self.scale, self.offset, *limits)):
                kernel(planes[c : c + 1], *((number,) for number in numbers), out.reshape(-1)[c :: self.channels])
        else:
            numbers = (self.scale[:, None] * self.mixing).ravel(), self.offset, *limits
            kernel(planes, *map(tuple, numbers), out.reshape(-1))
        return out

    @functools.cached_property
    def _nodata_neighbours(self) -> list[tuple[Any, Any]]:
        """The no-data values between the limits, rising, each with the next value of the grid's type."""
        assert self.grid is not None and self.limits is not None
        codes = np.sort(np.array(self.grid.nodata or (), self.grid.dtype))
        codes = codes[((self.limits[0] < codes[:, None]) & (codes[:, None] < self.limits[1])).any(axis=1)]
        return list(zip(codes, np.nextafter(codes, np.inf) if codes.dtype.kind == "f" else codes + 1))


def channel_groups(channels: int) -> list[slice]:
    return [slice(start, min(start + _GROUP, channels)) for start in range(0, channels, _GROUP)]


def mixed(matrix: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`matrix @ values`, (C, ...), for a matrix that is zero outside its `channel_groups`. Sums are in rising order."""
    rows = np.arange(len(matrix))[:, None]
    columns = rows // _GROUP * _GROUP + np.arange(min(_GROUP, len(matrix)))
    taps = np.minimum(columns, len(matrix) - 1)
    return filter_along(values, 0, taps, matrix[rows, taps] * (taps == columns))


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
