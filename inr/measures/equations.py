"""A field against the equation that it should solve."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from inr.codec.networks import Network
from inr.measures.weak import WeakForm
from inr.models.record import Record
from inr.models.spline import Spline
from inr.runtime.blas import one_blas_thread
from inr.signals.equations import Poisson, SumOfProducts, values_of
from inr.splines.products import Terms, expand, inner, joined, replaced_in_turn, scaled, transformed

_TEST_POINTS = 1 << 17


class PoissonTest:
    """Tests with splines of twice the trial space's `grid`, so that a Galerkin solution does not pass by definition."""

    def __init__(self, problem: Poisson, grid: Sequence[int], degree: int = 3) -> None:
        self.problem, self.form = problem, WeakForm(problem, [2 * spans for spans in grid], max(degree, 3))

    @one_blas_thread()
    def measure(self, field: Record) -> dict[str, float]:
        known = {} if self.problem.exact is None else {"relative_error": self.relative_error(field)}
        return known | {"weak_residual": self.weak_residual(field)}

    def relative_error(self, field: Record) -> float:
        """In the L2 norm over the box: by 1-D Gram matrices if both are sums of products, or else at random points."""
        exact, form, frame = self.problem.exact, self.form, field.frame
        assert exact is not None
        if isinstance(exact, SumOfProducts) and (terms := self._terms(field)) is not None:
            true = [exact.factors(d, self.problem.place(nodes, d)) for d, nodes in enumerate(form.nodes)]
            offset = scaled([np.ones((len(nodes), 1)) for nodes in form.nodes], frame.offset[0])
            roots = [np.sqrt(axis.weights)[:, None] for axis in form.axes]
            weighted = (
                [a * b for a, b in zip(roots, each)] for each in (joined(terms, offset, scaled(true, -1)), true)
            )
            error, size = (max(inner(each, each), 0) for each in weighted)
        else:
            points = self.problem.place(np.random.default_rng(0).random((_TEST_POINTS, field.dims)))
            values = values_of(exact, points, "exact")
            error, size = np.square(field(points)[:, 0] - values).mean(), np.square(values).mean()
        return math.sqrt(error / (size or 1))

    def weak_residual(self, field: Record) -> float:
        """The largest |integral of f v - ∇u·∇v| over the test functions of unit energy, relative to the data's own.

        That is close to the relative error of the gradient, and needs no exact solution.
        """
        form, terms = self.form, self._terms(field)
        masses, energies = [axis.mass_rows for axis in form.axes], [axis.energy_rows for axis in form.axes]
        if terms is not None and self.problem.is_separable:
            return math.sqrt(form.dual_square(form.source, terms) / self._data)
        if terms is not None:
            left = expand(replaced_in_turn(*([a @ b for a, b in zip(rows, terms)] for rows in (masses, energies))))
        else:
            places = [self.problem.place(nodes, axis) for axis, nodes in enumerate(form.nodes)]
            values = field.model.values_at(field.frame, places)[0] * field.frame.scale[0]
            parts = (transformed(values, [*masses[:d], rows, *masses[d + 1 :]]) for d, rows in enumerate(energies))
            left = sum(parts, start=next(parts))
        return math.sqrt((np.square(expand(form.source) - left) / form.diagonal).sum() / self._data)

    @functools.cached_property
    def _data(self) -> float:
        """The energy of the solution for f alone, and that of the lift."""
        form = self.form
        masses = [axis.gram @ factor for axis, factor in zip(form.axes, form.lift)]
        energies = [axis.stiffness @ factor for axis, factor in zip(form.axes, form.lift)]
        return form.solution_square(form.source, 1) + inner(form.lift, replaced_in_turn(masses, energies)) or 1.0

    def _terms(self, field: Record) -> Terms | None:
        """The stored factors at the nodes, without the frame's offset, if the field is a bare global layer."""
        spline = field.model.spline if isinstance(field.model, Network) else field.model
        if not isinstance(spline, Spline) or spline.layers or len(spline.levels) > 1:
            return None
        level, factors = spline.levels[0], []
        if not level.lattice.is_global:
            return None
        for axis, nodes in enumerate(self.form.nodes):
            first, splines = level.lattice.weights(axis, nodes)
            rows = level.coefficients[level.lattice.rows(axis)][first[:, None] + np.arange(splines.shape[1])]
            factors.append(np.column_stack([np.einsum("nj,njk->nk", splines, rows), np.ones(len(nodes))]))
        return [factors[0] * np.r_[level.weights[0], spline.bias] * field.frame.scale[0], *factors[1:]]
