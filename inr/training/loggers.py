"""When and how metrics are logged. A logger's failure never costs a fit."""

from __future__ import annotations

import abc
import contextlib
import csv
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.loggers import Logger, WandbLogger

from inr.runtime.files import atomic
from inr.runtime.messages import one_line

_WRITE_EVERY = 5.0
_SIZE_SHARE = 0.01
"""Of a fit's time, the most that goes on measuring its size, beyond the first time."""
_SIZE_POINTS = 10


def steps_done(trainer: pl.Trainer) -> int:
    """Unlike `global_step`, this also counts the steps of a module that has no optimiser. Call it within a step."""
    return trainer.fit_loop.total_batch_idx + 1


def is_last_step(trainer: pl.Trainer) -> bool:
    """Whether the step that has just ended is the last of a fit: of `max_steps`, or else of one epoch."""
    is_last = trainer.global_step >= trainer.max_steps if trainer.max_steps > 0 else trainer.is_last_batch
    return is_last or trainer.should_stop


def is_log_point(trainer: pl.Trainer) -> bool:
    """Whether the step that has just ended is one to log."""
    return steps_done(trainer) % trainer.log_every_n_steps == 0  # type: ignore[attr-defined]


def is_logging_step(trainer: pl.Trainer) -> bool:
    """Whether the Trainer will pass this step's metrics to its loggers. Call it before the optimiser's step."""
    every = trainer.log_every_n_steps  # type: ignore[attr-defined]
    return bool(every) and (trainer.global_step + 1) % every == 0


class Fuse:
    """`with fuse():` turns the first failure into a line on standard error. After it, `blown` is true."""

    def __init__(self, what: str) -> None:
        self.what, self.blown = what, False

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self.blown:
                print(f"inr: {self.what} failed, which does not affect the fit: {one_line(error)}", file=sys.stderr)
            self.blown = True


class StepLogger(Logger):
    """Numbers each row by the steps that are done, where Lightning counts from 0 and adds the epoch."""

    @abc.abstractmethod
    def record(self, metrics: Mapping[str, float], step: int) -> None: ...

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        # WandbLogger's own method is silent in all but the first of a SLURM job's tasks, which may each have a fit.
        self.record({name: float(value) for name, value in metrics.items() if name != "epoch"}, (step or 0) + 1)


class FusedWandbLogger(StepLogger, WandbLogger):
    """Logs to `run`, until that fails."""

    def __init__(self, run: Any) -> None:
        super().__init__(experiment=run)
        self.run, self.fuse = run, Fuse("tracking with W&B")
        with self.fuse():
            run.define_metric("*", step_metric="trainer/global_step")

    def record(self, metrics: Mapping[str, float], step: int) -> None:
        if not self.fuse.blown:
            with self.fuse():
                self.run.log({**metrics, "trainer/global_step": step})


class CurvesLogger(StepLogger):
    """One CSV file with a row for each logged step. It is replaced whole, every few seconds and by `write`."""

    name, version = "curves", 0

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path, self.rows = path, dict[int, dict[str, float]]()
        self._fuse, self._written_at = Fuse("writing the curves"), time.monotonic()

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        pass

    def record(self, metrics: Mapping[str, float], step: int) -> None:
        self.rows.setdefault(step, {}).update(metrics)
        if time.monotonic() - self._written_at > _WRITE_EVERY:
            self.write()

    def write(self) -> None:
        if not self.rows:
            return
        columns = dict.fromkeys(["step", *(name for row in self.rows.values() for name in row)])
        with self._fuse(), atomic(self.path) as temporary, open(temporary, "w", newline="", encoding="utf-8") as file:
            table = csv.DictWriter(file, columns)
            table.writeheader()
            table.writerows(row | {"step": step} for step, row in sorted(self.rows.items()))
        self._written_at = time.monotonic()


class SizeCurve(pl.Callback):
    """Logs `size()` as bytes at each tenth of the fit, as far as time allows."""

    def __init__(self, size: Callable[[], int], steps: int, loggers: Sequence[StepLogger]) -> None:
        self._size, self._loggers, self._apart = size, loggers, max(1, steps // _SIZE_POINTS)
        self._fuse, self._spent, self._cost, self._last = Fuse("measuring the size in mid-fit"), 0.0, 0.0, 0

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self._started, self._last = time.monotonic(), steps_done(trainer)

    def on_train_batch_end(self, trainer: pl.Trainer, module: pl.LightningModule, *_: Any) -> None:
        step, now = steps_done(trainer), time.monotonic()
        if not is_log_point(trainer) or step - self._last < self._apart or is_last_step(trainer):
            return
        affordable = self._spent + self._cost <= _SIZE_SHARE * (now - self._started)
        if affordable and not self._fuse.blown:
            with self._fuse(), torch.random.fork_rng(devices=[]):
                size = self._size()
                for logger in self._loggers:
                    logger.record({"bytes": size}, step)
            self._cost, self._last = time.monotonic() - now, step
            self._spent += self._cost
