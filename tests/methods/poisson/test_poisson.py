import functools
import json

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.interpolate import BSpline
from scipy.sparse.linalg import spsolve

import inr
from inr import InrError, Poisson, SumOfProducts
from inr.cli import main
from inr.datamodules import PoissonDataModule
from inr.measures.weak import PoissonTest
from inr.methods.poisson.problems import manufactured
from inr.models.record import record_of
from inr.splines.products import expand, split
from inr.training import SeparableGalerkin

BOX = [[-1.0, 2.0], [2.0, 3.0]]


def inside(problem, count=4000):
    return np.random.default_rng(1).uniform(*problem.bounds, (count, problem.dims))


def error(field, problem):
    true = problem.exact(inside(problem))
    return np.linalg.norm(field(inside(problem))[:, 0] - true) / np.linalg.norm(true)


def wavy(bounds=BOX):
    """sin(x y + the rest), which is not zero on any face."""

    def exact(p):
        return np.sin(p[:, 0] * p[:, 1] + p[:, 2:].sum(axis=1))

    def on_faces(p):
        assert ((p == bounds[0]) | (p == bounds[1])).any(axis=1).all()
        return exact(p)

    return Poisson(lambda p: (p[:, 0] ** 2 + p[:, 1] ** 2 + p.shape[1] - 2) * exact(p), on_faces, bounds, exact=exact)


@pytest.mark.parametrize("name", ["rank-one", "products", "smooth", "front"])
def test_a_manufactured_f_is_minus_the_laplacian_of_its_solution(name):
    problem, h = manufactured(name, 3), 1e-4
    x, u = inside(problem, 200), problem.exact
    laplacian = sum(u(x + step) - 2 * u(x) + u(x - step) for step in h * np.eye(3)) / h**2
    np.testing.assert_allclose(problem.f(x), -laplacian, atol=2e-3)


def test_the_default_recipe_needs_no_input_and_its_file_keeps_the_reported_error(tmp_path, capsys):
    assert main(["fit", "--recipe", "poisson", "-o", str(tmp_path / "u.inrz"), "--json"]) == 0
    report, problem = json.loads(capsys.readouterr().out), manufactured(None, 2)
    assert error(inr.load(tmp_path / "u.inrz"), problem) == pytest.approx(report["relative_error"], rel=0.2)
    assert report["relative_error"] < 1e-6 < report["weak_residual"] < 1e-4
    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, 100)] * 2), axis=-1).reshape(-1, 2)
    values = np.linalg.svd(problem.exact(grid).reshape(100, 100), compute_uv=False)
    assert values[10] > 1e-5 * values[0]


@pytest.mark.parametrize("degree", [1, 2, 3, 4])
def test_the_error_falls_at_order_degree_plus_one(degree):
    problem = manufactured("rank-one", 2)
    coarse, fine = (error(inr.fit(problem, model={"rank": 1, "grid": n, "degree": degree}), problem) for n in (8, 16))
    assert np.log2(coarse / fine) == pytest.approx(degree + 1, abs=0.3)


def test_ten_dimensions():
    field = inr.fit(None, "poisson", pde={"dims": 10})
    assert error(field, manufactured(None, 10)) < 1e-5
    assert inr.fit(None, "poisson", pde={"dims": 10}, model={"rank": 1}).report["relative_error"] > 0.1


@pytest.mark.parametrize("degree", [1, 3])
def test_the_dense_grid_agrees_with_a_sparse_galerkin_solve(degree):
    def f(p):
        return np.exp(p[:, 0] * p[:, 1] / 3)

    def axis(low, high, spans):
        knots = np.r_[[low] * degree, np.linspace(low, high, spans + 1), [high] * degree]
        inner = BSpline(knots, np.eye(spans + degree)[:, 1:-1], degree)
        t, w = np.polynomial.legendre.leggauss(8)
        h = (high - low) / spans
        x, w = low + h * (np.arange(spans)[:, None] + (t + 1) / 2).ravel(), np.tile(w * h / 2, spans)
        return inner, x, inner(x).T * w, (inner(x).T * w) @ inner(x), (inner(x, 1).T * w) @ inner(x, 1)

    (bx, x, wx, mx, kx), (by, y, wy, my, ky) = axis(-1, 2, 7), axis(2, 3, 5)
    load = wx @ f(np.stack(np.meshgrid(x, y, indexing="ij"), axis=-1).reshape(-1, 2)).reshape(len(x), -1) @ wy.T
    solution = spsolve((sparse.kron(kx, my) + sparse.kron(mx, ky)).tocsc(), load.ravel()).reshape(load.shape)
    problem = Poisson(f, bounds=BOX)
    p = inside(problem)
    expected = ((bx(p[:, 0]) @ solution) * by(p[:, 1])).sum(axis=1)
    for kind in ("dense", "separable"):
        field = inr.fit(problem, model={"kind": kind, "grid": [7, 5], "degree": degree})
        np.testing.assert_allclose(field(p)[:, 0], expected, atol=2e-6 * expected.max())


