"""The keys under `model` and `train`."""

from __future__ import annotations

from typing import Annotated, Any, Literal

import yaml
from pydantic import AfterValidator, BeforeValidator, Field

from inr.recipes.schema.base import Count, Counts, Positive, Section

KINDS = ("separable", "dense", "kan", "siren", "hashgrid")


def _known(kind: str) -> str:
    if kind not in KINDS and "." not in kind and ":" not in kind:
        raise ValueError(f"give one of {', '.join(KINDS)}, or an import path such as package.module:Class")
    return kind


def _mapping(value: Any) -> Any:
    """Lets the command line say "{width: 64}"."""
    try:
        return yaml.safe_load(value) if isinstance(value, str) else value
    except yaml.YAMLError as error:
        raise ValueError("write it as in {width: 64, depth: 3}") from error


class ModelOptions(Section):
    """The model of a gradient or PDE recipe."""

    kind: Annotated[str, AfterValidator(_known)] = Field(
        "separable", description=f"{', '.join(KINDS)}, or your own: package.module:Class or file.py:Class."
    )
    args: Annotated[dict[str, Any], BeforeValidator(_mapping)] = Field({}, description="Keywords for your own model.")
    rank: Count | None = Field(None, description="Terms, or a KAN's or SIREN's width; by default from the budget.")
    grid: Counts | None = Field(None, description="Spans, for all axes or for each; by default from the budget.")
    degree: int = Field(3, ge=1, le=5, description="Of the B-splines.")
    layers: int | None = Field(None, ge=1, le=32, description="Of a KAN (2), a residual KAN (1) or a SIREN (4).")
    budget: Count = Field(100_000, description="The most parameters to spend if neither rank nor params is given.")
    residual: bool = Field(False, description="Add a residual path, fed by the rank products, to the separable layer.")
    path: Literal["mlp", "kan"] = Field("mlp", description="The residual path: mlp or kan.")
    hidden: Counts = Field((64, 64), description="Widths of the residual path.")

    @property
    def is_imported(self) -> bool:
        return self.kind not in KINDS


class TrainOptions(Section):
    """Gradient descent."""

    steps: Count = Field(2000, description="Steps of the optimiser.")
    batch: Count = Field(16384, description="Samples in a step.")
    lr: Positive | None = Field(None, description="The highest learning rate; by default the one that suits the model.")
    optimiser: Literal["auto", "adam"] = Field("auto", description="auto for what suits the model and signal, or adam.")
    normalise: bool = Field(True, description="Keep each factor at unit RMS.")
    clip: Positive | None = Field(1.0, description="The largest norm of a factor's gradient; null for no clipping.")
