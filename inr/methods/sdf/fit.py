"""From a shape to its levels, their module and callbacks, and a field."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from inr.datamodules import SdfDataModule
from inr.errors import InrError
from inr.export import container
from inr.export.repaired import MOST_REPAIRS
from inr.export.sections import Encoded, Tag
from inr.field.field import Field
from inr.field.spline import Spline
from inr.measures.shapes import ShapeTest
from inr.methods.base import Fit, Job, Target
from inr.methods.models import build_model, factor_callbacks
from inr.methods.quantising import quantised
from inr.methods.sdf import Sdf
from inr.methods.sdf.labels import shape_data
from inr.methods.sdf.levels import TermDemand, shape_network
from inr.methods.sdf.pruning import PruneTerms
from inr.methods.sdf.rate import RateControl
from inr.methods.sdf.repair import repaired, room_for_repairs, room_left
from inr.nn import SplineNetwork
from inr.training import NormaliseFactors, SdfModule
from inr.training.callbacks import trainable_levels

_OFFERED, _KEPT = 4.0, 1.2
"""Parameters for each byte: of a fit that counts bits and drops those that do not pay, and of one that does not."""
_USEFUL_BYTES = 500_000
"""More than this buy a finer step, and no more parameters."""
_PRICE, _PRICED_BYTES = 2e-9, 20_000
"""What a bit is worth in loss, which is about the mean distance in box sides, and the size that a scan then takes."""
_PEER_SPANS = 512
_PATCH_LR, _PATCH_LOSS = 0.12, {"reach": 0.0008, "floor": 0.03, "tolerance": 0.3}
"""Patches reach only so far from the surface, so their loss can mind the far field less."""


def prepare(method: Sdf, job: Job) -> Fit:
    target, options = job.target, method.model
    is_spline = job.model is None and options.kind == "separable" and not (options.residual and options.path != "mlp")
    can_count = is_spline and not options.residual
    if method.shape.compact and not can_count:
        raise InrError("shape.compact counts the bits of spline levels alone; use the recipe sdf for this model")
    counts_bits = can_count and (method.shape.compact or target.bytes is not None)
    budget = target.params or options.budget
    if target.bytes is not None:
        budget = max(1000, int((_OFFERED if counts_bits else _KEPT) * min(target.bytes, _USEFUL_BYTES)))
    data = shape_data(job, method.train, method.shape, budget)
    test, callbacks = ShapeTest(data.solid), factor_callbacks(method.train)
    model: nn.Module
    lr, loss = method.train.lr, dict[str, float]()
    if is_spline:
        demand = TermDemand(data)
        model, left = shape_network(options, target, demand, budget - room_for_repairs(budget), counts_bits)
        if not (counts_bits or options.rank or options.grid):
            callbacks.append(PruneTerms(trainable_levels(model), left))
            if not options.residual:
                lr, loss = lr or _PATCH_LR, _PATCH_LOSS
    else:
        sized = method.model_copy(update={"model": options.model_copy(update={"budget": budget})})
        model = build_model(sized, job, [_PEER_SPANS] * 3, 1)
    stored: Callable[[], Field] = functools.partial(_rounded, job, model, data)
    if counts_bits:
        assert isinstance(model, SplineNetwork)
        rate = _rate_control(target, model, demand)
        callbacks = [rate, *(callback for callback in callbacks if not isinstance(callback, NormaliseFactors))]
        stored = functools.partial(_counted, model, data, rate)
    module = SdfModule(model, lr, **loss)
    module.loss = job.loss or module.loss
    module.probe = lambda: {"iou_near": test.rough_iou_near(functools.partial(_distance, model, data))}

    def export() -> Field:
        field = stored()
        # Sizes that are spelt out are not held to the default budget.
        is_unbounded = target.name is None and (options.rank or options.grid)
        return repaired(field, data, MOST_REPAIRS if is_unbounded else room_left(field, target, options.budget))

    def measure(field: Field) -> dict[str, float]:
        return test.measure(*field.distance_queries())

    return Fit(export, measure, None, module, data, callbacks, data.steps, draft=stored)


def _rate_control(target: Target, network: SplineNetwork, demand: TermDemand) -> RateControl:
    if target.bytes is None:
        return RateControl(network, demand.data.area, _PRICE)
    rest = container.overhead(Field.from_torch(network, demand.data)) + room_for_repairs(target.bytes)
    return RateControl(network, demand.data.area, _PRICE * (_PRICED_BYTES / target.bytes) ** 1.8, target.bytes - rest)


def _counted(network: SplineNetwork, data: SdfDataModule, rate: RateControl) -> Field:
    return Field.from_torch(network, data).with_model(Encoded(Tag.SPLINE, rate.encode(), data.frame))


def _rounded(job: Job, model: nn.Module, data: SdfDataModule) -> Field:
    def error(field: Field) -> float:
        """Rounding errors are counted over the cube, but those of patches fall in the part of it near the surface."""
        surface = data.solid.sample_surface(50_000, np.random.default_rng(job.seed))[0]
        occupied = len(np.unique(((surface - field.bounds[0]) / field.frame.extent * 10).astype(int), axis=0)) / 10**3
        return math.sqrt(occupied * np.square(field(surface)).mean()) / field.frame.scale[0]

    field = Field.from_torch(model, data)
    if isinstance(field.model, Spline):
        field.model.levels = [level.without_empty_terms() for level in field.model.levels]
    return quantised(field, job, error)


@torch.no_grad()
def _distance(model: nn.Module, data: SdfDataModule, points: np.ndarray) -> np.ndarray:
    unit = torch.from_numpy((points - data.frame.bounds[0]) / data.frame.extent)
    return model(unit.to(next(model.parameters())))[:, 0].cpu().numpy() * data.frame.scale
