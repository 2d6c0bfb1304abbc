"""The plan for a shape's signed distances."""

from __future__ import annotations

import numpy as np

from inr.datamodules import SdfDataModule
from inr.field.field import Field
from inr.measures.shapes import ShapeTest
from inr.recipes.gradient import factor_callbacks
from inr.recipes.plan import Job, Plan
from inr.recipes.quantising import quantised
from inr.recipes.shape_levels import shape_network
from inr.training import SdfModule


def plan_shape(job: Job) -> Plan:
    recipe = job.recipe
    budget = recipe.params or recipe.model.budget
    labels = recipe.shape.labels or min(25 * budget, recipe.train.batch * recipe.train.steps)
    data = SdfDataModule(job.signal, recipe.train.batch, recipe.train.steps, recipe.seed, labels)
    network = shape_network(recipe, data, budget)
    test = ShapeTest(data.solid)

    def error(field: Field) -> float:
        surface = data.solid.sample_surface(50_000, np.random.default_rng(recipe.seed))[0]
        return 0.4 * float(np.sqrt(np.square(field(surface)).mean()) / field.frame.scale[0])

    return Plan(
        SdfModule(network, recipe.train.lr),
        data,
        lambda: quantised(Field.from_torch(network, data), job, error),
        lambda field: test.measure(*field.distance_queries()),
        factor_callbacks(recipe),
    )
