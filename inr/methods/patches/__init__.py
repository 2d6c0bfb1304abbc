"""Lapped patches on a grid, by block coordinate descent in closed form. Each visit to a patch lowers

    J = Σ over samples (u - value)² + λ · bits,      λ ∝ Δ²,

over that patch's integers, where Δ is the quantiser's step. Rate control moves Δ and λ until the target is met.
"""

from __future__ import annotations

from pydantic import Field

from inr.methods.base import Job, Method
from inr.methods.patches.options import SolverOptions
from inr.runtime.options import Options

_SHORT = 7 << 28
"""Samples times sweeps: about ten seconds, to which importing torch and Lightning would add a half."""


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
        if (name := job.target.name) is None:
            return {}
        return {f"quality.{key}": f"{name} replaces the default quality" for key in QualityOptions.model_fields}

    def is_short(self, job: Job) -> bool:
        return job.signal.samples.size * self.solver.sweeps < _SHORT
