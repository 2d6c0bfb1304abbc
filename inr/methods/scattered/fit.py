"""Fitting scattered samples so that the field is right between them too."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from inr.datamodules import ScatteredDataModule
from inr.measures.fields import measure_scattered
from inr.methods.base import Fit, Job
from inr.methods.models import choose_architecture, quantised
from inr.methods.scattered import Scattered, ScatteredOptions
from inr.methods.scattered.least_squares import PenalisedFit, likeliest_prior
from inr.models.record import Record
from inr.models.spline import Spline
from inr.runtime.threads import one_blas_thread
from inr.signals.metrics import decibels
from inr.splines.lattice import Lattice
from inr.training.solver import Solver

_LEAST_SPANS = 32
_FEWEST = 12
_MOST_STEPS = 60
_LIGHTEST = 1e-12
_MOST_HELD_OUT = 1 << 15
_MOST_SEARCHED = 1 << 19
_LAST_STEPS = 3


def prepare(method: Scattered, job: Job) -> Fit:
    samples, psnr = job.signal, job.target.psnr
    data = ScatteredDataModule(samples.points, samples.values, names=samples.names)
    (count, dims), channels = samples.points.shape, samples.values.shape[1]
    # A curve needs one term for each channel, and a small problem only a few.
    useful = 16 * math.ceil((count * channels) ** (1 / 3) / 6)
    most = channels if dims == 1 else min(method.scattered.most_terms, useful)
    finest = [max(_LEAST_SPANS, round(count ** (1 / dims)))] * dims
    degree, rank, _, *grid = choose_architecture(method, job, finest, channels, most_terms=most).sizes
    solver = PenaltySearch(data, Lattice.uniform(grid, degree), rank, method.scattered, job)

    def error(field: Record) -> float:
        """With no target: a fit to noisy samples is far nearer the truth than it is to them, and must stay so."""
        own = 10 ** (-measure_scattered(field, samples)["psnr"] / 20)
        return own if psnr else own * min(1, 20 / math.sqrt(count))

    def export() -> Record:
        return quantised(Record(solver.spline(), data.frame), job, error)

    def report(field: Record) -> dict[str, float]:
        return measure_scattered(field, samples) | _held_out_metrics(method, job, solver)

    return Fit(export, report, solver, steps=min(method.train.steps, _MOST_STEPS), log_every=1, draft=export)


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
    return {"held_out_psnr": decibels(float((squared / ranges**2).max())), "held_out_rmse": math.sqrt(squared.max())}


class PenaltySearch(Solver):
    """Each step lightens the penalty of a `PenalisedFit`, for as long as that helps on samples that are held out. The
    last steps use every sample. With too few to hold any out, the weight is the prior's own noise.

    With a target `psnr`, the penalty then goes on falling until the samples themselves are met that well.
    """

    state_names = "terms", "best_terms", "weight", "best", "best_weight", "misses", "last_steps", "done"
    done = False

    @one_blas_thread()
    def __init__(
        self, data: ScatteredDataModule, lattice: Lattice, rank: int, keys: ScatteredOptions, job: Job
    ) -> None:
        self._options, self._psnr = keys, job.target.psnr
        points, values = (data.tensors[name].numpy() for name in ("points", "values"))
        rng, count = np.random.default_rng(job.seed), len(points)
        order, self._spreads = rng.permutation(count), values.std(axis=0, dtype=np.float64).astype(np.float32)
        points, values = points[order], values[order] / np.where(self._spreads > 0, self._spreads, 1)
        held = 0 if count <= keys.prior_samples else min(count // 6, _MOST_HELD_OUT)
        self._held, self._searched = slice(0, held), slice(held, held + _MOST_SEARCHED)
        self._prior = likeliest_prior(points[:_MOST_SEARCHED], values[:_MOST_SEARCHED], keys.prior_samples)
        self._fit = PenalisedFit(lattice, self._prior, points, values, keys.term_penalty)
        self.terms = self.best_terms = self._fit.start(rank, rng)
        # What a light penalty leaves between the samples is slow to go, so even exact ones start under a heavy one.
        self.weight = self.best_weight = max(self._prior.noise, min(1e-4 * count, 1.0)) * self._options.decay
        self.best, self.misses, self.last_steps = math.inf, 0, 0

    @property
    def progress(self) -> float:
        """The length of the search is not known, so it counts as half."""
        return min(1, (bool(self.last_steps) + self.last_steps / _LAST_STEPS) / 2)

    @one_blas_thread()
    def step(self) -> dict[str, float]:
        return self._finish() if self.last_steps else self._search()

    def _search(self) -> dict[str, float]:
        self.weight = max(self.weight / self._options.decay, _LIGHTEST if self._held.stop else self._prior.noise)
        self._improve(self._searched)
        if not self._held.stop:
            self.last_steps = int(self.weight <= self._prior.noise)
            return {}
        error = float(np.square(self._fit.errors(self.terms, self._held), dtype=np.float64).mean())
        self.misses = 0 if error < 0.98 * self.best else self.misses + 1
        if error < self.best:
            self.best, self.best_weight, self.best_terms = error, self.weight, self.terms
        # A heavy penalty can hide all the detail, so while it is heavy, only a clear loss ends the search.
        is_light = self.weight <= self._prior.noise or error > 1.1 * self.best
        if (self.misses >= self._options.patience and is_light) or self.weight <= _LIGHTEST:
            self.terms, self.weight, self.last_steps = self.best_terms, self.best_weight, 1
        return {"held_out_psnr": decibels(error * float(np.square(self._spreads).mean()))}

    def _finish(self) -> dict[str, float]:
        self.weight /= self._options.decay if self.last_steps > _LAST_STEPS and self.weight > _LIGHTEST else 1
        self._improve(slice(None))
        if len(self._fit.points) > 2 * _MOST_SEARCHED:  # So many samples make the preconditioner nearly exact.
            self.last_steps = max(self.last_steps, _LAST_STEPS)
        errors = self._fit.errors(self.terms, slice(None)) * self._spreads
        psnr = decibels(float(np.square(errors, dtype=np.float64).mean(axis=0).max()))
        self.done = self.last_steps >= _LAST_STEPS and psnr >= (self._psnr or -math.inf) + 0.1
        self.last_steps += 1
        return {"psnr": psnr}

    def _improve(self, rows: slice) -> None:
        # Sparse samples make the preconditioner poor, but an iteration cheap.
        iterations = int(np.clip(3000 * len(self._fit.points[rows]) ** -0.37, 8, 150))
        self.terms = self._fit.improve(self.terms, self.weight, rows, iterations)

    def held_out_errors(self) -> np.ndarray:
        """(N, C), of the best step of the search, which did not fit those samples."""
        if not self._held.stop:
            return np.zeros((0, len(self._spreads)))
        return self._fit.errors(self.best_terms, self._held) * self._spreads

    def spline(self) -> Spline:
        level = self._fit.level(self.terms)
        scaled = dataclasses.replace(level, weights=level.weights * self._spreads[:, None])
        return Spline([scaled], np.zeros_like(self._spreads), [])
