"""The levels that a fit to a budget starts from: a global one for the whole box, and patches at the surface.

Each level has a share of the parameters, and keeps the terms that gain most. Lengths are in sides of the box.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from inr.codec.cascade import cubic_lattice
from inr.geometry.solid import Solid
from inr.methods.shapes import BudgetOptions, LevelOptions
from inr.methods.shapes.decomposition import Decomposition, owners
from inr.methods.shapes.samples import Nodes, field_of, labelled
from inr.splines.level import Level
from inr.training.solver import Solver

_FINEST = 1024


class Budgeted(Solver):
    """Of a `solid` on the unit cube, with at most `budget` parameters when each term has `width` weights.

    A step fits one level, the last in so many `sweeps`. With none, there is only the global level.
    """

    def __init__(
        self, solid: Solid, budget: int, width: int, sweeps: int, keys: tuple[LevelOptions, BudgetOptions, int, int]
    ) -> None:
        self._solid, self._budget, self._width, self._sweeps = solid, budget, width, sweeps
        self._least_squares, self._options, degree, self._seed = keys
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
