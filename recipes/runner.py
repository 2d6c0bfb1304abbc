"""Runs one fit: prepare, take the steps, export, read back, measure, check the target, write. Imports no torch."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from inr.codec import container
from inr.codec.networks import ModuleModel
from inr.errors import DIVERGED, InrError
from inr.export import files
from inr.export.quantising import for_target
from inr.measures.fields import decoded_grid, psnr_against
from inr.methods.base import Fit, Job, Method, Prelude, Target
from inr.models.record import Record
from inr.models.spline import Spline
from inr.recipes.library import choose_method, resolve
from inr.recipes.schema import SIGNALS, Recipe
from inr.runtime.files import atomic, check_replaceable, require_space
from inr.runtime.messages import progress_bar
from inr.signals.kinds import Signal, raw_bytes
from inr.training.solver import Solver

if TYPE_CHECKING:
    import pytorch_lightning as pl


@dataclasses.dataclass(frozen=True)
class Run:
    """One call of `inr.fit`, checked."""

    method: Method
    job: Job
    recipe: Recipe
    callbacks: Sequence[pl.Callback]
    output: Path | None
    checkpoint: Path | None
    force: bool
    resume: bool
    inputs: Sequence[Path]
    """The files that were read, which nothing may replace."""
    title: str | None
    """Of the progress bar, if there is to be one."""
    started: float
    """The `perf_counter` from which the report's time counts."""


def prepare(method: Method, job: Job, run: Callable[[Solver], None] | None = None) -> Fit:
    """Loads the method's numerical code, which is the module `fit` of its package. Its keys need none of that.

    `run` may take the steps of a prelude, if the fit has one.
    """
    fit = importlib.import_module(f"{type(method).__module__}.fit").prepare(method, job)
    if not isinstance(fit, Prelude):
        return fit
    if run is not None and not fit.solver.done:
        run(fit.solver)
    while not fit.solver.done:
        fit.solver.step()
    return fit.then()


def solve(method: Method, job: Job, title: str | None = None) -> Fit:
    """Take all the steps of a method's solver. With a `title`, show a progress bar."""
    fit = prepare(method, job)
    with progress_bar(title) as show:
        fit.solve(show)
    return fit


def fit_by_default(job: Job) -> Record:
    """A grid by its default recipe, with no file, no Trainer and no report."""
    fit = solve(_default_method(job.kind), job)
    record = fit.export()
    if job.target.psnr is not None:  # A bound is checked on each sample as its corrections are made.
        job.target.check(fit.measure(record))
    return record


@functools.cache
def _default_method(kind: str) -> Method:
    return choose_method(resolve(SIGNALS[kind].recipes[0], {}), Job(None, kind, Target()))[1]


def shrunk(field: Record, psnr: float | None, bytes: int | None) -> Record:
    """For `Field.save`, measured against the field itself. A trained model is rounded, and patches are fitted anew."""
    if field.frame.grid is not None and not isinstance(field.model, Spline | ModuleModel):
        job = Job(decoded_grid(field), field.kind, resolve(None, {"psnr": psnr, "bytes": bytes}).target)
        record = fit_by_default(job)
        if bytes is not None:
            job.target.check({"bytes": len(container.encode(record))})
        return record
    stored, miss = for_target(field, psnr, bytes, psnr_against(field))
    if miss:
        raise InrError(f"{miss}; nothing was written")
    return stored


def deliver(run: Run, fit: Fit) -> tuple[Record, bytes]:
    """The file's bytes, and the field as read back from them. The output appears only if they meet the target."""
    exported = fit.export()
    data = encode(exported, run.output)
    if run.output is not None:
        require_space(run.output, len(data))
    with contextlib.nullcontext() if run.output is None else atomic(run.output) as temporary:
        if temporary is not None:
            temporary.write_bytes(data)
        if type(exported.model) is ModuleModel:
            from inr.bridge.modules import own_field

            field = own_field(data, exported.model.module)
        else:
            field = container.decode(data) if temporary is None else files.load_all(temporary)[""]
        field.report = {**fit.measure(field), "bytes": len(data), "parameters": field.parameters}
        if isinstance(run.job.signal, Signal):
            field.report["ratio"] = raw_bytes(run.job.signal) / len(data)
        if any(math.isnan(field.report.get(name, 0)) for name in ("psnr", "box_error", "weak_residual", "loss")):
            raise InrError(DIVERGED)
        run.job.target.check(field.report)
    if run.checkpoint is not None:
        with contextlib.suppress(OSError, InrError):
            check_replaceable(run.checkpoint)
            run.checkpoint.unlink()
    field.report["seconds"] = time.perf_counter() - run.started
    return field, data


def encode(field: Record, output: Path | None) -> bytes:
    """The bytes of a fit's file. With no output that is a .inrz, if one can hold the model."""
    return files.encode(field, output or ("field.safetensors" if type(field.model) is ModuleModel else "field.inrz"))
