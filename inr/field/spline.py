"""The evaluation layout: levels of terms, and the residual MLP, as plain arrays."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from inr.field.frame import Frame
from inr.field.model import Model, Sink, whole_box
from inr.kernels import cpu
from inr.kernels.orders import hessian_positions, up_to
from inr.splines.lattice import Lattice

_HIDDEN_AT_ONCE = 1 << 21


@dataclass(frozen=True, eq=False)
class Level:
    """The arguments of `kernels.reference.evaluate`, as C-contiguous arrays."""

    lattice: Lattice
    starts: np.ndarray
    """int64 (patches + 1,)"""
    coefficients: np.ndarray
    """float32 (rows, terms)"""
    weights: np.ndarray
    """float32 (width, terms)"""

    @property
    def parameters(self) -> int:
        return int(self.lattice.term_widths(self.starts).sum()) + self.weights.size

    def add_on_grid(self, units: Sequence[np.ndarray], out: np.ndarray) -> None:
        """Add the level on a tensor grid of rising points of [0, 1] to `out`, (width, ...). Each factor is evaluated
        once along its axis."""
        windows = [self._windows(axis, u) for axis, u in enumerate(units)]
        for corner in itertools.product(*windows):
            patch = sum(offset for offset, *_ in corner)
            terms = slice(self.starts[patch], self.starts[patch + 1])
            if terms.start < terms.stop:
                factors = [np.einsum("nj,njk->nk", b, self.coefficients[:, terms][rows]) for _, _, rows, b in corner]
                leading = self.weights[:, terms]
                for factor in factors[:-1]:
                    leading = leading[..., None, :] * factor
                window = out[:, *(where for _, where, *_ in corner)]
                window += (leading.reshape(-1, leading.shape[-1]) @ factors[-1].T).reshape(window.shape)

    def _windows(self, axis: int, u: np.ndarray) -> list[tuple[int, slice, np.ndarray, np.ndarray]]:
        """For each patch along an axis: its offset, the points that it reaches, and their rows and B-splines."""
        first, splines = self.lattice.weights(axis, u)
        offsets, rows = np.moveaxis(self.lattice.places[axis][first[:, None] + np.arange(splines.shape[1])], -1, 0)
        windows = []
        for offset in np.unique(offsets):
            reached = slice(np.searchsorted(offsets[:, -1], offset), np.searchsorted(offsets[:, 0], offset, "right"))
            own = (splines[reached] * (offsets[reached] == offset)).astype(np.float32)
            windows.append((int(offset), reached, rows[reached], own))
        return windows


@dataclass(eq=False)
class Spline(Model):
    """With z = bias + the sum of the levels, the model is `z[:C] + mlp(z[C:])`.

    The MLP's first layer is thus in the terms' weights. Each of `layers`, (matrix, bias), follows a SiLU.
    """

    levels: list[Level]
    bias: np.ndarray
    layers: list[tuple[np.ndarray, np.ndarray]]

    @property
    def channels(self) -> int:
        return len(self.layers[-1][1] if self.layers else self.bias)

    @property
    def parameters(self) -> int:
        dense = sum(matrix.size + bias.size for matrix, bias in self.layers)
        return sum(level.parameters for level in self.levels) + self.bias.size + dense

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
        step = max(1, _HIDDEN_AT_ONCE // (len(self.bias) * len(up_to(frame.dims, highest))))
        sums = (self.level_sum(frame, points[at : at + step], highest) for at in range(0, len(points) or 1, step))
        return np.concatenate([self.through_mlp(z, frame.dims) for z in sums])

    def level_sum(self, frame: Frame, points: np.ndarray, highest: int) -> np.ndarray:
        """z and its derivatives: (N, K, width)."""
        orders = up_to(frame.dims, highest)
        z = np.zeros((len(points), len(orders), len(self.bias)), np.float32)
        for level in self.levels:
            cpu.evaluate(
                level.lattice, level.starts, level.coefficients, level.weights, points, orders, frame.bounds, z
            )
        z[:, 0] += self.bias
        return z

    def through_mlp(self, z: np.ndarray, dims: int) -> np.ndarray:
        """The model's derivatives from those of z: (N, K, width) -> (N, K, C)."""
        hidden = z[..., self.channels :]
        for matrix, bias in self.layers:
            hidden = (_silu(hidden, dims).reshape(-1, matrix.shape[1]) @ matrix.T).reshape(*z.shape[:2], len(bias))
            hidden[:, 0] += bias
        return z[..., : self.channels] + hidden

    def sample(self, frame: Frame, positions: Sequence[np.ndarray], sink: Sink) -> None:
        units = [(x - low) / extent for x, low, extent in zip(positions, frame.bounds[0], frame.extent)]
        shape = [len(u) for u in units]
        deepest = max((int(np.diff(level.starts).max()) for level in self.levels), default=0)
        per_row = len(self.bias) * math.prod(shape[1:-1]) * max(shape[-1], deepest)
        step = max(1, (_HIDDEN_AT_ONCE if self.layers else 4 * _HIDDEN_AT_ONCE) // per_row)
        for start in range(0, shape[0], step):
            rows = slice(start, min(start + step, shape[0]))
            z = np.zeros((len(self.bias), rows.stop - start, *shape[1:]), np.float32)
            for level in self.levels:
                level.add_on_grid([units[0][rows], *units[1:]], z)
            flat = z.reshape(len(z), -1)
            flat += self.bias[:, None]
            if self.layers:
                z = self.through_mlp(flat.T[:, None], frame.dims)[:, 0].T.reshape(-1, *z.shape[1:])
            sink((rows, *whole_box(shape[1:])), z)


def _silu(x: np.ndarray, dims: int) -> np.ndarray:
    """x * sigmoid(x) and, by the chain rule, its derivatives, for x of shape (N, K, width)."""
    value, sigmoid = x[:, :1], 0.5 + 0.5 * np.tanh(0.5 * x[:, :1])
    if x.shape[1] == 1:
        return value * sigmoid
    out = x * (sigmoid * (1 + value * (1 - sigmoid)))
    out[:, :1] = value * sigmoid
    if x.shape[1] > 1 + dims:
        curvature, places = (sigmoid * (1 - sigmoid) * (2 + value * (1 - 2 * sigmoid)))[:, 0], hessian_positions(dims)
        for i, j in itertools.combinations_with_replacement(range(dims), 2):
            out[:, places[i][j]] += curvature * x[:, 1 + i] * x[:, 1 + j]
    return out
