"""The keys under `model` and `train`."""

from __future__ import annotations

from pydantic import Field

from inr.recipes.schema.base import Count, Counts, Positive, Section


class ModelOptions(Section):
    """The model of a gradient recipe."""

    rank: Count | None = Field(None, description="Terms of the global layer; by default as many as the budget allows.")
    grid: Counts | None = Field(None, description="Spans, for all axes or for each; by default from the budget.")
    degree: int = Field(3, ge=1, le=5, description="Of the B-splines.")
    budget: Count = Field(100_000, description="The most parameters to spend if neither rank nor params is given.")
    residual: bool = Field(False, description="Add an MLP that is fed by the rank products.")
    hidden: Counts = Field((64, 64), description="Widths of the residual MLP.")


class TrainOptions(Section):
    """Gradient descent."""

    steps: Count = Field(2000, description="Steps of the optimiser.")
    batch: Count = Field(16384, description="Samples in a step.")
    lr: Positive = Field(1e-2, description="Adam's highest learning rate.")
    normalise: bool = Field(True, description="Keep each factor at unit RMS.")
    clip: Positive | None = Field(1.0, description="The largest norm of a factor's gradient; null for no clipping.")
