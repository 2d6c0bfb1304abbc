"""Fitting by gradient descent."""

from __future__ import annotations

import math
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from inr.nn.level import tensor_grid

Batch = dict[str, Any]
"""`points` (N, D) or the `axes` of a tensor grid, in the unit cube; their `values`; perhaps `weights` of that shape."""

_WARM_UP = 0.02


class FitModule(pl.LightningModule):
    """Least squares by Adam, with a cosine decay over the Trainer's steps. `model` maps [0, 1]^D to C values."""

    def __init__(self, model: nn.Module, lr: float = 1e-2) -> None:
        super().__init__()
        self.model, self.lr = model, lr

    def forward(self, points: Tensor) -> Tensor:
        return self.model(points)

    def predict(self, batch: Batch) -> Tensor:
        if "points" in batch:
            return self.model(batch["points"])
        if callable(on_grid := getattr(self.model, "on_grid", None)):
            return on_grid(batch["axes"])
        points = tensor_grid(batch["axes"])
        return self.model(points.flatten(0, -2)).unflatten(0, points.shape[:-1])

    def loss(self, batch: Batch) -> Tensor:
        errors = self.predict(batch) - batch["values"]
        return (errors * batch["weights"] if "weights" in batch else errors).square().mean()

    def figures(self, loss: float) -> dict[str, float]:
        """What is logged."""
        return {"loss": loss, "psnr": -10 * math.log10(max(loss, 1e-30))}

    @property
    def progress(self) -> float:
        """The share of the steps that are done."""
        return self.global_step / self._steps

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        loss = self.loss(batch)
        # Reading the loss makes the host wait for the device, so it is read only when it is logged.
        if is_logging_step(self.trainer):
            self.log_dict(self.figures(loss.item()), prog_bar=True)
        return loss

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Those that the model asks for, if it has a `parameter_groups(lr)`."""
        own = getattr(self.model, "parameter_groups", None)
        return own(self.lr) if callable(own) else [{"params": list(self.parameters())}]

    def configure_optimizers(self) -> Any:
        self._steps = steps = max(1, self.trainer.estimated_stepping_batches)
        optimiser = torch.optim.Adam(self.parameter_groups(), self.lr, betas=(0.9, 0.99), eps=1e-15, fused=True)

        def rate(step: int) -> float:
            warm_up = min(1, (step + 1) / (_WARM_UP * steps)) if math.isfinite(steps) else 1
            return warm_up * (1 + math.cos(math.pi * min(step / steps, 1))) / 2

        schedule = {"scheduler": torch.optim.lr_scheduler.LambdaLR(optimiser, rate), "interval": "step"}
        return {"optimizer": optimiser, "lr_scheduler": schedule}


def is_logging_step(trainer: pl.Trainer) -> bool:
    """Whether the Trainer will pass this step's figures to its loggers. Call it before the optimiser's step."""
    every = trainer.log_every_n_steps  # type: ignore[attr-defined]
    return bool(every) and (trainer.global_step + 1) % every == 0
