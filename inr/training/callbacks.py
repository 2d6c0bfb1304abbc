"""Callbacks for any LightningModule that holds spline layers. They find the layers themselves."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel

from inr.bridge.modules import to_record
from inr.codec.networks import ModuleModel
from inr.errors import InrError
from inr.export.files import check_suffix, save
from inr.export.quantising import check_target, for_target
from inr.kernels.internals import unscales_gradients
from inr.measures.fields import psnr_against
from inr.models.record import Record
from inr.nn.level import SplineLevel, check_unit_bounds
from inr.runtime.files import PathLike, check_output, suffix
from inr.training.loggers import is_logging_step

_MEANS = "exp_avg", "momentum_buffer", "exp_inf", "grad_avg"
_STATE_POWERS = dict.fromkeys(_MEANS, 1) | dict.fromkeys(("exp_avg_sq", "max_exp_avg_sq", "square_avg", "sum"), 2)
"""The power of the gradient in each entry of the state of torch's optimisers."""
Optimisers = Sequence[torch.optim.Optimizer]


def trainable_levels(module: nn.Module) -> list[SplineLevel]:
    levels = (level for level in module.modules() if isinstance(level, SplineLevel))
    return [level for level in levels if level.stored.requires_grad and level.weights.shape[1]]


def with_averages(trainer: pl.Trainer, module: nn.Module) -> list[tuple[SplineLevel, list[SplineLevel]]]:
    """Each level that is trained, with its copies in the models that callbacks hold and in any `AveragedModel`.

    An average of parameters has a meaning only while they keep theirs, so the copies must follow a change of basis.
    """
    averages = [each for each in module.modules() if isinstance(each, AveragedModel)]
    averaged = {each for average in averages for each in average.modules()}
    live = {level: f".{name}" for name, level in module.named_modules() if level not in averaged}
    held = [each for callback in getattr(trainer, "callbacks", ()) for each in vars(callback).values()]
    models = [each.module if isinstance(each, AveragedModel) else each for each in (*averages, *held)]
    named = [pair for model in models if isinstance(model, nn.Module) for pair in model.named_modules()]
    copies = {one: f".{name}".rstrip(".") for name, one in named if isinstance(one, SplineLevel) and one not in live}

    def is_copy(other: SplineLevel, level: SplineLevel) -> bool:
        return live[level].endswith(copies[other]) and other.extra_repr() == level.extra_repr()

    trained = [level for level in trainable_levels(module) if level in live]
    return [(level, [other for other in copies if is_copy(other, level)]) for level in trained]


def gradient_power(optimiser: torch.optim.Optimizer, name: str) -> int:
    """The power of the gradient in that entry of the optimiser's state."""
    # RMSprop's momentum is of steps that it has already made free of scale.
    is_free = isinstance(optimiser, torch.optim.RMSprop) and name == "momentum_buffer"
    return 0 if is_free else _STATE_POWERS.get(name, 0)


@torch.no_grad()
def normalise_factors(
    level: SplineLevel, optimisers: Optimisers = (), tolerance: float = 1, copies: Sequence[SplineLevel] = ()
) -> Tensor:
    """Give each factor unit RMS and move its scale into its term's weights. Returns their former RMS, (D, terms).

    With a `tolerance` above 1, a term stays as it is while the RMS of each of its factors is within that factor of 1.
    The level's `copies`, such as its moving average, are rescaled by the same numbers.
    """
    rms = level.factor_rms()
    scales = torch.where((rms > 0) & rms.isfinite(), rms, 1)
    if tolerance > 1:
        scales = torch.where(((scales > tolerance) | (scales < 1 / tolerance)).any(0), scales, 1)
    for each in (level, *copies):
        _rescale(each.stored, level.lattice.sides, 1 / scales, optimisers)
        _rescale(each.weights, [level.out_features], scales.prod(0, keepdim=True), optimisers)
    return rms


