"""Fitting signed distances."""

from __future__ import annotations

from torch import Tensor

from inr.training.modules import Batch, FitModule


class SdfModule(FitModule):
    """Least squares on signed distances, with the weight moving toward the surface over the first tenth of the fit."""

    def loss(self, batch: Batch) -> Tensor:
        reach = 0.09 * (0.003 / 0.09) ** min(10 * self.progress, 1)
        # Without the floor, the field decays far from the surface and grows floaters.
        weights = (1 + batch["values"].abs() / reach) ** -2 + 0.03
        return ((self.predict(batch) - batch["values"]).square() * weights).mean()

    def figures(self, loss: float) -> dict[str, float]:
        return {"loss": loss}
