"""Spends a budget of parameters on a shape: a coarse global layer for the whole box, and patches where the surface is."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch

from inr.datamodules import SdfDataModule
from inr.errors import InrError
from inr.formats.files import require_memory
from inr.nn import ResidualMLP, SeparableSpline, SplineLevel, SplineNetwork
from inr.nn.separable import per_axis
from inr.recipes.schema import Recipe
from inr.solver.coarse import fit_coarse
from inr.splines.basis import dct
from inr.splines.lattice import Lattice

_COARSE_SAMPLES = 48
_PROBES = 60_000
_FINEST = 1024
_CELLS = 0.7
"""The knot cells that the surface's area would fill on the finest level, for each parameter."""
_MID, _MIDG, _MIDN, _N, _AP, _RP, _CB = 0.0, 64, 16, 32, 0.7, 0.0, 12


def shape_network(recipe: Recipe, data: SdfDataModule, budget: int) -> SplineNetwork:
    """The coarse layer is fitted here and frozen, so that no training near the surface can spoil the far field."""
    options = recipe.model
    hidden = options.hidden if options.residual else ()
    width = 1 + sum(hidden[:1])
    left = budget - width - sum((a + 1) * b for a, b in itertools.pairwise([*hidden, 1]))
    levels = [_coarse_level(data, min(_CB * math.sqrt(max(left, 0)), left / 2), options.degree, width)]
    left -= _parameters(levels[0])
    surface = Surface(data)
    size = min(math.sqrt(_CELLS * max(left, 1) / surface.area), _FINEST)
    if options.rank or options.grid:
        grid = per_axis(np.squeeze(options.grid or max(1, round(size))).tolist(), 3, "model.grid")
        per_term = sum(grid) + 3 * options.degree + width
        rank = options.rank or max(1, left // per_term)
        require_memory(64 * rank * per_term, "training this model")
        levels.append(_started(SeparableSpline(3, rank, grid, options.degree, width)))
    else:
        if _MID:
            levels.append(_patch_level(surface, _MIDG, _MIDN, int(_MID * left), options.degree, width, True))
            left -= _parameters(levels[-1])
        levels.append(_patch_level(surface, size, _N, left, options.degree, width))
    network = SplineNetwork(levels, ResidualMLP(hidden, 1) if hidden else None)
    network.bias.requires_grad_(bool(hidden))
    return network


class Surface:
    def __init__(self, data: SdfDataModule) -> None:
        rng = np.random.default_rng(0)
        self.points, self.normals = data.surface(_PROBES, rng)
        self.data = data
        cells = np.unique((self.points * 64).astype(int) @ [64 * 64, 64, 1])
        self.area = len(cells) / 64**2 / 1.4

    def roughness(self, reach: float) -> np.ndarray:
        across = np.cross(self.normals, np.random.default_rng(1).normal(0, reach, self.points.shape))
        return np.abs(self.data.distances(self.points + across) + self.data.distances(self.points - across))


def _parameters(level: SplineLevel) -> int:
    return level.to_arrays().parameters


def _coarse_level(data: SdfDataModule, budget: float, degree: int, width: int) -> SplineLevel:
    size = int(np.clip(round(math.sqrt(max(budget, 0) / 7)), degree + 1, _COARSE_SAMPLES - 8))
    axis = np.linspace(0, 1, _COARSE_SAMPLES)
    points = np.stack(np.meshgrid(axis, axis, axis, indexing="ij"), axis=-1)
    values = data.distances(points.reshape(-1, 3)).reshape(points.shape[:-1])
    level = fit_coarse(values, max(1, int(budget // (3 * size + width))), size - degree, degree)
    level = dataclasses.replace(level, weights=np.pad(level.weights, ((0, width - 1), (0, 0))))
    return SplineLevel.from_arrays(level).requires_grad_(False)


def _patch_level(
    surface: Surface, size: float, patch: int, budget: int, degree: int, width: int, every=False
) -> SplineLevel:
    patches = max(1, round(size / patch))
    patch = max(degree + 1, round(size / patches))
    lattice = Lattice.uniform([patches * patch - degree] * 3, degree, patch)
    owners = _owners(lattice, surface.points)
    area = np.bincount(owners, minlength=patches**3)
    rough = np.bincount(owners, surface.roughness(1.5 / size), minlength=patches**3)
    need = area ** (_AP - _RP) * (rough + 0.1 * area * rough.sum() / area.sum() + 1e-12 * area) ** _RP
    if every:
        need = need + need.mean()
    ranks = _apportion(max(1, budget // (3 * patch + width)), need)
    return _started(SplineLevel(lattice, ranks, width))


def _owners(lattice: Lattice, points: np.ndarray) -> np.ndarray:
    """The patch of the coefficient that is nearest to each point."""
    nearest = (np.clip(points, 0, 1) * lattice.scale + lattice.degree / 2).astype(int)
    return sum(lattice.places[axis, nearest[:, axis], 0] for axis in range(3))


def _apportion(terms: int, need: np.ndarray) -> np.ndarray:
    """One term for each patch with any need, the neediest first, and the rest in proportion."""
    ranks = np.zeros(len(need), np.int64)
    ranks[np.argsort(-need, kind="stable")[: min(terms, np.count_nonzero(need))]] = 1
    return ranks + np.diff(np.rint(np.cumsum(need) / need.sum() * (terms - ranks.sum())), prepend=0).astype(np.int64)


@torch.no_grad()
def _started(level: SplineLevel) -> SplineLevel:
    """Smooth random factors, and no effect on the distance yet."""
    for axis, side in enumerate(level.lattice.sides):
        gains = (1 + np.arange(side) / 4) ** -0.7
        level.factor(axis).copy_(
            torch.tensor(dct(side) * gains).float()
            @ torch.randn_like(level.factor(axis))
            / float(np.sqrt(np.mean(gains**2)))
        )
    level.weights.normal_(std=0.1)[0] = 0
    return level
