"""From a grid, scattered samples or a caller's datamodule to a model, a module and its callbacks."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from typing import Any

import torch
from torch import nn

from inr.bridge.modules import to_module, to_record
from inr.datamodules import GridDataModule, ScatteredDataModule
from inr.errors import InrError
from inr.methods.base import Fit, Job
from inr.methods.models import build_model, factor_callbacks, quantised
from inr.methods.regression import Regression
from inr.models.record import Record
from inr.nn.level import SplineLevel, with_coefficients
from inr.nn.network import SplineNetwork
from inr.training import FitModule, NormaliseFactors
from inr.training.callbacks import trainable_levels
from inr.training.optimisers import FACTOR_LR, Schedule, soap_for_layer
from inr.training.start import start_from_grid, start_near_constant

_SPANS_PER_TERM = {"image": 7.0, "volume": 1.8}
_LEAST_BUDGET = 8000
_MEASURED_BATCHES = 4
"""Of a caller's datamodule, for the loss of the written file."""


def prepare(method: Regression, job: Job) -> Fit:
    is_own = job.model is not None or method.model.is_imported
    callbacks = factor_callbacks(method.train, NormaliseFactors().tolerance if is_own else 1)
    if job.kind == "datamodule":
        return dataclasses.replace(_on_batches(method, job), callbacks=callbacks)
    module, data = _on_samples(method, job) if job.kind == "scattered" else _on_grid(method, job)

    def export() -> Record:
        return quantised(to_record(module.model, data), job, lambda stored: 10 ** (-data.measure(stored)["psnr"] / 20))

    return Fit(export, data.measure, None, module, data, callbacks, data.steps, draft=export)


def _on_grid(method: Regression, job: Job) -> tuple[FitModule, Any]:
    options, train, finds_labels = method.regression, method.train, job.finds_labels and job.target.name is None
    data = GridDataModule(job.signal, train.batch, train.steps, job.seed, job.mask, find_labels=finds_labels)
    known = int(data.tensors["weights"].sum()) if "weights" in data.tensors else data.tensors["values"].numel()
    # A stored parameter takes about a byte, and a smaller model does better than a coarsely rounded large one.
    useful = min(known // 4, job.target.bytes or method.model.budget)
    if useful and not job.target.bytes and job.mask is None:
        useful = max(useful, _LEAST_BUDGET)
    spans_per_term = options.spans_per_term or _SPANS_PER_TERM["volume" if len(data.shape) > 2 else "image"]
    model = build_model(method, job, data.shape, data.frame.channels, useful=useful, spans_per_term=spans_per_term)
    module = _with_adam(method, job, model)
    if isinstance(model, SplineNetwork) and job.model is None and method.model.kind == "separable":
        error = start_from_grid(with_coefficients(model), data.grid_values, options.passes, options.ridge)
        if train.optimiser == "auto":
            # A small squared error says nothing of how far another loss has to move the model.
            error = error if job.loss is None else math.inf
            soap = functools.partial(soap_for_layer, error=error, weight_lr=options.weight_lr, path_lr=options.path_lr)
            module = FitModule(model, train.lr or FACTOR_LR, job.loss, soap, Schedule("linear"))
    return module, data


def _on_samples(method: Regression, job: Job) -> tuple[FitModule, Any]:
    samples, train = job.signal, method.train
    data = ScatteredDataModule(samples.points, samples.values, train.batch, train.steps, job.seed, samples.names)
    (count, dims), channels = samples.points.shape, samples.values.shape[1]
    # With no penalty there must be far fewer unknowns than samples, or the field would be right only at them.
    finest = [max(2, round(count ** (1 / dims)) // 2)] * dims
    model = build_model(method, job, finest, channels, useful=count * channels // 4)
    if isinstance(model, SplineNetwork) and job.model is None:
        start_near_constant(model)
    return _with_adam(method, job, model), data


def _with_adam(method: Regression, job: Job, model: nn.Module) -> FitModule:
    """From the values that the model has, at the recipe's learning rate or else at the model's own."""
    lr = method.train.lr or getattr(model, "lr", 1e-2 if trainable_levels(model) else 1e-3)
    return FitModule(model, lr, job.loss, least_squares=False)


def _on_batches(method: Regression, job: Job) -> Fit:
    """There are no samples to compare with, so the written file is judged by its loss."""
    data, model = job.signal, job.model
    if model is None:
        raise InrError("a datamodule does not say how large a model it needs; give a torch module as model=")
    if job.target.psnr is not None:
        raise InrError("psnr needs the true samples, which a datamodule does not give; use bytes or params")
    like = data if hasattr(data, "frame") else None
    start = to_record(model, like)
    build_model(method, job, [1] * start.dims, start.channels)  # Only checks it.
    module = _with_adam(method, job, model)

    @functools.cache
    def batches() -> list[Any]:
        data.trainer = None  # So that they are on the host, and the same in every process.
        return list(itertools.islice(data.train_dataloader(), _MEASURED_BATCHES))

    def loss(field: Record) -> float:
        stored: Any = to_module(field).network
        stored = stored.splines[0] if isinstance(model, SplineLevel) else stored
        with torch.random.fork_rng(devices=[]):  # A loss that draws points draws the same ones each time.
            return math.fsum(module.loss(stored, batch).item() for batch in batches()) / len(batches())

    def export() -> Record:
        return quantised(to_record(model, like), job, loss, is_loss=True)

    train = method.train
    steps = train.steps if "steps" in train.model_fields_set else getattr(data, "steps", train.steps)
    return Fit(export, lambda field: {"loss": loss(field)}, None, module, data, steps=steps)
