"""From a grid and a target to the patch solver, and from that to a field."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from inr.datamodules.exact import ExactSamples
from inr.datamodules.statistics import GridStatistics
from inr.export import container
from inr.export.lossless import encode_samples
from inr.export.sections import Encoded, Tag
from inr.field.field import Field
from inr.field.frame import Frame
from inr.measures.fields import measure_grid
from inr.methods.base import Fit, Job, Target
from inr.methods.patches import Patches
from inr.methods.patches.fitting import GridFit
from inr.methods.patches.targets import BoundCriterion, Criterion, QualityCriterion, SizeCriterion

if TYPE_CHECKING:
    import torch


def prepare(method: Patches, job: Job) -> Fit:
    options, statistics = method.solver, GridStatistics.of(job.signal, job.mask)
    frame, exact, criterion = statistics.frame(), ExactSamples(statistics), _criterion(job.target, statistics)
    device = None if method.is_short(job) else _device(method, criterion, frame)
    if isinstance(criterion, BoundCriterion) or criterion.by_parameter:
        # A post-filter lowers the mean error for a few bytes: it neither tightens a bound nor saves parameters.
        options = options.model_copy(update={"filter_steps": 0})
    fit = GridFit(criterion, frame, exact.overlays(), options, device, job.seed)

    def export() -> Field:
        field = fit.field()
        del fit.solver
        if isinstance(criterion, BoundCriterion):
            field.overlays = exact.within(criterion.error, lambda box: field.model.read(field.frame, box))
        size = len(container.encode(field))
        return (options.lossless and _lossless(job.target, statistics, size, fit.control.meets_target)) or field

    return Fit(export, lambda field: measure_grid(field, statistics.test), fit, log_every=1, export_keeps_state=False)


def _device(method: Patches, criterion: Criterion, frame: Frame) -> torch.device | None:
    """Where the sweeps run; None for the compiled kernel."""
    from inr.methods.patches.choosing import quicker_device
    from inr.runtime.devices import named_device

    if method.device != "auto":
        return None if (device := named_device(method.device)).type == "cpu" else device
    options = method.solver
    steps = np.resize(np.exp2(criterion.rate_control(options.sweeps).log_steps), frame.channels)
    return quicker_device(criterion.statistics, frame, options.coarse[0], options.patch, steps)


def _criterion(target: Target, statistics: GridStatistics) -> Criterion:
    if target.max_error is not None:
        # A hair is left for the rounding of physical values.
        hair = 1 - 1e-9 * statistics.grid.info.is_scaled
        return BoundCriterion(statistics, target.max_error / abs(statistics.grid.info.slope) * hair)
    if most := target.bytes or target.params:
        return SizeCriterion(statistics, most, by_parameter=target.bytes is None)
    return QualityCriterion(statistics, target.psnr)


def _lossless(target: Target, statistics: GridStatistics, fitted: int, meets_target: bool) -> Field | None:
    """The samples themselves, if they serve the target better than a fit of `fitted` bytes."""
    samples = statistics.grid.samples
    if statistics.left_out is not None or samples.size > (target.params or math.inf):
        return None
    # float64, in which fits are decoded and measured, cannot tell larger whole numbers apart.
    too_large = samples.dtype.kind in "iu" and np.abs(statistics.test.limits).max() >= 2**53
    if target.bytes is not None:
        most: float = target.bytes
    elif target.params is not None or too_large or not meets_target:
        most = math.inf
    elif target.name is not None:
        most = fitted
    else:
        most = math.inf if samples.dtype == bool else 2 * fitted
    if (payload := encode_samples(statistics.grid, most)) is None:
        return None
    frame = statistics.frame(decorrelate=False)
    field = Field(Encoded(Tag.SAMPLES, payload, frame), frame)
    return field if len(container.encode(field)) <= most else None
