"""From a grid and a target to the patch solver, and from that to a field."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from inr.datamodules.exact import ExactSamples
from inr.datamodules.statistics import GridStatistics
from inr.export import container
from inr.export.lossless import encode_samples
from inr.export.sections import Tag, decode_model
from inr.field.field import Field
from inr.field.frame import Frame
from inr.measures.fields import measure_grid
from inr.methods.base import Fit, Job, Target
from inr.methods.patches import Patches
from inr.methods.patches.fitting import GridFit
from inr.methods.patches.targets import BoundGoal, Goal, QualityGoal, SizeGoal

if TYPE_CHECKING:
    import torch


def prepare(method: Patches, job: Job) -> Fit:
    options, statistics = method.solver, GridStatistics.of(job.signal, job.mask)
    frame, exact, goal = statistics.frame(), ExactSamples(statistics), _goal(job.target, statistics)
    device = None if method.is_short(job) else _device(method, goal, frame)
    # A filter lowers the mean error for a few bytes: it neither tightens a bound nor saves parameters.
    filter_steps = 0 if isinstance(goal, BoundGoal) or goal.by_parameter else options.filter_steps
    fit = GridFit(
        goal, frame, exact.overlays(), options.coarse, options.patch, options.sweeps, device, filter_steps, job.seed
    )

    def export() -> Field:
        field = fit.field()
        del fit.solver
        if isinstance(goal, BoundGoal):
            field.overlays = exact.within(goal.error, lambda box: field.model.read(field.frame, box))
        size = len(container.encode(field))
        return (options.lossless and _lossless(job.target, statistics, size, fit.steering.has_kept_promise)) or field

    return Fit(export, lambda field: measure_grid(field, statistics.test), fit, log_every=1, export_keeps_state=False)


def _device(method: Patches, goal: Goal, frame: Frame) -> torch.device | None:
    """Where the sweeps run; None for the compiled kernel."""
    from inr.methods.patches.choosing import quicker_device
    from inr.runtime.devices import named_device

    if method.device != "auto":
        return None if (device := named_device(method.device)).type == "cpu" else device
    options = method.solver
    steps = np.resize(np.exp2(goal.steering(options.sweeps).octaves), frame.channels)
    return quicker_device(goal.statistics, frame, options.coarse[0], options.patch, steps)


def _goal(target: Target, statistics: GridStatistics) -> Goal:
    if target.max_error is not None:
        # A hair is left for the rounding of physical values.
        hair = 1 - 1e-9 * statistics.grid.info.is_scaled
        return BoundGoal(statistics, target.max_error / abs(statistics.grid.info.slope) * hair)
    if most := target.bytes or target.params:
        return SizeGoal(statistics, most, by_parameter=target.bytes is None)
    return QualityGoal(statistics, target.psnr)


def _lossless(target: Target, statistics: GridStatistics, fitted: int, has_kept_promise: bool) -> Field | None:
    """The samples themselves, if they serve the target better than a fit of `fitted` bytes."""
    samples = statistics.grid.samples
    if statistics.left_out is not None or samples.size > (target.params or math.inf):
        return None
    # float64, in which fits are decoded and measured, cannot tell larger whole numbers apart.
    too_large = samples.dtype.kind in "iu" and np.abs(statistics.test.limits).max() >= 2**53
    if target.bytes is not None:
        most: float = target.bytes
    elif target.params is not None or too_large or not has_kept_promise:
        most = math.inf
    elif target.name is not None:
        most = fitted
    else:
        most = math.inf if samples.dtype == bool else 2 * fitted
    if (payload := encode_samples(statistics.grid, most)) is None:
        return None
    frame = statistics.frame(decorrelate=False)
    field = Field(decode_model(Tag.SAMPLES, payload, frame), frame)
    return field if len(container.encode(field)) <= most else None
