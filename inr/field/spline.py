"""Values and derivatives of a sum of levels with its residual MLP."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from inr.field.frame import Frame
from inr.field.model import Model, Sink, whole_box
from inr.kernels import cpu
from inr.kernels.orders import Orders, hessian_positions, up_to
from inr.runtime.threads import in_parallel
from inr.splines.level import Level, NetworkArrays

_HIDDEN_AT_ONCE = 1 << 18
"""Few enough numbers that the MLP's temporaries stay in the cache."""
_SAMPLES_AT_ONCE = 1 << 23
_SERIAL_PRODUCT = 1 << 18
"""In multiplications."""


class Spline(NetworkArrays, Model):
    """The model that `NetworkArrays` describes, evaluated without torch."""

    @staticmethod
    def of(arrays: NetworkArrays) -> Spline:
        return Spline(arrays.levels, arrays.bias, arrays.layers)

    def as_spline(self) -> Spline:
        return self

    def describe(self) -> dict[str, object]:
        levels = [
            {"grid": list(lattice.spans), "degree": lattice.degree, "patches": list(lattice.patches), "terms": terms}
            for lattice, terms in ((level.lattice, int(level.starts[-1])) for level in self.levels)
        ]
        return {"levels": levels, "mlp": [matrix.shape[1] for matrix, _ in self.layers]}

    def derivatives(self, frame: Frame, points: np.ndarray, highest: int) -> np.ndarray:
        if not self.layers:
            return self.level_sum(frame, points, highest)
        out = np.empty((len(points), len(up_to(frame.dims, highest)), self.channels), np.float32)

        def work(start: int, stop: int) -> None:
            out[start:stop] = self.through_mlp(self.level_sum(frame, points[start:stop], highest), frame.dims)

        in_parallel(work, len(points), _points_at_once(len(self.bias) * out.shape[1]))
        return out

    def level_sum(self, frame: Frame, points: np.ndarray, highest: int) -> np.ndarray:
        """z and its derivatives: (N, K, width)."""
        orders = up_to(frame.dims, highest)
        z = np.zeros((len(points), len(orders), len(self.bias)), np.float32)
        for level in self.levels:
            _add_level(level, points, orders, frame.bounds, z)
        if self.bias.any():
            z[:, 0] += self.bias
        return z

    def through_mlp(self, z: np.ndarray, dims: int) -> np.ndarray:
        """The model's derivatives from those of z: (N, K, width) -> (N, K, C)."""
        hidden = z[..., self.channels :]
        for matrix, bias in self.layers:
            hidden = _times(_silu(hidden, dims), matrix)
            hidden[:, 0] += bias
        return z[..., : self.channels] + hidden

    def sample(self, frame: Frame, positions: Sequence[np.ndarray], sink: Sink) -> None:
        units = [(x - low) / extent for x, low, extent in zip(positions, frame.bounds[0], frame.extent)]
        shape = [len(u) for u in units]
        deepest = max((int(np.diff(level.starts).max()) for level in self.levels), default=0)
        per_row = len(self.bias) * math.prod(shape[1:-1]) * max(shape[-1], deepest)
        step = max(1, _SAMPLES_AT_ONCE // (1 + 3 * bool(self.layers)) // per_row)
        for start in range(0, shape[0], step):
            rows = slice(start, min(start + step, shape[0]))
            z = np.zeros((len(self.bias), rows.stop - start, *shape[1:]), np.float32)
            for level in self.levels:
                level.add_on_grid([units[0][rows], *units[1:]], z)
            flat = z.reshape(len(z), -1)
            flat += self.bias[:, None]
            if self.layers:
                z = self._columns_through_mlp(flat).reshape(-1, *z.shape[1:])
            sink((rows, *whole_box(shape[1:])), z)

    def _columns_through_mlp(self, z: np.ndarray) -> np.ndarray:
        """(width, N) -> (C, N)"""
        out = np.empty((self.channels, z.shape[1]), np.float32)

        def work(start: int, stop: int) -> None:
            out[:, start:stop] = self.through_mlp(z.T[start:stop, None], 0)[:, 0].T

        in_parallel(work, z.shape[1], _points_at_once(len(z)))
        return out


def _add_level(level: Level, points: np.ndarray, orders: Orders, bounds: np.ndarray, out: np.ndarray) -> None:
    """Add K derivatives at N points of the box `bounds` to `out`, (N, K, width)."""
    factors = level.lattice, level.starts, level.coefficients
    if not level.lattice.is_global or len(level.weights) <= cpu.FUSED_OUTPUTS:
        cpu.evaluate(*factors, level.weights, points, orders, bounds, out)
        return

    def add(start: int, stop: int) -> None:
        products = cpu.evaluate(*factors, None, points[start:stop], orders, bounds)
        out[start:stop] += _times(products, level.weights)

    in_parallel(add, len(points), _points_at_once(len(orders) * level.weights.shape[1]))


def _points_at_once(numbers_each: int) -> int:
    return max(1, _HIDDEN_AT_ONCE // max(1, numbers_each))


def _times(x: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """`x @ matrix.T` as a stack of products too small for BLAS to thread: its threads stall on a busy machine."""
    count, columns = math.prod(x.shape[:-1]), np.ascontiguousarray(matrix.T)
    rows = max(4, _SERIAL_PRODUCT // max(1, matrix.size))
    flat, out = x.reshape(count, x.shape[-1]), np.empty((count, len(matrix)), np.result_type(x, matrix))
    stacks, whole = count // rows, count - count % rows
    np.matmul(flat[:whole].reshape(stacks, rows, len(columns)), columns, out[:whole].reshape(stacks, rows, len(matrix)))
    np.matmul(flat[whole:], columns, out[whole:])
    return out.reshape(*x.shape[:-1], len(matrix))


def _silu(x: np.ndarray, dims: int) -> np.ndarray:
    """x * sigmoid(x) and, by the chain rule, its derivatives, for x of shape (N, K, width)."""
    if x.shape[1] == 1:
        half = 0.5 * x
        out = np.tanh(half)
        out *= half
        out += half
        return out
    value = np.ascontiguousarray(x[:, :1])
    sigmoid = 0.5 + 0.5 * np.tanh(0.5 * value)
    out = x * (sigmoid * (1 + value * (1 - sigmoid)))
    out[:, :1] = value * sigmoid
    if x.shape[1] > 1 + dims:
        curvature, places = (sigmoid * (1 - sigmoid) * (2 + value * (1 - 2 * sigmoid)))[:, 0], hessian_positions(dims)
        for i, j in itertools.combinations_with_replacement(range(dims), 2):
            out[:, places[i][j]] += curvature * x[:, 1 + i] * x[:, 1 + j]
    return out
