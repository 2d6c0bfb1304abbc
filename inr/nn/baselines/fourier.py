"""Gaussian Fourier features (Tancik et al., 2020), a peer of the spline layers."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

from inr.nn.builtin import BuiltIn, Request, Sizes

_CELLS_PER_CYCLE = 40


class FourierFeatures(BuiltIn):
    """(sin 2πBx, cos 2πBx), then `depth` ReLU layers of `width`: (..., dims) in [0, 1] -> (..., out_features).

    B has `width` fixed rows, which are normal with the deviation `finest` / 40.
    """

    lr = 2e-2

    def __init__(self, dims: int, out_features: int = 1, width: int = 256, depth: int = 3, finest: int = 512) -> None:
        super().__init__()
        self.dims, self.out_features, self.depth, self.finest = dims, out_features, depth, finest
        self.frequencies = nn.Parameter(torch.randn(width, dims) * finest / _CELLS_PER_CYCLE, requires_grad=False)
        hidden = [each for n in range(depth) for each in (nn.Linear(width if n else 2 * width, width), nn.ReLU(True))]
        self.mlp = nn.Sequential(*hidden, nn.Linear(width, out_features))

    @property
    def sizes(self) -> Sizes:
        return len(self.frequencies), self.depth, self.finest

    @staticmethod
    def sizes_for(request: Request, n: int) -> Sizes:
        return request.rank or n, request.layers or 3, max(request.scaled(1))

    def forward(self, points: Tensor) -> Tensor:
        angles = points.to(self.frequencies.dtype).clamp(0, 1) @ (2 * math.pi * self.frequencies.T)
        return self.mlp(torch.cat([angles.sin(), angles.cos()], -1))
