"""All the variables of a dataset in one call and one file."""

import os

import numpy as np
import pytest
import xarray as xr
from fuzzing import GOLDEN
from grids import noise

import inr

pytestmark = [pytest.mark.usefixtures("folder"), pytest.mark.filterwarnings("ignore:.*Consolidated metadata")]


@pytest.fixture
def ocean():
    j, i = np.mgrid[:60, :80] / 30
    coordinates = {"lat": (("y", "x"), 20 * j + 3 * np.sin(i * j)), "lon": (("y", "x"), 25 * i + 4 * np.cos(i + j * j))}
    temp = (np.sin(i) * j + 0.01 * noise((3, *i.shape))).astype("f4")
    variables = {"temp": (("time", "y", "x"), temp, {"units": "K"}), "salt": (("y", "x"), 1e-4 * temp[0])}
    variables |= {"basin": (("y", "x"), (i > j).astype("i1")), "p0": ((), 1e5), "run": ("time", ["a", "b", "c"])}
    return xr.Dataset(variables, coordinates | {"time": xr.date_range("2020-01-01", periods=3)})


def assert_near(found, ocean):
    assert set(found.variables) == set(ocean.variables) and found.temp.units == "K"
    for name, variable in ocean.variables.items():
        if name in ("temp", "salt"):
            assert 0 < abs(found[name].values - variable.values).max() < 0.05 * variable.values.std()
        else:
            np.testing.assert_array_equal(found[name], variable)


@pytest.mark.parametrize("ending", ["nc", "zarr"])
def test_each_variable_has_its_own_quality_and_coordinates_are_stored_once(ocean, ending, command):
    ocean.to_netcdf("a.nc", engine="h5netcdf") if ending == "nc" else ocean.to_zarr("a.zarr")
    status, report, _ = command(f"fit a.{ending} -o a.inrz --json")
    assert status == 0 and report["variables"]["basin"]["guarantee"] == "lossless: labels"
    own = sum(each["bytes"] for each in report["variables"].values())
    assert report["bytes"] == os.path.getsize("a.inrz") < own + 0.9 * ocean.lat.nbytes
    assert command(f"decode a.inrz -o b.{ending}")[0] == 0
    for name in ("a.inrz", f"b.{ending}"):
        assert_near(xr.load_dataset(name), ocean)
    measured = command(f"eval a.inrz a.{ending} --json")[1]["variables"]
    assert measured["salt"]["psnr"] == report["variables"]["salt"]["psnr"]


def test_one_variable_is_chosen_by_name(ocean, command):
    fields = inr.fit(ocean, max_error=0.5, output="a.inrz")
    assert list(fields) == list(inr.load("a.inrz")) == ["temp", "salt", "basin"]
    assert "--variable from temp, salt, basin" in command("decode a.inrz -o b.npy")[2]
    assert command("decode a.inrz --variable temp -o b.npy")[0] == 0
    np.testing.assert_array_equal(np.load("b.npy"), fields["temp"].to_array())
    assert command("info a.inrz --variable salt --json")[1]["shape"] == [60, 80]
    with pytest.raises(inr.InrError, match=r"choose with --input\.key"):
        inr.fit(ocean, bytes=9999)


def test_groups_stay_apart(command):
    for group, size in (("coarse", 5), ("fine", 9)):
        xr.Dataset({"t": ("x", np.ones(size))}, {"x": range(size)}).to_netcdf(
            "a.nc", "a", group=group, engine="h5netcdf"
        )
    assert command("fit a.nc")[0] == command("decode a.nc.inrz -o b.nc")[0] == 0
    assert [xr.load_dataset(name, group="fine").t.shape for name in ("a.nc.inrz", "b.nc")] == [(9,), (9,)]


def test_the_golden_file_opens_as_it_did_when_written():
    found, expected = (
        xr.load_dataset(GOLDEN / "datasets/v4-variables.inrz"),
        np.load(GOLDEN / "datasets/v4-variables.npz"),
    )
    assert set(found.variables) == set(expected)
    for name in expected:
        np.testing.assert_array_equal(found[name], expected[name])