@pytest.mark.parametrize("kind", ["separable", "dense"])
@pytest.mark.parametrize("boundary", ["mask", "penalty"])
@pytest.mark.parametrize("bounds", [BOX, [[0.0, 1.0, -2.0], [1.0, 2.0, 0.0]]])
def test_a_users_boundary_values(kind, boundary, bounds):
    problem = wavy(bounds)
    field = inr.fit(problem, model={"kind": kind, "grid": 12, "degree": 5}, pde={"boundary": boundary})
    assert error(field, problem) < 3e-5
    assert field.report["weak_residual"] < 1e-3


def test_a_penalty_is_soft_and_a_mask_is_exact():
    face = np.column_stack([np.zeros(50), np.linspace(0, 1, 50)])
    solve = functools.partial(inr.fit, Poisson(1.0), model={"grid": 8})
    loose, firm = (solve(pde={"boundary": "penalty", "penalty": weight})(face).max() for weight in (1e3, 1e4))
    assert loose / firm == pytest.approx(10, rel=0.02)
    assert np.abs(solve()(face)).max() < 1e-8


def test_sums_of_products_with_boundary_values_and_extreme_scales():
    exact = SumOfProducts([[np.exp, np.sin, *[1] * 4], [1, 1, np.square, 1, 1, 1]])
    problem = Poisson(-2.0, exact, exact=exact)
    assert error(inr.fit(problem), problem) < 1e-5
    tiny = inr.fit(Poisson(2e-6, 300.0, [[0], [1e-2]]))
    assert tiny([[5e-3]])[0, 0] - 300 == pytest.approx(25e-12, rel=1e-2)
    assert inr.fit(Poisson(0.0, 3.0))([[0.3, 0.6]]) == 3


def test_the_weak_residual_is_the_relative_error_of_the_gradient():
    problem = manufactured("rank-one", 2)
    coarse, true = (inr.fit(problem, model={"grid": n, "degree": degree}) for n, degree in ((4, 2), (64, 5)))
    a, b = (field.gradient(inside(problem, 40_000)) for field in (coarse, true))
    # By Gram matrices, by expanding the terms, and from the field's values alone.
    dense, sampled = inr.fit(problem, model={"kind": "dense", "grid": 4, "degree": 2}), Poisson(problem.f.__call__)
    for equation, field in ((problem, coarse), (sampled, coarse), (problem, dense)):
        residual = PoissonTest(equation, [32, 32]).weak_residual(record_of(field))
        assert residual == pytest.approx(np.linalg.norm(a - b) / np.linalg.norm(b), rel=0.04)


@pytest.mark.parametrize(("boundary", "within"), [("mask", 1e-3), ("penalty", 1e-2)])
def test_a_trained_model_solves_what_it_can_hold(tmp_path, boundary, within):
    """With a mask the solution is the lift plus the mask; with a penalty it is additive."""

    def exact(p):
        return p[:, 0] ** 2 + p[:, 1] + (boundary == "mask") * (p * (1 - p)).prod(axis=1)

    problem = Poisson(lambda p: (boundary == "mask") * 2 * (p * (1 - p)).sum(axis=1) - 2, exact, exact=exact)
    keys = {"model": {"kind": "kan", "layers": 1, "grid": 3}, "train": {"steps": 5}, "pde": {"boundary": boundary}}
    inr.fit(problem, output=tmp_path / "u.inrz", **keys)
    assert error(inr.load(tmp_path / "u.inrz"), problem) < within


def test_promises_of_size():
    assert inr.fit(wavy(), params=500).report["parameters"] <= 500
    report = inr.fit(None, "poisson", bytes=1500).report
    assert report["bytes"] <= 1500
    assert report["relative_error"] < 1e-2


@pytest.mark.filterwarnings("ignore")
def test_a_users_own_trainer():
    data = PoissonDataModule(wavy(), grid=24)
    module = SeparableGalerkin(data.form, rank=12)
    pl.Trainer(max_epochs=1, accelerator="cpu", barebones=True).fit(module, data)
    field = inr.Field.from_torch(module.solution(), like=data)
    assert error(field, wavy()) < 1e-4
    x = inside(wavy(), 5)
    np.testing.assert_allclose(field.to_torch()(torch.tensor(x)).detach(), field(x), atol=1e-5)


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda: Poisson(lambda p: p), "one real number"),
        (lambda: Poisson(np.nan), "finite"),
        (lambda: Poisson(1, bounds=[[0, 1], [0, 2]]), "below that of high"),
        (lambda: Poisson(SumOfProducts([[1, 1, 1]]), bounds=BOX), "2 axes"),
        (lambda: SumOfProducts([[1, 1], [1]]), "every axis"),
        (lambda: inr.fit(Poisson(lambda p: p[:, 0], dims=10)), "SumOfProducts"),
        (lambda: inr.fit(Poisson(1), psnr=40), "psnr"),
        (lambda: inr.fit(Poisson(1), "sdf"), "recipe poisson"),
        (lambda: inr.fit(np.eye(4), "poisson"), "no input"),
    ],
)
def test_refusals(attempt, cause):
    with pytest.raises(InrError, match=cause):
        attempt()


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.integers(1, 5), min_size=1, max_size=4))
def test_a_split_tensor_expands_to_itself(shape):
    tensor = np.random.default_rng(0).normal(size=shape)
    np.testing.assert_allclose(expand(split(tensor, 1e-12)), tensor, atol=1e-10)
