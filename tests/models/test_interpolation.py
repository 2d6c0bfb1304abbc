"""The field of a grid is the spline through its decoded samples, on every route."""

import functools

import numpy as np
import pytest
import torch
from grids import photo, scan
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import NdBSpline, make_interp_spline
from tracing import traced

import inr
from inr.codec import container
from inr.kernels.orders import up_to
from inr.models import coefficients
from inr.models.coefficients import Coefficients
from inr.models.record import record_of
from inr.signals.boxes import whole_box
from inr.signals.grid import Grid


def small_chunks(patch):
    patch.setattr(coefficients, "_CHUNK_SAMPLES", dict.fromkeys(range(1, 5), 1))
    patch.setattr(coefficients, "_LEAST_SIDE", 1)
    patch.setattr(coefficients, "_BATCH_NUMBERS", 8)


@given(shape=st.sampled_from([(200,), (2, 70), (65, 98), (33, 3, 50), (5, 18, 2, 35)]), channels=st.integers(1, 5))
def test_coefficients_and_derivatives_are_those_of_scipys_natural_spline(shape, channels):
    rng = np.random.default_rng(channels)
    values = expected = rng.random((*shape, channels), np.float32)
    knots = [np.arange(-3.0, n + 3) for n in shape]
    for axis, n in enumerate(shape):
        spline = make_interp_spline(np.arange(n), expected, t=knots[axis], bc_type="natural", axis=axis)
        expected = np.moveaxis(spline.c, 0, axis)
    with pytest.MonkeyPatch.context() as patch:
        small_chunks(patch)
        made = Coefficients(shape, channels, np.float32, lambda box: values[box])
    points = rng.uniform(0, np.array(shape) - 1, (50, len(shape)))
    found = made.derivatives(points, 2, np.zeros(channels), np.ones(channels))
    for k, order in enumerate(up_to(len(shape), 2)):
        np.testing.assert_allclose(found[:, k], NdBSpline(tuple(knots), expected, 3)(points, nu=order), atol=5e-5)
    np.testing.assert_allclose(made.within(whole_box(made.sizes)), expected, atol=1e-4)


@pytest.mark.parametrize("shape", [(700, 600), (1, 40_000, 11)])
def test_a_few_points_of_a_large_grid_read_only_the_samples_round_them(shape, monkeypatch):
    monkeypatch.setattr("inr.models.coefficients._FEW_CHUNKS", 1)
    monkeypatch.setattr("inr.models.coefficients._LONE_POINTS", 30)
    rng, boxes = np.random.default_rng(0), []
    values = rng.random((*shape, 2), np.float32)
    points = rng.uniform(-0.05, 1.05, (30, len(shape))) * shape
    field = Coefficients(shape, 2, np.float32, lambda box: boxes.append(box) or values[box].copy())
    arguments = 2, np.array([1.0, 2.0]), np.array([3.0, 4.0])
    alone = field.derivatives(points[1:], *arguments)
    assert sum(values[box].size for box in boxes) < 0.1 * values.size
    np.testing.assert_allclose(alone, field.derivatives(np.tile(points[1:], (40, 1)), *arguments)[:29], atol=1e-4)
    values[...] = np.where(rng.random(values.shape) < 0.01, np.nan, values)
    holed = Coefficients(shape, 2, np.float32, lambda box: values[box].copy())
    assert np.isfinite(holed.derivatives(points[:3], *arguments)).all()


def test_a_full_cache_drops_chunks_and_gives_the_same_bits(monkeypatch):
    monkeypatch.setattr("inr.models.coefficients._LONE_POINTS", 0)
    small_chunks(monkeypatch)
    values, points = np.random.default_rng(0).random((200, 200, 1)), np.random.default_rng(1).uniform(0, 199, (900, 2))
    query = functools.partial(Coefficients.derivatives, highest=1, offset=np.zeros(1), scale=np.ones(1))
    expected = query(Coefficients((200, 200), 1, np.float32, lambda box: values[box]), points)
    monkeypatch.setattr(coefficients, "_SMALL_BYTES", 0)
    monkeypatch.setattr(coefficients, "MOST_BYTES", 20_000)
    bounded = Coefficients((200, 200), 1, np.float32, lambda box: values[box])
    for _ in range(2):
        np.testing.assert_array_equal(query(bounded, points), expected)
    assert (
        sum(cells.nbytes for _, cells, _ in bounded._chunks.values()) < 70_000
    )  # The bound and one batch, of 240,000.


def hot():
    samples = np.sin(np.indices((40, 50)).sum(0) / 9).astype(np.float32)
    samples[20, 20] = 5000
    return samples


def bands():
    return (hot().clip(max=1)[..., None] * np.random.default_rng(0).normal(size=12)).astype(np.float32)


