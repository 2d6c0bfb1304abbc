"""The global layer on values at arbitrary points, by penalised least squares:

    J = Σ over samples (u(x) - value)² + weight · ‖u‖²,

where the norm is that of the Gaussian process that makes the samples most likely. Held-out samples choose the weight.
"""

from __future__ import annotations

from inr.methods.base import Fit, Job
from inr.methods.options import ModelMethod


class Scattered(ModelMethod):
    signals = ("scattered",)
    targets = "psnr", "bytes", "params"
    family = "gradient"

    def unread(self, job: Job) -> dict[str, str]:
        return super().unread(job) | self.train_keys_but("steps", "optimiser")

    def replacement(self, job: Job) -> str | None:
        is_least_squares = self.model.is_bare_layer and job.model is None and job.loss is None
        return None if is_least_squares and self.train.optimiser == "auto" and self.processes == 1 else "regression"

    def prepare(self, job: Job) -> Fit:
        from inr.methods.scattered.fit import prepare

        return prepare(self, job)
