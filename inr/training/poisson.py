"""Lightning modules that solve a `WeakForm`. Each has `solution()`: a module on the unit cube, in the form's scale."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from inr.errors import InrError
from inr.measures.weak import WeakForm
from inr.nn.baselines import DenseSpline
from inr.nn.boundary import BoundaryMask
from inr.nn.network import SplineNetwork
from inr.nn.separable import SeparableSpline
from inr.runtime.threads import one_blas_thread
from inr.splines.elements import energy_of, sweep, with_new_term
from inr.splines.products import Terms, expand, joined, replaced_in_turn, scaled, split, transformed
from inr.training.losses import Batch, predict
from inr.training.modules import FitModule, SolverModule
from inr.training.solver import Solver


class GreedyGalerkin(Solver):
    """The separable layer as the trial space. A step adds a term, up to `rank`, and makes up to `sweeps` sweeps.

    It is done when a step changes the solution by less than `tolerance`, relative and in the energy norm.
    """

    state_names = "terms", "done"
    done = False

    def __init__(self, form: WeakForm, rank: int, tolerance: float, seed: int, sweeps: int = 20) -> None:
        self.form, self.tolerance, self.seed, self.sweeps = form, tolerance, seed, sweeps
        # No tensor needs more terms than it has fibres along its longest axis.
        self.rank = min(rank, math.prod(sorted(map(len, form.eigenvalues))[:-1]))
        self.terms: Terms = [np.zeros((len(eigenvalues), 0)) for eigenvalues in form.eigenvalues]

    @property
    def progress(self) -> float:
        return self.terms[0].shape[1] / self.rank

    @one_blas_thread()
    def step(self) -> dict[str, float]:
        eigenvalues, load, terms = self.form.eigenvalues, scaled(self.form.load, 1 / self.form.scale), self.terms
        if (rank := terms[0].shape[1]) < self.rank:
            terms = with_new_term(terms, eigenvalues, np.random.default_rng([self.seed, rank]))
        total = 0.0
        for _ in range(self.sweeps):
            terms, gain = sweep(terms, eigenvalues, load)
            total += gain
            if gain <= 1e-3 * total:
                break
        # If the lift is nearly the solution, the terms are nothing to measure by; a field of unit size has this energy.
        change = math.sqrt(max(total, 0) / max(energy_of(terms, eigenvalues), sum(map(min, eigenvalues))))
        self.done = change < self.tolerance
        if not (self.done and rank):
            self.terms = terms
        return {"change": change, "rank": self.terms[0].shape[1]}

    @one_blas_thread()
    def solution(self) -> SplineNetwork:
        own = [axis.modes @ factor for axis, factor in zip(self.form.axes, self.terms)]
        if len(own) == 2:  # Orthogonal terms cannot cancel, so they lose the least to float32.
            own = split(expand(own), 1e-10)
        return SplineNetwork([_layer(self.form, joined(own, scaled(self.form.lift, 1 / self.form.scale)))])


class DiagonalGalerkin(Solver):
    """The full tensor-product space. In the form's eigenfunctions its system is diagonal, so one step solves it."""

    state_names = "_coefficients", "done"
    done = False

    def __init__(self, form: WeakForm) -> None:
        self.form, self._coefficients = form, np.zeros(0)

    def step(self) -> dict[str, float]:
        form = self.form
        own = transformed(expand(form.load) / form.diagonal, [axis.modes for axis in form.axes])
        self._coefficients = (own + expand(form.lift))[..., None] / form.scale
        self.done = True
        return {}

    def solution(self) -> DenseSpline:
        model = DenseSpline(len(self.form.grid), self.form.grid, self.form.degree)
        model.coefficients.data.copy_(torch.from_numpy(self._coefficients))
        return model


class SeparableGalerkin(SolverModule):
    """`GreedyGalerkin` for your own Trainer."""

    def __init__(self, form: WeakForm, rank: int, tolerance: float = 1e-7, seed: int = 0) -> None:
        super().__init__(solver := GreedyGalerkin(form, rank, tolerance, seed))
        self.solution = solver.solution


