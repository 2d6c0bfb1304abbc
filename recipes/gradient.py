"""Plans for the global layer on grids and scattered samples."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
import pytorch_lightning as pl

from inr.datamodules import GridDataModule, ScatteredDataModule, SignalDataModule
from inr.errors import InrError
from inr.field.field import Field
from inr.formats.files import require_memory
from inr.formats.signals import Scattered
from inr.measures.fields import measure_grid, measure_scattered
from inr.nn import SplineNetwork
from inr.nn.separable import per_axis
from inr.recipes.plan import Job, Plan
from inr.recipes.quantising import quantised
from inr.recipes.schema import Recipe
from inr.training import ClipFactors, FitModule, NormaliseFactors
from inr.training.start import start_from_grid

_SPANS_PER_TERM = 10
"""A budget goes furthest when the spans of all axes together are about this many times the rank."""
_LEAST_BUDGET = 8000


def plan_grid(job: Job) -> Plan:
    recipe = job.recipe
    data = GridDataModule(job.signal, recipe.train.batch, recipe.train.steps, recipe.seed, job.mask)
    channels = data.frame.channels
    network = global_network(recipe, data.shape, channels, math.prod(data.shape) * channels // 4)
    start_from_grid(network, data.tensors["values"])
    return _regression(job, network, data, lambda field: measure_grid(field, data.survey.test))


def plan_scattered(job: Job) -> Plan:
    recipe, samples = job.recipe, job.signal
    assert isinstance(samples, Scattered)
    data = ScatteredDataModule(samples.points, samples.values, recipe.train.batch, recipe.train.steps, recipe.seed)
    (count, dims), channels = samples.points.shape, samples.values.shape[1]
    # Far fewer unknowns than samples, or the field would be right only at them.
    network = global_network(
        recipe, [max(2, round(count ** (1 / dims) / 2))] * dims, channels, count * channels // 4, 0
    )
    layer = network.splines[0]
    layer.coefficients.data = 1 + 0.1 * layer.coefficients.data / layer.coefficients.data.std()
    layer.weights.data.normal_(std=0.1 / math.sqrt(layer.weights.shape[1]))
    return _regression(job, network, data, lambda field: measure_scattered(field, samples))


def global_network(
    recipe: Recipe, finest: Sequence[int], channels: int, useful: int, least: int = _LEAST_BUDGET
) -> SplineNetwork:
    """The recipe's model, with no more spans than `finest` and, by default, no more than the `useful` parameters."""
    options, dims = recipe.model, len(finest)
    hidden = options.hidden if options.residual else ()
    width = channels + sum(hidden[:1])
    fixed = width + sum((a + 1) * b for a, b in itertools.pairwise([*hidden, channels]))
    budget = (recipe.params or min(options.budget, max(useful, least) + fixed)) - fixed
    if options.grid is None:
        share = 1.0 if options.rank and not recipe.params else math.sqrt(_SPANS_PER_TERM * max(budget, 1)) / sum(finest)
        grid = np.maximum(1, np.rint(np.array(finest) * min(1.0, share))).astype(int).tolist()
    else:
        grid = per_axis(options.grid[0] if len(options.grid) == 1 else options.grid, dims, "model.grid")
    per_term = sum(grid) + dims * options.degree + width
    rank = options.rank or max(1, budget // per_term)
    if recipe.params is not None and rank * per_term > budget:
        needed = rank * per_term + fixed
        raise InrError(f"params is {recipe.params}, but this model needs {needed}; raise it, or make the model smaller")
    require_memory(48 * rank * per_term + 16 * recipe.train.batch * (rank + sum(hidden)), "training this model")
    return SplineNetwork.separable(dims, rank, grid, options.degree, channels, hidden)


def factor_callbacks(recipe: Recipe) -> list[pl.Callback]:
    callbacks: list[pl.Callback] = [NormaliseFactors()] if recipe.train.normalise else []
    return callbacks if recipe.train.clip is None else [*callbacks, ClipFactors(recipe.train.clip)]


def _regression(
    job: Job, network: SplineNetwork, data: SignalDataModule, measure: Callable[[Field], dict[str, float]]
) -> Plan:
    def export() -> Field:
        return quantised(Field.from_torch(network, data), job, lambda field: 10 ** (-measure(field)["psnr"] / 20))

    return Plan(FitModule(network, job.recipe.train.lr), data, export, measure, factor_callbacks(job.recipe))
