"""The full tensor-product spline, which the separable layer approximates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from inr.kernels import reference
from inr.nn.builtin import BuiltIn, Request, Sizes
from inr.nn.separable import per_axis
from inr.nn.settings import CheckedSettings
from inr.splines.lattice import Lattice


class DenseSpline(CheckedSettings, BuiltIn):
    """u_c(x) = sum over m of `coefficients[m_1, ..., m_D, c]` * prod over axes d of B_{m_d}(x_d), on [0, 1]^dims.

    It has (grid + degree)^dims parameters for each output, and starts at zero.
    """

    lr = 3e-2

    def __init__(self, dims: int, grid: int | Sequence[int], degree: int = 3, out_features: int = 1) -> None:
        super().__init__()
        self.dims, self.out_features = dims, out_features
        self.lattice = Lattice.uniform(per_axis(grid, dims, "grid"), degree)
        self.coefficients = nn.Parameter(torch.zeros(*self.lattice.sides, out_features))

    @property
    def sizes(self) -> Sizes:
        return self.lattice.degree, *self.lattice.spans

    @classmethod
    def from_sizes(cls, dims: int, out_features: int, sizes: Sizes) -> DenseSpline:
        return cls(dims, sizes[1:], sizes[0], out_features)

    @staticmethod
    def sizes_for(request: Request, n: int) -> Sizes:
        return request.degree, *request.scaled(n / max(request.finest))

    def _settings(self) -> dict[str, Any]:
        return {"degree": self.lattice.degree, "grid": self.lattice.spans}

    def forward(self, points: Tensor) -> Tensor:
        """(..., D) -> (..., C)"""
        x, sides = points.reshape(-1, self.dims).to(self.coefficients.dtype), self.lattice.sides
        entries, weights = reference.basis(self.lattice, 0, x[:, 0])
        for axis in range(1, self.dims):
            m, splines = reference.basis(self.lattice, axis, x[:, axis])
            entries = (entries[:, :, None] * sides[axis] + m[:, None]).flatten(1)
            weights = (weights[:, :, None] * splines[:, None]).flatten(1)
        planes = self.coefficients.reshape(math.prod(sides), -1).T
        near = planes.gather(1, entries.reshape(1, -1).expand(len(planes), -1)).view(len(planes), *entries.shape)
        return (near * weights).sum(-1).T.reshape(*points.shape[:-1], self.out_features)

    def on_grid(self, axes: Sequence[Tensor]) -> Tensor:
        """The spline on the tensor grid of D vectors of coordinates: (n_1, ..., n_D, C)."""
        result: Tensor = self.coefficients
        for axis, x in enumerate(axes):
            m, splines = reference.basis(self.lattice, axis, x.to(result.dtype))
            rows = result.flatten(1).index_select(0, m.ravel()).unflatten(0, m.shape)
            result = (splines[:, None] @ rows).view(len(x), *result.shape[1:]).movedim(0, -2)
        return result

    def extra_repr(self) -> str:
        return f"grid={self.lattice.spans}, degree={self.lattice.degree}, out_features={self.out_features}"
