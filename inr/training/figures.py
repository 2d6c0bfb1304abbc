"""What a module logs, passed straight to the Trainer's loggers."""

from __future__ import annotations

from typing import Any

import pytorch_lightning as pl


class Figures(pl.Callback):
    """Stands in for `module.log`, whose reductions over epochs cost a tenth of a photograph's whole fit.

    At each logging step the loggers get the last value of each figure that was logged since the one before.
    """

    def __init__(self, module: pl.LightningModule) -> None:
        self.shown: dict[str, Any] = {}
        """The latest of the figures that are meant for the progress bar."""
        self.names: set[str] = set()
        self._pending: dict[str, Any] = {}
        module.log = self._log  # type: ignore[method-assign,assignment]

    def _log(self, name: str, value: Any, prog_bar: bool = False, **_: Any) -> None:
        self._pending[name] = value = value.detach() if hasattr(value, "detach") else value
        self.names.add(name)
        if prog_bar:
            self.shown[name] = value

    def on_train_batch_end(self, trainer: pl.Trainer, module: pl.LightningModule, *_: Any) -> None:
        if trainer.loggers and self._pending and is_log_point(trainer):
            figures, self._pending = {name: float(value) for name, value in self._pending.items()}, {}
            for logger in trainer.loggers:
                logger.log_metrics(figures, steps_done(trainer))


def steps_done(trainer: pl.Trainer) -> int:
    """Unlike `global_step`, this also counts the steps of a module that has no optimiser."""
    return trainer.fit_loop.epoch_loop.batch_progress.total.ready


def is_log_point(trainer: pl.Trainer) -> bool:
    """Whether the step that has just ended is one to log."""
    return steps_done(trainer) % trainer.log_every_n_steps == 0  # type: ignore[attr-defined]
