"""The levels that a shape's fit starts from: a coarse global layer for the whole box, and patches at the surface."""

from __future__ import annotations

import dataclasses
import itertools
import math

import numpy as np
import torch

from inr.datamodules import SdfDataModule
from inr.errors import InrError
from inr.geometry.surfaces import draw
from inr.methods.base import Target
from inr.methods.models import given_grid
from inr.methods.options import ModelOptions
from inr.methods.shapes import DescentOptions
from inr.methods.shapes.coarse import fit_coarse
from inr.methods.shapes.descent import MOST_SIDE, MOST_TERMS, PatchDescent, Samples, owners, patch_lattice, points_in
from inr.models.frame import Frame
from inr.models.spline import Spline
from inr.nn.level import SplineLevel
from inr.nn.network import ResidualMLP, SplineNetwork
from inr.nn.separable import SeparableSpline
from inr.runtime.memory import require_memory
from inr.splines.frequency import smooth_basis
from inr.splines.lattice import Lattice
from inr.splines.level import Level
from inr.training import frequency

_COARSE_SAMPLES = 36
"""Along each axis."""
_COARSE_BUDGET = 2340
"""For 32 terms, which fill the vector lanes of a query twice."""
_LEAP = 5
"""Patches whose knots are this much finer than the coarse layer's get a middle level, which refines the far field."""
_MIDDLE_SHARE = 0.11
"""Of a budget."""
_MIDDLE_SPANS = 61
_MIDDLE_PARAMETERS = 30_000
_MIDDLE_SAMPLES = 100_000
"""Near the surface."""
_FINEST = 1024
_OFFERED = 2
"""The terms that a level starts with, for each that it may keep."""
_USUAL_PARAMETERS = 92_000
_USUAL_DETAIL = 0.49
"""A scan needs so many parameters at this area times the middle level's mean error over the tolerance."""
_MOST_PARAMETERS = 300_000
"""Before refinement, which adds more only where the error is too large."""
_SPANS_FOR_EDGES = 0.14
"""Over the tolerance. A level of fewer spans rounds a right angle by more than that."""
_BANDS = [0.5, 1.5, 1.5]
"""The spreads of samples about the surface, in knots."""
_GUARDS = 200
"""Random points in each patch of the last level."""
_GUARDED = 1.0
"""They are kept if so many knots of the level before lie between them and the surface."""
_LEAST_DENSITY = 0.8
"""Parameters for each square knot of the surface."""


def values_at(levels: list[Level], points: np.ndarray) -> np.ndarray:
    """The first output of their sum at (N, 3) points of the unit cube."""
    spline = Spline(levels, np.zeros(len(levels[0].weights), np.float32), [])
    return spline.level_sum(Frame.unit(3, 1), points, 0)[:, 0, 0]


def allowed_errors(points: np.ndarray, distances: np.ndarray, options: DescentOptions) -> np.ndarray:
    """τ, in sides of the box."""
    on_faces = (points[:, 0] % 1 == 0) | (points[:, 1] % 1 == 0) | (points[:, 2] % 1 == 0)
    relative = np.where(on_faces, np.float32(options.faces), np.float32(options.relative))
    return options.near + np.minimum(relative * np.abs(distances), options.far)


def levels_for_budget(
    data: SdfDataModule, options: DescentOptions, budget: int, degree: int, width: int
) -> list[Level]:
    """With at most `budget` parameters, when each term has `width` weights."""
    levels = [coarse_level(data, budget, degree, width)]
    left = budget - levels[0].parameters
    spans = min(math.sqrt(options.cells * left / data.area), _FINEST)
    if spans > _LEAP * levels[0].lattice.spans[0]:
        lattice = patch_lattice(0.7 * math.sqrt(spans * levels[0].lattice.spans[0]), MOST_SIDE, degree)
        levels.append(_middle_level(data, options, levels, lattice, int(_MIDDLE_SHARE * left), width))
        left -= levels[-1].parameters
    return [*levels, _surface_level(data, options, levels, patch_lattice(spans, MOST_SIDE, degree), left, width)]


