"""Patch levels on a grid, by block coordinate descent in closed form. Each visit to a patch lowers

    J = Σ over samples (u - value)² + λ · bits,      λ ∝ Δ²,

over that patch's integers, where Δ is the quantiser's step. Rate control moves Δ and λ until the target is met.
"""

from __future__ import annotations

from inr.methods.base import Fit, Job, Method
from inr.methods.patches.options import SolverOptions

_SHORT = 7 << 26
"""Samples times sweeps: a few seconds, which importing torch and Lightning would double."""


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
