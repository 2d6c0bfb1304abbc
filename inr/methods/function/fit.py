"""From a function and a target to its solver, and from that to a field."""

from __future__ import annotations

import numpy as np

from inr.errors import InrError
from inr.measures.fields import measure_scattered
from inr.methods.base import Fit, Job
from inr.methods.function import Interpolation
from inr.methods.function.solver import SparseInterpolation
from inr.models.record import Record
from inr.signals.scattered import Scattered


def prepare(method: Interpolation, job: Job) -> Fit:
    function, options, target = job.signal, method.function, job.target
    solver = SparseInterpolation(function, target, options, job.seed)

    def export() -> Record:
        if solver.excess > 1 and (target.name or not solver.payload):
            nearest = f"the error is still {solver.excess:.3g} times too large" if solver.payload else "there is no fit"
            raise InrError(
                f"{target.name or 'the default quality'} is out of reach: after {solver.spent:,} evaluations "
                f"{nearest}. The function may have jumps or noise; loosen the target, shrink the bounds, or raise "
                "function.evaluations"
            )
        return solver.field()

    def measure(field: Record) -> dict[str, float]:
        points = function.at(np.random.default_rng([job.seed, 1]).random((options.checks, function.dims)))
        metrics = measure_scattered(field, Scattered(points, function(points)))
        return metrics | {"evaluations": solver.spent + len(points)}

    return Fit(export, measure, solver, log_every=1)
