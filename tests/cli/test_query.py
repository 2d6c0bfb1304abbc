"""`inr query`: the units of its points, and the values that it gives for labels and where there is no data."""

import csv
import io
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile
import xarray as xr
from fuzzing import GOLDEN

import inr

pytestmark = pytest.mark.usefixtures("folder")

LAT = np.linspace(60, 40, 21)


@pytest.fixture
def query(command):
    """The rows below the header without the table's own cells, as numbers or None; or the error."""

    def run(source, text, options="", **keys):
        if source is not None:
            inr.fit(source, max_error=0, output="a.inrz", **keys)
        Path("points.csv").write_text(text, encoding="utf-8")
        status, out, errors = command(f"query a.inrz points.csv {options}")
        width = text.partition("\n")[0].count(",") + 1
        rows = [
            [float(cell) if cell else None for cell in row[width:]] for row in list(csv.reader(io.StringIO(out)))[1:]
        ]
        return errors if status else rows

    return run


def slope(lon=np.arange(12) * 0.5):  # noqa: B008
    return xr.DataArray(2 * LAT[:, None] + 3 * lon, {"lat": LAT, "lon": lon}, name="t")


def test_any_field_is_queried(command):
    picture, shape = (GOLDEN / f"v1-{name}.inrz" for name in ("photo", "shape"))

    def table(file, text, options=""):
        Path("points.csv").write_text(text)
        return list(csv.reader(io.StringIO(command(f"query {file} points.csv {options}")[1])))

    for text in ("x,y\n7.5,3\n", "3,7.5\n", "row,col\n3,7.5\n"):
        assert [*map(float, table(picture, text)[1][2:])] == inr.load(picture)([3, 7.5]).tolist()
    header, row = table(shape, "z,y,x\n0.1,0.2,2\n", "--gradient")
    assert header[3:5] == ["distance", "d(distance)/d(x)"]
    assert [*map(float, row[4:])] == inr.load(shape).gradient([2, 0.2, 0.1])[0].tolist()
    assert table(GOLDEN / "v3-table.inrz", "0.5,0.5")[0][2] == "'=height"


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("lon,lat\n2.2,50.5", ""),
        ("lon,lat\n-357.8,50.5", ""),
        ("E,N\n362.2,50.5", "--points N,E"),
        ("x,y\n2.2,50.5", "--units world"),
        ("50.5,2.2", "--points 1,2"),
    ],
)
def test_a_labelled_grid_is_queried_in_its_coordinates(query, text, options):
    assert query(slope(), text, f"--gradient {options}") == [pytest.approx([107.6, 2, 3], rel=1e-6)]


def test_points_that_may_be_indices_or_degrees_are_refused(query):
    assert "--units" in query(slope(), "x,y\n2,5") and "--units" in query(None, "5,2")
    assert "field's order: lat, lon" in query(None, "longitude,latitude\n2,50", "--points longitude,latitude")
    assert query(None, "x,y\n2,5", "--units indices") == [[pytest.approx(113)]]
    curved = slope().rename(lat="j", lon="i").drop_vars(["j", "i"]).assign_coords(lat=(("j", "i"), slope().values))
    assert "j has no coordinate of its own" in query(curved, "lat,lon\n5,2", "--points lat,lon")
    assert query(None, "j,i\n5,2") == [[pytest.approx(113)]]


@pytest.mark.parametrize(
    "lon", [np.arange(0, 360, 5), np.arange(177.5, -180, -5), (np.arange(100, 460, 5) + 180) % 360 - 180]
)
def test_longitudes_go_round_the_globe(query, lon):
    sites = np.array([-100, 260, -2, 358, 179, -179, 98, 0])
    wave = xr.DataArray(np.sin(np.radians(lon)) + 0 * LAT[:, None], {"lat": LAT, "lon": lon})
    found = np.array(query(wave, "lat,lon" + "".join(f"\n50,{site}" for site in sites), "--gradient"))
    np.testing.assert_allclose(found[:, 0], np.sin(np.radians(sites)), atol=1e-3)
    np.testing.assert_allclose(found[:, 2], np.radians(np.cos(np.radians(sites))), atol=1e-3)


def test_a_linear_function_of_uneven_coordinates_is_linear_between_them(query):
    levels = np.geomspace(1000, 1, 12)
    found = query(xr.DataArray(3 * levels, {"level": levels}), "level\n1.2\n40\n700", "--gradient")
    np.testing.assert_allclose(found, [[3.6, 3], [120, 3], [2100, 3]], rtol=1e-5)


def test_times_may_be_dates(query):
    hours = xr.DataArray(np.arange(0, 60.0, 6), {"time": xr.date_range("2024-02-28", periods=10, freq="6h")})
    assert query(hours, "time\n2024-02-29T03:30\n2024-03-01") == [[pytest.approx(27.5)], [pytest.approx(48)]]


def test_a_map_and_a_turned_scan_are_queried_in_their_worlds(query):
    tags = [
        (33550, "d", 3, (0.5, 1, 0)),
        (33922, "d", 6, (0, 0, 0, -0.25, 60.5, 0)),
        (34735, "H", 8, (1, 1, 0, 1, 1024, 0, 1, 2)),
    ]
    tifffile.imwrite("a.tif", slope().values, extratags=tags)
    assert query("a.tif", "lat,lon\n50.5,362.2", "--points lat,lon") == [[pytest.approx(107.6)]]
    affine = np.array([[0.2, -2, 0, 9], [1, 0.4, 0.3, -4], [0, 0, 3, 1], [0, 0, 0, 1]])
    world = np.moveaxis(np.indices((8, 9, 7)), 0, -1) @ affine[:3, :3].T + affine[:3, 3]
    nibabel.Nifti1Image(world @ [1, 10, 100], affine).to_filename("a.nii")
    assert query("a.nii", "x,y,z\n2,1,8", "--units world --gradient") == [pytest.approx([812, 10, 1, 100], rel=1e-5)]


def test_a_label_is_that_of_the_nearest_sample(query):
    classes = np.where(np.indices((20, 20))[1] < 10, 3, 600_000_001).astype("i4")
    assert query(classes, "x,y\n9.4,5\n9.6,5", "--gradient", labels=True) == [[3, 0, 0], [600_000_001, 0, 0]]


@pytest.mark.parametrize(("dtype", "fill"), [("f4", np.nan), ("i2", -1)])
def test_there_is_no_value_where_there_is_no_data(query, dtype, fill):
    sea = slope().where(slope().lon < 3, fill).astype(dtype)
    assert query(sea, "lat,lon\n50,2\n50,2.9", nodata=-1) == [[pytest.approx(106)], [None]]
