"""The keys under `tracking`."""

from __future__ import annotations

import os
from typing import Annotated

from pydantic import BeforeValidator, Field

from inr.recipes.schema.base import Section

_Path = Annotated[str, BeforeValidator(lambda value: os.fspath(value) if isinstance(value, os.PathLike) else value)]


class TrackingOptions(Section):
    """Where the curves go. All but `csv` take effect only with `wandb`."""

    csv: _Path | None = Field(None, description="Write the curves to this .csv file, or into this folder.")
    project: str | None = Field(None, description="The W&B project; by default WANDB_PROJECT, or inr.")
    entity: str | None = Field(None, description="The W&B user or team.")
    group: str | None = Field(None, description="The W&B group of the run.")
    name: str | None = Field(None, description="The run's name, in which {output} stands for the output's file name.")
    offline: bool = Field(False, description="Keep the run on this machine, for `wandb sync`. Needs no login.")
    dir: _Path | None = Field(None, description="Where W&B makes its folder; by default WANDB_DIR, or here.")
    media: bool = Field(True, description="Send W&B pictures and the fitted file; if false, only numbers.")
