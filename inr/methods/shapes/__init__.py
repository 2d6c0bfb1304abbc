"""A shape's signed distance d as a cascade: levels of patches, each twice as fine as the last, and each fitted by
weighted least squares to what the levels before it leave.

To a tolerance τ, levels are added wherever checks fail (`cascade`). Under a budget, each level keeps its best terms,
and Adam then trains them together (`training`).
"""

from __future__ import annotations

from pydantic import Field

from inr.methods.base import Job
from inr.methods.options import ModelMethod, ShapeOptions
from inr.runtime.options import Options, Positive

TOLERANCE = 0.001
"""With no target, as a share of the longest side."""


class LevelOptions(Options):
    """The least squares of each level of the recipe sdf, in which a sample has the weight 1 / σ²."""

    floor: Positive = Field(0.2, description="The least σ of a node, in knots: what the next level will mend anyway.")
    relative: Positive = Field(0.03, description="The further σ of a node, over its distance.")
    nodes: Positive = Field(0.3, description="Multiplies the weight of the nodes.")
    surface: Positive = Field(5.0, description="Multiplies the weight of the samples of the surface.")
    spacing: Positive = Field(0.55, description="Of those samples, in knots.")
    ridge: float = Field(0.015, ge=0, description="The penalty on a term's size, which keeps terms from cancelling.")
    passes: int = Field(3, ge=1, le=100, description="Passes over a patch's terms after each new one.")
    rank: int = Field(12, ge=1, le=32, description="The most terms that a patch gets at one time.")
    multiplier: Positive = Field(3.0, description="λ: by how much a term must lower the weighted squared error.")


class ToleranceOptions(Options):
    """How the recipe sdf reaches a tolerance. Errors and widths are in tolerances."""

    checks: int = Field(100_000, ge=1000, description="Fresh points of the surface in a check, and about as many more.")
    near: Positive = Field(0.62, le=1, description="A patch is refined if the surface is further off than this.")
    relative: Positive = Field(0.11, description="Or if the error elsewhere is larger by this share of the distance.")
    median: Positive = Field(0.17, description="While the median error at the surface is larger, more is refined.")
    rough: Positive = Field(0.5, description="Until then, so is a patch whose mean error is over this share of that.")
    coarse: Positive = Field(3.5, description="Until then, multiplies the weight of nodes, which give the gradient.")
    sparing: Positive = Field(5.0, description="Multiplies λ once that median is met.")
    fine: Positive = Field(5.0, description="Checks start, and their failures gain weight, with knots this far apart.")
    safe: Positive = Field(0.6, description="Past this share of its limit, a sample or a node gains weight.")
    boost: float = Field(12.0, ge=1, description="The most that a sample gains.")
    almost: Positive = Field(0.7, description="Past this share of its limit, a sample gets more beside it.")
    beside: int = Field(6, ge=1, le=100, description="How many more.")
    slack: Positive = Field(1.3, description="A check passes if no error is over so many times its limit.")
    descents: int = Field(4, ge=1, le=100, description="The most checks, each after a descent through the levels.")
    noise: Positive = Field(0.025, description="What rounding one number may add to the weighted error, over λ.")
    thin: Positive = Field(3.0, description="A thinner wall or gap also gets samples in its middle.")
    wall: Positive = Field(0.5, description="The thinnest wall or gap that a level is asked to hold, in knots.")
    blur: Positive = Field(0.6, description="In knots: over how much the crease in the middle of a wall is rounded.")
    shift: Positive = Field(0.25, description="How far a face of a wall or a gap may move, over its width.")
    depth: Positive = Field(0.06, description="The least size of the field in its middle, over the true distance.")
    faces: Positive = Field(2.0, description="The weight of a sample of its faces, over the square of its depth.")
    middles: Positive = Field(0.5, description="The same for a sample of its middle.")
    width: Positive = Field(0.8, le=2, description="Thinner walls and gaps are widened to this, if the volume allows.")
    rim: Positive = Field(0.8, description="Other samples within this share of that width of the middle give way.")
    volume: Positive = Field(0.01, description="The share of the volume that widening may add or take away.")
    mesh: Positive = Field(0.35, description="How far the default mesh may be from the zero set.")
    patches: int = Field(60_000, ge=100, description="The most of all levels. Walls are thickened to fit in half.")
    finest: int = Field(4093, ge=64, le=4093, description="The most spans of a level.")


class BudgetOptions(Options):
    """The levels that the recipe sdf starts from under a budget."""

    cells: Positive = Field(0.45, description="The area of the surface in square knots, for each parameter.")
    patch: int = Field(8, ge=8, le=32, multiple_of=4, description="Coefficients along a patch's side.")
    growth: Positive = Field(8.0, description="A level has so many times the parameters of the level before.")
    samples: Positive = Field(12.0, description="Samples of the surface for each square knot.")
    spread: float = Field(0.025, ge=0, description="In knots: how far they lie off it.")
    nodes: Positive = Field(0.012, description="Multiplies the weight of the nodes of the last level.")
    offered: Positive = Field(0.004, description="λ of a first sweep, over the error for each term that may be kept.")
    pruning: Positive = Field(0.5, le=1, description="The share of a level's sweeps over which its surplus terms go.")
    early: int = Field(4, ge=2, le=1000, description="Sweeps over each level but the last.")
    sweeps: int = Field(32, ge=2, le=1000, description="Over the last level; fewer if train.steps is under 300.")


class ColourOptions(Options):
    """The second field of a shape that has colours."""

    psnr: float = Field(33.0, gt=0, le=60, description="Levels are added until the surface reaches this, in dB.")
    multiplier: Positive = Field(40.0, description="λ: by how many of the target's squared errors a term must gain.")
    ridge: Positive = Field(0.003, description="The weight that holds each coefficient to zero, over that of a sample.")
    patches: int = Field(3000, ge=1, description="The most patches of one level that are refined on the next.")
    finest: int = Field(2000, ge=32, le=4093, description="The most spans of a level.")


class ShapeMethod(ModelMethod):
    shape: ShapeOptions = ShapeOptions()
    levels: LevelOptions = LevelOptions()
    colour: ColourOptions = ColourOptions()


class Sdf(ShapeMethod):
    targets = "max_error", "bytes", "params"
    is_gradient = True
    takes_device = True
    takes_own = "model", "loss"

    tolerance: ToleranceOptions = ToleranceOptions()
    start: BudgetOptions = BudgetOptions()

    def has_levels(self, job: Job) -> bool:
        """Whether the model is the recipe's own spline levels."""
        model = self.model
        return job.model is None and model.kind == "separable" and not (model.residual and model.path != "mlp")

    def has_patches(self, job: Job) -> bool:
        return self.has_levels(job) and not (self.model.rank or self.model.grid)

    def is_short(self, job: Job) -> bool:
        """Whether the fit is to a tolerance, which needs no gradient."""
        is_plain = self.has_patches(job) and not self.model.residual and job.loss is None
        has_budget = job.target.name in ("bytes", "params") or "budget" in self.model.model_fields_set
        return is_plain and (job.target.max_error is not None or not has_budget)

    def unread(self, job: Job) -> dict[str, str]:
        reasons = super().unread(job) | {"train.optimiser": ""}
        if self.is_short(job):
            trained = [*self.keys_of("train"), *self.keys_of("start"), "shape.labels", "devices", "nodes"]
            return reasons | dict.fromkeys(trained, "a fit to a tolerance is not trained; give params or bytes")
        reasons |= self.keys_of("tolerance", "this fit is to a budget")
        return reasons if self.has_levels(job) else reasons | self.keys_of("start", "this model has no spline levels")
