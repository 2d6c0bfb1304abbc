"""A shape's signed distance d, by gradient descent on a robust loss that weighs the surface most:

    L ≈ mean of |u(x) - d(x)| · (1 / (1 + |d(x)| / reach) + floor).

`inr.training.sdf.SdfLoss` has the whole formula.
"""

from __future__ import annotations

from inr.methods.base import Fit, Job
from inr.methods.options import ModelMethod, ShapeOptions
from inr.methods.pyramid import Pyramid


class Sdf(ModelMethod):
    signals = ("shape",)
    targets = "bytes", "params"
    family = "gradient"
    is_gradient = True
    takes_own = "model", "loss"

    shape: ShapeOptions = ShapeOptions()

    def unread(self, job: Job) -> dict[str, str]:
        return super().unread(job) | {"train.optimiser": ""}

    def replacement(self, job: Job) -> str | None:
        return "pyramid" if self.shape.compact and Pyramid.suits(self, job) else None

    def prepare(self, job: Job) -> Fit:
        from inr.methods.sdf.fit import prepare

        return prepare(self, job)
