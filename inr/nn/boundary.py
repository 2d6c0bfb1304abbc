"""Dirichlet conditions that hold whatever the parameters are."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor, nn

from inr.errors import InrError
from inr.nn.bounds import Bounds, bounds_of, is_unit, to_unit
from inr.nn.derivatives import Differentiable
from inr.nn.separable import SeparableSpline, refine_layers


class BoundaryMask(Differentiable):
    """lift(x) + model(x) * prod over axes d of 4 x_d (1 - x_d), which on the faces of the unit cube is `lift`, or zero.

    If the model has `bounds`, they stand for the cube. The lift is not trained.
    """

    def __init__(self, model: nn.Module, lift: SeparableSpline | None = None) -> None:
        super().__init__()
        self.model = model
        self.lift = None if lift is None else lift.requires_grad_(False)
        if lift is not None and lift.bounds != self.bounds and not (is_unit(lift.bounds) and is_unit(self.bounds)):
            raise InrError(f"the lift's bounds are {lift.bounds}; give it those of the model")

    @property
    def bounds(self) -> Bounds | None:
        return bounds_of(self.model)

    def refine(self, factor: int | Sequence[int] = 2) -> BoundaryMask:
        """`SeparableSpline.refine` for each global layer of the model. Returns the mask."""
        refine_layers(self.model, factor)
        return self

    def forward(self, points: Tensor) -> Tensor:
        """(..., D) -> (..., C)"""
        x, values = to_unit(points, self.bounds).clamp(0, 1), self.model(points)
        masked = values * (4 * x * (1 - x)).prod(-1, keepdim=True).to(values.dtype)
        return masked if self.lift is None else masked + self.lift(points)
