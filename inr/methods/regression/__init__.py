"""Any model on samples, by stochastic gradient descent on

    L = mean over a batch of (u(x) - value)²,

or on the caller's own loss. The separable layer on a grid starts from a least-squares fit, and is trained by SOAP.
"""

from __future__ import annotations

from pydantic import Field

from inr.methods.base import Job
from inr.methods.options import ModelMethod
from inr.runtime.options import Count, Options, Positive


class GridOptions(Options):
    """The separable layer on a picture or a volume."""

    spans_per_term: Positive | None = Field(None, description="All axes' spans over the rank: 7, or 1.8 for a volume.")
    passes: Count = Field(12, description="Of alternating least squares, in the start.")
    ridge: Positive = Field(1e-3, description="The weight of each term's squared norm, in the start.")
    weight_lr: Positive = Field(0.125, description="SOAP's learning rate for the terms' weights, over train.lr.")
    path_lr: Positive = Field(0.04, description="SOAP's learning rate for the residual path, over train.lr.")


class Regression(ModelMethod):
    targets = "psnr", "bytes", "params"
    is_gradient = True
    takes_device = True
    takes_own = "model", "loss"

    regression: GridOptions = GridOptions()

    def unread(self, job: Job) -> dict[str, str]:
        keys = super().unread(job)
        if job.model is not None or self.model.kind != "separable":
            keys["train.optimiser"] = "only the recipe's own separable layer has another optimiser than Adam"
        if "train.optimiser" in keys or job.kind not in ("image", "volume"):
            keys |= self.keys_of("regression", "it is for the recipe's own separable layer on a picture or a volume")
        elif self.train.optimiser == "adam":
            keys |= dict.fromkeys(["regression.weight_lr", "regression.path_lr"], "train.optimiser is adam")
        return keys | ({"train.batch": "the datamodule makes the batches"} if job.kind == "datamodule" else {})
