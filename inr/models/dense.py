"""A dense tensor-product spline as a plain array."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from inr.kernels.orders import up_to
from inr.splines.basis import span_weights

_NUMBERS_AT_ONCE = 1 << 20


@dataclass(frozen=True, eq=False)
class Dense:
    """u_c(x) = sum over m of `coefficients[m_1, ..., m_D, c]` * prod over axes d of B_{m_d}(x_d), on [0, 1]^D."""

    coefficients: np.ndarray
    degree: int

    def derivatives(self, units: np.ndarray, highest: int) -> np.ndarray:
        """The derivatives `up_to(D, highest)` at (N, D) points, clamped to the cube: float32 (N, K, C)."""
        dims, taps, channels = units.shape[1], self.degree + 1, self.coefficients.shape[-1]
        orders = up_to(dims, highest)
        blocks = np.lib.stride_tricks.sliding_window_view(self.coefficients, (taps,) * dims, tuple(range(dims)))
        out = np.empty((len(units), len(orders), channels), np.float32)
        step = max(1, _NUMBERS_AT_ONCE // (taps**dims * channels))
        for start in range(0, len(units), step):
            part = units[start : start + step].T
            splines = [[self._splines(axis, u, n) for n in range(highest + 1)] for axis, u in enumerate(part)]
            block = blocks[tuple(along[0][0] for along in splines)]
            for k, order in enumerate(orders):
                result = block
                for along, n in zip(splines[::-1], order[::-1]):
                    result = result.reshape(len(block), -1, taps) @ along[n][1][:, :, None]
                out[start : start + step, k] = result[..., 0]
        return out

    def on_grid(self, units: Sequence[np.ndarray]) -> np.ndarray:
        """The values on a tensor grid: float32 (n_1, ..., n_D, C)."""
        result = self.coefficients
        for axis, u in enumerate(units):
            first, weights = self._splines(axis, u, 0)
            spread = weights.T.astype(np.float32).reshape(-1, len(u), *[1] * (result.ndim - axis - 1))
            parts = (result.take(first + tap, axis) * weight for tap, weight in enumerate(spread))
            result = sum(parts, start=next(parts))
        return result

    def _splines(self, axis: int, u: np.ndarray, order: int) -> tuple[np.ndarray, np.ndarray]:
        spans, inside = self.coefficients.shape[axis] - self.degree, np.clip(np.nan_to_num(u), 0, 1)
        first, weights = span_weights(inside * spans, spans, self.degree, order)
        return first, weights * (inside == u)[:, None] * float(spans) ** order if order else weights
