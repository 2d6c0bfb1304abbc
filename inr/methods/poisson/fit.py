"""From a Poisson problem to its weak form, a trial space and a field."""

from __future__ import annotations

import dataclasses

from inr.bridge.modules import to_record
from inr.bridge.stored import to_network
from inr.datamodules.pde import PoissonDataModule
from inr.errors import InrError
from inr.measures.weak import PoissonTest, count_nodes
from inr.methods.base import Fit, Job, Target
from inr.methods.models import build_model, choose_architecture, given_grid, quantised
from inr.methods.poisson import Poisson
from inr.models.record import Record
from inr.nn.network import SplineNetwork
from inr.runtime.threads import one_blas_thread
from inr.training.poisson import DiagonalGalerkin, GreedyGalerkin, PoissonModule
from inr.training.start import start_near_constant

_FINEST = 128
_ASSEMBLED_NODES, _TRAINED_NODES = 1 << 21, 1 << 12
"""In the default grid of a model that is solved in closed form, and of one that is evaluated at each iteration."""
_MOST_TESTED_NODES = 1 << 27


@one_blas_thread()
def prepare(method: Poisson, job: Job) -> Fit:
    problem, options = job.signal, method.model
    is_layer = options.is_bare_layer and job.model is None
    is_closed = is_layer or options.kind == "dense"
    degree = options.degree if is_closed else max(options.degree, 3)
    splits = is_layer and problem.is_separable
    affordable = (_ASSEMBLED_NODES if is_closed else _TRAINED_NODES) ** (1 / problem.dims) / count_nodes([1], degree)
    finest = _FINEST if splits else max(2, min(_FINEST, int(affordable + 1e-9)))
    if is_closed:
        sizes = choose_architecture(method, job, [finest] * problem.dims, 1).sizes
        grid = list(sizes[-problem.dims :])
    else:  # A model could pass test functions no finer than itself, and still be wrong.
        grid = [2 * spans for spans in given_grid(options, problem.dims) or [finest] * problem.dims]
    if not splits and count_nodes([2 * spans for spans in grid], degree) > _MOST_TESTED_NODES:
        raise InrError(
            f"a grid of {grid} has too many Gauss nodes; lower model.grid, or use the separable layer with no "
            "residual path, and with f and boundary as a SumOfProducts"
        )
    penalty = (method.pde.penalty or (1e7 if is_closed else 1e3)) if method.pde.boundary == "penalty" else None
    data = PoissonDataModule(problem, grid, degree, penalty, method.train.steps)
    trial: GreedyGalerkin | DiagonalGalerkin | PoissonModule
    if is_layer:
        lifted = data.form.lift[0].shape[1] if job.target.params else 0  # The lift's terms are stored too.
        if sizes[1] <= lifted:
            raise InrError(f"params is {job.target.params}, which the boundary values' {lifted} terms use up; raise it")
        trial = GreedyGalerkin(data.form, sizes[1] - lifted, method.pde.tolerance, job.seed, method.pde.sweeps)
    else:
        trial = DiagonalGalerkin(data.form) if is_closed else _trained(method, job, data)

    def export() -> Record:
        solution = trial.solution()
        field = to_record(solution, data)
        if job.target.bytes is not None:
            return quantised(field, job, lambda _: 0.0)
        # A solution is wanted to more digits than the quantiser keeps, so its numbers are stored as they are.
        return field.with_model(to_network(solution) or field.model)

    fit = Fit(export, PoissonTest(problem, grid, degree).measure, steps=data.steps, log_every=1, draft=export)
    if isinstance(trial, PoissonModule):
        return dataclasses.replace(fit, module=trial, datamodule=data)
    return dataclasses.replace(fit, solver=trial)


def _trained(method: Poisson, job: Job, data: PoissonDataModule) -> PoissonModule:
    form = data.form
    if job.target.params and form.penalty is None:
        lifted = sum(factor.size for factor in form.lift) + form.lift[0].shape[1]
        job = dataclasses.replace(job, target=Target(params=max(1, job.target.params - lifted)))
    model = build_model(method, job, [spans // 2 for spans in form.grid], 1, useful=form.diagonal.size // 2)
    if isinstance(model, SplineNetwork) and job.model is None:
        start_near_constant(model)
    return PoissonModule(model, form, method.pde.iterations)
