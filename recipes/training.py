"""Runs one fit under a Lightning Trainer, with its checkpoints, tracking and devices."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import os
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch

from inr.errors import InrError
from inr.kernels.crowding import sharing_cores
from inr.methods.base import Fit, Target
from inr.models.record import Record
from inr.recipes.runner import Run, deliver, prepare
from inr.recipes.tracking import Tracking, tracked
from inr.runtime.devices import named_device, usable_gpu
from inr.runtime.messages import Show, progress_bar
from inr.runtime.surroundings import is_first_process, is_forked, quiet_lightning
from inr.signals.boxes import row_slabs
from inr.training.checkpoints import AtomicCheckpointIO, Checkpoints
from inr.training.distributed import SameFit, trainer_arguments, workers
from inr.training.divergence import Divergence
from inr.training.loggers import is_log_point, steps_done
from inr.training.modules import SolverModule
from inr.training.solver import Solver

_NOT_OF_THE_RESULT = {"description", "share_cores", "wandb", "tracking"}
_UNLIMITED = 1 << 30


def train(run: Run) -> Record:
    method, processes = run.method, run.method.processes
    if method.device != "auto":
        device = named_device(method.device)
    else:  # A solver runs on the CPU, and a PDE's steps wait for the host at each iteration.
        device = (method.is_gradient and usable_gpu()) or torch.device("cpu")
    arguments = trainer_arguments(device, method.devices, method.nodes)
    fingerprint = functools.cache(functools.partial(_fingerprint, run))
    checkpoints = Checkpoints(run.checkpoint, fingerprint, run.force)
    saved = checkpoints.saved() if run.resume else {}
    resumed = checkpoints.path if saved else None
    if not is_first_process(processes):  # The first one writes, tracks, shows and checks the target.
        untracked = run.recipe.model_copy(update={"wandb": False, "tracking": type(run.recipe.tracking)()})
        run = dataclasses.replace(run, recipe=untracked, output=None, checkpoint=None, title=None)
    with _lock(os.getpid()), tracked(run, saved) as tracking, _isolated(run), contextlib.ExitStack() as interruptible:
        is_of_module = bool(saved.get("optimizer_states"))
        del saved

        def prelude(solver: Solver) -> None:
            """It has a Trainer of its own. A fit that was interrupted after it takes its steps again, unwatched."""
            nonlocal resumed
            with progress_bar(run.title) as show:
                steps = Fit(Record, dict, solver, log_every=1)  # type: ignore[arg-type]
                callbacks = [*tracking.callbacks(steps), _Progress(show), checkpoints]
                trainer = _trainer(steps, trainer_arguments(torch.device("cpu")), callbacks, tracking)
                with checkpoints.guard(trainer):
                    trainer.fit(SolverModule(solver), range(_UNLIMITED), ckpt_path=resumed, weights_only=True)
            resumed = None

        fit, divergence = prepare(method, run.job, None if is_of_module or processes > 1 else prelude), Divergence()
        module: Any = fit.module
        if fit.solver:  # It gives Lightning nothing to move.
            module, arguments = SolverModule(fit.solver), trainer_arguments(torch.device("cpu"))
        with progress_bar(run.title) as show, workers(processes):
            callbacks = [*fit.callbacks, *run.callbacks, divergence, *tracking.callbacks(fit), _Progress(show)]
            trainer = _trainer(fit, arguments, [SameFit(fingerprint), *callbacks, checkpoints], tracking)
            interruptible.enter_context(checkpoints.guard(trainer))
            data = fit.datamodule or range(fit.steps or _UNLIMITED)
            try:
                trainer.fit(module, data, ckpt_path=resumed, weights_only=True)
            except torch.OutOfMemoryError as error:
                raise InrError("the device has too little free memory; free some, or use the device cpu") from error
        with checkpoints.exporting(fit.export_keeps_state and processes == 1):
            divergence.check(module)
            unchecked = dataclasses.replace(run, job=dataclasses.replace(run.job, target=Target()))
            field, written = deliver(run if trainer.is_global_zero else unchecked, fit)
        interruptible.close()
        tracking.finish(fit, field, written, steps_done(trainer))
    return field


def _trainer(fit: Fit, arguments: dict[str, Any], callbacks: list[pl.Callback], tracking: Tracking) -> pl.Trainer:
    # A caller's datamodule may have fewer batches than the fit has steps.
    length: dict[str, Any] = {"max_epochs": 1} if fit.solver else {"max_epochs": -1, "max_steps": fit.steps}
    arguments["plugins"].append(AtomicCheckpointIO())
    trainer = pl.Trainer(
        **arguments,
        **length,
        log_every_n_steps=min(fit.log_every, max(1, (fit.steps or _UNLIMITED) // 10)),
        limit_val_batches=0,
        logger=tracking.loggers or False,
        enable_autolog_hparams=False,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
    )
    trainer.callbacks = callbacks  # type: ignore[attr-defined]  # Without any that an installed package would add.
    return trainer


class _Progress(pl.Callback):
    def __init__(self, show: Show | None) -> None:
        self._show = show

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, *_: Any) -> None:
        if self._show and is_log_point(trainer):
            self._show(module.progress, trainer.progress_bar_metrics)


@functools.cache
def _lock(process: int) -> threading.RLock:
    """These fits take turns: each borrows torch's generator and the warning filters, which all threads share."""
    return threading.RLock()


@contextlib.contextmanager
def _isolated(run: Run) -> Iterator[None]:
    """Seeds torch, whatever modes the caller has set, and leaves it as it was."""
    with contextlib.ExitStack() as stack:
        for mode in quiet_lightning(), torch.random.fork_rng(devices=[]), torch.inference_mode(False):
            stack.enter_context(mode)
        stack.enter_context(torch.enable_grad())
        torch.default_generator.manual_seed(run.job.seed)
        if torch.get_default_device().type != "cpu":  # Models and samples are made on the host, and then moved.
            stack.enter_context(torch.device("cpu"))
        if run.job.model is not None and (parameter := next(run.job.model.parameters(), None)) is not None:
            stack.callback(run.job.model.to, parameter.device)
            stack.callback(run.job.model.train, run.job.model.training)
            run.job.model.cpu().train()
        if is_forked():  # It has inherited OpenMP's team without the threads, and would wait for them for ever.
            torch.set_num_threads(1)
        if run.recipe.share_cores:
            stack.enter_context(sharing_cores())
        yield


def _fingerprint(run: Run) -> str:
    """Tells one input and recipe from another. A caller's own code counts by its name, and a model by its shapes."""
    job = run.job
    digest = hashlib.sha256(run.recipe.model_dump_json(exclude=_NOT_OF_THE_RESULT).encode())
    if hasattr(job.signal, "fingerprint"):
        parts = [job.signal.fingerprint()]
    elif dataclasses.is_dataclass(job.signal):
        parts = [getattr(job.signal, field.name) for field in dataclasses.fields(job.signal)]
    else:
        parts = [[type(job.signal).__qualname__]]
    if job.model is not None:
        parts.append([(name, each.shape) for name, each in job.model.named_parameters()])
    parts.append([getattr(job.loss, "__qualname__", type(job.loss).__qualname__)])
    for part in (*parts, None if job.mask is None else np.asarray(job.mask)):
        if isinstance(part, np.ndarray):
            for rows in row_slabs(part.shape):
                digest.update(np.ascontiguousarray(part[rows]).data)
        elif not isinstance(part, str):  # A shape's name is how its path was spelt.
            digest.update(repr(part).encode())
    return digest.hexdigest()
