"""The keys that several methods share: those under `model`, `train` and `shape`."""

from __future__ import annotations

from typing import Annotated, Any, Literal

import yaml
from pydantic import AfterValidator, BeforeValidator, Field

from inr.codec.architectures import KINDS
from inr.methods.base import Job, Method
from inr.runtime.options import Count, Counts, Options, Positive, parse_yaml


def _known(kind: str) -> str:
    if kind not in KINDS and "." not in kind and ":" not in kind:
        raise ValueError(f"give one of {', '.join(KINDS)}, or an import path such as package.module:Class")
    return kind


def _mapping(value: Any) -> Any:
    """Lets the command line say "{width: 64}"."""
    try:
        return parse_yaml(value) if isinstance(value, str) else value
    except yaml.YAMLError as error:
        raise ValueError("write it as in {width: 64, depth: 3}") from error


class ModelOptions(Options):
    """The model of a gradient or PDE recipe."""

    kind: Annotated[str, AfterValidator(_known)] = Field(
        "separable", description=f"{', '.join(KINDS)}, or your own: package.module:Class or file.py:Class."
    )
    args: Annotated[dict[str, Any], BeforeValidator(_mapping)] = Field({}, description="Keywords for your own model.")
    rank: Count | None = Field(None, description="Terms, or a network's width; by default from the budget.")
    grid: Counts | None = Field(None, description="Spans, for all axes or for each; by default from the budget.")
    degree: int = Field(3, ge=1, le=5, description="Of the B-splines.")
    layers: int | None = Field(None, ge=1, le=32, description="Of a KAN (2), residual KAN (1), SIREN (4), fourier (3).")
    budget: Count = Field(100_000, description="The most parameters to spend if neither rank nor params is given.")
    residual: bool = Field(False, description="Add a residual path, fed by the rank products, to the separable layer.")
    path: Literal["mlp", "kan"] = Field("mlp", description="The residual path: mlp or kan.")
    hidden: Counts = Field((64, 64), description="Widths of the residual path.")

    @property
    def is_imported(self) -> bool:
        return self.kind not in KINDS

    @property
    def is_bare_layer(self) -> bool:
        return self.kind == "separable" and not self.residual


class TrainOptions(Options):
    """Gradient descent."""

    steps: Count = Field(2000, description="Steps of the optimiser.")
    batch: Count = Field(16384, description="Samples in a step.")
    lr: Positive | None = Field(None, description="The highest learning rate; by default the one that suits the model.")
    optimiser: Literal["auto", "adam"] = Field("auto", description="auto for what suits the model and signal, or adam.")
    normalise: bool = Field(True, description="Keep each factor at unit RMS.")
    clip: Positive | None = Field(1.0, description="The largest norm of a factor's gradient; null for no clipping.")


class ShapeOptions(Options):
    """Signed distances."""

    labels: Count | None = Field(None, description="Points whose exact distance is computed; by default what suits.")
    thickness: Positive | None = Field(None, description="Of the shell that an open surface becomes, in its units.")
    colour: bool = Field(True, description="Keep the colours of a mesh or a cloud, as a second field in the file.")
    room: bool = Field(False, description="Faces that look inward bound air, as the walls of a room do.")


class ModelMethod(Method):
    """A method whose model and steps the recipe chooses."""

    model: ModelOptions = ModelOptions()
    train: TrainOptions = TrainOptions()

    def unread(self, job: Job) -> dict[str, str]:
        if job.model is not None:
            return self.keys_of("model", "model= is a module of your own")
        model, kind = self.model, self.model.kind
        own = ["args"] if model.is_imported else KINDS[kind].keys.split()
        keys = self.keys_of("model", f"model.kind is {kind}", but=["kind", "budget", *own])
        if model.is_bare_layer:
            keys |= dict.fromkeys(["model.path", "model.hidden", "model.layers"], "model.residual is false")
        elif kind == "separable" and model.path == "mlp":
            keys["model.layers"] = "model.path is mlp, whose layers are model.hidden"
        elif kind != "separable" and not model.is_imported:
            keys |= dict.fromkeys(["train.normalise", "train.clip"], f"a {kind} model has no factors")
        return keys
