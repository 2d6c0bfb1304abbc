"""When and how metrics are logged."""

from __future__ import annotations

from collections.abc import Mapping

import pytorch_lightning as pl
import torch


def log_metrics(module: pl.LightningModule, metrics: Mapping[str, float]) -> None:
    """In float64, which keeps a count of bytes exact, and on the host, where a progress bar reads them at each step."""
    tensors = {name: torch.tensor(float(value), dtype=torch.float64, device="cpu") for name, value in metrics.items()}
    module.log_dict(tensors, prog_bar=True, batch_size=1)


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
