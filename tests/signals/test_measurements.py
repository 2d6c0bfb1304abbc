"""With no target, a measurement is kept to its own noise; relative_error keeps each sample to its own size."""

import numpy as np
import pytest
import torch
from grids import noise, photo, psnr, scan, smooth
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

import inr
from inr.models import elementary
from inr.signals.bounds import noise_bound
from inr.signals.grid import Grid
from inr.signals.statistics import GridStatistics

FITTED = {"solver": {"lossless": False}}


@pytest.mark.parametrize("shape", [(5000,), (1, 5000), (90, 70), (30, 30, 3), (12, 16, 16, 2)])
@pytest.mark.parametrize("sigma", [1e-3, 40])
def test_the_noise_is_estimated_under_edges_and_background(shape, sigma):
    signal = sigma * (noise(shape) + 500 * (smooth(shape, 14) > 0))
    signal.reshape(-1)[: signal.size // 4] = 0
    statistics = GridStatistics(Grid.of(1e6 * sigma + signal, "ijkl"[: len(shape)]))
    assert 0.5 * sigma < noise_bound(statistics, 1, 50).absolute[0] < 1.2 * sigma


def test_a_few_dim_bands_keep_their_contrast():
    gains = np.where((np.arange(160) // 8) == 5, 1, 300)
    cube = ((20 + 3 * smooth((16, 16, 160), 2) + 0.1 * noise((16, 16, 160))) * gains * 10).astype(np.int32)
    assert np.abs(inr.fit(cube).to_array() - cube)[..., 40:48].max() < cube[..., 40:48].std() / 3


@given(
    shape=st.sampled_from([(400,), (60, 50), (5, 40, 30), (30, 30, 4), (3, 14, 12, 20)]),
    axis=st.integers(0, 3),
    is_slice=st.booleans(),
    gain=st.sampled_from([0.1, 1e-2, 1e-4]),
    dtype=st.sampled_from(["float32", "float64", "int32"]),
)
def test_a_quiet_slice_or_region_keeps_its_own_detail(shape, axis, is_slice, gain, dtype):
    where = tuple(slice(n // 3, n // 3 + (20 if len(shape) == 1 else 6)) for n in shape)
    if is_slice and len(shape) > 1:
        where = (slice(None),) * (axis % len(shape)) + (2,)
    signal = 3e5 * smooth(shape) + 1e4 * noise(shape)
    signal[where] *= gain
    array = (signal + 2e5).astype(dtype)
    errors = inr.fit(array, axes="ijkl"[: len(shape)], **FITTED).to_array() - array
    own = np.hypot(1e4, np.diff(signal[where] / gain, 2).std() / 6**0.5) * gain
    assert np.sqrt(np.mean(errors[where].astype(float) ** 2)) < own


@pytest.mark.parametrize("axis", range(3))
def test_each_level_of_an_atmosphere_is_as_right_as_the_others(axis):
    levels = [size * np.exp(smooth((40, 60), 2, seed) / 2) for seed, size in enumerate([1e-2, 5e-3, 1e-3, 5e-5, 3e-6])]
    humidity = np.stack(levels, axis).astype(np.float32)
    field = inr.fit(humidity)
    errors = np.moveaxis(np.abs(field.to_array() / humidity - 1), axis, 0)
    assert np.median(errors, axis=(1, 2)).max() < 0.02 and errors.max() < 0.1 and field.report["ratio"] > 4


@pytest.mark.parametrize("kind", ["rain", "rain in tenths", "sunshine", "six-hour buckets"])
def test_the_steps_of_a_running_total_keep_their_signs(kind):
    steps = np.exp(smooth((24, 30, 30), 1)) if kind == "sunshine" else np.maximum(smooth((24, 30, 30), 1), 0)
    steps = steps * np.exp(noise((30, 30)))
    total = steps.reshape(-1, 6 if "buckets" in kind else 24, 30, 30).cumsum(axis=1).reshape(steps.shape)
    total = np.rint(100 * total).astype(np.int32) if "tenths" in kind else total.astype(np.float32)
    decoded = inr.fit(total, axes="tyx").to_array()
    np.testing.assert_array_equal(np.sign(np.diff(decoded, axis=0)), np.sign(np.diff(total, axis=0)))


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
@pytest.mark.parametrize("rate", [3, 30, 3000])
def test_a_loss_saves_at_least_a_fifth(dtype, rate):
    counts = np.random.default_rng(0).poisson(rate * np.exp(smooth((96, 96)))).astype(dtype)
    report = inr.fit(counts).report
    assert report["max_error"] == 0 or report["bytes"] <= 0.8 * inr.fit(counts, max_error=0).report["bytes"]


def test_soft_tissue_survives_beside_bone_and_the_file_is_still_small():
    radius = np.hypot(*np.indices((128, 128)) - 63.5)
    tissue = np.select([radius < 40, radius < 46], [30 + 8 * (smooth((128, 128)) > 0), 1500], -1000)
    hu = np.rint(gaussian_filter(tissue * 1.0, 1) + 3 * noise(tissue.shape)).astype(np.int16)
    field = inr.fit(Grid.of(hu, "yx", value_unit="HU"))
    assert field.report["guarantee"] == "within 3 HU" and np.abs(field.to_array() - hu).max() == 3
    assert field.report["bytes"] < 0.65 * inr.fit(hu, max_error=0).report["bytes"]
    assert inr.fit(hu, quality={"noise": 2}).report["max_error"] == 5


def test_a_signal_that_alternates_in_time_is_not_taken_for_noise():
    flow = 20 + 10 * smooth((24, 24, 8), 1)
    frames = [1000 + 300 * smooth(flow.shape, 1, 5) - flow * (n % 2) + 2 * noise(flow.shape, n + 9) for n in range(8)]
    series = np.stack(frames, -1).astype(np.float32)
    assert np.abs(inr.fit(series).to_array() - series).max() < 2.5


@pytest.mark.parametrize("axes", ["yxc", "cyx"])
def test_each_channel_has_its_own_bound_and_at_least_50_db(axes):
    u, v, rough = 5 * smooth((64, 64)), 5 * smooth((64, 64), seed=2), 101325 + 300 * noise((64, 64))
    array = np.stack([u, v, rough], axes.index("c")).astype(np.float32)
    field = inr.fit(array, axes=axes)
    pairs = zip(*(np.moveaxis(each, axes.index("c"), 0) for each in (array, field.to_array())))
    assert min(psnr(*pair) for pair in pairs) == pytest.approx(field.report["psnr"]) and field.report["psnr"] >= 50


@pytest.mark.parametrize("scale", [1, 257, 1 / 255])
def test_a_picture_for_the_eye_keeps_40_db(scale):
    picture = photo().astype({1: np.uint8, 257: np.uint16}.get(scale, np.float32)) * scale
    report = inr.fit(picture).report
    assert 40 <= report["psnr"] < 40.2 and "guarantee" not in report


def sunlit():
    glare = 3000 / (1 + np.hypot(*np.indices((96, 128)) - 30) ** 2) ** 2
    return ((photo() / 255) ** 2.2 * 0.3 + 1e-3 + glare[..., None]).astype(np.float16)


@pytest.mark.parametrize(("target", "least"), [({}, 50), ({"bytes": 5000}, 33)])
def test_an_hdr_photograph_shows_at_every_exposure(target, least):
    decoded = inr.fit(sunlit(), **target).to_array()
    for exposure in (0.3, 3, 30):
        true, shown = (np.clip(exposure * each.astype(float), 0, 1) ** (1 / 2.2) for each in (sunlit(), decoded))
        assert psnr(true, shown, 1) > least


def test_the_voids_of_a_density_are_as_right_as_its_peaks():
    density = np.exp(2.5 * smooth((24, 24, 24), 1.5)).astype(np.float32)
    errors = np.abs(inr.fit(density).to_array() / density - 1)
    assert errors[density > np.quantile(density, 0.2)].max() <= 0.01 and np.quantile(errors, 0.98) <= 0.05


@given(
    shape=st.lists(st.integers(1, 21), min_size=1, max_size=3),
    channels=st.integers(1, 3),
    dtype=st.sampled_from(["uint16", "int16", "float16", "float32", "float64"]),
    share=st.sampled_from([0, 1e-7, 1e-3, 0.03, 0.6]),
    seed=st.integers(0, 99),
)
def test_no_sample_exceeds_relative_error_or_leaves_the_range(shape, channels, dtype, share, seed):
    walk = noise((*shape, channels), seed).cumsum(0)
    array = np.sinh(np.clip(3 * walk, -10, 10)) * (np.abs(walk) > 0.3)
    array = (np.abs(array) if dtype == "uint16" or seed % 2 else array).astype(dtype)
    decoded = inr.fit(array, axes="zyx"[-len(shape) :] + "c", relative_error=share, **FITTED).to_array()
    assert np.all(np.abs(decoded - array.astype(float)) <= share * np.abs(array.astype(float)))
    assert array.min() <= decoded.min() and decoded.max() <= array.max()


def test_relative_error_is_of_physical_values_and_spans_any_range():
    field = inr.fit(Grid.of(scan(), "zyx", slope=0.5, intercept=-300.0), relative_error=0.02)
    true = 0.5 * scan() - 300
    assert np.all(np.abs(field.to_array() - true) <= 0.02 * np.abs(true))
    assert field.report["guarantee"] == "within 2%" and 0.019 < field.report["relative_error"] <= 0.02
    wide = 10.0 ** (40 * smooth((40, 40), 8))
    field = inr.fit(wide, relative_error=0.01)
    assert np.abs(field.to_array() / wide - 1).max() <= 0.01 and field.report["ratio"] > 8


def test_a_bound_never_takes_a_sample_out_of_the_range():
    rain = np.maximum(smooth((60, 60)) + 0.1 * noise((60, 60)), 0).astype(np.float32)
    decoded = inr.fit(rain, max_error=0.05).to_array()
    assert decoded.min() == 0 and decoded.max() <= rain.max()


def test_derivatives_follow_the_transform_on_every_route(tmp_path):
    y, x = np.indices((40, 48))
    field = inr.fit(np.exp(0.2 * y + 0.1 * x + np.sin(x / 7)), relative_error=1e-5, **FITTED)
    assert field.frame.knee is not None
    points = np.random.default_rng(0).uniform(12, 30, (50, 2))
    value = np.exp(points @ [0.2, 0.1] + np.sin(points[:, 1] / 7))
    slopes = np.stack([np.full(50, 0.2), 0.1 + np.cos(points[:, 1] / 7) / 7], axis=1)
    hessian = slopes[:, :, None] * slopes[:, None]
    hessian[:, 1, 1] -= np.sin(points[:, 1] / 7) / 49
    np.testing.assert_allclose(field(points)[:, 0], value, rtol=1e-4)
    np.testing.assert_allclose(field.gradient(points)[:, 0] / value[:, None], slopes, atol=1e-3)
    np.testing.assert_allclose(field.hessian(points)[:, 0] / value[:, None, None], hessian, atol=2e-3)
    field.save(tmp_path / "a.safetensors")
    np.testing.assert_allclose(inr.load(tmp_path / "a.safetensors")(points)[:, 0], value, rtol=1e-4)
    np.testing.assert_allclose(field.to_torch()(torch.tensor(points)).detach()[:, 0], value, rtol=1e-4)


@pytest.mark.parametrize("name", ["expm1", "log1p", "sinh"])
def test_the_portable_functions_agree_with_numpy(name):
    x = np.append(0, np.geomspace(1e-30, 700, 5000)) * (-1 if name == "sinh" else 1)
    getattr(elementary, name)(ours := x.copy())
    np.testing.assert_allclose(ours, getattr(np, name)(x), rtol=1e-15)
