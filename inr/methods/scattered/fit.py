"""From scattered samples to the layer's size, its solver and a field."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from inr.datamodules import ScatteredDataModule
from inr.measures.fields import measure_scattered
from inr.methods.base import Fit, Job
from inr.methods.models import choose_architecture, quantised
from inr.methods.scattered import Scattered
from inr.methods.scattered.solver import MOST_STEPS, PenaltySearch
from inr.models.record import Record
from inr.signals.metrics import decibels
from inr.splines.lattice import Lattice

_LEAST_SPANS = 32
_FEWEST = 12


def prepare(method: Scattered, job: Job) -> Fit:
    samples, psnr = job.signal, job.target.psnr
    data = ScatteredDataModule(samples.points, samples.values, names=samples.names)
    (count, dims), channels = samples.points.shape, samples.values.shape[1]
    side = round(count ** (1 / dims))

    def measure(field: Record) -> dict[str, float]:
        return measure_scattered(field, samples)

    # A curve needs one term for each channel, and a small problem only a few.
    most = (
        channels if dims == 1 else min(method.scattered.most_terms, 16 * math.ceil((count * channels) ** (1 / 3) / 6))
    )
    finest = [max(_LEAST_SPANS, side)] * dims
    degree, rank, _, *grid = choose_architecture(method, job, finest, channels, most_terms=most).sizes
    points, values = (data.tensors[name].numpy() for name in ("points", "values"))
    solver = PenaltySearch(points, values, Lattice.uniform(grid, degree), rank, method.scattered, job.seed, psnr)

    def error(field: Record) -> float:
        """With no target: a fit to noisy samples is far nearer the truth than it is to them, and must stay so."""
        own = 10 ** (-measure(field)["psnr"] / 20)
        return own if psnr else own * min(1, 20 / math.sqrt(count))

    def export() -> Record:
        return quantised(Record(solver.spline(), data.frame), job, error)

    def report(field: Record) -> dict[str, float]:
        return measure(field) | _held_out_metrics(method, job, solver)

    return Fit(export, report, solver, steps=min(method.train.steps, MOST_STEPS), log_every=1, draft=export)


def _held_out_metrics(method: Scattered, job: Job, search: PenaltySearch) -> dict[str, float]:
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
        fit = prepare(method, dataclasses.replace(job, signal=seen))
        fit.solve()
        errors = fit.export()(samples.points[held]) - samples.values[held]
    squared = np.square(errors).mean(axis=0)
    return {
        "held_out_psnr": decibels(float((squared / ranges**2).max())),
        "held_out_rmse": float(np.sqrt(squared.max())),
    }
