"""Runs one fit: plan, train, export, read back, measure, keep the promise, write."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.loggers import Logger
from pytorch_lightning.trainer import trainer as trainer_module
from pytorch_lightning.trainer.connectors import callback_connector

from inr.errors import InrError
from inr.field.field import Field
from inr.formats.grid import Grid
from inr.formats.shape import Shape
from inr.formats.signals import raw_bytes
from inr.kernels.crowding import sharing_cores
from inr.measures.grids import row_runs
from inr.recipes.devices import Cluster, Place, Team, first_place, process_group
from inr.recipes.plan import Job, Plan, encode_fit, read_back
from inr.recipes.schema import Recipe
from inr.recipes.tracking import tracked
from inr.runtime.files import atomic
from inr.runtime.surroundings import quiet_lightning
from inr.training.checkpoints import AtomicCheckpointIO, Checkpoints
from inr.training.divergence import DIVERGED, Divergence
from inr.training.figures import Figures, steps_done
from inr.training.progress import ProgressDisplay

_ONE_AT_A_TIME = threading.RLock()
"""A fit borrows torch's generator and the warning filters, which all threads share. It uses every core anyway."""
_NOT_OF_THE_RESULT = {"description", "wandb", "tracking"}


def run(job: Job, output: Path | None, title: str | None, resume: bool, started: float) -> Field:
    """`title` labels the progress bar, if there is to be one. The report's time counts from `started`."""
    team = Team(first_place(job.recipe))
    checkpoints = _checkpoints(job, None if output is None else output.with_name(f"{output.name}.ckpt"))
    saved = checkpoints.saved() if resume else {}
    resumed = bool(saved)
    if team.place.rank:  # The first machine writes, tracks and shows.
        job = dataclasses.replace(job, recipe=job.recipe.model_copy(update=_untracked()))
        output = title = None
    with _ONE_AT_A_TIME, tracked(job, output, saved) as tracking, _seeded(job), contextlib.ExitStack() as interruptible:
        del saved
        with team.started(job, checkpoints.path, resumed):
            plan, divergence = _plan(job), Divergence()
            figures = Figures(plan.module)
            callbacks = [divergence, figures, *tracking.callbacks(plan, figures)]
            callbacks += [ProgressDisplay(title, figures)] if title else []
            trainer = _trainer(plan, team.place, [*callbacks, checkpoints], tracking.loggers)
            team.wait_until_ready()
            with process_group(team.place):
                interruptible.enter_context(checkpoints.guard(trainer))
                _train(trainer, plan, checkpoints.path if resumed else None)
        if output is None:
            checkpoints.path = None
        # The solver's export frees its state, to make room.
        with checkpoints.exporting(keeps_state=job.recipe.method != "solver"):
            divergence.check(plan.module)
            field, data = _deliver(job, plan, output)
        interruptible.close()
        field.report["seconds"] = time.perf_counter() - started
        tracking.finish(plan, field, data, steps_done(trainer))
    return field


def assist(job: Job, place: Place, checkpoint: Path | None, resume: bool, ready: Callable[[], object]) -> None:
    """A further process's share of `run`. It calls `ready` before it waits for the others."""
    with _seeded(job):
        plan, checkpoints = _plan(job), _checkpoints(job, checkpoint)
        trainer = _trainer(plan, place, [Divergence(), Figures(plan.module), checkpoints], [])
        ready()
        with process_group(place), checkpoints.guard(trainer):
            _train(trainer, plan, checkpoint if resume else None)


def _untracked() -> dict[str, Any]:
    return {name: Recipe.model_fields[name].default for name in _NOT_OF_THE_RESULT}


@contextlib.contextmanager
def _seeded(job: Job) -> Iterator[None]:
    with quiet_lightning(), torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.enable_grad():
        torch.default_generator.manual_seed(job.recipe.seed)
        # Models and samples are made on the host and then moved, whatever the caller's default device is.
        host = contextlib.nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu")
        with host, sharing_cores():
            yield


