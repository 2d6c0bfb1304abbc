"""The plan for a shape's signed distances."""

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
from inr.export.sections import Tag, decode_model
from inr.field.exterior import choose_anchors
from inr.field.field import Field
from inr.field.spline import Spline
from inr.measures.shapes import ShapeTest
from inr.methods.models import build_model
from inr.methods.pyramid.fit import MOST_BYTES, WholeShape, plan_pyramid
from inr.methods.quantising import quantised
from inr.methods.regression.fit import factor_callbacks
from inr.methods.sdf.levels import Survey, shape_network
from inr.methods.sdf.pruning import PruneTerms
from inr.methods.sdf.rate import RateControl
from inr.methods.sdf.repair import mended, room_for_mends, room_left
from inr.nn import SplineNetwork
from inr.recipes.plan import Job, Plan
from inr.recipes.schema import Recipe
from inr.training import NormaliseFactors, SdfModule
from inr.training.callbacks import trainable_levels

_LABELS, _CLOUD_LABELS, _LEAST_LABELS = 40, 5, 200_000
"""For each parameter. Those of a cloud take longer, and its normals do part of their work."""
_OFFERED, _KEPT = 4.0, 1.2
"""Parameters for each byte: of a fit that counts bits and drops those that do not pay, and of one that does not."""
_USEFUL_BYTES = 500_000
"""More than this buy a finer step, and no more parameters."""
_PRICE, _PRICED_BYTES = 2e-9, 20_000
"""What a bit is worth in loss, which is about the mean distance in box sides, and the size that a scan then takes."""
_ANCHOR_SHARE, _LOOSE = 0.1, 0.024
"""Anchors that take more of a file than this are chosen to a looser tolerance, and may take twice as much."""
_PEER_SPANS = 512
_PATCH_LR, _PATCH_LOSS = 0.12, {"reach": 0.0008, "floor": 0.03, "tolerance": 0.3}
"""Patches reach only so far from the surface, so their loss can mind the far field less."""


def plan_shape(job: Job) -> Plan:
    recipe, options = job.recipe, job.recipe.model
    is_spline = options.kind == "separable" and not (options.residual and options.path != "mlp")
    can_count = is_spline and not options.residual
    if recipe.shape.compact and not can_count:
        raise InrError("shape.compact counts the bits of spline levels alone; use the recipe sdf for this model")
    if _suits_pyramid(recipe):
        return plan_pyramid(job, _data(WholeShape, job, 0))
    counts_bits = can_count and (recipe.shape.compact or recipe.bytes is not None)
    budget = recipe.params or options.budget
    if recipe.bytes is not None:
        budget = max(1000, int((_OFFERED if counts_bits else _KEPT) * min(recipe.bytes, _USEFUL_BYTES)))
    data = _data(SdfDataModule, job, budget)
    test, callbacks = ShapeTest(data.solid), factor_callbacks(recipe)
    model: nn.Module
    lr, loss = recipe.train.lr, dict[str, float]()
    if is_spline:
        survey = Survey(data)
        model, left = shape_network(recipe, survey, budget - room_for_mends(budget), counts_bits)
        if not (counts_bits or options.rank or options.grid):
            callbacks.append(PruneTerms(trainable_levels(model), left))
            if not options.residual:
                lr, loss = lr or _PATCH_LR, _PATCH_LOSS
    else:
        sized = recipe.model_copy(update={"model": options.model_copy(update={"budget": budget})})
        model = build_model(sized, [_PEER_SPANS] * 3, 1)
    stored: Callable[[], Field] = functools.partial(_rounded, job, model, data)
    if counts_bits:
        assert isinstance(model, SplineNetwork)
        rate = _rate_control(recipe, model, survey)
        callbacks = [rate, *(callback for callback in callbacks if not isinstance(callback, NormaliseFactors))]
        stored = functools.partial(_counted, model, data, rate)
    module = SdfModule(model, lr, **loss)
    module.probe = lambda: {"iou_near": test.rough_iou_near(functools.partial(_distance, model, data))}

    def export() -> Field:
        field = stored()
        return mended(field, data, room_left(field, recipe)) if field.model.section else field

    return Plan(module, data, export, lambda field: test.measure(*field.distance_queries()), callbacks, draft=stored)


def _suits_pyramid(recipe: Recipe) -> bool:
    """It has its own levels, and is fitted by one process. Otherwise terms are trained with a price on their bits."""
    model, alone = recipe.model, recipe.devices == recipe.nodes == 1
    is_free = model.degree == 3 and not (model.rank or model.grid)
    return recipe.shape.compact and is_free and alone and (recipe.bytes or 0) <= MOST_BYTES


def _data(kind: type[SdfDataModule], job: Job, budget: int) -> SdfDataModule:
    recipe, train = job.recipe, job.recipe.train
    useful = max(_LEAST_LABELS, budget * (_CLOUD_LABELS if job.signal.faces is None else _LABELS))
    labels = recipe.shape.labels or min(useful, max(train.batch * train.steps // 4, train.batch))
    data = kind(job.signal, train.batch, train.steps, recipe.seed, labels)
    assert data.anchors is not None
    if recipe.bytes is not None and data.anchors.nbytes > _ANCHOR_SHARE * recipe.bytes:
        most = max(8, int(2 * _ANCHOR_SHARE * recipe.bytes / 4))
        data.anchors = choose_anchors(data.solid, data.frame.bounds, min(most, len(data.anchors)), _LOOSE)
    return data


def _rate_control(recipe: Recipe, network: SplineNetwork, survey: Survey) -> RateControl:
    if recipe.bytes is None:
        return RateControl(network, survey.area, _PRICE)
    rest = container.overhead(Field.from_torch(network, survey.data)) + room_for_mends(recipe.bytes)
    return RateControl(network, survey.area, _PRICE * (_PRICED_BYTES / recipe.bytes) ** 1.8, recipe.bytes - rest)


def _counted(network: SplineNetwork, data: SdfDataModule, rate: RateControl) -> Field:
    field = Field.from_torch(network, data)
    field.model = decode_model(Tag.SPLINE, rate.encode(), field.frame)
    return field


def _rounded(job: Job, model: nn.Module, data: SdfDataModule) -> Field:
    def error(field: Field) -> float:
        """Rounding errors are counted over the cube, but those of patches fall in the part of it near the surface."""
        surface = data.solid.sample_surface(50_000, np.random.default_rng(job.recipe.seed))[0]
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
