"""The weak form of -Δu = f on a tensor product of `Elements`, by Gauss quadrature, and a field's test against it.

With u = offset + lift + w, where the lift has the boundary values, w satisfies for every test function v
    integral of ∇w·∇v (+ the penalty) = integral of f v - ∇lift·∇v.
In the elements' modes the left side is diagonal: entry (i_1, ..., i_D) is the sum of the D eigenvalues.
"""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Sequence

import numpy as np

from inr.codec.networks import Network
from inr.errors import InrError
from inr.models.record import Record
from inr.models.spline import Spline
from inr.runtime.threads import one_blas_thread
from inr.signals.equations import Function, Poisson, SumOfProducts, values_of
from inr.splines.elements import elements
from inr.splines.products import Terms, expand, inner, joined, replaced_in_turn, scaled, split, transformed

_NODES_AT_ONCE = 1 << 16
_NEGLIGIBLE = 1e-9
_TEST_POINTS = 1 << 17


class WeakForm:
    """Integrals are means over the box. With no `penalty`, test functions vanish on the faces."""

    def __init__(self, problem: Poisson, grid: Sequence[int], degree: int, penalty: float | None = None) -> None:
        if penalty is None and min(grid) + degree < 3:
            raise InrError("one span of degree 1 has no function that vanishes at both ends; raise model.grid")
        self.problem, self.grid, self.degree, self.penalty = problem, tuple(grid), degree, penalty
        self.axes = [elements(spans, degree, float(side), penalty) for spans, side in zip(grid, problem.extent)]
        self.eigenvalues = [axis.eigenvalues for axis in self.axes]
        self.nodes = [axis.nodes for axis in self.axes]

    @functools.cached_property
    def source(self) -> Terms:
        """The integrals of f against the modes. f may be singular on the faces, so the ends are left out."""
        rows = [axis.mass_rows[:, 1:-1] for axis in self.axes]
        return self._integrate(self.problem.f, "f", [nodes[1:-1] for nodes in self.nodes], rows)

    @functools.cached_property
    def lift(self) -> Terms:
        """The B-spline coefficients of a function with the boundary values, less the offset."""
        boundary, fits = self.problem.boundary, [axis.fit_rows for axis in self.axes]
        if isinstance(boundary, numbers.Real):
            return [rows[:, :0] for rows in fits]
        if isinstance(boundary, SumOfProducts):
            return self._integrate(boundary, "boundary", self.nodes, fits)

        def about_offset(points: np.ndarray) -> np.ndarray:
            return values_of(boundary, points, "boundary") - self.problem.offset

        # Transfinite interpolation: each pair of faces adds what those before it left, blended linearly across the box.
        parts = []
        for d, axis in enumerate(self.axes):
            nodes = [*self.nodes[:d], np.array([0.0, 1.0]), *self.nodes[d + 1 :]]
            rows = [*(each.bubble_rows for each in self.axes[:d]), axis.line_rows, *fits[d + 1 :]]
            parts.append(self._integrate(about_offset, "boundary", nodes, rows))
        lift = joined(*parts)
        sizes = math.prod(np.linalg.norm(factor, axis=0) for factor in lift)
        return [factor[:, sizes > _NEGLIGIBLE * np.max(sizes, initial=0)] for factor in lift]

    @functools.cached_property
    def load(self) -> Terms:
        """The right side, for each product of modes."""
        masses = [axis.modes.T @ axis.gram @ factor for axis, factor in zip(self.axes, self.lift)]
        energies = [axis.modes.T @ axis.stiffness @ factor for axis, factor in zip(self.axes, self.lift)]
        return joined(self.source, scaled(replaced_in_turn(masses, energies), -1))

    @functools.cached_property
    def diagonal(self) -> np.ndarray:
        """The left side as a whole tensor."""
        return functools.reduce(np.add.outer, self.eigenvalues)

    @functools.cached_property
    def scale(self) -> float:
        """About the root mean square of the solution less its offset."""
        lift = inner(self.lift, [axis.gram @ factor for axis, factor in zip(self.axes, self.lift)])
        return math.sqrt(max(lift, 0) + self.solution_square(self.load, 2)) or 1.0

    def solution_square(self, load: Terms, power: int) -> float:
        """The energy (`power` 1) or the mean square (2) of the solution for a load."""
        if self.problem.is_separable:
            return self.dual_square(load, power=power)
        return float((np.square(expand(load)) / self.diagonal**power).sum())

    def dual_square(self, load: Terms, field: Terms | None = None, power: int = 1) -> float:
        """The sum over all modes of r² / diagonal^power, where r is `load` less the left side for a `field`, which is
        given at the nodes.

        1 / x^p is the integral of t^(p - 1) exp(-t x), and exp(-t diagonal) is a product over the axes, so the cost is
        linear in their number.
        """
        count = load[0].shape[1]
        field = field or [nodes[:, None][:, :0] for nodes in self.nodes]
        masses = joined(load, [axis.mass_rows @ factor for axis, factor in zip(self.axes, field)])
        energies = [axis.energy_rows @ factor for axis, factor in zip(self.axes, field)]
        lowest, highest, spacing = sum(map(min, self.eigenvalues)), sum(map(max, self.eigenvalues)), 0.7
        total = 0.0
        for t in np.exp(np.arange(math.log(1e-3 / highest), math.log(30 / lowest), spacing)):
            # The products in which neither side, one side and both sides have had an axis differentiated so far.
            neither, one, both = np.ones(1), np.zeros(1), np.zeros(1)
            for eigenvalues, mass, energy in zip(self.eigenvalues, masses, energies):
                decay = np.exp(-t * eigenvalues)[:, None]
                mm, me, ee = mass.T @ (decay * mass), mass.T @ (decay * energy), energy.T @ (decay * energy)
                neither, one = np.broadcast_to(neither, mm.shape), np.broadcast_to(one, me.shape)
                crossed = one[count:] * me[count:].T
                both = both * mm[count:, count:] + crossed + crossed.T + neither[count:, count:] * ee
                neither, one = neither * mm, one * mm[:, count:] + neither[:, count:] * me
            total += spacing * t**power * (neither[:count, :count].sum() - 2 * one[:count].sum() + both.sum())
        return max(total, 0.0)

    def _integrate(self, function: Function, name: str, nodes: list[np.ndarray], rows: list[np.ndarray]) -> Terms:
        """Sample a function on the tensor grid of `nodes`, and multiply each axis by its `rows`."""
        first, *rest = places = [self.problem.place(each, axis) for axis, each in enumerate(nodes)]
        if not callable(function):
            function = SumOfProducts([[function, *[1.0] * len(rest)]])
        if isinstance(function, SumOfProducts):
            return [matrix @ function.factors(axis, x) for axis, (x, matrix) in enumerate(zip(places, rows))]
        slabs, step = [], max(1, _NODES_AT_ONCE // math.prod(map(len, rest)))
        for start in range(0, len(first), step):
            points = np.stack(np.meshgrid(first[start : start + step], *rest, indexing="ij", copy=False), axis=-1)
            values = values_of(function, points.reshape(-1, len(places)), name).reshape(points.shape[:-1])
            slabs.append(transformed(values, rows[1:]))
        return split(np.tensordot(rows[0], np.concatenate(slabs, axis=-1), (1, -1)), _NEGLIGIBLE)


def count_nodes(grid: Sequence[int], degree: int) -> int:
    """In the whole tensor grid of a weak form's quadrature."""
    return math.prod(spans * (max(degree, 3) + 1) for spans in grid)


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
            wrong = joined(terms, offset, scaled(true, -1))
            weighted = ([a * b for a, b in zip(roots, each)] for each in (wrong, true))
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
