"""The plan for gradient descent on grids, and what other least-squares plans share with it."""

from __future__ import annotations

import math
from collections.abc import Callable

import pytorch_lightning as pl
from torch import nn

from inr.datamodules import GridDataModule, SignalDataModule
from inr.field.field import Field
from inr.measures.fields import measure_grid
from inr.recipes.models import build_model, learning_rate
from inr.recipes.plan import Job, Plan
from inr.recipes.quantising import quantised
from inr.recipes.schema import Recipe
from inr.training import ClipFactors, FitModule, NormaliseFactors
from inr.training.start import start_from_grid


def plan_grid(job: Job) -> Plan:
    recipe = job.recipe
    data = GridDataModule(job.signal, recipe.train.batch, recipe.train.steps, recipe.seed, job.mask)
    channels = data.frame.channels
    model = build_model(recipe, data.shape, channels, math.prod(data.shape) * channels // 4)
    if recipe.model.kind == "separable":
        start_from_grid(model, data.tensors["values"])
    return regression(job, model, data, lambda field: measure_grid(field, data.survey.test))


def factor_callbacks(recipe: Recipe) -> list[pl.Callback]:
    callbacks: list[pl.Callback] = [NormaliseFactors()] if recipe.train.normalise else []
    return callbacks if recipe.train.clip is None else [*callbacks, ClipFactors(recipe.train.clip)]


def regression(
    job: Job, model: nn.Module, data: SignalDataModule, measure: Callable[[Field], dict[str, float]]
) -> Plan:
    def export() -> Field:
        return quantised(Field.from_torch(model, data), job, lambda field: 10 ** (-measure(field)["psnr"] / 20))

    return Plan(FitModule(model, learning_rate(job.recipe, model)), data, export, measure, factor_callbacks(job.recipe))


def plan_scattered(job: Job) -> Plan:
    from inr.recipes import scattered

    return scattered.plan_scattered(job)
