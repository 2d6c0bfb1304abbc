"""The levels that a fit to a budget starts from: a global one for the whole box, and patches at the surface.

Each level has a share of the parameters, and keeps the terms that gain most. Lengths are in sides of the box.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from inr.codec.cascade import cubic_lattice
from inr.geometry.solid import Solid
from inr.methods.shapes import LevelOptions
from inr.methods.shapes.decomposition import Decomposition, owners
from inr.methods.shapes.samples import Samples, field_of, joined, wanted_blocks
from inr.splines.level import Level
from inr.training.solver import Solver

_FINEST = 1024


class Budgeted(Solver):
    """Of a `solid` on the unit cube, with at most `budget` parameters when each term has `width` weights.

    A step fits one level, in so many `sweeps`. With none, there is only the global level.
    """

    def __init__(self, solid: Solid, budget: int, width: int, sweeps: int, keys: tuple[LevelOptions, int, int]) -> None:
        self._solid, self._budget, self._width, self._sweeps = solid, budget, width, sweeps
        self._options, degree, self._seed = keys
        self.levels: list[Level] = []
        # The first level has about as many terms as coefficients along a side. Finer ones nest in it.
        first = min(max(7 * math.sqrt(budget), 2400), budget / 2)
        sides = [side for side in range(8, 33, 4) if 0.6 < side / math.sqrt(first / 3) < 1.25] or [
            8 if first < 300 else 32
        ]
        wanted = min(math.sqrt(0.45 * budget / solid.seen_area), _FINEST)
        side = min(sides, key=lambda side: abs((math.log2(wanted / (side - degree)) + 0.5) % 1 - 0.5))
        doublings = max(round(math.log2(wanted / (side - degree))), 1)
        spans = [(side - degree) << n for n in range(doublings, 0, -1)][:9][::-1]
        self._lattices = [cubic_lattice(side - degree, side, degree)]
        self._lattices += [cubic_lattice(each, 12, degree) for each in spans] if sweeps else []
        shares = np.square(spans, dtype=float) ** 1.5
        self._budgets = np.cumsum([first, *((budget - first) * shares / shares.sum())])

    @property
    def done(self) -> bool:
        return len(self.levels) == len(self._lattices)

    @property
    def progress(self) -> float:
        return sum(level.parameters for level in self.levels) / self._budget

    def step(self) -> dict[str, float]:
        options, solid, lattice = self._options, self._solid, self._lattices[len(self.levels)]
        knot, rng = 1 / lattice.scale[0], np.random.default_rng([self._seed, len(self.levels)])
        is_last = len(self.levels) == len(self._lattices) - 1
        left = self._budgets[len(self.levels)] - sum(level.parameters for level in self.levels)
        terms = int(left + 0.5) // (3 * lattice.sides[0] + self._width)
        count = int(8 * solid.area / knot**2)
        samples = joined(
            *(
                Samples.of(each(count // n, rng)[0])
                for each, n in ((solid.sample_surface, 1), (solid.sample_features, 20))
            )
        )
        patches = np.unique(owners(lattice, samples.points))
        options = options.model_copy(
            update={
                "nodes": 0.015 if is_last else 0.25 if self.levels else 2,
                "relative": 0.1 if is_last else 0.03,
                "floor": 0.05 if self.levels else 0.2,
                "ridge": 0.1,
                "rank": 24,
                "passes": 3,
            }
        )
        blocks, _ = wanted_blocks(solid, field := field_of(self.levels), lattice, patches, 0, options, None)
        residuals = -field(samples.points, 0)[:, 0]
        weight = options.surface / (options.floor * knot) ** 2 * 0.4
        weights = np.full(len(residuals), weight, np.float32)
        multiplier = 0.1 * weight * float(np.square(residuals).sum()) / max(terms, 1) ** 1 if self.levels else 1e-6
        fit = Decomposition(lattice, patches, blocks, (samples.points, residuals, weights), options)
        for _ in range(self._sweeps if is_last and self._sweeps else 3):
            fit.sweep(multiplier)
            multiplier = fit.keep(terms) or multiplier / 4
            if is_last:
                errors = np.abs(fit.residuals)
                weights[:] = weight * 1.5 / np.hypot(0.7, np.minimum(errors / errors.mean(), 5))
        fit.sweep(math.inf)
        self.levels.append(fit.level())
        return {"surface_distance": float(np.abs(fit.residuals).mean())}

    def state_dict(self) -> dict[str, Any]:
        return {"levels": [[level.starts, level.coefficients, level.weights] for level in self.levels]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.levels = [Level(lattice, *arrays) for lattice, arrays in zip(self._lattices, state["levels"])]
