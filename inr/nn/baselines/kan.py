"""Kolmogorov-Arnold networks: sums of 1-D splines, where the separable layer has products."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from inr.errors import InrError
from inr.kernels import autograd
from inr.nn.builtin import BuiltIn, Request, Sizes
from inr.nn.settings import CheckedSettings
from inr.splines.lattice import Lattice

_INNER_GRID = 8
"""The spans of a layer whose inputs are hidden units."""


class AdditiveLayer(CheckedSettings):
    """y_j = sum over inputs i of s[i, j](x_i), on [0, 1]^in_features.

    `coefficients` is (inputs, grid + degree, outputs). Each spline starts as a straight line, with a random rise of
    about `rise` over the root of the number of inputs.
    """

    starts: Tensor

    def __init__(self, in_features: int, out_features: int, grid: int, degree: int, rise: float) -> None:
        super().__init__()
        self.grid, self.degree, side = grid, degree, grid + degree
        # With the inputs' splines laid end to end, one call of the 1-D kernel evaluates them all.
        self.lattice = Lattice.uniform([in_features * side - degree], degree)
        _ = self.lattice.text, self.lattice.sides  # Filled now, as torch.compile cannot trace the filling of a cache.
        self.register_buffer("starts", torch.tensor([0, out_features]), persistent=False)
        line = (torch.arange(side) - (side - 1) / 2)[:, None] / grid
        self.coefficients = nn.Parameter(
            line * torch.randn(in_features, 1, out_features) * rise / math.sqrt(in_features)
        )

    def _settings(self) -> dict[str, Any]:
        return {"degree": self.degree, "grid": self.grid}

    def forward(self, x: Tensor) -> Tensor:
        """(..., inputs) -> (..., outputs)"""
        return self.splines(x, torch.arange(len(self.coefficients), device=x.device)).sum(-2)

    def splines(self, x: Tensor, inputs: Tensor | int) -> Tensor:
        """s[inputs, :](x): (...) -> (..., outputs)"""
        knots = x.to(self.coefficients.dtype).clamp(0, 1) * self.grid + inputs * (self.grid + self.degree)
        along = knots.reshape(-1, 1) / self.lattice.spans[0]
        values = autograd.evaluate(self.lattice, self.starts, self.coefficients.flatten(0, 1), None, along, ((0,),))
        return values.view(*x.shape, values.shape[-1])


class AdditiveKAN(BuiltIn):
    """Additive layers on [0, 1]^dims, with a sigmoid between them: (..., dims) -> (..., out_features).

    With no `hidden` widths it is one layer, a sum of functions of one coordinate each. The first layer has `grid`
    spans, and later ones have 8. It starts at zero.
    """

    lr = 3e-2

    def __init__(
        self, dims: int, grid: int, degree: int = 3, out_features: int = 1, hidden: Sequence[int] = ()
    ) -> None:
        super().__init__()
        widths = [dims, *hidden, out_features]
        if min(*widths, grid) < 1:
            raise InrError(f"a KAN's widths are {widths} and its grid is {grid}; each must be at least 1")
        self.dims, self.out_features, self.grid, self.degree, self.hidden = dims, out_features, grid, degree, [*hidden]
        self.layers = nn.ModuleList(
            AdditiveLayer(*sizes, _INNER_GRID if n else grid, degree, 4.0 * (n < len(hidden)))
            for n, sizes in enumerate(itertools.pairwise(widths))
        )

    @property
    def sizes(self) -> Sizes:
        return self.degree, self.grid, *self.hidden

    @classmethod
    def from_sizes(cls, dims: int, out_features: int, sizes: Sizes) -> AdditiveKAN:
        degree, grid, *hidden = sizes
        return cls(dims, grid, degree, out_features, hidden)

    @staticmethod
    def sizes_for(request: Request, n: int) -> Sizes:
        if request.layers == 1:
            return request.degree, max(request.scaled(n / max(request.finest)))
        return request.degree, max(request.spans), *[request.rank or n] * ((request.layers or 2) - 1)

    def forward(self, points: Tensor) -> Tensor:
        return self._finish(self.layers[0](points))

    def on_grid(self, axes: Sequence[Tensor]) -> Tensor:
        """The network on the tensor grid of D vectors of coordinates: (n_1, ..., n_D, C)."""
        first = cast(AdditiveLayer, self.layers[0])
        total = first.splines(axes[0], 0)
        for axis in range(1, self.dims):
            total = total[..., None, :] + first.splines(axes[axis], axis)
        return self._finish(total)

    def _finish(self, x: Tensor) -> Tensor:
        for layer in self.layers[1:]:
            x = layer(x.sigmoid())
        return x


class ResidualKAN(AdditiveKAN):
    """An additive KAN as the residual path of a `SplineNetwork`. `widths` are those of its layers' inputs."""

    def __init__(self, widths: Sequence[int], out_features: int, degree: int = 3) -> None:
        super().__init__(widths[0], _INNER_GRID, degree, out_features, widths[1:])
        self.in_features = widths[0]

    def forward(self, points: Tensor) -> Tensor:
        return super().forward(points.sigmoid())
