"""-Δu = f on a box, by the Galerkin method: u minimises the energy

    E(u) = ∫ |∇u|² / 2 - f u

among the model's functions. A model that is not linear in each axis minimises the dual norm of the weak residual.
"""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from inr.methods.base import Job
from inr.methods.options import ModelMethod
from inr.runtime.options import Count, Options, Positive


class PdeOptions(Options):
    """-Δu = f on a box."""

    problem: Literal["smooth", "front", "rank-one", "products"] | None = Field(
        None, description="With no input: smooth (the default up to 3 dimensions), front, rank-one or products."
    )
    dims: int = Field(2, ge=1, le=64, description="Of that problem.")
    boundary: Literal["mask", "penalty"] = Field("mask", description="Boundary values hold by a mask or a penalty.")
    penalty: Positive | None = Field(None, le=1e10, description="Its weight: 1e7 if solved in closed form, else 1e3.")
    tolerance: Positive = Field(1e-7, description="Stop adding terms at this relative change of the gradient.")
    sweeps: Count = Field(20, description="The most passes over the axes after each new term.")
    iterations: Count = Field(20, description="Of L-BFGS in each step, for a model with no closed form.")


class Poisson(ModelMethod):
    targets = "bytes", "params"
    takes_own = ("model",)
    takes_device = True

    pde: PdeOptions = PdeOptions()

    def unread(self, job: Job) -> dict[str, str]:
        # The test functions have a grid and a degree, whatever the model is.
        keys = {key: why for key, why in super().unread(job).items() if key not in ("model.grid", "model.degree")}
        if not self.model.is_bare_layer or job.model is not None:
            keys |= dict.fromkeys(["pde.tolerance", "pde.sweeps"], "only the bare separable layer adds terms")
        if job.model is None and (self.model.is_bare_layer or self.model.kind == "dense"):
            keys["pde.iterations"] = "this model is solved in closed form"
        if self.pde.boundary == "mask":
            keys["pde.penalty"] = "pde.boundary is mask"
        return keys | self.keys_of("train", but=["steps"])
