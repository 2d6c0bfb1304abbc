"""A shape's signed distance d as levels of separable terms u, for a robust loss on the error over what is allowed, τ:

    J = Σ over samples ρ((u - d) / τ),      τ = near + min(relative · |d|, far).

Each level is started by block coordinate descent (`descent`, which defines ρ), and Adam then trains them together. With
no budget, finer levels are added until the surface is within a tolerance (`refining`).
"""

from __future__ import annotations

from pydantic import Field

from inr.methods.base import Job
from inr.methods.options import ModelMethod, ShapeOptions
from inr.runtime.options import Options, Positive


class DescentOptions(Options):
    """How the recipe sdf starts and refines its patches. Lengths are in sides of the box."""

    sweeps: int = Field(12, ge=2, le=1000, description="Visits to each patch; up to 32 under a budget.")
    steps: int = Field(128, ge=1, le=10**5, description="Steps of Adam in a visit; up to 256 under a budget.")
    passes: Positive = Field(2.0, description="Passes over a patch's samples in a visit; under a budget, 3.")
    lr: Positive = Field(0.25, description="The highest learning rate of a factor.")
    decay: float = Field(0.03, ge=0, le=1, description="Weight decay, which keeps terms from growing and cancelling.")
    near: Positive = Field(6e-4, description="The allowed error at the surface; under a budget, 0.0004.")
    relative: Positive = Field(
        0.25, description="The allowed error beside the surface, over the distance; under a budget, up to 0.5."
    )
    far: Positive = Field(0.005, description="The allowed error far from the surface; under a budget, 0.02.")
    faces: Positive = Field(
        0.03, description="That share on the faces of the box, for distances outside it; under a budget, 0.005."
    )
    cells: Positive = Field(0.45, description="The area of the surface in square knots, for each parameter.")
    samples: Positive = Field(
        3.0, description="Exact distances beside the surface, for each parameter; up to 8 under a budget."
    )
    multiplier: float = Field(10.0, ge=0, description="λ: by how much a term of a refining level must lower J.")
    finest: int = Field(4093, ge=64, le=4093, description="The most spans of a level that refinement may add.")


class Sdf(ModelMethod):
    targets = "max_error", "bytes", "params"
    is_gradient = True
    takes_device = True
    takes_own = "model", "loss"

    shape: ShapeOptions = ShapeOptions()
    descent: DescentOptions = DescentOptions()

    def has_levels(self, job: Job) -> bool:
        """Whether the model is the recipe's own spline levels."""
        model = self.model
        return job.model is None and model.kind == "separable" and not (model.residual and model.path != "mlp")

    def has_patches(self, job: Job) -> bool:
        return self.has_levels(job) and not (self.model.rank or self.model.grid)

    def unread(self, job: Job) -> dict[str, str]:
        no_patches = {f"descent.{name}": "this model has no patches" for name in DescentOptions.model_fields}
        return super().unread(job) | {"train.optimiser": ""} | ({} if self.has_patches(job) else no_patches)
