"""Runs one fit: plan, train, export, read back, measure, keep the promise, write."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import logging
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment

from inr.errors import InrError
from inr.export import container, files
from inr.field.field import Field
from inr.formats.files import atomic
from inr.formats.grid import Grid
from inr.formats.shape import Shape
from inr.formats.signals import raw_bytes
from inr.measures.grids import row_runs
from inr.recipes.plan import Job, Plan
from inr.recipes.schema import Recipe
from inr.training.checkpoints import AtomicCheckpointIO, Checkpoints
from inr.training.progress import ProgressDisplay


def run(job: Job, output: Path | None, title: str | None, resume: bool, started: float) -> Field:
    """`title` labels the progress bar, if there is to be one. The report's time counts from `started`."""
    checkpoint = None if output is None else output.with_name(f"{output.name}.ckpt")
    checkpoints = Checkpoints(checkpoint, functools.cache(lambda: _fingerprint(job)))
    resumed = checkpoints.resumable() if resume else None
    device = _device(job.recipe)
    with _quiet_lightning(), torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(job.recipe.seed)
        plan = _plan(job)
        trainer = pl.Trainer(
            accelerator=device.type,
            devices=1 if device.index is None else [device.index],
            max_epochs=1,
            callbacks=[*plan.callbacks, *([ProgressDisplay(title)] if title else []), checkpoints],
            plugins=[AtomicCheckpointIO(), LightningEnvironment()],
            log_every_n_steps=plan.log_every,
            logger=False,
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=False,
        )
        with checkpoints.guard(trainer):
            trainer.fit(plan.module, datamodule=plan.data, ckpt_path=resumed, weights_only=True)
            field = _deliver(job, plan, output)
    field.report["seconds"] = time.perf_counter() - started
    return field


def _plan(job: Job) -> Plan:
    """Each kind of fit is imported only when it is wanted."""
    if job.recipe.method == "pde":
        from inr.recipes.pde import plan_pde

        return plan_pde(job)
    if isinstance(job.signal, Shape):
        from inr.recipes.shapes import plan_shape

        return plan_shape(job)
    if job.recipe.method == "solver":
        from inr.recipes.solving import plan_solver

        return plan_solver(job)
    from inr.recipes.gradient import plan_grid, plan_scattered

    return plan_grid(job) if isinstance(job.signal, Grid) else plan_scattered(job)


def _deliver(job: Job, plan: Plan, output: Path | None) -> Field:
    """The field as read back from its bytes. The output appears only if those keep the promise."""
    data = files.encode(plan.export(), output or "field.inrz")
    with contextlib.nullcontext() if output is None else atomic(output) as temporary:
        if temporary is not None:
            temporary.write_bytes(data)
        field = container.decode(data) if temporary is None else files.load(temporary)
        field.report = {**plan.measure(field), "bytes": len(data), "parameters": field.parameters}
        if job.recipe.method != "pde":
            field.report["ratio"] = raw_bytes(job.signal) / len(data)
        _check_promise(job.recipe, field.report)
    return field


def _check_promise(recipe: Recipe, report: dict[str, Any]) -> None:
    if recipe.psnr is not None and not report["psnr"] >= recipe.psnr:
        raise InrError(
            f"the fit reached {report['psnr']:.2f} dB, not {recipe.psnr:g}; lower psnr, or use a larger model"
        )
    for target, figure in (("max_error", "max_error"), ("bytes", "bytes"), ("params", "parameters")):
        if (most := getattr(recipe, target)) is not None and not report[figure] <= most:
            raise InrError(f"{target} is {most:g}, but the least that the fit reached is {report[figure]:g}; raise it")


def _device(recipe: Recipe) -> torch.device:
    if recipe.device == "auto":
        return torch.device("cuda" if recipe.method != "solver" and torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(recipe.device)
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InrError(f"the device {recipe.device} is not available here; use auto or cpu") from error
    return torch.device("cpu") if device.type == "cpu" else device


def _fingerprint(job: Job) -> str:
    digest = hashlib.sha256(job.recipe.model_dump_json().encode())
    for part in (*vars(job.signal).values(), None if job.mask is None else np.asarray(job.mask)):
        if isinstance(part, np.ndarray):
            for rows in row_runs(part.shape):
                digest.update(np.ascontiguousarray(part[rows]).data)
        elif not isinstance(part, str):  # A shape's name is how its path was spelt.
            digest.update(repr(part).encode())
    return digest.hexdigest()


@contextlib.contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Its notes and tips are about a Trainer that the user did not make."""
    loggers = {logger: logger.level for logger in map(logging.getLogger, ("pytorch_lightning", "lightning_fabric"))}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        try:
            for logger in loggers:
                logger.setLevel(logging.ERROR)
            yield
        finally:
            for logger, level in loggers.items():
                logger.setLevel(level)
