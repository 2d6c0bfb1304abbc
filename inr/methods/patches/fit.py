"""The plan for the closed-form solver on a grid."""

from __future__ import annotations

import math

import numpy as np
import torch

from inr.datamodules import GridDataModule
from inr.datamodules.statistics import Survey
from inr.export import container
from inr.export.lossless import encode_samples
from inr.export.sections import Tag, decode_model
from inr.field.field import Field
from inr.field.frame import Frame
from inr.measures.fields import measure_grid
from inr.methods.patches.choosing import quicker_device
from inr.methods.patches.fitting import GridFit
from inr.methods.patches.rate_control import MOST_EXTRA_SWEEPS
from inr.methods.patches.targets import BoundGoal, Goal, QualityGoal, SizeGoal
from inr.recipes.devices import named_device
from inr.recipes.plan import Job, Plan
from inr.recipes.schema import TARGETS, Recipe
from inr.training.modules import Batch
from inr.training.solving import SolverModule


class WholeGrid(GridDataModule):
    """Each step sees the whole grid, through the survey, so a batch is empty."""

    def draw(self, generator: torch.Generator) -> Batch:
        return {}


def plan_solver(job: Job) -> Plan:
    recipe, options = job.recipe, job.recipe.solver
    data = WholeGrid(job.signal, steps=3 * (options.sweeps + MOST_EXTRA_SWEEPS), mask=job.mask)
    goal = _goal(recipe, data.survey)
    device = _device(recipe, goal, data.frame)
    fit = GridFit(goal, data.frame, data.overlays, options.coarse, options.patch, options.sweeps, device)
    # A filter lowers the mean error for a few bytes: it neither tightens a bound nor saves parameters.
    filter_steps = 0 if isinstance(goal, BoundGoal) or goal.by_parameter else options.filter_steps

    def export() -> Field:
        field = fit.field()
        del fit.solver
        if isinstance(goal, BoundGoal):
            field.overlays = data.exact.within(goal.error, lambda box: field.model.read(field.frame, box))
        size = len(container.encode(field))
        return _lossless(recipe, data.survey, size, fit.steering.has_kept_promise) or field

    module = SolverModule(fit, filter_steps, recipe.seed)
    return Plan(module, data, export, lambda field: measure_grid(field, data.survey.test), log_every=1)


def _device(recipe: Recipe, goal: Goal, frame: Frame) -> torch.device | None:
    """Where the sweeps run; None for the compiled kernel."""
    if recipe.device != "auto":
        return None if (device := named_device(recipe.device)).type == "cpu" else device
    options = recipe.solver
    steps = np.resize(np.exp2(goal.steering(options.sweeps).octaves), frame.channels)
    return quicker_device(goal.survey, frame, options.coarse[0], options.patch, steps)


def _goal(recipe: Recipe, survey: Survey) -> Goal:
    if recipe.max_error is not None:
        # A hair is left for the rounding of physical values.
        hair = 1 - 1e-9 * survey.grid.info.is_scaled
        return BoundGoal(survey, recipe.max_error / abs(survey.grid.info.slope) * hair)
    if most := recipe.bytes or recipe.params:
        return SizeGoal(survey, most, by_parameter=recipe.bytes is None)
    return QualityGoal(survey, recipe.psnr)


def _lossless(recipe: Recipe, survey: Survey, fitted: int, has_kept_promise: bool) -> Field | None:
    """The samples themselves, if they serve the target better than a fit of `fitted` bytes."""
    samples = survey.grid.samples
    if not recipe.solver.lossless or survey.left_out is not None or samples.size > (recipe.params or math.inf):
        return None
    # float64, in which fits are decoded and measured, cannot tell larger whole numbers apart.
    too_large = samples.dtype.kind in "iu" and np.abs(survey.test.limits).max() >= 2**53
    if recipe.bytes is not None:
        most: float = recipe.bytes
    elif recipe.params is not None or too_large or not has_kept_promise:
        most = math.inf
    elif any(getattr(recipe, target) is not None for target in TARGETS):
        most = fitted
    else:
        most = math.inf if samples.dtype == bool else 2 * fitted
    if (payload := encode_samples(survey.grid, most)) is None:
        return None
    frame = survey.frame(decorrelate=False)
    field = Field(decode_model(Tag.SAMPLES, payload, frame), frame)
    return field if len(container.encode(field)) <= most else None
