"""Patch levels on a grid, by block coordinate descent in closed form. Each visit to a patch lowers

    J = Σ over samples (u - value)² + λ · bits,      λ ∝ Δ²,

over that patch's integers, where Δ is the quantiser's step. Rate control moves Δ and λ until the target is met.
"""

from __future__ import annotations

from typing import Annotated

from pydantic import BeforeValidator, Field

from inr.methods.base import Fit, Job, Method
from inr.runtime.options import Options, split_list

_SHORT = 7 << 26
"""Samples times sweeps: a few seconds, which importing torch and Lightning would double."""

Spacings = Annotated[tuple[Annotated[int, Field(ge=0, le=16)], ...], BeforeValidator(split_list), Field(min_length=1)]


class SolverOptions(Options):
    """The closed-form solver for grids."""

    sweeps: int = Field(7, ge=1, le=1000, description="Sweeps over all patches; a few more may land the target.")
    patch: int = Field(16, ge=8, le=16, description="Coefficients along a patch's side.")
    coarse: Spacings = Field((0, 8), description="Coarse levels to try, as samples to a knot or 0 for none.")
    filter_steps: int = Field(
        0, ge=0, le=10**6, description="Steps to train a filter on the decoded samples; 0 for none."
    )
    lossless: bool = Field(True, description="Store the samples themselves where that is smaller.")


class Patches(Method):
    signals = "image", "volume"
    targets = "psnr", "max_error", "bytes", "params"
    family = "solver"

    solver: SolverOptions = SolverOptions()

    def unread(self, job: Job) -> dict[str, str]:
        if job.target.name in ("max_error", "params"):
            return {"solver.filter_steps": f"a post-filter does not help to meet {job.target.name}"}
        return {}

    def is_short(self, job: Job) -> bool:
        is_small = job.signal.samples.size * self.solver.sweeps < _SHORT
        return is_small and self.device in ("auto", "cpu") and not self.solver.filter_steps

    def prepare(self, job: Job) -> Fit:
        from inr.methods.patches.fit import prepare

        return prepare(self, job)
