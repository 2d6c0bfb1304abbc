"""Lapped patches on a grid, by block coordinate descent in closed form. Each visit to a patch lowers

    J = Σ over samples (u - value)² + λ · bits,      λ ∝ Δ²,

over that patch's integers, where Δ is the quantiser's step. Rate control moves Δ and λ until the target is met.
A grid of many axes gets global terms in place of patches (`TuckerFit`).
"""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from inr.methods.base import Job, Method
from inr.runtime.options import Options, split_list

_SHORT = 7 << 28
"""Samples times sweeps: about ten seconds, to which importing torch and Lightning would add a half."""

Spacings = Annotated[tuple[Annotated[int, Field(ge=0, le=16)], ...], BeforeValidator(split_list), Field(min_length=1)]
Overlaps = Annotated[tuple[Annotated[int, Field(ge=0, le=8)], ...], BeforeValidator(split_list), Field(min_length=1)]


class SolverOptions(Options):
    """The closed-form solver for grids."""

    sweeps: int = Field(5, ge=1, le=1000, description="Sweeps over all patches; a few more may be needed to converge.")
    terms: Literal["auto", "local", "global"] = Field(
        "auto", description="Patches up to three axes, global terms from five, the smaller on four; or always one kind."
    )
    patch: int = Field(16, ge=8, le=16, description="Coefficients along a patch's side.")
    overlap: Overlaps = Field((4,), description="Overlaps to try, as samples that a patch reaches into each neighbour.")
    wide_overlap: int = Field(0, ge=0, le=8, description="Below about 38 dB, the first overlap is at least this.")
    coarse: Spacings = Field((0, 8), description="Coarse levels to try, as samples to a knot or 0 for none.")
    bilateral: bool = Field(True, description="Fit a bilateral filter to the decoded samples, where it saves bytes.")
    lambda_scale: float = Field(1.0, ge=0.1, le=10, description="Multiplies λ, which is 0.115 squared steps a bit.")
    annealing: float = Field(0.0, ge=0, le=4, description="Octaves from the first sweep's step down to the last one's.")
    relaxation: float = Field(
        1.8, ge=0, lt=2, description="How fast the model is freed at clipped and missing samples; 0 for never."
    )
    lossless: bool = Field(True, description="Store the samples themselves where that is smaller.")


class QualityOptions(Options):
    """What a grid gets when there is no target."""

    noise: float = Field(1.0, ge=0, le=100, description="With no target, a measurement's error bound over its noise.")
    least_psnr: float = Field(50.0, gt=0, le=120, description="With no target, the least dB of a measured channel.")
    picture_psnr: float = Field(40.0, gt=0, le=120, description="With no target, the dB of a picture for the eye.")


class Patches(Method):
    targets = "psnr", "max_error", "relative_error", "bytes", "params"

    solver: SolverOptions = SolverOptions()
    quality: QualityOptions = QualityOptions()

    def unread(self, job: Job) -> dict[str, str]:
        keys = self.keys_of("quality", f"{job.target.name} replaces the default quality") if job.target.name else {}
        if self.solver.terms == "global" or (job.signal is not None and len(job.signal.info.shape) > 4):
            read = ["lossless"] if self.solver.terms == "local" else ["lossless", "terms"]
            keys |= self.keys_of("solver", "this grid gets global terms, and no patches", but=read)
        return keys

    def is_short(self, job: Job) -> bool:
        return job.signal.samples.size * self.solver.sweeps < _SHORT
