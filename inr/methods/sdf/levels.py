"""Spends a budget of parameters on a shape: a coarse global layer for the whole box, and patches at the surface."""

from __future__ import annotations

import dataclasses
import itertools
import math

import numpy as np
import torch

from inr.datamodules import SdfDataModule
from inr.datamodules.shapes import on_faces
from inr.errors import InrError
from inr.field.frame import Frame
from inr.field.spline import Spline
from inr.methods.base import Target
from inr.methods.models import given_grid
from inr.methods.options import ModelOptions
from inr.methods.sdf.coarse import fit_coarse
from inr.nn import ResidualMLP, SeparableSpline, SplineLevel, SplineNetwork
from inr.runtime.memory import require_memory
from inr.splines.lattice import Lattice
from inr.splines.level import Level
from inr.training.frequency import MOST_SIDE, smooth_basis

_COARSE_SAMPLES, _COARSE_SIZES, _COARSE_BUDGET = 48, 40, 2800
_COARSE_PER_BYTE = 0.4
_PROBES = 60_000
_FINEST, _MOST_PATCHES = 1024, 48
_CELLS = 0.7
"""The knot cells that the surface crosses on the finest level, for each parameter."""
_LEAP, _BRIDGE_PATCH = 6, 64
"""Patches whose knots are this much finer than the coarse layer's get a level between the two. Its own patches are
large, often one, since a query pays for each that it visits."""
_LEVELS, _COMPACT_LEVELS = [(1.0, 16, 1.0)], [(0.33, 8, 0.3), (1.0, 8, 0.7)]
"""For each: its knots over those of the finest, the side of its patches, and its share of the budget."""
_OFFERED = 2
"""The parameters that training starts with, for each that it may keep. One that counts bits drops terms by itself."""
_AREA_POWER, _ROUGHNESS_POWER = 0.3, 0.4
_FACE_ERROR, _NEAR_ERROR, _MENDING = 0.025, 0.5, 0.15
"""Relative errors of the coarse layer that call for a patch, and the most of the terms that go to such patches."""


