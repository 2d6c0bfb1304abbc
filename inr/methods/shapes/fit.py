"""From a shape to its solid, and to the solver or the module that fits it. A tolerance needs no torch."""

from __future__ import annotations

import dataclasses
from typing import Any

from inr.codec.sections import Encoded
from inr.codec.tags import Tag
from inr.methods.base import Fit, Job, Prelude
from inr.methods.shapes import TOLERANCE, Sdf
from inr.methods.shapes.cascade import Cascade
from inr.methods.shapes.subject import Subject
from inr.models.record import Record
from inr.models.surface import SurfaceSettings
from inr.training.solver import Stages

_PARAMETERS_A_BYTE = 1.5
_USEFUL_BYTES = 500_000
"""More than this buy a finer step, and no more parameters."""


def prepare(method: Sdf, job: Job) -> Fit | Prelude:
    if method.is_short(job):
        return _to_tolerance(method, job)
    from inr.methods.shapes.training import to_budget

    budget = job.target.params or method.model.budget
    if job.target.bytes is not None:
        budget = max(1000, int(_PARAMETERS_A_BYTE * min(job.target.bytes, _USEFUL_BYTES)))
    return to_budget(method, job, Subject(method, job, budget), budget)


def _to_tolerance(method: Sdf, job: Job, looseness: int = 1) -> Fit:
    """With no target, the tolerance doubles until the thin walls fit. Their patches fall as its square."""
    subject, is_strict = Subject(method, job, share=looseness * TOLERANCE), job.target.max_error is not None
    solid, blank, tolerance = subject.solid, subject.blank, subject.tolerance
    side = float(blank.frame.scale[0])
    cascade = Cascade(solid.in_unit_cube, (tolerance - subject.spent) / side, is_strict, method, job.seed)
    # A large area also crosses itself often, so it gets fewer patches for its walls.
    if not is_strict and cascade.wall_patches > method.tolerance.patches / 2 / looseness:
        return _to_tolerance(method, job, 2 * looseness)

    def draft() -> Record:
        return subject.painted(blank.with_model(Encoded(Tag.CASCADE, cascade.payload(tolerance / side), blank.frame)))

    def export() -> Record:
        field, settings = draft(), cascade.mesh_settings(blank.surface or SurfaceSettings())
        field.surface = dataclasses.replace(settings, pieces=solid.components)
        return field

    def measure(field: Record) -> dict[str, Any]:
        margins = {name: field.model.describe()[name] for name in ("margin_99", "margin")}
        widths = {name: width * side for name, width in cascade.widened.items()}
        own = {"tolerance": tolerance, **margins, **widths} | ({"loosened": tolerance} if looseness > 1 else {})
        return subject.test.check(field, tolerance) | own | subject.colour_metrics(field)

    return Fit(export, measure, Stages([cascade, *subject.painters]), log_every=1, draft=draft)
