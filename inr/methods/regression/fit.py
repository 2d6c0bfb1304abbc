"""The plan for gradient descent on grids, and what other least-squares plans share with it."""

from __future__ import annotations

from collections.abc import Callable

import pytorch_lightning as pl
from torch import nn

from inr.datamodules import GridDataModule, SignalDataModule
from inr.field.field import Field
from inr.measures.fields import measure_grid
from inr.methods.models import LEAST_BUDGET, build_model, learning_rate
from inr.methods.quantising import quantised
from inr.nn import SplineNetwork
from inr.recipes.plan import Job, Plan
from inr.recipes.schema import Recipe
from inr.training import ClipFactors, FitModule, NormaliseFactors
from inr.training.refining import FACTOR_LR, RefineModule
from inr.training.start import start_from_grid

_SPANS_PER_TERM = 7.0, 1.8
"""For images, and for volumes."""


def plan_grid(job: Job) -> Plan:
    recipe = job.recipe
    data = GridDataModule(job.signal, recipe.train.batch, recipe.train.steps, recipe.seed, job.mask)
    channels = data.frame.channels
    known = int(data.tensors["weights"].sum()) if "weights" in data.tensors else data.tensors["values"].numel()
    # A stored parameter takes about a byte, and a smaller model does better than a coarsely rounded large one.
    useful = min(known // 4, recipe.bytes or recipe.model.budget)
    least, spans_per_term = (
        0 if recipe.bytes or job.mask is not None else LEAST_BUDGET,
        _SPANS_PER_TERM[len(data.shape) > 2],
    )
    model, module = build_model(recipe, data.shape, channels, useful, least, spans_per_term), None
    if isinstance(model, SplineNetwork) and recipe.model.kind == "separable":
        error = start_from_grid(model, data.tensors["values"])
        if recipe.train.optimiser == "auto":
            module = RefineModule(model, error, learning_rate(recipe, model, FACTOR_LR))
    return regression(job, model, data, lambda field: measure_grid(field, data.survey.test), module)


def factor_callbacks(recipe: Recipe) -> list[pl.Callback]:
    callbacks: list[pl.Callback] = [NormaliseFactors()] if recipe.train.normalise else []
    return callbacks if recipe.train.clip is None else [*callbacks, ClipFactors(recipe.train.clip)]


def regression(
    job: Job,
    model: nn.Module,
    data: SignalDataModule,
    measure: Callable[[Field], dict[str, float]],
    module: FitModule | None = None,
) -> Plan:
    def export() -> Field:
        return quantised(Field.from_torch(model, data), job, lambda field: 10 ** (-measure(field)["psnr"] / 20))

    module = module or FitModule(model, learning_rate(job.recipe, model))
    return Plan(module, data, export, measure, factor_callbacks(job.recipe))
