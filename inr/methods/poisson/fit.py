"""The plan for a Poisson problem."""

from __future__ import annotations

from inr.datamodules.pde import PoissonDataModule
from inr.errors import InrError
from inr.export.stored import to_network
from inr.field.field import Field
from inr.formats.equations import Poisson
from inr.measures.equations import PoissonTest
from inr.measures.weak import count_nodes
from inr.methods.models import build_model, choose_architecture, given_grid
from inr.methods.quantising import quantised
from inr.nn import SplineNetwork
from inr.recipes.plan import Job, Plan
from inr.recipes.schema import Recipe
from inr.runtime.blas import one_blas_thread
from inr.training.poisson import DenseGalerkin, PoissonModule, SeparableGalerkin
from inr.training.start import start_near_constant

_FINEST = 128
_ASSEMBLED_NODES, _TRAINED_NODES = 1 << 21, 1 << 12
"""In the default grid of a model that is solved in closed form, and of one that is evaluated at each iteration."""
_MOST_TESTED_NODES = 1 << 27


@one_blas_thread()
def plan_pde(job: Job) -> Plan:
    recipe, problem, options = job.recipe, job.signal, job.recipe.model
    assert isinstance(problem, Poisson)
    is_layer = options.kind == "separable" and not options.residual
    is_closed = is_layer or options.kind == "dense"
    degree = options.degree if is_closed else max(options.degree, 3)
    splits = is_layer and problem.is_separable
    finest = _FINEST if splits else _spans(problem.dims, degree, _ASSEMBLED_NODES if is_closed else _TRAINED_NODES)
    if is_closed:
        sizes = choose_architecture(recipe, [finest] * problem.dims, 1).sizes
        grid = list(sizes[-problem.dims :])
    else:  # A model could pass test functions no finer than itself, and still be wrong.
        grid = [2 * spans for spans in given_grid(recipe, problem.dims) or [finest] * problem.dims]
    if not splits and count_nodes([2 * spans for spans in grid], degree) > _MOST_TESTED_NODES:
        raise InrError(
            f"a grid of {grid} has too many Gauss nodes; lower model.grid, or use the separable layer with no "
            "residual path, and with f and boundary as a SumOfProducts"
        )
    penalty = (recipe.pde.penalty or (1e7 if is_closed else 1e3)) if recipe.pde.boundary == "penalty" else None
    data = PoissonDataModule(problem, grid, degree, penalty, 1 if options.kind == "dense" else recipe.train.steps)
    module: SeparableGalerkin | DenseGalerkin | PoissonModule
    if is_layer:
        module = SeparableGalerkin(data.form, _free_rank(recipe, data, sizes[1]), recipe.pde.tolerance, recipe.seed)
    else:
        module = DenseGalerkin(data.form) if is_closed else _trained(recipe, data)

    def export() -> Field:
        solution = module.solution()
        field = Field.from_torch(solution, data)
        if recipe.bytes is not None:
            return quantised(field, job, lambda _: 0.0)
        # A solution is wanted to more digits than the quantiser keeps, so its numbers are stored as they are.
        field.model = to_network(solution) or field.model
        return field

    return Plan(module, data, export, PoissonTest(problem, grid, degree).measure, log_every=1)


def _spans(dims: int, degree: int, nodes: int) -> int:
    return max(2, min(_FINEST, int(nodes ** (1 / dims) / count_nodes([1], degree) + 1e-9)))


def _free_rank(recipe: Recipe, data: PoissonDataModule, rank: int) -> int:
    """The lift's terms are stored too, so they count toward `params`."""
    lifted = data.form.lift[0].shape[1] if recipe.params else 0
    if rank <= lifted:
        raise InrError(f"params is {recipe.params}, which the boundary values' {lifted} terms use up; raise it")
    return rank - lifted


def _trained(recipe: Recipe, data: PoissonDataModule) -> PoissonModule:
    form = data.form
    if recipe.params and form.penalty is None:
        lifted = sum(factor.size for factor in form.lift) + form.lift[0].shape[1]
        recipe = recipe.model_copy(update={"params": max(1, recipe.params - lifted)})
    model = build_model(recipe, [spans // 2 for spans in form.grid], 1, form.diagonal.size // 2, 0)
    if isinstance(model, SplineNetwork):
        start_near_constant(model)
    return PoissonModule(model, form)
