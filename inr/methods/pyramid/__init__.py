"""A shape's signed distance d as a sparse pyramid of B-splines, by coordinate descent on

    J = mean over the surface of |u| / |∇u| + weighted mean elsewhere of |u - d| + λ · bits.

Rate control moves λ until the target is met.
"""

from __future__ import annotations

from pydantic import Field

from inr.methods.base import Job
from inr.methods.shapes import ShapeMethod
from inr.runtime.options import Options, Positive


class PyramidOptions(Options):
    """The pyramid of the recipe sdf-compact."""

    multiplier: Positive = Field(2.2e-9, description="λ with no target: the mean error, in box sides, worth one bit.")
    momentum: float = Field(0.8, ge=0, lt=1, description="The share of a sweep's change that the next one repeats.")
    finest: int = Field(512, ge=32, le=1024, description="The most spans of the finest level.")


class Pyramid(ShapeMethod):
    targets = "bytes", "params"

    pyramid: PyramidOptions = PyramidOptions()

    def is_short(self, job: Job) -> bool:
        return True

    def unread(self, job: Job) -> dict[str, str]:
        own_levels = self.keys_of("model", "a pyramid has its own levels", but=["budget"])
        return own_levels | self.keys_of("train", but=["steps"])
