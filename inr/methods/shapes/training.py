"""A shape's fit to a budget: its network, which starts from a cascade if it has levels, trained under Lightning."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math

import numpy as np
import torch
from torch import nn

from inr.bridge.modules import to_record
from inr.codec.repaired import MOST_REPAIRS
from inr.datamodules.shapes import SdfDataModule
from inr.errors import InrError
from inr.geometry.solid import Solid
from inr.methods.base import Fit, Job, Prelude
from inr.methods.models import build_model, factor_callbacks, given_grid, quantised
from inr.methods.shapes import Sdf
from inr.methods.shapes.budget import Budgeted
from inr.methods.shapes.repair import repaired, room_for_repairs, room_left
from inr.methods.shapes.subject import Subject
from inr.models.record import Record
from inr.nn.level import SplineLevel
from inr.nn.network import ResidualMLP, SplineNetwork
from inr.nn.separable import SeparableSpline
from inr.runtime.memory import require_memory
from inr.splines.level import Level
from inr.training.sdf import SdfModule
from inr.training.solver import Stages

_PEER_SPANS = 512
_MOST_SPANS = 2040
_STEPS = 4000
"""Of a model that Adam has to train from a random start, or for a loss of the caller's."""
_POLISHING_STEPS = 300
"""Of patches that least squares has fitted."""
_POLISHING = {"lr": 0.02, "reach": 5e-4, "floor": 0.01, "tolerance": 0.4, "settled": 0.0}
"""They are right away from the surface, so their loss can attend to the surface."""
_LABELS = 40
"""For each parameter."""
_LEAST_LABELS = 150_000


def to_budget(method: Sdf, job: Job, subject: Subject, budget: int) -> Prelude:
    options, given = method.model, method.train.steps if "steps" in method.train.model_fields_set else None
    is_polished = method.has_patches(job) and not options.residual and job.loss is None
    steps = given or (_POLISHING_STEPS if is_polished else _STEPS)
    if not method.has_levels(job):
        sized = method.model_copy(update={"model": options.model_copy(update={"budget": budget})})
        model = build_model(sized, job, [_PEER_SPANS] * 3, 1)
        return Prelude(Stages(subject.painters), lambda: _training(method, job, subject, model, budget, steps))
    hidden = options.hidden if options.residual else ()
    width = 1 + sum(hidden[:1])
    left = budget - room_for_repairs(budget) - width - sum((a + 1) * b for a, b in itertools.pairwise([*hidden, 1]))
    if left < (least := 8 * (24 + width)):
        raise InrError(f"{budget} parameters are too few for a shape; allow at least {budget - left + least}")
    require_memory(96 * budget, "training this model")
    sweeps = max(round(method.start.sweeps * min(steps / _POLISHING_STEPS, 1)), 2) * method.has_patches(job)
    keys = method.levels, method.start, options.degree, job.seed
    start = Budgeted(subject.solid.in_unit_cube, left, width, sweeps, keys)

    def training() -> Fit:
        levels = [_with_outputs(level, width) for level in start.levels if level.weights.size]
        modules = [SplineLevel.from_arrays(level).store("amplitudes") for level in levels]
        if not sweeps:
            modules.append(_global_layer(method, job, subject.solid, left - start.parameters, width))
        modules[0].requires_grad_(len(modules) == 1)  # So that no training near the surface spoils the far field.
        network = SplineNetwork(modules, ResidualMLP(hidden, 1) if hidden else None)
        network.bias.requires_grad_(bool(hidden))
        return _training(method, job, subject, network, budget, steps)

    return Prelude(Stages([start, *subject.painters]), training)


def _training(method: Sdf, job: Job, subject: Subject, model: nn.Module, budget: int, steps: int) -> Fit:
    target, options, batch = job.target, method.model, method.train.batch
    labels = min(max(_LEAST_LABELS, _LABELS * budget), max(batch * steps // 4, batch))
    solid, test = subject.solid, subject.test
    data = SdfDataModule(solid, batch, steps, job.seed, method.shape.labels or labels)
    keys = _POLISHING if method.has_patches(job) and not options.residual else {}
    module = SdfModule(model, **keys | ({"lr": method.train.lr} if method.train.lr else {}))
    module.loss = job.loss or module.loss
    module.probe = lambda: {"iou_near": test.rough_iou_near(functools.partial(_distance, model, data))}

    def error(field: Record) -> float:
        """Rounding errors are counted over the cube, but those of patches fall in the part of it near the surface."""
        surface = solid.sample_surface(50_000, np.random.default_rng(job.seed))[0]
        occupied = len(np.unique(((surface - field.bounds[0]) / field.frame.extent * 10).astype(int), axis=0)) / 10**3
        return math.sqrt(occupied * np.square(field(surface)).mean()) / field.frame.scale[0]

    def stored() -> Record:
        return quantised(subject.painted(to_record(model, subject.blank)), job, error)

    def export() -> Record:
        field = stored()
        # Sizes that are spelt out are not held to the default budget.
        is_unbounded = target.name is None and (options.rank or options.grid)
        return repaired(field, solid, MOST_REPAIRS if is_unbounded else room_left(field, target, options.budget))

    return Fit(export, subject.measure, None, module, data, factor_callbacks(method.train), steps, draft=stored)


def _with_outputs(level: Level, width: int) -> Level:
    """With random weights for the inputs of a residual path. Those of the frozen first level are zero."""
    spread = 0.1 * (not level.lattice.is_global)
    hidden = np.random.default_rng(0).normal(0, spread, (width - 1, level.weights.shape[1]))
    return dataclasses.replace(level, weights=np.vstack([level.weights, hidden], dtype=np.float32))


@torch.no_grad()
def _global_layer(method: Sdf, job: Job, solid: Solid, budget: int, width: int) -> SplineLevel:
    """Of the given rank or grid, with no effect on the distance yet."""
    rank, degree, params = method.model.rank, method.model.degree, job.target.params
    spans = min(math.sqrt(0.7 * budget / solid.in_unit_cube.seen_area), 1024)
    if rank and params:
        spans = min(spans, (budget // rank - width) // 3 - degree)
    grid = given_grid(method.model, 3) or [max(1, int(spans))] * 3
    if max(grid) > _MOST_SPANS:
        raise InrError(f"model.grid is {max(grid)}; a shape takes at most {_MOST_SPANS} spans")
    per_term = sum(grid) + 3 * degree + width
    rank = rank or max(1, budget // per_term)
    if params and rank * per_term > budget:
        raise InrError(f"params is {params}, too few for rank {rank} on this grid; raise it, or lower those")
    require_memory(96 * rank * per_term, "training this model")
    level = SeparableSpline(3, rank, grid, degree, width)
    level.weights.normal_(std=0.1)[0] = 0
    return level


@torch.no_grad()
def _distance(model: nn.Module, data: SdfDataModule, points: np.ndarray) -> np.ndarray:
    unit = torch.from_numpy((points - data.frame.bounds[0]) / data.frame.extent)
    return model(unit.to(next(model.parameters())))[:, 0].cpu().numpy() * data.frame.scale
