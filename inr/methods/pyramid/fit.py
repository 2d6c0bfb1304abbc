"""The plan for a shape in the fewest bytes."""

from __future__ import annotations

import math

import numpy as np
import torch

from inr.datamodules import SdfDataModule
from inr.export import container
from inr.export.mended import BYTES_EACH, HEADER_BYTES
from inr.export.sections import Tag, decode_model
from inr.field.field import Field
from inr.field.sparse import NUMBERS_EACH
from inr.field.spline import Spline
from inr.measures.shapes import ShapeTest
from inr.methods.pyramid.problem import Problem
from inr.methods.pyramid.solver import Budget, PyramidFit
from inr.methods.sdf.levels import Survey
from inr.methods.sdf.repair import mended, room_left
from inr.recipes.plan import Job, Plan
from inr.training.modules import Batch
from inr.training.solving import PyramidModule

MOST_BYTES = 120_000
"""A larger pyramid would take many minutes."""
_BYTES_A_MEND = 100
"""At least, so that mends take a small share of a file."""
_SWEEPS = 1 / 8
"""For each of `train.steps`: a sweep sees every sample, where a step sees a batch."""
_PRICE, _PRICED_BYTES = 2.2e-9, 20_000
"""What a bit is worth in mean error, and the size that a scan of unit area then takes."""


class WholeShape(SdfDataModule):
    """Each step sees all the fit's own samples, so a batch is empty."""

    def draw(self, generator: torch.Generator) -> Batch:
        return {}


def plan_pyramid(job: Job, data: SdfDataModule) -> Plan:
    recipe, area = job.recipe, Survey(data).area
    field = Field(Spline([], np.zeros(1, np.float32), []), data.frame)
    field.anchors = data.anchors
    if recipe.bytes is None:
        parameters, least_price = recipe.params or recipe.model.budget, _PRICE * area**0.5
        size = min(int(_PRICED_BYTES * area**0.5), parameters // NUMBERS_EACH + 1)
    else:
        size, parameters, least_price = recipe.bytes, 8 * recipe.bytes, 0
    price = max(_PRICE * area * (_PRICED_BYTES / size) ** 2, least_price)
    budget = Budget(price, least_price, parameters, recipe.bytes or math.inf, container.overhead(field))
    problem = Problem(data, area, size, recipe.shape.labels, recipe.seed)
    fit = PyramidFit(problem, budget, round(_SWEEPS * recipe.train.steps))
    data.steps = fit.sweeps

    def stored(mends: int) -> Field:
        payload = fit.finish(mends * BYTES_EACH + bool(mends) * HEADER_BYTES, mends)
        field.model = decode_model(Tag.PYRAMID, payload, data.frame)
        return field

    def export() -> Field:
        result = mended(stored(0), data, size // _BYTES_A_MEND)
        if result is not field and room_left(result, recipe) < 0:
            # Making room moves the surface a little, so that it may need a few more.
            stored(2 + (result.parameters - field.parameters) * 3 // (2 * NUMBERS_EACH))
            result = mended(field, data, room_left(field, recipe))
        return result

    test = ShapeTest(data.solid)
    return Plan(PyramidModule(fit), data, export, lambda read: test.measure(*read.distance_queries()), log_every=8)
