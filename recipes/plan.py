"""What the runner needs to know of one kind of fit."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytorch_lightning as pl

from inr.datamodules.base import SignalDataModule
from inr.export import container, files
from inr.export.modules import own_field
from inr.export.networks import ModuleModel
from inr.field.field import Field
from inr.recipes.schema import Recipe


@dataclasses.dataclass(frozen=True)
class Job:
    signal: Any
    """A `Signal`, or a `Poisson` problem."""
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
    draft: Callable[[], Field] | None = None
    """A quicker `export`, for the size in mid-fit."""


def encode_fit(field: Field, output: Path | None) -> bytes:
    """The bytes of a fit's file. With no output that is a .inrz, if one can hold the model."""
    return files.encode(field, output or ("field.safetensors" if type(field.model) is ModuleModel else "field.inrz"))


def read_back(field: Field, data: bytes, written: Path | None) -> Field:
    """`field` as it is read from its bytes, `data`, or from the file that they were `written` to."""
    if type(field.model) is ModuleModel:
        return own_field(data, field.model.module)
    return container.decode(data) if written is None else files.load(written)