class TermDemand:
    """What tells where a shape needs terms. Lengths are in sides of its box."""

    def __init__(self, data: SdfDataModule) -> None:
        self.data, self._rng = data, np.random.default_rng(0)
        self.points = data.surface(_PROBES, self._rng)[0]

    def need(self, lattice: Lattice) -> np.ndarray:
        """For each patch: more for more surface, and more where the distance bends within a few knots of it."""
        across = self._rng.normal(0, 1.5 / lattice.spans[0], self.points.shape)
        bend = np.abs(self.data.distances(self.points + across) + self.data.distances(self.points - across))
        owners, count = _owners(lattice, self.points + across), math.prod(lattice.patches)
        roughness = np.bincount(owners, bend + 0.1 * bend.mean() + 1e-12, count)
        return np.bincount(owners, minlength=count) ** _AREA_POWER * roughness**_ROUGHNESS_POWER

    def faults(self, lattice: Lattice, coarse: Level) -> np.ndarray:
        """For each patch, the coarse layer's worst error over what is tolerable: beside the surface, where it could
        make a floater, and on the faces of the box."""
        beside = np.clip(self.points + self._rng.normal(0, 0.015, self.points.shape), 0, 1)
        points = np.concatenate([beside, on_faces(_PROBES // 2, self._rng)])
        spline = Spline([coarse], np.zeros(len(coarse.weights), np.float32), [])
        fitted, true = spline.level_sum(Frame.unit(3, 1), points, 0)[:, 0, 0], self.data.distances(points)
        excess = np.abs(fitted - true) / (np.abs(true) + 1e-9)
        excess[:_PROBES] = np.minimum(excess[:_PROBES] / _NEAR_ERROR, 1)
        excess[_PROBES:] /= _FACE_ERROR
        worst = np.zeros(math.prod(lattice.patches))
        np.maximum.at(worst, _owners(lattice, points), excess)
        return worst


def shape_network(
    options: ModelOptions, target: Target, demand: TermDemand, budget: int, compact: bool
) -> tuple[SplineNetwork, int]:
    """The network, and the parameters that its trained levels may keep for it to have at most `budget`.

    The coarse layer is fitted here and frozen, so that no training near the surface can spoil the far field.
    """
    degree = options.degree
    hidden = options.hidden if options.residual else ()
    width = 1 + sum(hidden[:1])
    left = budget - width - sum((a + 1) * b for a, b in itertools.pairwise([*hidden, 1]))
    if left < (least := 8 * (3 * degree + 3 + width)):
        raise InrError(f"{budget} parameters are too few for a shape; allow at least {budget - left + least}")
    require_memory(96 * budget, "training this model")
    most = min(left / 2, max(_COARSE_PER_BYTE * target.bytes, least / 2) if target.bytes else math.inf)
    coarse = _coarse_level(demand.data, min(max(12 * math.sqrt(left), _COARSE_BUDGET), most), degree, width)
    levels = [SplineLevel.from_arrays(coarse).requires_grad_(False)]
    left -= coarse.parameters
    size = min(math.sqrt(_CELLS * left / demand.data.area), _FINEST)
    if options.rank or options.grid:
        levels.append(_global_level(options, target, size, left, width))
    else:
        layout = _COMPACT_LEVELS if compact else _LEVELS
        if (leap := size * layout[0][0] / coarse.lattice.sides[0]) > _LEAP:
            layout = [
                (layout[0][0] / math.sqrt(leap), _BRIDGE_PATCH, 0.1),
                *((a, b, 0.9 * share) for a, b, share in layout),
            ]
        for fineness, patch, share in layout:
            lattice = _lattice(fineness * size, patch, degree)
            terms = int(share * left * (1 if compact else _OFFERED)) // (sum(lattice.sides) + width)
            faults = demand.faults(lattice, coarse) if len(levels) == 1 else np.zeros(math.prod(lattice.patches))
            if terms:
                levels.append(SplineLevel(lattice, _ranks(terms, demand.need(lattice), faults), width))
    for level in levels[1:]:
        _start(level)
    network = SplineNetwork(levels, ResidualMLP(hidden, 1) if hidden else None)
    network.bias.requires_grad_(bool(hidden))
    return network, left


def _coarse_level(data: SdfDataModule, budget: float, degree: int, width: int) -> Level:
    size = int(np.clip(round(math.sqrt(budget / 7)), degree + 1, _COARSE_SIZES))
    axis = np.linspace(0, 1, _COARSE_SAMPLES)
    points = np.stack(np.meshgrid(axis, axis, axis, indexing="ij"), axis=-1)
    values = data.distances(points.reshape(-1, 3)).reshape(points.shape[:-1])
    level = fit_coarse(values, int(budget // (3 * size + width)), size - degree, degree)
    return dataclasses.replace(level, weights=np.pad(level.weights, ((0, width - 1), (0, 0))))


def _global_level(options: ModelOptions, target: Target, size: float, budget: int, width: int) -> SplineLevel:
    rank, degree = options.rank, options.degree
    if rank and target.params:
        size = min(size, (budget // rank - width) // 3 - degree)
    grid = given_grid(options, 3) or [max(1, int(size))] * 3
    if max(grid) + degree > MOST_SIDE:
        raise InrError(f"model.grid is {max(grid)}; a shape takes at most {MOST_SIDE - degree} spans")
    per_term = sum(grid) + 3 * degree + width
    rank = rank or max(1, budget // per_term)
    if target.params and rank * per_term > budget:
        raise InrError(f"params is {target.params}, too few for rank {rank} on this grid; raise it, or lower those")
    require_memory(96 * rank * per_term, "training this model")
    return SeparableSpline(3, rank, grid, degree, width)


def _lattice(size: float, patch: int, degree: int) -> Lattice:
    """About `size` coefficients a side, in equal patches of about `patch`."""
    patches = int(np.clip(round(size / patch), 1, _MOST_PATCHES))
    patch = max(degree + 1, round(size / patches))
    return Lattice.uniform([patches * patch - degree] * 3, degree, patch)


def _owners(lattice: Lattice, points: np.ndarray) -> np.ndarray:
    """The patch of the coefficient that is nearest to each point."""
    nearest = (np.clip(points, 0, 1) * lattice.scale + lattice.degree / 2).astype(int)
    return np.sum([lattice.places[axis, nearest[:, axis], 0] for axis in range(3)], axis=0)


def _ranks(terms: int, need: np.ndarray, faults: np.ndarray) -> np.ndarray:
    """A term for each patch with surface, then some for the faults, then the rest in proportion to `need`."""
    ranks = np.zeros(len(need), np.int64)
    ranks[np.argsort(-need, kind="stable")[: min(terms, np.count_nonzero(need))]] = 1
    wanted = np.maximum(np.floor(np.minimum(faults, 3)) - ranks, 0)
    ranks += _apportion(int(min(wanted.sum(), _MENDING * terms, terms - ranks.sum())), wanted)
    return ranks + _apportion(terms - ranks.sum(), need)


def _apportion(total: int, shares: np.ndarray) -> np.ndarray:
    running = np.cumsum(shares)
    return np.diff(np.rint(running * (total / (running[-1] or 1))), prepend=0).astype(np.int64)


@torch.no_grad()
def _start(level: SplineLevel) -> None:
    """Smooth random factors, with no effect on the distance yet."""
    for factor in map(level.factor, range(3)):
        factor.copy_(smooth_basis(len(factor), factor.device, factor.dtype) @ torch.randn_like(factor))
    level.weights.normal_(std=0.1)[0] = 0
