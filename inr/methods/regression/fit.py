"""From a grid, scattered samples or a caller's datamodule to a model, a module and its callbacks."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import torch

from inr.datamodules import GridDataModule, ScatteredDataModule
from inr.datamodules.guarantee import with_guarantee
from inr.errors import InrError
from inr.field.field import Field
from inr.measures.fields import measure_grid, measure_scattered
from inr.methods.base import Fit, Job
from inr.methods.models import LEAST_BUDGET, build_model, factor_callbacks, learning_rate
from inr.methods.quantising import quantised
from inr.methods.regression import Regression
from inr.nn import SplineLevel, SplineNetwork
from inr.training import FitModule
from inr.training.optimisers import Schedule
from inr.training.refining import FACTOR_LR, soap
from inr.training.start import start_from_grid, start_near_constant

_SPANS_PER_TERM = {"image": 7.0, "volume": 1.8}
_MEASURED_BATCHES = 4
"""Of a caller's datamodule, for the loss of the written file."""


def prepare(method: Regression, job: Job) -> Fit:
    return {"scattered": _on_samples, "datamodule": _on_batches}.get(job.kind, _on_grid)(method, job)


def _on_grid(method: Regression, job: Job) -> Fit:
    finds_labels = job.finds_labels and job.target.name is None
    data = GridDataModule(
        job.signal, method.train.batch, method.train.steps, job.seed, job.mask, find_labels=finds_labels
    )
    known = int(data.tensors["weights"].sum()) if "weights" in data.tensors else data.tensors["values"].numel()
    # A stored parameter takes about a byte, and a smaller model does better than a coarsely rounded large one.
    useful = min(known // 4, job.target.bytes or method.model.budget)
    least = 0 if job.target.bytes or job.mask is not None else LEAST_BUDGET
    options = method.regression
    spans_per_term = options.spans_per_term or _SPANS_PER_TERM["volume" if len(data.shape) > 2 else "image"]
    model = build_model(method, job, data.shape, data.frame.channels, useful, least, spans_per_term)
    module = FitModule(model, learning_rate(method, model), job.loss)
    if isinstance(model, SplineNetwork) and job.model is None and method.model.kind == "separable":
        error = start_from_grid(model, data.tensors["values"], options.passes, options.ridge)
        optimiser = functools.partial(soap, error=error, weight_lr=options.weight_lr, path_lr=options.path_lr)
        if method.train.optimiser == "auto":
            module = FitModule(model, learning_rate(method, model, FACTOR_LR), job.loss, optimiser, Schedule("linear"))
    return _against_samples(
        method,
        job,
        module,
        data,
        lambda field: with_guarantee(measure_grid(field, data.statistics.test), data.statistics),
    )


def _on_samples(method: Regression, job: Job) -> Fit:
    samples, train = job.signal, method.train
    data = ScatteredDataModule(samples.points, samples.values, train.batch, train.steps, job.seed, samples.names)
    (count, dims), channels = samples.points.shape, samples.values.shape[1]
    # With no penalty there must be far fewer unknowns than samples, or the field would be right only at them.
    finest = [max(2, round(count ** (1 / dims)) // 2)] * dims
    model = build_model(method, job, finest, channels, count * channels // 4, 0)
    if isinstance(model, SplineNetwork) and job.model is None:
        start_near_constant(model)
    module = FitModule(model, learning_rate(method, model), job.loss)
    return _against_samples(method, job, module, data, lambda field: measure_scattered(field, samples))


def _against_samples(
    method: Regression, job: Job, module: FitModule, data: Any, measure: Callable[[Field], dict[str, float]]
) -> Fit:
    def export() -> Field:
        return quantised(Field.from_torch(module.model, data), job, lambda field: 10 ** (-measure(field)["psnr"] / 20))

    return Fit(export, measure, None, module, data, factor_callbacks(method.train), data.steps, draft=export)


def _on_batches(method: Regression, job: Job) -> Fit:
    """There are no samples to compare with, so the written file is judged by its loss."""
    data, model = job.signal, job.model
    if model is None:
        raise InrError("a datamodule does not say how large a model it needs; give a torch module as model=")
    if job.target.psnr is not None:
        raise InrError("psnr needs the true samples, which a datamodule does not give; use bytes or params")
    like = data if hasattr(data, "frame") else None
    start = Field.from_torch(model, like)
    build_model(method, job, [1] * start.dims, start.channels)  # Only checks it.
    module = FitModule(model, learning_rate(method, model), job.loss)

    @functools.cache
    def batches() -> list[Any]:
        data.trainer = None  # So that they are on the host, and the same in every process.
        return list(itertools.islice(data.train_dataloader(), _MEASURED_BATCHES))

    def loss(field: Field) -> float:
        stored: Any = field.to_torch().network
        stored = stored.splines[0] if isinstance(model, SplineLevel) else stored
        with torch.random.fork_rng(devices=[]):  # A loss that draws points draws the same ones each time.
            return math.fsum(module.loss(stored, batch).item() for batch in batches()) / len(batches())

    def export() -> Field:
        return quantised(Field.from_torch(model, like), job, loss, is_loss=True)

    train = method.train
    steps = train.steps if "steps" in train.model_fields_set else getattr(data, "steps", train.steps)
    return Fit(export, lambda field: {"loss": loss(field)}, None, module, data, factor_callbacks(train), steps)