# Each with how far a query may be from its sample: half a level where the samples are rounded and the spline is not.
FITS = {
    "lossy": (lambda: inr.fit(photo(40, 50), psnr=26), 0.501),
    "bounded": (lambda: inr.fit(photo(40, 50), max_error=2), 1e-3),
    "corrected to lossless": (lambda: inr.fit(scan((20, 19, 35)), max_error=0, solver={"lossless": False}), 0.01),
    "mask": (lambda: inr.fit((scan((20, 19, 35)) > 500).astype(np.uint8)), 1e-5),
    "hot pixel": (lambda: inr.fit(hot(), max_error=0.01), 5e-3),
    "bands": (lambda: inr.fit(bands(), axes="yxc", max_error=0.01), 1e-4),
    "one row": (lambda: inr.fit(photo(1, 90), max_error=1), 1e-3),
    "one column": (lambda: inr.fit(photo(90, 1), max_error=1), 1e-3),
    "trained": (lambda: inr.fit(photo(40, 50), "image-global", params=1500, train={"steps": 3}), 0.501),
}


@pytest.mark.parametrize("kind", FITS)
def test_a_query_at_a_sample_gives_that_sample_on_every_route(kind, tmp_path):
    make, tolerance = FITS[kind]
    field = make()
    shape = field.frame.grid.shape
    samples, points = field.to_array().reshape(*shape, -1), np.moveaxis(np.indices(shape), 0, -1).astype(float)
    field.save(tmp_path / "a.safetensors")
    routes = {
        "query": field(points),
        "safetensors": inr.load(tmp_path / "a.safetensors")(points),
        "to_torch": field.to_torch()(torch.tensor(points)).detach().numpy(),
        "scale": field.to_array(scale=3)[(slice(1, None, 3),) * field.dims].reshape(samples.shape),
    }
    for route, values in routes.items():
        np.testing.assert_allclose(values, samples, atol=tolerance + (route == "scale") * tolerance, err_msg=route)


def test_wide_integers_are_told_apart():
    samples = np.random.default_rng(0).integers(2**31, size=(20, 30)).astype(np.int32)
    values = inr.fit(samples, max_error=0)(np.moveaxis(np.indices(samples.shape), 0, -1))
    np.testing.assert_array_equal(np.rint(values[..., 0]), samples)


@pytest.mark.parametrize("options", [{"max_error": 0}, {"max_error": 0.01}, {"psnr": 60}])
@pytest.mark.parametrize("hole", [np.nan, -9999])
def test_no_data_is_bridged(hole, options):
    ramp = np.add(*np.indices((40, 50), np.float32))
    samples = ramp.copy()
    samples[10:14, 20:25] = hole
    field = inr.fit(Grid.of(samples, "yx", nodata=(-9999,)), **options)
    assert np.abs(field(np.moveaxis(np.indices(ramp.shape), 0, -1))[..., 0] - ramp).max() < 3


def test_rounding_to_eight_bits_leaves_no_noise_in_the_gradient():
    y, x = np.indices((96, 96))
    field = inr.fit(np.rint(100 + 0.13 * y + 0.21 * x).astype(np.uint8), psnr=55, solver={"lossless": False})
    gradients = field.gradient(np.random.default_rng(0).uniform(8, 88, (2000, 2)))[:, 0]
    assert np.sqrt(np.square(gradients - [0.13, 0.21]).mean()) < 0.05  # Through rounded samples it is over 0.3.


def test_enlarged_labels_are_labels():
    labels = (scan((20, 19, 35)) // 700 * 50).astype(np.uint8)
    larger = inr.fit(Grid.of(labels, "zyx", labels=(0,)), max_error=0).to_array(scale=2)
    np.testing.assert_array_equal(larger, labels.repeat(2, 0).repeat(2, 1).repeat(2, 2))


def test_memory_is_linear_in_channels():
    samples = np.random.default_rng(0).random((33, 33, 300), np.float32)
    data = container.encode(record_of(inr.fit(samples, axes="yxc", psnr=20, solver={"sweeps": 1, "coarse": [0]})))

    def queried():
        field = container.decode(data)
        field([[3.5, 7.0]])
        return field

    assert traced(queried)[0] < 5 * samples.nbytes
    assert container.decode(data).as_spline()[0].parameters < 3 * samples.size


def test_a_fill_code_that_a_first_version_file_does_not_declare_is_bridged():
    """The file is of sin(x / 9) cos(y / 7) on 24 x 24 samples, with -9999 in the square from 8 to 16."""
    data = bytes.fromhex(
        "494e525a01011f0d8b8e3632d13132413318553b00000656f87fbf64f87f3f0100075df8ff3f09300208101001ec51b83d01"
        "0108fe2a69482733807b01101001ec51b83d0101115695347d4d7edb7c12fc040bbe9b496683121601003c1cc601010ef9c3"
        "c5631d267dcd171754fcfb5800bf3640"
    )
    field, points = container.decode(data), np.array([[7.5, 12.3], [6.5, 12], [12, 12]])
    assert (data[4], field.to_array()[12, 12]) == (1, -9999)
    np.testing.assert_allclose(field(points)[:, 0], np.sin(points[:, 1] / 9) * np.cos(points[:, 0] / 7), atol=0.06)
