"""The plan for values at arbitrary points."""

from __future__ import annotations

import math

from inr.datamodules import ScatteredDataModule
from inr.field.field import Field
from inr.formats.signals import Scattered
from inr.measures.fields import measure_scattered
from inr.methods.models import build_model, choose_architecture
from inr.methods.quantising import quantised
from inr.methods.regression.fit import regression
from inr.methods.scattered.solver import MOST_STEPS, SmoothingModule
from inr.nn import SplineNetwork
from inr.recipes.plan import Job, Plan
from inr.splines.lattice import Lattice
from inr.training.start import start_near_constant

_LEAST_SPANS, _MOST_TERMS = 32, 128


def plan_scattered(job: Job) -> Plan:
    recipe, samples, options = job.recipe, job.signal, job.recipe.model
    assert isinstance(samples, Scattered)
    data = ScatteredDataModule(samples.points, samples.values, recipe.train.batch, recipe.train.steps, recipe.seed)
    (count, dims), channels = samples.points.shape, samples.values.shape[1]
    side = round(count ** (1 / dims))

    def measure(field: Field) -> dict[str, float]:
        return measure_scattered(field, samples)

    is_layer = options.kind == "separable" and not options.residual
    if not is_layer or recipe.train.optimiser == "adam" or recipe.devices * recipe.nodes > 1:
        # With no penalty there must be far fewer unknowns than samples, or the field would be right only at them.
        model = build_model(recipe, [max(2, side // 2)] * dims, channels, count * channels // 4, 0)
        if isinstance(model, SplineNetwork):
            start_near_constant(model)
        return regression(job, model, data, measure)

    # A curve needs one term for each channel, and a small problem only a few.
    most = channels if dims == 1 else min(_MOST_TERMS, 16 * math.ceil((count * channels) ** (1 / 3) / 6))
    finest = [max(_LEAST_SPANS, side)] * dims
    degree, rank, _, *grid = choose_architecture(recipe, finest, channels, most_terms=most).sizes
    points, values = (data.tensors[name].numpy() for name in ("points", "values"))
    module = SmoothingModule(points, values, Lattice.uniform(grid, degree), rank, recipe.seed, recipe.psnr)
    data.steps = min(data.steps, MOST_STEPS)

    def error(field: Field) -> float:
        """With no target: a fit to noisy samples is far nearer the truth than it is to them, and must stay so."""
        own = 10 ** (-measure(field)["psnr"] / 20)
        return own if recipe.psnr else own * min(1, 20 / math.sqrt(count))

    return Plan(module, data, lambda: quantised(Field(module.spline(), data.frame), job, error), measure, log_every=1)
