"""The keys under `pde`."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from inr.recipes.schema.base import Positive, Section


class PdeOptions(Section):
    """-Δu = f on a box."""

    problem: Literal["smooth", "front", "rank-one", "products"] | None = Field(
        None, description="With no input: smooth (the default up to 3 dimensions), front, rank-one or products."
    )
    dims: int = Field(2, ge=1, le=64, description="Of that problem.")
    boundary: Literal["mask", "penalty"] = Field("mask", description="Boundary values hold by a mask or a penalty.")
    penalty: Positive | None = Field(None, le=1e10, description="Its weight: 1e7 if solved in closed form, else 1e3.")
    tolerance: Positive = Field(1e-7, description="Stop adding terms at this relative change of the gradient.")