class DenseGalerkin(SolverModule):
    """`DiagonalGalerkin` for your own Trainer."""

    def __init__(self, form: WeakForm) -> None:
        super().__init__(solver := DiagonalGalerkin(form))
        self.solution = solver.solution


class WeakResidual:
    """The loss L = ‖f + Δu‖² / ‖f‖², in the dual norm of the form's test functions. Unlike the energy, it is bounded
    below whatever the model does between the nodes. The form's degree must exceed one."""

    def __init__(self, form: WeakForm) -> None:
        if form.degree < 2:
            raise InrError("test functions of degree 1 cannot be integrated by parts; give the form a higher degree")
        load = form.load
        masses, energies = [axis.mass_rows for axis in form.axes], [axis.energy_rows for axis in form.axes]
        if form.penalty is None:
            masks = [4 * nodes * (1 - nodes) for nodes in form.nodes]
            masses, energies = ([a * b for a, b in zip(rows, masks)] for rows in (masses, energies))
        else:  # The model must learn the boundary values itself.
            lift = [axis.splines(0) @ factor for axis, factor in zip(form.axes, form.lift)]
            load = joined(load, replaced_in_turn(*([a @ b for a, b in zip(rows, lift)] for rows in (masses, energies))))
        target = expand(load) / form.scale
        self._rows = [(torch.from_numpy(a), torch.from_numpy(b)) for a, b in zip(masses, energies)]
        self._target = torch.from_numpy(target)
        self._weights = torch.from_numpy(1 / form.diagonal / ((target**2 / form.diagonal).sum() or 1))

    def __call__(self, model: nn.Module, batch: Batch) -> Tensor:
        dtype = next(model.parameters()).dtype
        values = predict(model, {"axes": [nodes.to(dtype) for nodes in batch["axes"]]})[..., 0].double()
        left = torch.zeros_like(values)
        for mass, energy in ((a.to(values.device).T, b.to(values.device).T) for a, b in self._rows):
            values, left = values.movedim(0, -1), left.movedim(0, -1)
            values, left = values @ mass, left @ mass + values @ energy
        return ((self._target.to(left) - left).square() * self._weights.to(left)).sum()


class PoissonModule(FitModule):
    """Any `model` on the unit cube as the trial function. L-BFGS minimises its `WeakResidual`, `iterations` a step.

    Unless the form has a penalty, the model is inside a `BoundaryMask`.
    """

    def __init__(self, model: nn.Module, form: WeakForm, iterations: int = 20) -> None:
        super().__init__(model, 1, WeakResidual(form), functools.partial(_lbfgs, iterations=iterations), schedule=None)
        self.form = form

    def solution(self) -> nn.Module:
        if self.form.penalty is not None:
            return self.model
        lift = scaled(self.form.lift, 1 / self.form.scale)
        return BoundaryMask(self.model, _layer(self.form, lift) if lift[0].size else None)


def _lbfgs(model: nn.Module, lr: float, iterations: int) -> torch.optim.LBFGS:
    limits: dict[str, Any] = {"tolerance_grad": 1e-12, "tolerance_change": 1e-15, "history_size": 50}
    return torch.optim.LBFGS(model.parameters(), lr, iterations, line_search_fn="strong_wolfe", **limits)


def _layer(form: WeakForm, terms: Terms) -> SeparableSpline:
    """The layer with these B-spline coefficients."""
    terms = terms if terms[0].size else [np.zeros((len(factor), 1)) for factor in terms]
    sizes = [np.sqrt(np.square(factor).mean(axis=0)) for factor in terms]
    with torch.random.fork_rng(devices=[]):
        layer = SeparableSpline(len(terms), terms[0].shape[1], form.grid, form.degree).store("coefficients")
    factors = [factor / np.where(size > 0, size, 1) for factor, size in zip(terms, sizes)]
    layer.set_coefficients(torch.from_numpy(np.vstack(factors)))
    layer.weights.data.copy_(torch.from_numpy(np.prod(sizes, axis=0)))
    return layer
