"""Any model on samples, by stochastic gradient descent on

    L = mean over a batch of (u(x) - value)²,

or on the caller's own loss. The separable layer on a grid starts from a least-squares fit, and is trained by SOAP.
"""

from __future__ import annotations

from inr.methods.base import Fit, Job
from inr.methods.options import ModelMethod


class Regression(ModelMethod):
    signals = "image", "volume", "scattered", "datamodule"
    targets = "psnr", "bytes", "params"
    family = "gradient"
    is_gradient = True
    takes_own = "model", "loss"

    def unread(self, job: Job) -> dict[str, str]:
        keys = super().unread(job)
        if job.model is not None or self.model.kind != "separable":
            keys["train.optimiser"] = "only the recipe's own separable layer has another optimiser than Adam"
        return keys | ({"train.batch": "the datamodule makes the batches"} if job.kind == "datamodule" else {})

    def prepare(self, job: Job) -> Fit:
        from inr.methods.regression.fit import prepare

        return prepare(self, job)
