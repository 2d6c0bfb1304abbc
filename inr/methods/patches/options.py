"""The patch solver's recipe keys."""

from __future__ import annotations

from typing import Annotated

from pydantic import BeforeValidator, Field

from inr.runtime.options import Options, split_list

Spacings = Annotated[tuple[Annotated[int, Field(ge=0, le=16)], ...], BeforeValidator(split_list), Field(min_length=1)]
Overlaps = Annotated[tuple[Annotated[int, Field(ge=0, le=8)], ...], BeforeValidator(split_list), Field(min_length=1)]


class SolverOptions(Options):
    """The closed-form solver for grids."""

    sweeps: int = Field(5, ge=1, le=1000, description="Sweeps over all patches; a few more may be needed to converge.")
    patch: int = Field(16, ge=8, le=16, description="Coefficients along a patch's side.")
    overlap: Overlaps = Field((4,), description="Overlaps to try, as samples that a patch reaches into each neighbour.")
    wide_overlap: int = Field(0, ge=0, le=8, description="Below about 38 dB, the first overlap is at least this.")
    coarse: Spacings = Field((0, 8), description="Coarse levels to try, as samples to a knot or 0 for none.")
    bilateral: bool = Field(True, description="Fit a bilateral filter to the decoded samples, where it saves bytes.")
    lambda_scale: float = Field(
        1.0, ge=0.1, le=10, description="Multiplies the rate-distortion multiplier, which is 0.115 squared steps a bit."
    )
    annealing: float = Field(
        0.0, ge=0, le=4, description="Octaves by which the first sweep's step is coarser than the last one's."
    )
    relaxation: float = Field(
        1.8, ge=0, lt=2, description="How fast the model is freed at clipped and missing samples; 0 for never."
    )
    lossless: bool = Field(True, description="Store the samples themselves where that is smaller.")
