"""The plan for a shape's signed distances."""

from __future__ import annotations

import numpy as np

from inr.datamodules import SdfDataModule
from inr.field.field import Field
from inr.measures.shapes import ShapeTest
from inr.recipes.gradient import factor_callbacks, global_network
from inr.recipes.plan import Job, Plan
from inr.recipes.quantising import quantised
from inr.training import SdfModule


def plan_shape(job: Job) -> Plan:
    recipe = job.recipe
    network = global_network(recipe, [256] * 3, 1, recipe.model.budget)
    layer = network.splines[0]
    layer.coefficients.data = 1 + 0.1 * layer.coefficients.data / layer.coefficients.data.std()
    layer.weights.data.normal_(std=0.01)
    data = SdfDataModule(job.signal, recipe.train.batch, recipe.train.steps, recipe.seed, recipe.shape.labels)
    test = ShapeTest(data.solid)

    def error(field: Field) -> float:
        surface = data.solid.sample_surface(50_000, np.random.default_rng(recipe.seed))[0]
        return float(np.sqrt(np.square(field(surface)).mean()) / field.frame.scale[0])

    return Plan(
        SdfModule(network, recipe.train.lr),
        data,
        lambda: quantised(Field.from_torch(network, data), job, error),
        lambda field: test.measure(*field.distance_queries()),
        factor_callbacks(recipe),
    )
