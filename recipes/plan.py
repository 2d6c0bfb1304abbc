"""What the runner needs to know of one kind of fit."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import pytorch_lightning as pl

from inr.datamodules.base import SignalDataModule
from inr.field.field import Field
from inr.formats.signals import Signal
from inr.recipes.schema import Recipe


@dataclasses.dataclass(frozen=True)
class Job:
    signal: Signal
    recipe: Recipe
    mask: Any = None
    full_precision: bool = False
    """Whether the result goes to safetensors, so that a trained model need not be quantised."""


@dataclasses.dataclass(frozen=True)
class Plan:
    module: pl.LightningModule
    data: SignalDataModule
    """Its `steps` is the most that the Trainer takes."""
    export: Callable[[], Field]
    """Called after training."""
    measure: Callable[[Field], dict[str, float]]
    """Called on the field as it is read back from the written bytes."""
    callbacks: list[pl.Callback] = dataclasses.field(default_factory=list)
    log_every: int = 50
