"""A progress bar on standard error."""

from __future__ import annotations

from typing import Any

import pytorch_lightning as pl
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from inr.runtime.messages import printable
from inr.training.figures import Figures, is_log_point


class ProgressDisplay(pl.Callback):
    """Shows the steps and the latest figures, and clears itself at the end. It is silent unless on a terminal."""

    def __init__(self, title: str, figures: Figures) -> None:
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.fields[figures]}", markup=False),
        )
        self._figures = figures
        console = Console(stderr=True)
        silent = not (console.is_terminal or console.is_jupyter)
        self._bar = Progress(*columns, console=console, transient=True, redirect_stdout=False, disable=silent)
        self._task = self._bar.add_task(printable(title), figures="")

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if trainer.is_global_zero and not self._bar.disable:
            self._bar.start()

    def on_train_batch_end(self, trainer: pl.Trainer, module: pl.LightningModule, *_: Any) -> None:
        if self._bar.live.is_started and is_log_point(trainer):
            figures = "  ".join(f"{name} {float(value):.6g}" for name, value in self._figures.shown.items())
            self._bar.update(self._task, completed=100 * getattr(module, "progress", 0), figures=figures)

    def on_train_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self._bar.live.stop()

    def on_exception(self, trainer: pl.Trainer, module: pl.LightningModule, exception: BaseException) -> None:
        self._bar.live.stop()