def levels_for_tolerance(data: SdfDataModule, options: DescentOptions, tolerance: float, degree: int) -> list[Level]:
    """What the middle level leaves of the surface tells how many parameters and samples the next one needs."""
    levels = [coarse_level(data, _USUAL_PARAMETERS, degree, 1)]
    lattice = patch_lattice(_MIDDLE_SPANS, MOST_SIDE, degree)
    levels.append(_middle_level(data, options, levels, lattice, _MIDDLE_PARAMETERS, 1))
    error = np.abs(values_at(levels, data.surface(20_000, np.random.default_rng(data.seed))[0])).mean()
    budget = int(min(_USUAL_PARAMETERS * (data.area * error / tolerance / _USUAL_DETAIL) ** 0.75, _MOST_PARAMETERS))
    spans = max(math.sqrt(options.cells * budget / data.area), min(_SPANS_FOR_EDGES / tolerance, 256))
    if spans < _MIDDLE_SPANS:
        return levels
    budget = max(budget, min(int(_LEAST_DENSITY * data.area * spans**2), _MOST_PARAMETERS))
    return [
        *levels,
        _surface_level(data, options, levels, patch_lattice(min(spans, _FINEST), MOST_SIDE, degree), budget, 1),
    ]


def coarse_level(data: SdfDataModule, budget: int, degree: int, width: int) -> Level:
    """Of half the `budget` at most."""
    budget = int(min(max(7 * math.sqrt(budget), _COARSE_BUDGET), budget / 2))
    size = int(np.clip(round(math.sqrt(budget / 4)), degree + 1, _COARSE_SAMPLES - 6))
    axis = np.linspace(0, 1, _COARSE_SAMPLES)
    points = np.stack(np.meshgrid(axis, axis, axis, indexing="ij"), axis=-1)
    values = data.distances(points.reshape(-1, 3)).reshape(points.shape[:-1])
    return _widened(fit_coarse(values, max(1, budget // (3 * size + width)), size - degree, degree), width, 0)


def _middle_level(
    data: SdfDataModule, options: DescentOptions, levels: list[Level], lattice: Lattice, budget: int, width: int
) -> Level:
    points, distances = data.arrays()
    kept = np.abs(distances) > 0.02
    kept[:: max(1, len(kept) // _MIDDLE_SAMPLES)] = True
    looser = options.model_copy(update={"near": 2.5 * options.near, "relative": 0.1, "far": options.far / 4})
    samples, terms = _samples(points[kept], distances[kept], looser, levels), budget // (sum(lattice.sides) + width)
    descent = PatchDescent(lattice, _offered(lattice, samples, terms), samples, data.seed)
    return _widened(descent.run(options, terms), width, 0.1)


def _surface_level(
    data: SdfDataModule, options: DescentOptions, levels: list[Level], lattice: Lattice, budget: int, width: int
) -> Level:
    """It adds its own samples to `data`. Between them a term could grow a floater, so they crowd where terms do."""
    rng, terms = np.random.default_rng([data.seed, 3]), budget // (sum(lattice.sides) + width)
    count = round(options.samples * terms * sum(lattice.sides))
    surface = np.concatenate([data.surface(round(2.4 * count), rng)[0], data.features(count // 20, rng)[0]])
    data.add(surface, np.zeros(len(surface)))
    ranks = _offered(lattice, _samples(*data.arrays(), options, levels), terms)
    band = surface[draw(np.cumsum(ranks[owners(lattice, surface)] ** 0.5 + 1e-9), count, rng)]
    band = np.clip(band + rng.normal(0, 1, band.shape) * rng.choice(_BANDS, (count, 1)) / lattice.spans[0], 0, 1)
    data.add(band, data.distances(band))
    samples = _samples(*data.arrays(), options, levels)
    if len(levels) > 1:
        through = points_in(lattice, np.flatnonzero(ranks), _GUARDS, rng)
        current = values_at(levels, through)
        is_far = np.abs(current) > _GUARDED / levels[-1].lattice.spans[0]
        samples = samples.with_guards(through[is_far], current[is_far], options)
    return _widened(PatchDescent(lattice, ranks, samples, data.seed).run(options, terms), width, 0.1)


def _samples(points: np.ndarray, distances: np.ndarray, options: DescentOptions, levels: list[Level]) -> Samples:
    return Samples(points, distances - values_at(levels, points), allowed_errors(points, distances, options))


def _offered(lattice: Lattice, samples: Samples, terms: int) -> np.ndarray:
    """The ranks to start from. A patch gets more where more of its samples are wrong."""
    excess = np.maximum(np.abs(samples.residuals) / samples.allowed - 0.05, 0)
    demand = np.bincount(owners(lattice, samples.points), excess, math.prod(lattice.patches)) ** 0.6
    running = np.rint(np.cumsum(demand) * (_OFFERED * terms / max(demand.sum(), 1e-30)))
    return np.minimum(np.diff(running, prepend=0), MOST_TERMS).astype(np.int64)


def _widened(level: Level, width: int, spread: float) -> Level:
    """With random weights for the inputs of a residual path."""
    hidden = np.random.default_rng(0).normal(0, spread, (width - 1, level.weights.shape[1]))
    return dataclasses.replace(level, weights=np.vstack([level.weights, hidden], dtype=np.float32))


def network_for_budget(
    data: SdfDataModule, model: ModelOptions, options: DescentOptions, target: Target, budget: int
) -> SplineNetwork:
    """With at most `budget` parameters, unless `model` spells out larger sizes."""
    hidden = model.hidden if model.residual else ()
    width = 1 + sum(hidden[:1])
    left = budget - width - sum((a + 1) * b for a, b in itertools.pairwise([*hidden, 1]))
    if left < (least := 8 * (3 * model.degree + 3 + width)):
        raise InrError(f"{budget} parameters are too few for a shape; allow at least {budget - left + least}")
    require_memory(96 * budget, "training this model")
    if not (model.rank or model.grid):
        return network_of(levels_for_budget(data, options, left, model.degree, width), hidden)
    coarse = coarse_level(data, left, model.degree, width)
    left -= coarse.parameters
    spans = min(math.sqrt(0.7 * left / data.area), _FINEST)
    return network_of([coarse, _global_level(model, target, spans, left, width).to_arrays()], hidden)


def network_of(levels: list[Level], hidden: tuple[int, ...] = ()) -> SplineNetwork:
    """The coarse layer is frozen, so that no training near the surface can spoil the far field."""
    modules = [SplineLevel.from_arrays(level) for level in levels if level.weights.size]
    modules[0].requires_grad_(len(modules) == 1)
    network = SplineNetwork(modules, ResidualMLP(hidden, 1) if hidden else None)
    network.bias.requires_grad_(bool(hidden))
    return network


@torch.no_grad()
def _global_level(options: ModelOptions, target: Target, spans: float, budget: int, width: int) -> SplineLevel:
    """With smooth random factors, and no effect on the distance yet."""
    rank, degree = options.rank, options.degree
    if rank and target.params:
        spans = min(spans, (budget // rank - width) // 3 - degree)
    grid = given_grid(options, 3) or [max(1, int(spans))] * 3
    if max(grid) + degree > frequency.MOST_SIDE:
        raise InrError(f"model.grid is {max(grid)}; a shape takes at most {frequency.MOST_SIDE - degree} spans")
    per_term = sum(grid) + 3 * degree + width
    rank = rank or max(1, budget // per_term)
    if target.params and rank * per_term > budget:
        raise InrError(f"params is {target.params}, too few for rank {rank} on this grid; raise it, or lower those")
    require_memory(96 * rank * per_term, "training this model")
    level = SeparableSpline(3, rank, grid, degree, width)
    for factor in map(level.factor, range(3)):
        factor.copy_(factor.new_tensor(smooth_basis(len(factor))) @ torch.randn_like(factor))
    level.weights.normal_(std=0.1)[0] = 0
    return level
