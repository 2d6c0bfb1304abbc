"""The keys under `solver`."""

from __future__ import annotations

from typing import Annotated

from pydantic import BeforeValidator, Field

from inr.recipes.schema.base import Section, split_list

Spacings = Annotated[tuple[Annotated[int, Field(ge=0, le=16)], ...], BeforeValidator(split_list), Field(min_length=1)]


class SolverOptions(Section):
    """The closed-form solver for grids."""

    sweeps: int = Field(7, ge=1, le=1000, description="Sweeps over all patches; a few more may land the target.")
    patch: int = Field(16, ge=8, le=16, description="Coefficients along a patch's side.")
    coarse: Spacings = Field((0, 8), description="Coarse levels to try, as samples to a knot or 0 for none.")
    filter_steps: int = Field(
        0, ge=0, le=10**6, description="Steps to train a filter on the decoded samples; 0 for none."
    )
    lossless: bool = Field(True, description="Store the samples themselves where that is smaller.")
