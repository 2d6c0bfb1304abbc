"""The two Lightning modules: one for gradient descent, and one for any closed-form solver."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from inr.kernels.internals import cloned
from inr.nn.level import check_unit_bounds
from inr.training.loggers import is_logging_step
from inr.training.losses import Loss, SquaredError
from inr.training.optimisers import FACTOR_LR, Optimiser, Schedule, adam, soap_for_layer
from inr.training.solver import Solver
from inr.training.start import global_layer, start_from_grid

_COSINE = Schedule()
_ADAM_LR = 1e-2


class FitModule(pl.LightningModule):
    """Minimises `loss(model, batch)` by gradient descent, and logs that loss on a validation loader as `val_loss`.

    By default it uses Adam at 0.01 and a cosine decay. If the model is one global layer, or a `SplineNetwork` of one,
    and the loss is the squared error on a `GridDataModule`, it does as the recipes do: a layer that is still at its
    random start is set by least squares, and unless `lr` or `optimiser` is given, it is trained by SOAP.

    Args:
        model: Maps points of [0, 1]^D to C values.
        lr: The highest learning rate.
        loss: (model, batch) -> a scalar. By default, the mean squared error on a batch of `inr.datamodules`.
        optimiser: A class of `torch.optim`, or a function (model, lr) -> optimiser.
        schedule: (step, steps) -> the share of `lr`; None for a constant rate.
        least_squares: Whether to do as the recipes do, where that applies.
    """

    def __init__(
        self,
        model: nn.Module,
        lr: float | None = None,
        loss: Loss | None = None,
        optimiser: Optimiser | type[torch.optim.Optimizer] | None = None,
        schedule: Callable[[int, float], float] | None = _COSINE,
        least_squares: bool = True,
    ) -> None:
        super().__init__()
        self.model, self.schedule, self._least_squares = model, schedule, least_squares
        self.lr = _ADAM_LR if lr is None else lr
        self.loss = SquaredError() if loss is None else loss
        self.optimiser = optimiser or adam
        self._chooses_optimiser = lr is None and optimiser is None
        self.probe: Callable[[], dict[str, float]] = dict
        """Gives more metrics to log, if there is a logger."""

    def forward(self, points: Tensor) -> Tensor:
        return self.model(points)

    def setup(self, stage: str) -> None:
        data, layer = getattr(self.trainer, "datamodule", None), global_layer(self.model)
        if hasattr(data, "frame"):
            check_unit_bounds(self.model)
        values = getattr(data, "grid_values", None)
        is_regression = stage == "fit" and values is not None and type(self.loss) is SquaredError
        is_trained_whole = all(parameter.requires_grad for parameter in self.model.parameters())
        if not (self._least_squares and is_regression and is_trained_whole and layer is not None and layer.is_fresh):
            return
        error = start_from_grid(self.model, values)  # type: ignore[arg-type]
        if self._chooses_optimiser and type(self).configure_optimizers is FitModule.configure_optimizers:
            self.lr, self.optimiser = FACTOR_LR, functools.partial(soap_for_layer, error=error)
            self.schedule = Schedule("linear") if self.schedule is _COSINE else self.schedule

    @property
    def progress(self) -> float:
        """The share of the steps that are done."""
        return min(1, self.global_step / self._steps)

    @functools.cached_property
    def _steps(self) -> float:
        return max(1, self.trainer.estimated_stepping_batches)

    def training_step(self, batch: Any, batch_index: int) -> Tensor:
        loss = self.loss(self.model, batch | {"progress": self.progress} if isinstance(batch, dict) else batch)
        # Reading the loss makes the host wait for the device, so it is read only when it is logged.
        if is_logging_step(self.trainer):
            _log(self, self._metrics(loss.item()) | (self.probe() if self.trainer.loggers else {}))
        return loss

    def _metrics(self, loss: float) -> dict[str, float]:
        return {"loss": loss, **(self.loss.metrics(loss) if hasattr(self.loss, "metrics") else {})}

    def validation_step(self, batch: Any, batch_index: int) -> None:
        with torch.inference_mode(False), torch.enable_grad():  # A loss may differentiate the model.
            self._validation_losses.append(self.loss(self.model, cloned(batch)).detach())

    def on_validation_epoch_start(self) -> None:
        self._validation_losses: list[Tensor] = []

    def on_validation_epoch_end(self) -> None:
        if self._validation_losses:
            value = float(self.trainer.strategy.reduce(torch.stack(self._validation_losses).mean()))
            _log(self, {f"val_{name}": each for name, each in self._metrics(value).items()})

    def configure_optimizers(self) -> Any:
        vars(self).pop("_steps", None)  # That of an earlier Trainer.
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
            _log(self, self.solver.with_tracked(metrics) if self.trainer.loggers else metrics)
        self.trainer.should_stop = self.solver.done

    def configure_optimizers(self) -> None:
        return None

    def get_extra_state(self) -> dict[str, Any]:
        return _converted(self.solver.state_dict())

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.solver.load_state_dict(_converted(state))


def _log(module: pl.LightningModule, metrics: dict[str, float]) -> None:
    """In float64, which keeps a count of bytes exact, and on the host, where a progress bar reads them at each step."""
    tensors = {name: torch.tensor(float(value), dtype=torch.float64, device="cpu") for name, value in metrics.items()}
    module.log_dict(tensors, prog_bar=True, batch_size=1)


def _converted(value: Any) -> Any:
    """Arrays to tensors and back, since a checkpoint that is safe to load holds no NumPy and no bytes."""
    if isinstance(value, bytes):
        return {"as_bytes": torch.from_numpy(np.frombuffer(value, np.uint8).copy())}
    if isinstance(value, dict) and "as_bytes" in value:
        return value["as_bytes"].numpy().tobytes()
    if isinstance(value, dict):
        return {key: _converted(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_converted(each) for each in value]
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value)
    return value.cpu().numpy() if isinstance(value, Tensor) else value
