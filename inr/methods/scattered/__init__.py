"""The global layer on values at arbitrary points, by penalised least squares:

    J = Σ over samples (u(x) - value)² + weight · ‖u‖²,

where the norm is that of the Gaussian process that makes the samples most likely. Held-out samples choose the weight.
"""

from __future__ import annotations

from pydantic import Field

from inr.methods.base import Job
from inr.methods.options import ModelMethod
from inr.runtime.options import Count, Options, Positive


class ScatteredOptions(Options):
    """Penalised least squares on scattered samples."""

    most_terms: Count = Field(128, description="The highest rank, unless model.rank is given.")
    prior_samples: int = Field(400, ge=40, le=4000, description="Samples from which the Gaussian process is learnt.")
    decay: float = Field(5.0, gt=1, description="Each step of the search divides the penalty's weight by this.")
    patience: Count = Field(2, description="Steps with no gain on the held-out samples that end the search.")
    term_penalty: Positive = Field(0.05, le=1, description="The penalty's share on each term alone, so none cancel.")


class Scattered(ModelMethod):
    targets = "psnr", "bytes", "params"

    scattered: ScatteredOptions = ScatteredOptions()

    def unread(self, job: Job) -> dict[str, str]:
        return super().unread(job) | self.keys_of("train", but=["steps", "optimiser"])

    def suits(self, job: Job) -> bool:
        is_least_squares = self.model.is_bare_layer and job.model is None and job.loss is None
        return is_least_squares and self.train.optimiser == "auto" and self.processes == 1
