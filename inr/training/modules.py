"""The Lightning modules: for gradient descent on grids, shapes and collections, and for any closed-form solver."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from inr.kernels.internals import cloned
from inr.nn.amplitudes import gain
from inr.nn.collection import CodedSpline
from inr.nn.level import SplineLevel, check_unit_bounds
from inr.nn.network import SplineNetwork
from inr.training.callbacks import trainable_levels
from inr.training.loggers import is_logging_step
from inr.training.losses import Batch, Loss, SquaredError
from inr.training.optimisers import ADAM, FACTOR_LR, Optimiser, Schedule, adam, soap_for_layer
from inr.training.solver import Solver
from inr.training.start import global_layer, start_from_grid

_COSINE = Schedule()
_ADAM_LR = 1e-2
SPLINE_LR = 0.1
_DENSE_SHARE = 5e-4
"""The rate of an MLP or a bias beside spline levels, over that of the factors."""
_OUTLIER = 30
_FACE = 4
"""The weight of an error past its tolerance on a face of the box."""
_FIRST_REACH, _FIRST_BLUR, _BLUR = 0.03, 0.06, 2e-4
"""Early in a fit, the reach is longer and points within the blur of the surface count for less."""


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


class CollectionModule(FitModule):
    """An auto-decoder on the batches of a `CollectionDataModule`. Adam trains the model. A member's code takes a step
    of fixed length down its gradient, so that a member needs no state but its code.

    Args:
        model: The shared decoder.
        codes: (members, code), to start from. The datamodule's `signals.principal_components(code)` serve well.
        lr: The model's highest learning rate.
        code_lr: The root mean square of a code's step, at the start.
        noise: Added to the codes in training, so that the decoder is smooth between members.
    """

    codes: Tensor

    def __init__(
        self, model: CodedSpline, codes: Any, lr: float = 0.01, code_lr: float = 0.001, noise: float = 0.05
    ) -> None:
        super().__init__(model, lr, self._loss)
        self.code_lr, self.noise = code_lr, noise
        self.register_buffer("codes", torch.tensor(codes, dtype=torch.float32))

    def _loss(self, model: nn.Module, batch: Batch) -> Tensor:
        self._drawn = self.codes[batch["members"]].requires_grad_()
        generator = torch.Generator(self.device).manual_seed(self.global_step)
        noise = self.noise * torch.randn(self._drawn.shape, generator=generator, device=self.device)
        return ((model(batch["points"], self._drawn + noise) - batch["values"]) * batch["weights"]).square().mean()

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_index: int) -> None:
        assert self._drawn.grad is not None
        step = nn.functional.normalize(self._drawn.grad, eps=1e-30) * self.codes.shape[1] ** 0.5
        codes = self._drawn.detach() - self.code_lr * (1 - 0.9 * self.progress) * step
        self.codes[batch["members"]] = codes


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
