"""From a shape and a budget to a pyramid's solver, and from that to a field."""

from __future__ import annotations

import math

from inr.codec import container
from inr.codec.repaired import BYTES_EACH, HEADER_BYTES
from inr.codec.sections import Encoded
from inr.codec.tags import Tag
from inr.methods.base import Fit, Job
from inr.methods.pyramid import Pyramid
from inr.methods.pyramid.problem import Problem
from inr.methods.pyramid.solver import Budget, PyramidFit
from inr.methods.shapes.repair import repaired, room_left
from inr.methods.shapes.subject import Subject
from inr.models.record import Record
from inr.models.sparse import NUMBERS_EACH

_BYTES_A_REPAIR = 100
"""At least, so that repairs take a small share of a file."""
_SWEEPS = 1 / 20
"""For each of `train.steps`: a sweep sees every sample, where a step sees a batch."""
_USUAL_LAMBDA = 2.2e-9
_USUAL_BYTES = 20_000
"""What a scan of unit area takes at that λ. Bytes go as the square root of area over λ."""


def prepare(method: Pyramid, job: Job) -> Fit:
    target = job.target
    subject = Subject(method, job, target.bytes or target.params or _USUAL_BYTES)
    for painter in subject.painters:
        while not painter.done:
            painter.step()
    solid, empty = subject.solid, subject.painted(subject.blank)
    options, area = method.pyramid, solid.in_unit_cube.seen_area
    if target.bytes is None:
        parameters, least_multiplier = target.params or method.model.budget, options.multiplier * area**0.5
        usual = int(_USUAL_BYTES * (area * _USUAL_LAMBDA / options.multiplier) ** 0.5)
        size = min(usual, parameters // NUMBERS_EACH + 1)
    else:
        size, parameters, least_multiplier = target.bytes, 8 * target.bytes, 0
    multiplier = max(_USUAL_LAMBDA * area * (_USUAL_BYTES / size) ** 2, least_multiplier)
    budget = Budget(multiplier, least_multiplier, parameters, target.bytes or math.inf, container.overhead(empty))
    problem = Problem(solid.in_unit_cube, area, size, method.shape.labels, options.finest, job.seed)
    fit = PyramidFit(problem, budget, round(_SWEEPS * method.train.steps), options.momentum)

    def stored(repairs: int) -> Record:
        payload = fit.finish(repairs * BYTES_EACH + bool(repairs) * HEADER_BYTES, repairs)
        return empty.with_model(Encoded(Tag.PYRAMID, payload, empty.frame))

    def export() -> Record:
        field = stored(0)
        result = repaired(field, solid, size // _BYTES_A_REPAIR)
        if result is not field and room_left(result, target, method.model.budget) < 0:
            # Making room moves the surface a little, so that it may need a few more.
            field = stored(2 + (result.parameters - field.parameters) * 3 // (2 * NUMBERS_EACH))
            result = repaired(field, solid, room_left(field, target, method.model.budget))
        return result

    return Fit(export, subject.measure, fit, steps=fit.sweeps, log_every=8)
