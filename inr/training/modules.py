"""The two Lightning modules: one for gradient descent, and one for any closed-form solver."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from inr.training.losses import Loss, SquaredError
from inr.training.metrics import is_logging_step, log_metrics
from inr.training.optimisers import Optimiser, Schedule, adam
from inr.training.solver import Solver

_COSINE = Schedule()


class FitModule(pl.LightningModule):
    """Minimises `loss(model, batch)` by gradient descent.

    Args:
        model: Maps points of [0, 1]^D to C values.
        lr: The highest learning rate.
        loss: (model, batch) -> a scalar. By default, the mean squared error on a batch of `inr.datamodules`.
        optimiser: A class of `torch.optim`, or a function (model, lr) -> optimiser.
        schedule: (step, steps) -> the share of `lr`; None for a constant rate.
    """

    def __init__(
        self,
        model: nn.Module,
        lr: float = 1e-2,
        loss: Loss | None = None,
        optimiser: Optimiser | type[torch.optim.Optimizer] = adam,
        schedule: Callable[[int, float], float] | None = _COSINE,
    ) -> None:
        super().__init__()
        self.model = model
        self.lr = lr
        self.loss = SquaredError() if loss is None else loss
        self.optimiser = optimiser
        self.schedule = schedule
        self.probe: Callable[[], dict[str, float]] = dict
        """Gives more metrics to log, if there is a logger."""

    def forward(self, points: Tensor) -> Tensor:
        return self.model(points)

    @property
    def progress(self) -> float:
        """The share of the steps that are done."""
        return self.global_step / self._steps

    def training_step(self, batch: Any, batch_index: int) -> Tensor:
        loss = self.loss(self.model, batch | {"progress": self.progress} if isinstance(batch, dict) else batch)
        # Reading the loss makes the host wait for the device, so it is read only when it is logged.
        if is_logging_step(self.trainer):
            value = loss.item()
            derived = self.loss.metrics(value) if hasattr(self.loss, "metrics") else {}
            log_metrics(self, {"loss": value, **derived, **(self.probe() if self.trainer.loggers else {})})
        return loss

    def configure_optimizers(self) -> Any:
        self._steps = max(1, self.trainer.estimated_stepping_batches)
        make: Any = self.optimiser
        optimiser = make(self.model.parameters() if isinstance(make, type) else self.model, self.lr)
        if self.schedule is None:
            return optimiser
        schedule, steps = self.schedule, self._steps
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: schedule(step, steps))
        return {"optimizer": optimiser, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


class SolverModule(pl.LightningModule):
    """Takes a step of `solver` for each batch, whatever the batch holds, and stops the Trainer when it is done."""

    def __init__(self, solver: Solver) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.solver = solver

    @property
    def progress(self) -> float:
        return self.solver.progress

    def training_step(self, batch: Any, batch_index: int) -> None:
        if not self.solver.done:
            metrics = self.solver.step()
            log_metrics(self, self.solver.with_tracked(metrics) if self.trainer.loggers else metrics)
        self.trainer.should_stop = self.solver.done

    def configure_optimizers(self) -> None:
        return None

    def get_extra_state(self) -> dict[str, Any]:
        return _converted(self.solver.state_dict())

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.solver.load_state_dict(_converted(state))


def _converted(value: Any) -> Any:
    """Arrays to tensors and back, since a checkpoint that is safe to load holds no NumPy and no bytes."""
    if isinstance(value, bytes):
        return {"as_bytes": torch.from_numpy(np.frombuffer(value, np.uint8).copy())}
    if isinstance(value, dict):
        if "as_bytes" in value:
            return value["as_bytes"].numpy().tobytes()
        return {key: _converted(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_converted(each) for each in value]
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value)
    return value.cpu().numpy() if isinstance(value, Tensor) else value
