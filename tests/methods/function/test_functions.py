"""Functions, against their own values and derivatives at points that the fit has not seen."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import inr


def fresh(field, count=20_000):
    return np.random.default_rng(99).uniform(*field.bounds, (count, field.dims))


def bump(x):
    return 1 / (1 + np.square(x).sum(axis=1))


def test_six_variables_reach_a_ten_thousandth_of_their_range_in_few_evaluations(tmp_path):
    counted = []
    inr.fit(
        lambda x: counted.append(len(x)) or bump(x), bounds=([-1] * 6, 1), max_error=8e-5, output=tmp_path / "a.inrz"
    )
    field = inr.load(tmp_path / "a.inrz")
    points = np.vstack([fresh(field), 0.2 * fresh(field), field.bounds])
    assert np.abs(field(points)[:, 0] - bump(points)).max() <= 8e-5
    assert sum(counted) < 1_000_000 and max(counted) <= 1 << 16
    np.testing.assert_allclose(field.gradient(points)[:, 0], -2 * points * bump(points)[:, None] ** 2, atol=5e-3)


@given(st.integers(1, 5), st.integers(0, 999), st.sampled_from([1e-6, 1, 1e9]))
def test_any_smooth_function_meets_its_psnr_in_every_channel(dims, seed, scale):
    rng = np.random.default_rng(seed)
    low, sides, waves = rng.normal(0, 100, dims), rng.uniform(0.1, 9, dims), rng.normal(0, 2, (dims, 2))

    def f(x):
        return scale * np.sin((x - low) / sides @ waves) * [1, 1e-3] + scale

    field = inr.fit(f, bounds=(low, low + sides), psnr=55, function={"checks": 4096})
    true = f(points := fresh(field))
    assert (np.sqrt(np.square(field(points) - true).mean(axis=0)) <= np.ptp(true, axis=0) * 10**-2.75).all()


def test_a_module_is_sampled_in_evaluation_mode_and_left_as_it_was():
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Dropout(), torch.nn.Tanh(), torch.nn.Linear(8, 2))
    field = inr.fit(module.double(), bounds=([0, 0, 0], [1, 2, 3]), max_error=1e-3)
    assert module[1].training
    points = fresh(field)
    np.testing.assert_allclose(field(points), module.eval()(torch.tensor(points)).detach(), atol=1e-3)


def test_a_field_brings_its_bounds_and_the_result_goes_to_torch_and_to_an_array(tmp_path):
    first = inr.fit(bump, bounds=([0, -1], [2, 1]), max_error=1e-5)
    field = inr.fit(first, max_error=1e-3)
    points = fresh(field, 500)
    np.testing.assert_array_equal(field.bounds, first.bounds)
    np.testing.assert_allclose(field.to_torch()(torch.tensor(points)).detach(), first(points), atol=1e-3)
    centres = np.stack(np.meshgrid(*[np.arange(0.125, 2, 0.25)] * 2, indexing="ij"), -1) - [0, 1]
    np.testing.assert_allclose(field.to_array(resolution=8), field(centres)[..., 0], atol=1e-6)
    field.save(tmp_path / "a.safetensors")
    np.testing.assert_array_equal(inr.load(tmp_path / "a.safetensors")(points), field(points))


def test_a_jump_is_fitted_as_far_as_the_evaluations_go_and_a_bound_on_it_is_refused():
    counted = []

    def step(x):
        counted.append(len(x))
        return x.sum(axis=1) > 1

    keys = {"bounds": ([0, 0], [1, 1]), "function": {"evaluations": 300_000}}
    assert inr.fit(step, **keys).report["psnr"] > 18
    counted.clear()
    with pytest.raises(inr.InrError, match="max_error is out of reach"):
        inr.fit(step, max_error=0.01, **keys)
    assert sum(counted) <= 300_000


@pytest.mark.parametrize(
    ("f", "keys", "cause"),
    [
        (bump, {"bounds": None}, "needs bounds"),
        (bump, {"bounds": ([0] * 9, 1)}, "1 to 8 coordinates"),
        (bump, {"bounds": ([0, 1], [1, 1])}, "below that of high"),
        (bump, {"bounds": ([0, 0], [1, 1, 1])}, "give \\(low, high\\)"),
        (bump, {"bytes": 1000}, "give psnr or max_error"),
        (lambda x: np.where(x[:, 0] > 0, 1, np.nan), {}, "nan.* at \\[0.0, "),
        (lambda x: x.T, {}, "shape \\(2, 17\\)"),
        (lambda x: x.sum(), {}, "shape \\(\\)"),
        (lambda x: x * 1j, {}, "complex"),
        (lambda x: x[:, 5], {}, "IndexError"),
        (np.zeros((4, 4)), {}, "bounds is for a function"),
    ],
)
def test_what_cannot_be_fitted_is_refused_with_its_cause(f, keys, cause):
    with pytest.raises(inr.InrError, match=cause):
        inr.fit(f, **{"bounds": ([0, 0], [1, 1])} | keys)


def test_a_tracked_fit_writes_the_same_file(tmp_path):
    keys = {"bounds": ([-1] * 3, 1), "max_error": 1e-4}
    inr.fit(bump, output=tmp_path / "a.inrz", **keys)
    inr.fit(bump, output=tmp_path / "b.inrz", tracking={"csv": str(tmp_path / "b.csv")}, **keys)
    assert (tmp_path / "a.inrz").read_bytes() == (tmp_path / "b.inrz").read_bytes()
    assert "evaluations" in (tmp_path / "b.csv").read_text()
