"""Grids of up to eight axes as global terms, against their samples, their formula and SciPy's splines."""

import h5py
import numpy as np
import onnxruntime
import pytest
import xarray as xr
from grids import psnr
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import CubicSpline, RegularGridInterpolator

import inr
from inr.cli import main
from inr.export.onnx import write_onnx
from inr.models.record import record_of

SHAPE = (7, 6, 8, 20, 18)


def plume(a, b, t, y, x):
    return np.exp(-((x - 0.3 - 0.4 * t * b) ** 2 + (y - 0.5 - 0.2 * np.sin(a + t)) ** 2) / (0.05 + 0.05 * a))


def ensemble(shape=SHAPE):
    return plume(*np.meshgrid(*(np.linspace(0, 1, n) for n in shape), indexing="ij", sparse=True)).astype("f4")


def test_a_smooth_ensemble_is_small_and_better_between_its_samples_than_multilinear_interpolation():
    field = inr.fit(samples := ensemble(), psnr=60)
    assert field.dims == 5 and psnr(samples, field.to_array(), None) >= 60 and field.report["bytes"] < 3000
    units = np.random.default_rng(0).random((3000, 5))
    points, true = units * field.bounds[1], plume(*units.T)
    linear = RegularGridInterpolator([*map(np.arange, SHAPE)], samples)(points)
    assert np.std(field(points)[:, 0] - true) < np.std(linear - true)
    differences = [(plume(*(units + step).T) - plume(*(units - step).T)) / 2e-5 for step in 1e-5 * np.eye(5)]
    gradients = field.gradient(points)[:, 0] * field.bounds[1]
    assert (np.std(gradients - np.transpose(differences), axis=0) < 0.1 * np.std(differences, axis=1)).all()


@given(
    st.lists(st.integers(1, 4), min_size=5, max_size=8),
    st.integers(1, 2),
    st.sampled_from([("f4", 0.05), ("f8", 1e-3), ("i2", 2), ("u1", 0)]),
)
def test_a_bound_holds_and_the_field_is_the_natural_spline_through_the_samples(shape, channels, kind):
    rng = np.random.default_rng(sum(shape))
    samples = (rng.random((*shape, channels)) * (1 if kind[0][0] == "f" else 200)).astype(kind[0])
    field = inr.fit(samples, axes="ijklmnop"[: len(shape)] + "c", max_error=kind[1], labels=False)
    decoded = field.to_array()
    assert np.abs(decoded - samples.astype(float)).max() <= kind[1]
    value, point = decoded.astype(float), rng.uniform(*field.bounds)
    for x in point:
        value = CubicSpline(range(len(value)), value, bc_type="natural")(x) if len(value) > 1 else value[0]
    np.testing.assert_allclose(field(point), value, atol=1e-4 * samples.max())


@pytest.mark.parametrize(
    ("target", "name", "most"),
    [("bytes", "bytes", 1500), ("params", "parameters", 900), ("relative_error", "relative_error", 0.01)],
)
def test_every_target_is_met(target, name, most):
    assert 0.8 * most < inr.fit(ensemble(), **{target: most}).report[name] <= most


def test_no_data_comes_back_and_regions_are_parts_of_the_whole():
    samples = ensemble()
    samples[..., 3:8, :4], samples[2, 1] = np.nan, -999
    field = inr.fit(samples, nodata=-999)
    whole, box = field.to_array(), (slice(1, 4), slice(0, 6), slice(7, 8), slice(2, 9), slice(3, 17))
    np.testing.assert_allclose(whole, samples, atol=0.01)
    np.testing.assert_array_equal(field.to_array(box), whole[box])
    assert field.to_array(scale=[1, 1, 2, 0.5, 1]).shape == (7, 6, 16, 10, 18)


@pytest.mark.parametrize("target", [{"psnr": 50}, {"max_error": 1e-3}])
def test_onnx_gives_the_same_values(target, tmp_path):
    field = inr.fit(ensemble(), **target)
    write_onnx(field, tmp_path / "a.onnx")
    points = np.random.default_rng(0).uniform(*field.bounds, (50, 5)).astype("f4")
    (values,) = onnxruntime.InferenceSession(str(tmp_path / "a.onnx")).run(None, {"points": points})
    np.testing.assert_allclose(values, field(points), atol=1e-5)


@pytest.mark.parametrize("ending", [".nc", ".zarr", ".h5", ".npy"])
def test_files_keep_their_axes_and_uneven_coordinates(ending, folder):
    names = ["viscosity", "angle", "time", "lat", "lon"]
    coordinates = {name: np.geomspace(1, 30, n) for name, n in zip(names, SHAPE)}
    array = xr.DataArray(ensemble(), coordinates, names, name="u")
    inr.fit(array, max_error=1e-3, output="a.inrz")
    assert main(["decode", "a.inrz", "-o", f"b{ending}"]) == 0
    again = inr.fit(f"b{ending}", max_error=1e-3, output="b.inrz")
    assert again.dims == 5
    np.testing.assert_allclose(again.to_array(), array, atol=2e-3)
    if ending == ".h5":
        assert h5py.File("b.h5")["data"].shape == SHAPE
    if ending != ".npy":
        xr.testing.assert_allclose(xr.open_dataarray("b.inrz"), array, atol=2e-3)


def test_a_format_of_few_axes_and_a_grid_of_too_many_are_refused(command, folder):
    inr.fit(ensemble(), psnr=40, output="a.inrz")
    status, _, errors = command("decode a.inrz -o a.nii.gz")
    assert status == 1 and "5 axes" in errors and ".nc" in errors
    with pytest.raises(inr.InrError, match="up to 8"):
        inr.fit(np.zeros((2,) * 10))


def test_four_axes_get_the_smaller_of_patches_and_global_terms():
    smooth, sparse = ensemble((1, 9, 16, 40, 40))[0], np.zeros((8, 16, 64, 64), "f4")
    for n, place in enumerate(np.random.default_rng(0).integers(sparse.shape, size=(12, 4))):
        sparse[*(slice(at, at + 5) for at in place)] = n
    for samples in (smooth, sparse):
        sizes = {
            terms: inr.fit(samples, psnr=50, solver={"terms": terms, "lossless": False}).report["bytes"]
            for terms in ("auto", "local", "global")
        }
        assert sizes["auto"] <= min(sizes["local"], 1.2 * sizes["global"])
    assert "tucker_ranks" in record_of(inr.fit(smooth, psnr=50)).model.describe()
