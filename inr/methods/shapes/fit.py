"""From a shape to its levels, their module and callbacks, and a field."""

from __future__ import annotations

import functools
import math

import numpy as np
import torch
from torch import nn

from inr.bridge.modules import to_record
from inr.codec.repaired import MOST_REPAIRS
from inr.datamodules import SdfDataModule
from inr.errors import InrError
from inr.geometry.solid import Solid
from inr.measures.shapes import ShapeTest
from inr.methods.base import Fit, Job
from inr.methods.models import build_model, factor_callbacks
from inr.methods.quantising import quantised
from inr.methods.shapes import DescentOptions, Sdf
from inr.methods.shapes.descent import ToleranceLoss
from inr.methods.shapes.labels import limit_anchors, solid_of, widened
from inr.methods.shapes.levels import allowed_errors, levels_for_tolerance, network_for_budget, network_of
from inr.methods.shapes.refining import Refinement
from inr.methods.shapes.repair import repaired, room_for_repairs, room_left
from inr.models.record import Record
from inr.models.spline import Spline
from inr.nn.network import SplineNetwork
from inr.training import SdfModule

TOLERANCE = 0.001
"""With no target, as a share of the longest side."""

_LEAST_TOLERANCE = 1e-5
_PARAMETERS_A_BYTE = 1.5
_USEFUL_BYTES = 500_000
"""More than this buy a finer step, and no more parameters."""
_PEER_SPANS = 512
_STEPS = 4000
"""Of a model that Adam has to train from a random start, or for a loss of the caller's."""
_LABELS = 40
_CLOUD_LABELS = 5
"""For each parameter of such a model. Those of a cloud take longer, and its normals do part of their work."""
_LEAST_LABELS = 150_000
_POLISHING_STEPS = 40
_BUDGET_STEPS = 600
"""Of patches that descent has fitted, to a tolerance and to a budget."""
_POLISHING_LR = 0.03
"""For `_BUDGET_STEPS`. Fewer steps have less time to undo the noise of their first ones, and take a lower rate."""


def prepare(method: Sdf, job: Job) -> Fit:
    target, options, tolerance = job.target, method.model, _tolerance(method, job)
    budget = target.params or options.budget
    if target.bytes is not None:
        budget = max(1000, int(_PARAMETERS_A_BYTE * min(target.bytes, _USEFUL_BYTES)))
    is_polished = method.has_patches(job) and not options.residual and job.loss is None
    steps = (_POLISHING_STEPS if tolerance else _BUDGET_STEPS) if is_polished else _STEPS
    steps = method.train.steps if "steps" in method.train.model_fields_set else steps
    # A budget is spent best by a longer descent, unless the steps show that the caller is in a hurry.
    effort = min(max(steps / _BUDGET_STEPS, 0.25), 1)
    for_budget = {"sweeps": round(32 * effort), "steps": round(256 * effort), "samples": 3 + 5 * effort, "far": 0.02}
    for_budget |= {"near": 4e-4, "relative": 0.2 + 0.3 * effort, "passes": 3, "faces": 0.005}
    descent = DescentOptions.model_validate(
        ({} if tolerance else for_budget) | method.descent.model_dump(exclude_unset=True)
    )
    solid = solid_of(job, method.shape, budget, tolerance or target.max_error)
    aim, narrowest = widened(solid, tolerance, descent, target.max_error is not None) if tolerance else (solid, 0.0)
    data = _data(method, job, aim, budget, tolerance, steps, is_polished)

    model: nn.Module
    if tolerance:
        model = network_of(levels_for_tolerance(data, descent, tolerance / data.frame.scale[0], options.degree))
    elif method.has_levels(job):
        model = network_for_budget(data, options, descent, target, budget - room_for_repairs(budget))
    else:
        sized = method.model_copy(update={"model": options.model_copy(update={"budget": budget})})
        model = build_model(sized, job, [_PEER_SPANS] * 3, 1)
    module = _polishing(model, data, descent, method.train.lr) if is_polished else SdfModule(model, method.train.lr)
    module.loss = job.loss or module.loss
    test = ShapeTest(solid)
    module.probe = lambda: {"iou_near": test.rough_iou_near(functools.partial(_distance, model, data))}
    stored = functools.partial(_rounded, job, model, data)

    def export() -> Record:
        if tolerance:
            assert isinstance(model, SplineNetwork)
            return Refinement(data, test, descent, tolerance, narrowest, target.max_error is not None).run(
                Spline.of(model.to_arrays()).levels
            )
        field = stored()
        # Sizes that are spelt out are not held to the default budget.
        is_unbounded = target.name is None and (options.rank or options.grid)
        return repaired(field, data, MOST_REPAIRS if is_unbounded else room_left(field, target, options.budget))

    def measure(field: Record) -> dict[str, float]:
        return test.measure_field(field) | ({"tolerance": tolerance} if tolerance else {})

    return Fit(export, measure, None, module, data, factor_callbacks(method.train), steps, draft=stored)


def _tolerance(method: Sdf, job: Job) -> float | None:
    """In the shape's units, if the fit is to one. Between a cloud's points, its surface is not known so well."""
    given, side = job.target.max_error, job.signal.longest_side
    if given is not None and given < _LEAST_TOLERANCE * side:
        raise InrError(f"max_error is {given:g}; for this shape it must be at least {_LEAST_TOLERANCE * side:.3g}")
    if not method.has_patches(job) or method.model.residual or job.loss is not None:
        return None
    has_budget = job.target.name or "budget" in method.model.model_fields_set or job.signal.faces is None
    return given or (None if has_budget else TOLERANCE * side)


def _data(
    method: Sdf, job: Job, solid: Solid, budget: int, tolerance: float | None, steps: int, is_polished: bool
) -> SdfDataModule:
    batch = method.train.batch
    if is_polished:
        labels = _LEAST_LABELS if tolerance else min(10 * budget, max(_LEAST_LABELS, 2 * budget))
    else:
        useful = max(_LEAST_LABELS, budget * (_CLOUD_LABELS if job.signal.faces is None else _LABELS))
        labels = min(useful, max(batch * steps // 4, batch))
    data = SdfDataModule(solid, batch, steps, job.seed, method.shape.labels or labels, on_surface=is_polished)
    limit_anchors(data, job.target.bytes)
    return data


def _polishing(model: nn.Module, data: SdfDataModule, descent: DescentOptions, lr: float | None) -> SdfModule:
    data.tensors["allowed"] = torch.from_numpy(allowed_errors(*data.arrays(), descent)[:, None])
    module = SdfModule(model, lr or _POLISHING_LR * min(data.steps / _BUDGET_STEPS, 2))
    module.loss = ToleranceLoss()
    return module


def _rounded(job: Job, model: nn.Module, data: SdfDataModule) -> Record:
    def error(field: Record) -> float:
        """Rounding errors are counted over the cube, but those of patches fall in the part of it near the surface."""
        surface = data.solid.sample_surface(50_000, np.random.default_rng(job.seed))[0]
        occupied = len(np.unique(((surface - field.bounds[0]) / field.frame.extent * 10).astype(int), axis=0)) / 10**3
        return math.sqrt(occupied * np.square(field(surface)).mean()) / field.frame.scale[0]

    return quantised(to_record(model, data), job, error)


@torch.no_grad()
def _distance(model: nn.Module, data: SdfDataModule, points: np.ndarray) -> np.ndarray:
    unit = torch.from_numpy((points - data.frame.bounds[0]) / data.frame.extent)
    return model(unit.to(next(model.parameters())))[:, 0].cpu().numpy() * data.frame.scale
