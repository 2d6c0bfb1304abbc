"""Fitting signed distances."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from inr.nn import SplineNetwork
from inr.training.callbacks import trainable_levels
from inr.training.frequency import FrequencyAdam, level_groups
from inr.training.modules import Batch, FitModule

SPLINE_LR = 0.1
_DENSE_SHARE = 5e-4
"""The rate of an MLP or a bias beside spline levels, over that of the factors."""
_WARM_UP = 0.02
_OUTLIER = 30
_FACE = 4
"""The weight of an error past its tolerance on a face of the box."""
_SETTLED, _FIRST_REACH, _FIRST_BLUR, _BLUR = 0.15, 0.03, 0.06, 2e-4
"""Until this share of the fit, the reach is longer and points within the blur of the surface count for less."""
_EIKONAL_OFFSET = 0.004
_NORMAL_LENGTH = 3e-4
"""A normal that is off by a radian costs as much as a distance that is off by this many box sides."""


class SdfModule(FitModule):
    """Fits any `model` from [0, 1]^3 to one value to the batches of an `SdfDataModule`.

    An error e at distance d counts as q = |e| (1 / (1 + |d| / reach) + floor), where the reach shrinks early in the
    fit, but the part of it that is a large share of d counts in full. With m the mean of q, the loss is the mean of
    sqrt(q² + m²) + q² / (30 m): it follows the mean distance between the surfaces, yet cannot give up a pin or a hole.
    A cloud adds its points' values, the gradient's error there, and the eikonal error |grad| - 1 about them.

    `lr` is by default the model's own `lr`, or what suits spline levels. That share of d is `tolerance`, or
    `face_tolerance` on the faces of the box, from which distances are carried beyond it. A shorter `reach` and a lower
    `floor` buy accuracy at the surface with errors away from it.
    """

    def __init__(
        self,
        model: nn.Module,
        lr: float | None = None,
        face_tolerance: float = 0.018,
        tolerance: float = 0.25,
        reach: float = 0.002,
        floor: float = 0.05,
    ) -> None:
        super().__init__(model, lr or getattr(model, "lr", SPLINE_LR if trainable_levels(model) else 1e-3))
        self.face_tolerance, self.tolerance, self.reach, self.floor = face_tolerance, tolerance, reach, floor
        self.probe: Callable[[], dict[str, float]] = dict
        """Gives more figures to log, if there is a logger."""

    def loss(self, batch: Batch) -> Tensor:
        values, points = batch["values"], batch["points"]
        early, depths = max(1 - self.progress / _SETTLED, 0), values.abs()
        # Without the floor, the field decays far from the surface and grows floaters.
        weights = 1 / (1 + depths / (self.reach * (_FIRST_REACH / self.reach) ** early)) + self.floor
        on_faces = (points * (1 - points)).amin(1, keepdim=True) == 0
        allowed = depths * torch.where(on_faces, self.face_tolerance, self.tolerance)
        errors = (self.predict(batch) - values).abs()
        errors = errors * weights + (errors - allowed).relu() * (torch.where(on_faces, _FACE, 1) + self.floor - weights)
        if early:  # Most labels are nearly zero, and would pull a model that knows nothing yet to zero everywhere.
            errors = errors * (depths + _BLUR) / (depths + _BLUR * (_FIRST_BLUR / _BLUR) ** early)
        if "normals" in batch:
            errors = torch.cat([errors, self._cloud_errors(batch["surface"], batch["normals"])])
        squares, typical = errors.square(), errors.detach().abs().mean() + 1e-10
        return ((squares + typical.square()).sqrt() + squares / (_OUTLIER * typical)).mean()

    def _cloud_errors(self, surface: Tensor, normals: Tensor) -> Tensor:
        count = len(surface)
        about = surface + _EIKONAL_OFFSET * normals.roll(1, 0)
        values, gradients = _with_gradient(self.model, torch.cat([surface, about]))
        turned = (gradients[:count] - normals).norm(dim=1, keepdim=True)
        stretched = gradients[count:].norm(dim=1, keepdim=True) - 1
        return torch.cat([values[:count], _NORMAL_LENGTH * turned, _NORMAL_LENGTH * stretched])

    def figures(self, loss: float) -> dict[str, float]:
        return {"loss": loss, **(self.probe() if self.trainer.loggers else {})}

    def parameter_groups(self) -> list[dict[str, Any]]:
        groups = [group for level in trainable_levels(self.model) for group in level_groups(level, self.lr)]
        if not groups:
            return super().parameter_groups()
        taken = {id(parameter) for group in groups for parameter in group["params"]}
        rest = [parameter for parameter in self.parameters() if parameter.requires_grad and id(parameter) not in taken]
        return [*groups, {"params": rest, "lr": _DENSE_SHARE * self.lr}] if rest else groups

    def rate(self, progress: float) -> float:
        """The share of the highest learning rate."""
        return min(progress / _WARM_UP + 0.02, 1) * max(1 - progress, 0)

    def configure_optimizers(self) -> Any:
        self._steps = steps = max(1, self.trainer.estimated_stepping_batches)
        optimiser = FrequencyAdam(self.parameter_groups(), self.lr, betas=(0.9, 0.99), eps=1e-15, fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: self.rate(step / steps))
        return {"optimizer": optimiser, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


def _with_gradient(model: nn.Module, points: Tensor) -> tuple[Tensor, Tensor]:
    """(N, 1) values and (N, 3) gradients. Spline levels give both in one pass."""
    if isinstance(model, SplineNetwork) and model.residual is None:
        values, gradients = zip(*(level.value_and_gradient(points) for level in model.splines))
        return model.bias + torch.stack(values).sum(0), torch.stack(gradients).sum(0)[:, 0]
    value = model(points.requires_grad_())
    return value, torch.autograd.grad(value.sum(), points, create_graph=True)[0]
