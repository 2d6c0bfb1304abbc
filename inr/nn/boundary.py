"""Dirichlet conditions that hold whatever the parameters are."""

from __future__ import annotations

from torch import Tensor, nn

from inr.nn.separable import SeparableSpline


class BoundaryMask(nn.Module):
    """lift(x) + model(x) * prod over axes d of 4 x_d (1 - x_d), which on the faces of the unit cube is `lift`, or zero.

    The lift is not trained.
    """

    def __init__(self, model: nn.Module, lift: SeparableSpline | None = None) -> None:
        super().__init__()
        self.model = model
        self.lift = None if lift is None else lift.requires_grad_(False)

    def forward(self, points: Tensor) -> Tensor:
        """(..., D) -> (..., C)"""
        x, values = points.clamp(0, 1), self.model(points)
        masked = values * (4 * x * (1 - x)).prod(-1, keepdim=True).to(values.dtype)
        return masked if self.lift is None else masked + self.lift(points)
