"""One model for many signals. The formula is in `inr/models/collection.py`."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

from inr.nn.builtin import PerAxis
from inr.nn.separable import SeparableSpline


class CodedSpline(nn.Module):
    """A separable layer with a residual MLP, whose terms a code weighs: the decoder of an auto-decoder.

    `forward(points, codes)` maps points of the unit cube, (N, D) for all members or (B, N, D) for each, and codes,
    (B, code), to values, (B, N, out_features).

    Args:
        dims: The number of coordinates.
        code: The length of a code.
        rank: The number of shared terms.
        grid: The spans, for all axes or for each.
        out_features: The number of outputs.
        hidden: The width of the residual MLP.
        modulation: The width of the MLP from a code to the terms' gains.
    """

    def __init__(
        self,
        dims: int,
        code: int,
        rank: int,
        grid: PerAxis,
        out_features: int = 1,
        hidden: int = 16,
        modulation: int = 256,
    ) -> None:
        super().__init__()
        self.layer = SeparableSpline(dims, rank, grid, out_features=out_features + hidden)
        self.bias = nn.Parameter(torch.zeros(out_features + hidden))
        self.residual = nn.Linear(hidden, out_features)
        self.linear = nn.Linear(code, rank)
        self.modulation = nn.Sequential(nn.Linear(code, modulation), nn.SiLU(), nn.Linear(modulation, rank, bias=False))
        nn.init.normal_(self.linear.weight, std=1 / math.sqrt(code))

    def forward(self, points: Tensor, codes: Tensor) -> Tensor:
        weights = self.layer.weights * (self.linear(codes) + self.modulation(codes))[:, None]
        z = torch.einsum("...nk,...wk->...nw", self.layer.products(points), weights) + self.bias
        channels = self.residual.out_features
        return z[..., :channels] + self.residual(nn.functional.silu(z[..., channels:]))