@torch.no_grad()
def _balance(level: SplineLevel, optimisers: Optimisers, tolerance: float, copies: Sequence[SplineLevel]) -> Tensor:
    """Where the RMS of a term's factors differ by more than `tolerance` times, give each their geometric mean.
    Returns their former RMS, (D, terms)."""
    rms = level.factor_rms()
    gains = rms.log().mean(0).exp() / rms
    is_due = (rms.amax(0) > tolerance * rms.amin(0)) & ((gains > 0) & gains.isfinite()).all(0)
    for each in (level, *copies):
        _rescale(each.stored, level.lattice.sides, torch.where(is_due, gains, 1), optimisers)
    return rms


def _rescale(parameter: Tensor, sides: Sequence[int], gains: Tensor, optimisers: Optimisers) -> None:
    """Multiply each axis's rows by its row of `gains`. The gradient scales against its parameter, and so must what an
    optimiser remembers of it."""
    tensors = [(parameter, -1), (parameter.grad, 1)]
    for optimiser in optimisers:
        state = optimiser.state.get(parameter, {})
        tensors += [(value, gradient_power(optimiser, name)) for name, value in state.items()]
    for tensor, power in tensors:
        if power and tensor is not None:
            for rows, gain in zip(tensor.split(list(sides)), gains.to(tensor.device) ** -power):
                rows *= gain


@torch.no_grad()
def clip_factors(level: SplineLevel, max_norm: float | Tensor) -> Tensor:
    """Shorten each factor's gradient to at most `max_norm`. Returns where that was needed, (D, terms)."""
    assert level.stored.grad is not None
    gradients = level.stored.grad.split(level.lattice.sides)
    norms = torch.stack([gradient.square().sum(0) for gradient in gradients]).sqrt()
    for gradient, gain in zip(gradients, (max_norm / norms).clamp(max=1)):
        gradient *= gain
    return norms > max_norm


class NormaliseFactors(pl.Callback):
    """Rescales the factors of each term, without changing the function.

    A product is blind to how its scale is shared among its factors, but an optimiser is not. Before training, a term
    gets factors of unit RMS if one of them is more than `tolerance` times off that. `every` few steps, factors that
    have drifted that far apart are made equal. Their common growth stays, since it is how Adam copes with a high rate.
    When training ends, every factor gets unit RMS. With a tolerance of 1, every factor does so each time.
    """

    def __init__(self, every: int = 10, tolerance: float = 10) -> None:
        if every < 1:
            raise InrError(f"every is {every}; it must be at least 1 step")
        if not tolerance >= 1:
            raise InrError(f"tolerance is {tolerance}; it must be at least 1")
        self.every, self.tolerance = every, tolerance

    def on_train_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if self.tolerance > 1 and not has_history(trainer.optimizers):
            for level, copies in self._levels:
                normalise_factors(level, trainer.optimizers, 1, copies)

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self._step = self._logged = trainer.global_step
        self._levels = [pair for pair in with_averages(trainer, module) if pair[0].weights.requires_grad]
        if trainer.global_step == 0:
            for level, copies in self._levels:
                normalise_factors(level, trainer.optimizers, self.tolerance, copies)

    def on_train_batch_end(self, trainer: pl.Trainer, module: pl.LightningModule, *_: Any) -> None:
        # The step stands still while gradients accumulate, and leaps with several optimisers.
        before, self._step = self._step, trainer.global_step
        if self._step // self.every > before // self.every and not has_history(trainer.optimizers):
            rescale = _balance if self.tolerance > 1 else normalise_factors
            norms = [rescale(level, trainer.optimizers, self.tolerance, copies) for level, copies in self._levels]
            log_every = getattr(trainer, "log_every_n_steps", 0)
            if trainer.loggers and log_every and self._step // log_every > self._logged // log_every:
                self._logged = self._step
                module.log_dict(_by_axis("factor_rms", norms))


def has_history(optimisers: Optimisers) -> bool:
    """L-BFGS keeps a history of steps that no rescaling can keep valid, and needs none."""
    return any(isinstance(optimiser, torch.optim.LBFGS) for optimiser in optimisers)


