"""Values and derivatives of a sum of levels with its residual MLP."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from inr.errors import InrError
from inr.kernels import cpu
from inr.kernels.orders import Orders, up_to
from inr.models.activations import IDENTITY, SILU, Activation
from inr.models.frame import Frame
from inr.models.model import Model, Sink
from inr.runtime.threads import in_parallel
from inr.signals.boxes import whole_box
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
        # Not `zeros`, whose fresh pages would each fault twice, since the kernel reads before it writes.
        z = np.full((len(points), len(orders), len(self.bias)), 0, np.float32)
        for level in self.levels:
            _add_level(level, points, orders, frame.bounds, z)
        if self.bias.any():
            z[:, 0] += self.bias
        return z

    def through_mlp(self, z: np.ndarray, dims: int) -> np.ndarray:
        """The model's derivatives from those of z: (N, K, width) -> (N, K, C)."""
        hidden = z[..., self.channels :]
        for matrix, bias in self.layers:
            hidden = _times(SILU(hidden, dims), matrix)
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


@dataclass(eq=False)
class HeadedSpline(Spline):
    """With z = bias + the sum of the levels, the model is f_n(L_n(... f_1(L_1(f_0(z))))), where L are the `layers`."""

    activations: list[Activation]
    """The functions f: one more than there are layers."""

    def as_spline(self) -> Spline:
        if self.activations != [*[SILU] * len(self.layers), IDENTITY]:
            names = ", ".join(name for name, _ in self.activations if name != "identity") or "no activation"
            raise InrError(f"this model has a head with {names}, so it is not a sum of levels with a SiLU path")
        direct = (self.channels, 0)
        levels = [replace(level, weights=np.pad(level.weights, (direct, (0, 0)))) for level in self.levels]
        return Spline(levels, np.pad(self.bias, direct), self.layers)

    def describe(self) -> dict[str, object]:
        return super().describe() | {"activations": [name for name, _ in self.activations]}

    def through_mlp(self, z: np.ndarray, dims: int) -> np.ndarray:
        for activation, (matrix, bias) in zip(self.activations, self.layers):
            z = _times(activation(z, dims), matrix)
            z[:, 0] += bias
        return self.activations[-1](z, dims)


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
