"""A fitted grid between its samples, in regions and at other scales."""

import functools

import numpy as np
import pytest
import torch
from grids import photo, scan
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import CubicSpline

import inr
from inr.codec import container
from inr.codec.patches import section
from inr.models import resampling
from inr.models.record import record_of


@functools.cache
def fitted(kind):
    """The field, and its decoded samples."""
    holed = scan((70, 45, 150)).astype(np.float32)
    holed[20:30, 10:30, 70:90], holed[3, 4, 5] = np.nan, 1e30
    field = {
        "photo": lambda: inr.fit(np.tile(photo(300, 300), (2, 2, 1)), psnr=32),
        "bounded": lambda: inr.fit(holed, max_error=20),
        "short": lambda: inr.fit(scan((33, 40, 5, 3)), axes="xyzt", psnr=40),
        "lossless": lambda: inr.fit((scan() // 500).astype(np.uint8)),
    }[kind]()
    return field, field.to_array()


KINDS = ["photo", "bounded", "short", "lossless"]


@pytest.mark.parametrize("kind", KINDS)
@given(data=st.data())
def test_a_region_is_the_same_crop_of_the_whole(kind, data):
    field, whole = fitted(kind)
    ends = [sorted(data.draw(st.sets(st.integers(0, n), min_size=2, max_size=2))) for n in whole.shape[: field.dims]]
    np.testing.assert_array_equal(field.to_array(ends), whole[tuple(slice(*pair) for pair in ends)])


@pytest.mark.parametrize("kind", KINDS)
def test_slabs_join_without_a_trace(kind, monkeypatch):
    field, whole = fitted(kind)
    larger, smaller = field.to_array(scale=1.3), field.to_array(scale=0.4)
    monkeypatch.setattr(resampling, "SLAB_SAMPLES", whole.size // 5)
    for scale, expected in ((1, whole), (1.3, larger), (0.4, smaller)):
        np.testing.assert_array_equal(field.to_array(scale=scale), expected)


def test_a_region_decodes_only_its_own_chunks(monkeypatch):
    data = container.encode(record_of(fitted("photo")[0]))
    boxes, decode = [], section.decode_chunk
    monkeypatch.setattr(section, "decode_chunk", lambda *arguments: boxes.append(arguments[-1]) or decode(*arguments))
    field = container.decode(data)
    field.to_array([(0, 20), (0, 20)])
    in_region = len(boxes)
    field.to_array()
    assert in_region == 2 < len(boxes)


def test_an_enlargement_is_the_field_at_the_new_cells_centres():
    field = inr.fit(photo(40, 50).astype(np.float32), psnr=35)
    centres = np.stack(
        np.meshgrid((np.arange(120) + 0.5) / 3 - 0.5, (np.arange(75) + 0.5) / 1.5 - 0.5, indexing="ij"), -1
    )
    np.testing.assert_allclose(field.to_array(scale=(3, 1.5)), np.clip(field(centres), *field.frame.limits), atol=0.01)


@pytest.mark.parametrize("scale", [0.25, 0.17])
def test_shrinking_does_not_alias(scale):
    stripes = np.tile(np.sin(np.arange(200) * 2.2), (60, 1)).astype(np.float32)
    assert np.abs(inr.fit(stripes, psnr=60).to_array(scale=scale)[:, 2:-2]).max() < 0.03


def test_the_field_and_two_derivatives_are_continuous_across_patches_and_chunks():
    field = fitted("bounded")[0]
    points = np.random.default_rng(0).uniform(0, 44, (500, 3))
    for axis, knot in ((0, 15), (1, 16), (2, 17), (2, 64), (2, 80), (2, 96)):
        points[:, axis] = knot
        before, after = (field.derivatives(points + side * 1e-6 * np.eye(3)[axis], 2) for side in (-1, 1))
        for a, b in zip(before, after):
            assert np.abs(a - b).max() < 1e-5 * np.ptp(field.frame.limits)


@pytest.mark.parametrize("coarse", [0, 8])
def test_values_and_gradients_follow_an_analytic_signal_to_the_edges(coarse):
    def signal(y, x):
        return np.sin(y / 9 + x / 23) + x / 40, np.stack(
            [np.cos(y / 9 + x / 23) / 9, np.cos(y / 9 + x / 23) / 23 + 1 / 40], -1
        )

    field = inr.fit(signal(*np.indices((67, 83)))[0], psnr=80, solver={"coarse": [coarse], "lossless": False})
    points = np.clip(np.random.default_rng(0).uniform(-10, 95, (4000, 2)), 0, [66, 82])
    value, gradient = signal(*points.T)
    assert np.abs(field(points)[:, 0] - value).max() < 4e-3
    assert np.abs(field.gradient(points)[:, 0] - gradient).max() < 0.07 * np.abs(gradient).max()


def test_lossless_samples_are_joined_by_the_natural_cubic_spline():
    samples = np.random.default_rng(0).random((41, 19))
    field, y, x = inr.fit(samples, max_error=0), np.linspace(0, 40, 97), np.linspace(0, 18, 31)
    expected = CubicSpline(np.arange(19), CubicSpline(np.arange(41), samples, bc_type="natural")(y), 1, "natural")(x)
    np.testing.assert_allclose(field(np.stack(np.meshgrid(y, x, indexing="ij"), -1))[..., 0], expected, atol=1e-5)


def test_points_outside_clamp_and_nan_stays_nan():
    field = fitted("photo")[0]
    values = field([[-50, np.inf], [0, 599], [np.nan, 3], [-np.inf, 1e300]])
    np.testing.assert_array_equal(values[[0, 3]], values[[1, 1]])
    assert np.isnan(values[2]).all() and not field.gradient([[-50, 700]]).any()
    assert field(np.empty((0, 2))).shape == (0, 3)


@pytest.mark.parametrize("points", [[[1, 2, 3]], 5, [["a", "b"]], [[1, 2], [3]], np.zeros((4, 2), complex)])
def test_badly_shaped_points_are_refused(points):
    with pytest.raises(inr.InrError, match=r"\(N, 2\)"):
        fitted("photo")[0](points)


@pytest.mark.parametrize(
    "options",
    [{"region": [(0, 5)]}, {"region": [(5, 5), None]}, {"region": [(0, 601), None]}, {"scale": 0}, {"scale": 1e9}],
)
def test_a_bad_region_or_scale_is_refused(options):
    with pytest.raises(inr.InrError, match=r"region|scale"):
        fitted("photo")[0].to_array(**options)


def test_a_solved_field_can_be_fine_tuned_and_saved(tmp_path):
    picture = photo(64, 64)
    field = inr.fit(picture, psnr=28)
    module, points = field.to_torch(), torch.cartesian_prod(torch.arange(64.0), torch.arange(64.0))
    torch.testing.assert_close(module(points), field(points), atol=0.01, rtol=0)
    optimiser, target = torch.optim.Adam(module.parameters(), 1e-3), torch.tensor(picture).reshape(-1, 3)
    for _ in range(60):
        optimiser.zero_grad()
        (module(points) - target).square().mean().backward()
        optimiser.step()
    inr.Field.from_torch(module, like=field).save(tmp_path / "tuned.inrz")
    assert inr.evaluate(inr.load(tmp_path / "tuned.inrz"), picture)["psnr"] > 30
