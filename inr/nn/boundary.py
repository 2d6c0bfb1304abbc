"""Dirichlet conditions that hold whatever the parameters are."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from inr.errors import InrError
from inr.kernels.reference import clamped
from inr.nn.derivatives import Differentiable
from inr.nn.level import bounds_of, is_unit, to_unit
from inr.nn.separable import SeparableSpline, refinable_layers
from inr.splines.lattice import MAX_DIMS

ENDS = "low", "high"


class BoundaryMask(Differentiable):
    """lift(x) + model(x) * prod over axes d of m_d(x_d), which on the fixed faces of the unit cube is `lift`, or zero.

    m_d(t) is 4 t (1 - t) if both faces of axis d are fixed, t or 1 - t if one is, and otherwise 1.

    Args:
        model: Any module. If it has `bounds`, they stand for the cube.
        lift: The values on the fixed faces. It is not trained.
        faces: Those that are fixed, each as (axis, "low") or (axis, "high"); by default all. An initial value with time
            along axis 0 is `[(0, "low")]`.
    """

    def __init__(
        self, model: nn.Module, lift: SeparableSpline | None = None, faces: Iterable[tuple[int, str]] | None = None
    ) -> None:
        super().__init__()
        self.model, self.bounds = model, bounds_of(model)
        self.faces = None if faces is None else list(faces)
        axes = range(getattr(model, "dims", MAX_DIMS))
        if any(face not in itertools.product(axes, ENDS) for face in self.faces or ()):
            raise InrError(f'faces are {self.faces}; give each as (axis, "low") or (axis, "high") of the model')
        self.lift = None if lift is None else lift.requires_grad_(False)
        if lift is not None and lift.bounds != self.bounds and not (is_unit(lift.bounds) and is_unit(self.bounds)):
            raise InrError(f"the lift's bounds are {lift.bounds}; give it those of the model")

    def refine(self, factor: int | Sequence[int] = 2) -> BoundaryMask:
        """`SeparableSpline.refine` for each global layer of the model. Returns the mask."""
        for layer in refinable_layers(self.model):
            layer.refine(factor)
        return self

    def forward(self, points: Tensor) -> Tensor:
        """(..., D) -> (..., C)"""
        x, values = clamped(to_unit(points, self.bounds)), self.model(points)
        if any(axis >= x.shape[-1] for axis, _ in self.faces or ()):
            raise InrError(f"faces are {self.faces}, but the points have the axes 0 to {x.shape[-1] - 1}")
        mask = torch.ones_like(x[..., :1])
        for axis, t in enumerate(x.split(1, -1)):
            low, high = (self.faces is None or (axis, end) in self.faces for end in ENDS)
            mask = mask * (4 * t * (1 - t) if low and high else t if low else 1 - t if high else 1)
        masked = values * mask.to(values.dtype)
        return masked if self.lift is None else masked + self.lift(points)
