"""How well a fit to scattered samples predicts samples that it has not seen."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import numpy as np

from inr.methods.base import Fit, Job
from inr.methods.scattered.solver import PenaltySearch
from inr.signals.metrics import decibels

_FEWEST = 12


def held_out_metrics(job: Job, search: PenaltySearch, prepare: Callable[[Job], Fit]) -> dict[str, float]:
    """The PSNR and root mean square error, each of its worst channel, on a sixth of the samples.

    The search has measured them, unless the samples were too few or a target took the fit elsewhere. A table is then
    fitted again without that sixth, as its owner has no other way to ask.
    """
    samples = job.signal
    ranges = np.where((spans := np.ptp(samples.values, axis=0)) > 0, spans, 1)
    errors = search.held_out_errors() * ranges
    if not len(errors) or job.target.psnr is not None or job.target.bytes is not None:
        if samples.names is None or len(samples.points) < _FEWEST:
            return {}
        held = np.random.default_rng(job.seed).permutation(len(samples.points)) % 6 == 0
        seen = dataclasses.replace(samples, points=samples.points[~held], values=samples.values[~held])
        fit = prepare(dataclasses.replace(job, signal=seen))
        assert fit.solver is not None and fit.steps is not None
        for _ in range(fit.steps):
            if not fit.solver.done:
                fit.solver.step()
        errors = fit.export()(samples.points[held]) - samples.values[held]
    squared = np.square(errors).mean(axis=0)
    return {
        "held_out_psnr": decibels(float((squared / ranges**2).max())),
        "held_out_rmse": float(np.sqrt(squared.max())),
    }
