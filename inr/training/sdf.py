"""Fitting signed distances."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from inr.nn.amplitudes import gain
from inr.nn.level import SplineLevel
from inr.nn.network import SplineNetwork
from inr.training.callbacks import trainable_levels
from inr.training.losses import Batch
from inr.training.modules import FitModule
from inr.training.optimisers import ADAM, Schedule, adam

SPLINE_LR = 0.1
_DENSE_SHARE = 5e-4
"""The rate of an MLP or a bias beside spline levels, over that of the factors."""
_OUTLIER = 30
_FACE = 4
"""The weight of an error past its tolerance on a face of the box."""
_FIRST_REACH, _FIRST_BLUR, _BLUR = 0.03, 0.06, 2e-4
"""Early in a fit, the reach is longer and points within the blur of the surface count for less."""


@dataclass(frozen=True)
class SdfLoss:
    """The loss on a batch of an `SdfDataModule`.

    An error e at distance d counts as q = |e| (1 / (1 + |d| / reach) + floor), where the reach shrinks early in the
    fit, but the part of it that is a large share of d counts in full. With m the mean of q, the loss is the mean of
    sqrt(q² + m²) + q² / (30 m): it follows the mean distance between the surfaces, yet cannot give up a pin or a hole.

    That share of d is `tolerance`, or `face_tolerance` on the faces of the box, from which distances are carried beyond
    it. A shorter `reach` and a lower `floor` buy accuracy at the surface with errors away from it.
    """

    face_tolerance: float = 0.018
    tolerance: float = 0.25
    reach: float = 0.002
    floor: float = 0.05
    settled: float = 0.15
    """The share of the fit that is early. Zero suits a model that is already near its best."""

    def __call__(self, model: nn.Module, batch: Batch) -> Tensor:
        values, points = batch["values"], batch["points"]
        early, depths = self.settled and max(1 - batch.get("progress", 1) / self.settled, 0), values.abs()
        # Without the floor, the field decays far from the surface and grows floaters.
        weights = 1 / (1 + depths / (self.reach * (_FIRST_REACH / self.reach) ** early)) + self.floor
        on_faces = (points * (1 - points)).amin(1, keepdim=True) == 0
        allowed = depths * torch.where(on_faces, self.face_tolerance, self.tolerance)
        errors = (model(points) - values).abs()
        errors = errors * weights + (errors - allowed).relu() * (torch.where(on_faces, _FACE, 1) + self.floor - weights)
        if early:  # Most labels are nearly zero, and would pull a model that knows nothing yet to zero everywhere.
            errors = errors * (depths + _BLUR) / (depths + _BLUR * (_FIRST_BLUR / _BLUR) ** early)
        squares, typical = errors.square(), errors.detach().abs().mean() + 1e-10
        return ((squares + typical.square()).sqrt() + squares / (_OUTLIER * typical)).mean()


class SdfModule(FitModule):
    """Fits any `model` from [0, 1]^3 to one value to the batches of an `SdfDataModule`.

    `lr` is by default the model's own `lr`, or what suits spline levels. The other keywords are those of `SdfLoss`,
    whose docstring has the formula.
    """

    def __init__(self, model: nn.Module, lr: float | None = None, **loss: float) -> None:
        is_levels = isinstance(model, SplineLevel | SplineNetwork)
        lr = lr or getattr(model, "lr", SPLINE_LR if is_levels else 1e-2 if trainable_levels(model) else 1e-3)
        optimiser = _adam_for_levels if is_levels else adam
        super().__init__(model, lr, SdfLoss(**loss), optimiser, Schedule("linear", first=0.02))


def _adam_for_levels(model: nn.Module, lr: float) -> torch.optim.Optimizer:
    """`lr` is for factors of unit RMS. Terms are about as large as their knot spacing, or as they start."""
    rates = {}
    for level in trainable_levels(model):
        spacing = level.dims / sum(level.lattice.scale)
        rates[level.stored] = lr / gain(max(level.lattice.sides), level.dims) if level.stores_amplitudes else lr
        rates[level.weights] = 0.1 * lr * max(spacing, level.weights.detach()[0].square().mean().sqrt().item())
    groups = [{"params": [each], "lr": rates.get(each, _DENSE_SHARE * lr)} for each in model.parameters()]
    return torch.optim.Adam(groups, lr, **ADAM)