# Looking through every installed package for callbacks takes time, and any that were found could change the result.
@mock.patch.object(callback_connector, "_load_external_callbacks", lambda _: [], create=True)
def _trainer(plan: Plan, place: Place, callbacks: Sequence[pl.Callback], loggers: list[Logger]) -> pl.Trainer:
    if next(plan.module.parameters(), None) is None:  # A closed-form fit gives Lightning nothing to move.
        place = dataclasses.replace(place, device=torch.device("cpu"))
    return pl.Trainer(
        **place.trainer_arguments(),
        max_epochs=1,
        callbacks=[*plan.callbacks, *callbacks],
        plugins=[AtomicCheckpointIO(), Cluster(place)],
        log_every_n_steps=min(plan.log_every, max(1, plan.data.steps // 10)),
        logger=loggers or False,
        enable_autolog_hparams=False,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
    )


def _train(trainer: pl.Trainer, plan: Plan, checkpoint: Path | None) -> None:
    # To guard CUDA's generators from a validation that we do not have, Lightning would start CUDA in every fit.
    with mock.patch.object(trainer_module, "isolate_rng", contextlib.nullcontext, create=True):
        try:
            trainer.fit(plan.module, datamodule=plan.data, ckpt_path=checkpoint, weights_only=True)
        except torch.OutOfMemoryError as error:
            raise InrError(
                "the device has too little free memory for this fit; free some, or use the device cpu"
            ) from error


def _plan(job: Job) -> Plan:
    """Each kind of fit is imported only when it is wanted."""
    if job.recipe.method == "pde":
        from inr.methods.poisson.fit import plan_pde

        return plan_pde(job)
    if isinstance(job.signal, Shape):
        from inr.methods.sdf.fit import plan_shape

        return plan_shape(job)
    if job.recipe.method == "solver":
        from inr.methods.patches.fit import plan_solver

        return plan_solver(job)
    if isinstance(job.signal, Grid):
        from inr.methods.regression.fit import plan_grid

        return plan_grid(job)
    from inr.methods.scattered.fit import plan_scattered

    return plan_scattered(job)


def _deliver(job: Job, plan: Plan, output: Path | None) -> tuple[Field, bytes]:
    """The file's bytes, and the field as read back from them. The output appears only if they keep the promise."""
    exported = plan.export()
    data = encode_fit(exported, output)
    with contextlib.nullcontext() if output is None else atomic(output) as temporary:
        if temporary is not None:
            temporary.write_bytes(data)
        field = read_back(exported, data, temporary)
        field.report = {**plan.measure(field), "bytes": len(data), "parameters": field.parameters}
        if job.recipe.method != "pde":
            field.report["ratio"] = raw_bytes(job.signal) / len(data)
        _check_promise(job.recipe, field.report)
    return field, data


def _check_promise(recipe: Recipe, report: dict[str, Any]) -> None:
    if any(math.isnan(report.get(figure, 0)) for figure in ("psnr", "box_error", "weak_residual")):
        raise InrError(DIVERGED)
    if recipe.psnr is not None and not report["psnr"] >= recipe.psnr:
        raise InrError(
            f"the fit reached {report['psnr']:.2f} dB, not {recipe.psnr:g}; lower psnr, or use a larger model"
        )
    for target, figure in (("max_error", "max_error"), ("bytes", "bytes"), ("params", "parameters")):
        if (most := getattr(recipe, target)) is not None and not report[figure] <= most:
            raise InrError(f"{target} is {most:g}, but the least that the fit reached is {report[figure]:g}; raise it")


def _checkpoints(job: Job, path: Path | None) -> Checkpoints:
    @functools.cache
    def fingerprint() -> str:
        digest = hashlib.sha256(job.recipe.model_dump_json(exclude=_NOT_OF_THE_RESULT).encode())
        fields = dataclasses.fields(job.signal) if dataclasses.is_dataclass(job.signal) else ()
        parts = [getattr(job.signal, field.name) for field in fields]
        if hasattr(job.signal, "fingerprint"):
            parts = [job.signal.fingerprint()]
        for part in (*parts, None if job.mask is None else np.asarray(job.mask)):
            if isinstance(part, np.ndarray):
                for rows in row_runs(part.shape):
                    digest.update(np.ascontiguousarray(part[rows]).data)
            elif not isinstance(part, str):  # A shape's name is how its path was spelt.
                digest.update(repr(part).encode())
        return digest.hexdigest()

    return Checkpoints(path, fingerprint)
