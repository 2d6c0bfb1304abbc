"""What a loss is, and the one for regression."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from inr.nn.level import tensor_grid

Batch = dict[str, Any]
"""`points` (N, D) or the `axes` of a tensor grid, in the unit cube; their `values`; perhaps `weights` of that shape.
`FitModule` adds `progress`, the share of the steps that are done."""
Loss = Callable[[nn.Module, Any], Tensor]
"""(model, batch) -> a scalar. If it has `metrics(loss) -> dict`, those are logged beside it."""


def predict(model: nn.Module, batch: Batch) -> Tensor:
    """The model at a batch's points, (N, C), or on its tensor grid, (n_1, ..., n_D, C)."""
    if "points" in batch:
        return model(batch["points"])
    if callable(on_grid := getattr(model, "on_grid", None)):
        return on_grid(batch["axes"])
    points = tensor_grid(batch["axes"])
    return model(points.flatten(0, -2)).unflatten(0, points.shape[:-1])


class SquaredError:
    """L = mean of (weights · (model - values))²"""

    def __call__(self, model: nn.Module, batch: Batch) -> Tensor:
        errors = predict(model, batch) - batch["values"]
        return (errors * batch["weights"] if "weights" in batch else errors).square().mean()

    def metrics(self, loss: float) -> dict[str, float]:
        return {"psnr": -10 * math.log10(max(loss, 1e-30))}
