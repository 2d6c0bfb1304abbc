"""A level as a torch module: the base of the global layer and of patch levels."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from inr.errors import InrError
from inr.kernels import autograd, reference
from inr.kernels.cpu import FUSED_OUTPUTS
from inr.kernels.orders import Orders, up_to
from inr.kernels.tables import table
from inr.nn.settings import CheckedSettings
from inr.splines.lattice import Lattice
from inr.splines.level import Level


class SplineLevel(CheckedSettings):
    """u_c(x) = sum over terms k of `weights[c, k]` * prod over axes d of s[k, d](x_d), on [0, 1]^D.

    `coefficients` is (rows, terms), with axis d in the rows `lattice.rows(d)`. Points outside the cube are clamped.
    """

    starts: Tensor

    def __init__(self, lattice: Lattice, ranks: Sequence[int] | np.ndarray, out_features: int = 1) -> None:
        """`ranks` has the number of terms of each patch."""
        super().__init__()
        given = np.asarray(ranks)
        fits = given.shape in (lattice.patches, (np.prod(lattice.patches),))
        if not fits or given.min() < 0 or (given != np.floor(given)).any():
            raise InrError(f"give a whole rank of zero or more for each of the {lattice.patches} patches")
        counts = given.astype(np.int64).ravel()
        if out_features < 1:
            raise InrError(f"out_features is {out_features}; it must be at least 1")
        self.lattice, self._terms = lattice, int(counts.sum())
        self.register_buffer("starts", torch.tensor(np.concatenate([[0], counts.cumsum()])))
        # A sum of R products of D such factors has a variance near one, whatever R is.
        spread = torch.tensor(np.repeat(counts, counts) ** (-0.5 / lattice.dims), dtype=torch.get_default_dtype())
        self.coefficients = nn.Parameter(torch.randn(sum(lattice.sides), len(spread)) * spread * self.used_rows())
        weights = torch.randn(out_features, len(spread)) if out_features > 1 else torch.ones(1, len(spread))
        self.weights = nn.Parameter(weights)

    @property
    def lattice(self) -> Lattice:
        return self._lattice

    @lattice.setter
    def lattice(self, lattice: Lattice) -> None:
        self._lattice = lattice
        self._orders = [up_to(lattice.dims, highest) for highest in range(3)]
        _ = lattice.text, lattice.sides  # Filled now, as torch.compile cannot trace the filling of a cache.

    @property
    def dims(self) -> int:
        return self.lattice.dims

    @property
    def out_features(self) -> int:
        return self.weights.shape[0]

    def forward(self, points: Tensor) -> Tensor:
        """(..., D) -> (..., C)"""
        return self._mixed(points, self._orders[0]).squeeze(-2)

    def value_and_gradient(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """(..., C) and (..., C, D), in one pass."""
        both = self._mixed(points, self._orders[1])
        return both[..., 0, :], both[..., 1:, :].mT

    def gradient(self, points: Tensor) -> Tensor:
        """(..., D) -> (..., C, D)"""
        return self.value_and_gradient(points)[1]

    def hessian(self, points: Tensor) -> Tensor:
        """(..., D) -> (..., C, D, D)"""
        positions = table("hessian_positions", self.starts.device, torch.int64, self.dims)
        return (
            self._mixed(points, self._orders[2]).mT.index_select(-1, positions.flatten()).unflatten(-1, positions.shape)
        )

    def products(self, points: Tensor) -> Tensor:
        """The terms before their weights: (..., D) -> (..., terms)"""
        return self._evaluate(points, None, self._orders[0]).squeeze(-2)

    def derivatives(self, points: Tensor, orders: Sequence[Sequence[int]]) -> Tensor:
        """Any K analytic derivatives: (..., D) -> (..., K, C). The order (0, 2) is d²/dy²."""
        return self._mixed(points, self._checked(orders))

    def on_grid(self, axes: Sequence[Tensor], order: Sequence[int] | None = None) -> Tensor:
        """The level, or one derivative of it, on the tensor grid of D vectors of coordinates: (n_1, ..., n_D, C)."""
        if len(axes) != self.dims or not all(isinstance(x, Tensor) and x.ndim == 1 for x in axes):
            raise InrError(f"give a tensor with a vector of coordinates for each of the {self.dims} axes")
        orders = self._orders[0] if order is None else self._checked([order])
        axes = [x.to(self._point_dtype) for x in axes]
        if not self.lattice.is_global:
            return self._mixed(tensor_grid(axes), orders).squeeze(-2)
        with _without_autocast(self.starts):
            *leading, last = (
                reference.factor(self.lattice, self.coefficients, d, x, orders[0][d]) for d, x in enumerate(axes)
            )
            # The weights join the last factor, so that no (n_1, ..., n_D, terms) array is ever formed.
            result = last.new_ones(last.shape[1])
            for factor in leading:
                result = result[..., None, :] * factor
            result = result @ (last[:, None] * self.weights).flatten(0, 1).T
        return result.unflatten(-1, (len(last), self.out_features))

    def factor(self, axis: int) -> Tensor:
        """A view of the coefficients of every term's factor along one axis: (side, terms)."""
        return self.coefficients[self.lattice.rows(axis)]

    def used_rows(self) -> Tensor:
        """(rows, terms), false where a patch at the end of an axis is narrower than its rows."""
        widths = self.lattice.term_widths(self.starts.cpu().numpy())
        used = [np.arange(side)[:, None] < width for side, width in zip(self.lattice.sides, widths)]
        return torch.from_numpy(np.concatenate(used)).to(self.starts.device)

    def factor_rms(self) -> Tensor:
        """(D, terms): the root mean square of each factor over [0, 1], or over its patch's share of that."""
        c = self.coefficients.to(self._point_dtype)
        diagonals = table("mean_squares", c.device, c.dtype, self.lattice.text)
        with _without_autocast(c):
            squares = diagonals[0] @ c.square()
            for lag in range(1, len(diagonals)):
                squares = torch.addmm(squares, diagonals[lag, :, :-lag], c[:-lag] * c[lag:])
        return squares.clamp_min(0).sqrt()

    def to_arrays(self) -> Level:
        coefficients = as_array(self.coefficients * self.used_rows())
        return Level(self.lattice, self.starts.cpu().numpy().copy(), coefficients, as_array(self.weights))

    @staticmethod
    def from_arrays(level: Level) -> SplineLevel:
        with torch.random.fork_rng(devices=[]):
            module = SplineLevel(level.lattice, np.diff(level.starts), len(level.weights))
        module.coefficients.data, module.weights.data = torch.tensor(level.coefficients), torch.tensor(level.weights)
        return module

    def extra_repr(self) -> str:
        patches = "" if self.lattice.is_global else f", patches={self.lattice.patches}"
        shape = f"grid={self.lattice.spans}, degree={self.lattice.degree}{patches}"
        return f"{shape}, terms={self.weights.shape[1]}, out_features={self.out_features}"

    def _settings(self) -> dict[str, Any]:
        lattice = self.lattice
        return {
            "degree": lattice.degree,
            "grid": lattice.spans,
            "patch_edges": lattice.edges,
            "scale": lattice.scale,
            "shift": lattice.shift,
        }

    @property
    def _point_dtype(self) -> torch.dtype:
        """Half precision could not even number the spans of a fine grid."""
        return torch.float64 if self.weights.dtype == torch.float64 else torch.float32

    def _checked(self, orders: Sequence[Sequence[int]]) -> Orders:
        try:
            whole = tuple(tuple(operator.index(n) for n in order) for order in orders)
        except TypeError:
            whole = ()
        if not whole or any(len(order) != self.dims or min(order) < 0 for order in whole):
            raise InrError(f"orders are {orders}; each must be {self.dims} whole numbers of zero or more")
        return whole

    def _mixed(self, points: Tensor, orders: Orders) -> Tensor:
        if not self.lattice.is_global or self.out_features <= FUSED_OUTPUTS:
            return self._evaluate(points, self.weights, orders)
        with _without_autocast(self.starts):
            return self._evaluate(points, None, orders) @ self.weights.T

    def _evaluate(self, points: Tensor, weights: Tensor | None, orders: Orders) -> Tensor:
        if not isinstance(points, Tensor):
            raise InrError(f"points are a {type(points).__name__}; give a layer a tensor, or make it an inr.Field")
        if points.ndim == 0 or points.shape[-1] != self.dims:
            raise InrError(
                f"points have shape {tuple(points.shape)}; the last axis must be their {self.dims} coordinates"
            )
        coefficients, shape = self.coefficients, (sum(self.lattice.sides), self._terms)
        if coefficients.shape != shape or (
            weights is not None and weights.shape[1:] != shape[1:]
        ):  # The kernels check no bounds.
            raise InrError(
                f"coefficients and weights have shapes {tuple(coefficients.shape)} and {tuple(self.weights.shape)}; "
                f"this layer has {shape[0]} rows and {shape[1]} terms, so make a new one for other sizes"
            )
        flat = points.reshape(-1, self.dims).to(self._point_dtype)
        with _without_autocast(flat):
            result = autograd.evaluate(self.lattice, self.starts, coefficients, weights, flat, orders)
        return result.reshape(*points.shape[:-1], *result.shape[1:])


def _without_autocast(like: Tensor) -> Any:
    """A layer's terms largely cancel, so their sum needs all the precision of its parameters."""
    kind = like.device.type
    casting = kind != "meta" and torch.is_autocast_enabled(kind)
    return torch.autocast(kind, enabled=False) if casting else contextlib.nullcontext()


def tensor_grid(axes: Sequence[Tensor]) -> Tensor:
    """Every combination of D vectors of coordinates: (n_1, ..., n_D, D)."""
    return torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=-1)


def as_array(tensor: Tensor) -> np.ndarray:
    """A C-contiguous float32 copy."""
    return np.array(tensor.detach().to("cpu", torch.float32).numpy(), order="C")