class ClipFactors(pl.Callback):
    """Limits the norm of each factor's gradient, so that a runaway one does not slow the others."""

    def __init__(self, max_norm: float = 1.0) -> None:
        if not max_norm > 0:
            raise InrError(f"max_norm is {max_norm}; it must be above zero")
        self.max_norm = max_norm

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self._levels = trainable_levels(module)

    def on_before_optimizer_step(self, trainer: pl.Trainer, module: pl.LightningModule, optimiser: Any) -> None:
        # The gradients of another optimiser's level may be at another loss scale.
        own = {parameter for group in optimiser.param_groups for parameter in group["params"]}
        levels = [level for level in self._levels if level.stored in own and level.stored.grad is not None]
        clipped = [clip_factors(level, self._limit(trainer, optimiser, level)) for level in levels]
        if trainer.loggers and is_logging_step(trainer):
            module.log_dict(_by_axis("clipping_rate", clipped))

    def _limit(self, trainer: pl.Trainer, optimiser: Any, level: SplineLevel) -> float | Tensor:
        """Under 16-mixed precision a fused optimiser unscales inside its step, so its gradients are still scaled."""
        scaler = getattr(trainer.precision_plugin, "scaler", None)
        if scaler is None or not unscales_gradients(optimiser):
            return self.max_norm
        return scaler.scale(level.stored.new_full((), self.max_norm))  # `get_scale` would wait for the device.


def _by_axis(name: str, levels: Sequence[Tensor]) -> dict[str, Tensor]:
    means = [values.float().mean(1) for values in levels]
    return {f"{name}/level{n}_axis{axis}": mean for n, each in enumerate(means) for axis, mean in enumerate(each)}


@dataclass(eq=False)
class ExportField(pl.Callback):
    """Saves the LightningModule's attribute `model` to a .inrz or .safetensors file when training ends.

    The frame comes from `like`, or else from the Trainer's datamodule if that is one of `inr.datamodules`.
    A .safetensors file that inr did not write is replaced only with `force`.

    `psnr` or `bytes` is the target of a .inrz. The PSNR is against the datamodule's samples if it has them, and
    otherwise against the model itself. If the target cannot be met, the nearest file is written before the error.
    """

    path: PathLike
    model: str = "model"
    like: Any = None
    force: bool = False
    _: KW_ONLY
    psnr: float | None = None
    bytes: int | None = None

    def __post_init__(self) -> None:
        check_target(self.path, self.psnr, self.bytes)

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        check_suffix(self.path)
        check_output(self.path, force=self.force)
        # A model that cannot be exported should fail now, and not after its fit.
        if type(model := self._field(trainer, module).model) is ModuleModel and suffix(self.path) == ".inrz":
            model.as_spline()

    def teardown(self, trainer: pl.Trainer, module: pl.LightningModule, stage: str) -> None:
        """This comes after all that other callbacks do at the end of a fit, such as putting an average in place."""
        if stage != "fit" or not trainer.is_global_zero:
            return
        field, miss = self._field(trainer, module), None
        if self.psnr is not None or self.bytes is not None:
            like = self._like(trainer)
            measure = getattr(like, "measure", None) if like and like.frame.channels == field.channels else None
            against = psnr_against(field) if measure is None else lambda each: measure(each)["psnr"]
            field, miss = for_target(field, self.psnr, self.bytes, against)
        save(field, self.path, self.force)
        if miss:
            raise InrError(f"{miss}; {self.path} holds that")

    def _like(self, trainer: pl.Trainer) -> Any:
        data = getattr(trainer, "datamodule", None)
        return self.like or (data if hasattr(data, "frame") else None)

    def _field(self, trainer: pl.Trainer, module: pl.LightningModule) -> Record:
        try:
            model = module.get_submodule(self.model)
        except AttributeError as error:
            raise InrError(f"the LightningModule has no {self.model!r}; tell ExportField its name by model=") from error
        if self.like is None and self._like(trainer) is not None:
            check_unit_bounds(model)
        return to_record(model, self._like(trainer))
