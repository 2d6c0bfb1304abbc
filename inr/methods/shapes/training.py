"""A shape's fit to a budget: its network, trained under Lightning, and the levels that it starts from.

Those are a global one for the whole box, and patches at the surface. Each has a share of the parameters, and keeps the
terms that gain most. Lengths are in sides of the box.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from typing import Any

import numpy as np
import torch
from torch import nn

from inr.bridge.modules import to_record
from inr.codec.cascade import cubic_lattice
from inr.codec.repaired import MOST_REPAIRS
from inr.datamodules.shapes import SdfDataModule
from inr.errors import InrError
from inr.geometry.solid import Solid
from inr.methods.base import Fit, Job, Prelude
from inr.methods.models import build_model, factor_callbacks, given_grid, quantised
from inr.methods.shapes import Sdf
from inr.methods.shapes.decomposition import Decomposition, owners
from inr.methods.shapes.repair import repaired, room_left
from inr.methods.shapes.samples import Nodes, field_of, labelled
from inr.methods.shapes.subject import Subject
from inr.models.record import Record
from inr.nn.level import SplineLevel
from inr.nn.network import ResidualMLP, SplineNetwork
from inr.nn.separable import SeparableSpline
from inr.runtime.memory import require_memory
from inr.splines.level import Level
from inr.training.modules import SdfModule
from inr.training.solver import Solver, Stages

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
_REPAIR_SHARE = 0.004
_FINEST = 1024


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
    of_network = width + sum((a + 1) * b for a, b in itertools.pairwise([*hidden, 1]))
    left = budget - math.ceil(_REPAIR_SHARE * budget) - of_network
    if left < (least := 8 * (24 + width)):
        raise InrError(f"{budget} parameters are too few for a shape; allow at least {budget - left + least}")
    require_memory(96 * budget, "training this model")
    sweeps = max(round(method.start.sweeps * min(steps / _POLISHING_STEPS, 1)), 2) * method.has_patches(job)
    start = Budgeted(subject.solid.in_unit_cube, left, width, sweeps, method, job.seed)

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
    module.probe = lambda: {"iou_near": test.rough_iou_near(distance)}

    @torch.no_grad()
    def distance(points: np.ndarray) -> np.ndarray:
        unit = torch.from_numpy((points - data.frame.bounds[0]) / data.frame.extent)
        return model(unit.to(next(model.parameters())))[:, 0].cpu().numpy() * data.frame.scale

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
    spans = min(math.sqrt(0.7 * budget / solid.in_unit_cube.seen_area), _FINEST)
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


class Budgeted(Solver):
    """Of a `solid` on the unit cube, with at most `budget` parameters when each term has `width` weights.

    A step fits one level, the last in so many `sweeps`. With none, there is only the global level.
    """

    def __init__(self, solid: Solid, budget: int, width: int, sweeps: int, method: Sdf, seed: int) -> None:
        self._solid, self._budget, self._width, self._sweeps = solid, budget, width, sweeps
        self._least_squares, self._options, degree, self._seed = method.levels, method.start, method.model.degree, seed
        self.levels: list[Level] = []
        # The first level has about as many terms as coefficients along a side. Its spans double to those wanted.
        first = min(max(7 * math.sqrt(budget), 2400), budget / 2)
        sides = sorted(range(8, 33, 4), key=lambda side: abs(side - math.sqrt(first / 3)))[:4]
        wanted = min(math.sqrt(self._options.cells * budget / solid.seen_area), _FINEST)
        side = min(sides, key=lambda side: abs((math.log2(wanted / (side - degree)) + 0.5) % 1 - 0.5))
        spans = (side - degree) << np.arange(1, max(round(math.log2(wanted / (side - degree))), 1) + 1)
        self._lattices = [cubic_lattice(side - degree, side, degree)]
        self._lattices += [cubic_lattice(int(each), self._options.patch, degree) for each in spans] if sweeps else []
        shares = self._options.growth ** np.arange(len(spans))
        self._budgets = np.cumsum([first, *((budget - first) * shares / shares.sum())])

    @property
    def done(self) -> bool:
        return len(self.levels) == len(self._lattices)

    @property
    def progress(self) -> float:
        return self.parameters / self._budget

    @property
    def parameters(self) -> int:
        return sum(level.parameters + (self._width - 1) * level.weights.size for level in self.levels)

    def step(self) -> dict[str, float]:
        keys, options, solid, level = self._least_squares, self._options, self._solid, len(self.levels)
        lattice, rng = self._lattices[level], np.random.default_rng([self._seed, level])
        knot, is_last = 1 / lattice.scale[0], 0 < level == len(self._lattices) - 1
        left = self._budgets[level] - self.parameters
        terms = int(left + 0.5) // (3 * lattice.sides[0] + self._width)
        count = int(options.samples * solid.area / knot**2)
        points, normals = solid.sample_both(count, count // 20, rng)
        # Samples lie a little off the surface, since a flatter field would otherwise seem a better one.
        points, heights, _ = labelled(solid, points + rng.normal(0, options.spread * knot, (len(points), 1)) * normals)
        patches, field = np.unique(owners(lattice, points)), field_of(self.levels)
        nodes, residuals = Nodes(solid, field, lattice, patches), heights - field(points, 0)[:, 0]
        # Only the first level serves the far field, and the last serves the surface alone.
        gain = keys.nodes * options.samples / keys.surface * (options.nodes if is_last else 1 if level else 8)
        floor, relative = keys.floor / (4 if level else 1), keys.relative * (3 if is_last else 1)
        weights = np.full(len(points), weight := 1 / (floor * knot) ** 2, np.float32)
        blocks = nodes.wanted, nodes.weights(gain / 2.5, 0, relative, floor)
        keys = keys.model_copy(update={"ridge": keys.ridge * (6 if level else 1), "passes": keys.passes + 1})
        fit = Decomposition(lattice, patches, blocks, (points, residuals, weights), keys)
        fit.sweep(options.offered * weight * float(np.square(residuals).sum()) / max(terms, 1) * (level > 0))
        surplus, sweeps = max(fit.count - terms, 0), self._sweeps if is_last else options.early
        for sweep in range(1, sweeps + 1):
            if is_last:  # Under these weights, the sum of the squares follows that of the sizes.
                sizes = np.abs(residuals)
                weights[:] = 1.5 * weight / np.hypot(0.45, np.minimum(sizes / (sizes.mean() + 1e-12), 12))
            fit.keep(terms + round(surplus * max(1 - sweep / (options.pruning * sweeps), 0) ** 2))
            fit.sweep(math.inf)
        self.levels.append(fit.level())
        return {"surface_distance": float(np.abs(residuals).mean())}

    def state_dict(self) -> dict[str, Any]:
        return {"levels": [[level.starts, level.coefficients, level.weights] for level in self.levels]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.levels = [Level(lattice, *arrays) for lattice, arrays in zip(self._lattices, state["levels"])]
