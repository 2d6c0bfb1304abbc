"""A function of up to 8 coordinates, from few evaluations, as global terms that share their factors.

Lines through the box give each axis its knots and a small basis, by an SVD. The function is then interpolated in the
product of those bases, on a sparse grid of their pivot points that grows until the target is met on other points.
"""

from __future__ import annotations

from pydantic import Field

from inr.methods.base import Job, Method
from inr.runtime.options import Count, Options


class FunctionOptions(Options):
    """Sampling a function."""

    evaluations: int = Field(20_000_000, ge=200_000, le=2**40, description="The most points at which it is evaluated.")
    checks: int = Field(1 << 15, ge=1024, le=1 << 24, description="Random points in each check of the error.")
    lines: Count = Field(48, description="Lines along each axis at the start, from which its basis is found.")
    psnr: float = Field(60.0, gt=0, le=120, description="With no target, the dB to aim at.")


class Interpolation(Method):
    targets = "psnr", "max_error"

    function: FunctionOptions = FunctionOptions()

    def unread(self, job: Job) -> dict[str, str]:
        return {"function.psnr": f"{job.target.name} replaces it"} if job.target.name else {}

    def is_short(self, job: Job) -> bool:
        return True
