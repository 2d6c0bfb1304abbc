"""SIREN (Sitzmann et al., 2020), a peer of the spline layers."""

from __future__ import annotations

import itertools
import math
from typing import Any

import torch
from torch import Tensor, nn

from inr.nn.builtin import BuiltIn, Request, Sizes

_OMEGA = 30.0


class Siren(BuiltIn):
    """`depth` layers of sin(30 (W x + b)), then a linear one, on [0, 1]^dims: (..., dims) -> (..., out_features)."""

    lr = 5e-4
    """With a cosine decay. The authors' constant 1e-4 is slower."""

    def __init__(self, dims: int, out_features: int = 1, width: int = 256, depth: int = 4) -> None:
        super().__init__()
        self.dims, self.out_features, self.width, self.depth = dims, out_features, width, depth
        linears = [nn.Linear(*sizes) for sizes in itertools.pairwise([dims, *[width] * depth, out_features])]
        for n, linear in enumerate(linears):
            bound = math.sqrt(6 / width) / _OMEGA if n else 1 / dims
            nn.init.uniform_(linear.weight, -bound, bound)
        self.linears = nn.ModuleList(linears)

    @property
    def sizes(self) -> Sizes:
        return self.width, self.depth

    @staticmethod
    def sizes_for(request: Request, n: int) -> Sizes:
        return request.rank or n, request.layers or 4

    def parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        return [{"params": list(self.parameters()), "lr": lr, "betas": (0.9, 0.999), "eps": 1e-8}]

    def forward(self, points: Tensor) -> Tensor:
        *sines, last = self.linears
        x = 2 * points.to(self.get_parameter("linears.0.bias").dtype).clamp(0, 1) - 1
        for linear in sines:
            # Scaling the weights costs less than scaling a batch of activations.
            weight, bias = (_OMEGA * parameter for parameter in linear.parameters())
            x = torch.sin(nn.functional.linear(x, weight, bias))
        return last(x)
