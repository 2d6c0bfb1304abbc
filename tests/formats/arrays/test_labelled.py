"""NetCDF, Zarr and OME-Zarr, in and out, against what xarray and zarr read from the same files."""

import json
import pickle
from dataclasses import replace

import dask.array
import nibabel
import numpy as np
import pytest
import xarray as xr
import zarr
from fuzzing import GOLDEN
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import inr
from inr.cli import main
from inr.codec.packing import pack, unpack
from inr.formats.arrays import bare, cf
from inr.formats.options import ReadOptions
from inr.formats.reading import grid_from_array, read_grid
from inr.formats.writing import write_grid
from inr.models.record import Record
from inr.signals import coordinates
from inr.signals.coordinates import Coordinate
from inr.signals.grid import Grid

pytestmark = pytest.mark.filterwarnings("ignore:.*(Consolidated metadata|Zarr V3 specification)")
PACKED = {"dtype": "int16", "scale_factor": np.float32(0.01), "add_offset": np.float32(280), "_FillValue": -32767}


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def weather(calendar="standard"):
    """Monthly times with bounds, falling latitudes, a scalar height, a projection and missing samples."""
    months = xr.date_range("2001-01-01", periods=6, freq="MS", calendar=calendar).values
    lat, lon = np.linspace(60, 41, 20, dtype="f4"), np.arange(24) * 0.1
    values = 280 + 9 * np.sin(lat / 4)[:, None] * np.cos(lon) + np.arange(5)[:, None, None]
    values[:, :3, :4] = np.nan
    attributes = {"units": "K", "long_name": "Température", "standard_name": "air_temperature", "grid_mapping": "crs"}
    dataset = xr.Dataset(
        {
            "tas": (("time", "lat", "lon"), values.astype("f4"), attributes),
            "time_bnds": (("time", "nv"), np.stack([months[:-1], months[1:]], 1)),
            "crs": ((), np.int32(0), {"grid_mapping_name": "latitude_longitude", "semi_major_axis": 6371000.0}),
        },
        {
            "time": ("time", months[:-1], {"bounds": "time_bnds"}),
            "lat": ("lat", lat, {"units": "degrees_north"}),
            "lon": ("lon", lon, {"units": "degrees_east"}),
            "height": ((), 2.0, {"units": "m"}),
        },
    )
    dataset.time.encoding["units"] = "days since 1850-01-01"
    return dataset


SAVERS = {
    "a.nc": lambda dataset, **more: dataset.to_netcdf("a.nc", engine="h5netcdf", **more),
    "classic.NC": lambda dataset, **more: dataset.to_netcdf("classic.NC", engine="scipy", **more),
    "two.zarr": lambda dataset, **more: dataset.to_zarr("two.zarr", zarr_format=2, **more),
    "three.zarr": lambda dataset, **more: dataset.to_zarr("three.zarr", zarr_format=3, **more),
}


@pytest.mark.parametrize("source", SAVERS)
@pytest.mark.parametrize(("packing", "calendar"), [({}, "standard"), (PACKED, "360_day")])
def test_a_variable_comes_back_with_all_its_labels(source, packing, calendar):
    SAVERS[source](weather(calendar), encoding={"tas": packing})
    assert main(["fit", source, "--max-error", "0", "-o", "a.inrz"]) == 0
    original = xr.load_dataset(source)
    xr.testing.assert_identical(xr.load_dataset("a.inrz"), original)
    for output in ("b.nc", "b.zarr"):
        assert main(["decode", "a.inrz", "-o", output]) == 0
        back = xr.load_dataset(output)
        # Zarr's attributes have no float32, so there xarray unpacks in another type.
        (xr.testing.assert_allclose if packing and output == "b.zarr" else xr.testing.assert_identical)(back, original)


def test_a_bound_is_in_physical_units_and_other_attributes_stay_out():
    dataset = weather().assign_attrs(history="made by Ada")
    dataset.tas.attrs["comment"] = "Ada's run"
    dataset.to_netcdf("a.nc", engine="h5netcdf", encoding={"tas": PACKED})
    field = inr.fit("a.nc", max_error=0.1, output="a.inrz")
    back, original = xr.load_dataarray("a.inrz", drop_variables=["time_bnds", "crs"]), xr.load_dataset("a.nc").tas
    assert 0.02 < abs(back - original).max() <= 0.1001 and (back.isnull() == original.isnull()).all()
    info = field.frame.grid
    assert "Ada" not in repr(info) and (info.axes, info.value_unit, info.version) == ("tyx", "K", 3)
    np.testing.assert_allclose(field.affine @ [0, 19, 23, 1], [0, 41, 2.3, 1])


def test_coordinates_follow_a_region_and_a_scale():
    dataset = weather().assign_coords(wrapped=("lon", (np.arange(24.0) + 350) % 360, {"units": "degrees_east"}))
    inr.fit(dataset, max_error=0, output="a.inrz")
    assert main(["decode", "a.inrz", "-o", "part.nc", "--region", "1:4,5:9,:"]) == 0
    xr.testing.assert_identical(xr.load_dataset("part.nc"), dataset.isel(time=slice(1, 4), lat=slice(5, 9)))
    assert main(["decode", "a.inrz", "-o", "fine.nc", "--scale", "2"]) == 0
    fine = xr.load_dataset("fine.nc")
    np.testing.assert_allclose(fine.lat, 60.25 - 0.5 * np.arange(40))
    np.testing.assert_allclose(fine.wrapped % 360, (349.75 + 0.5 * np.arange(48)) % 360)
    assert (
        fine.time[1] == np.datetime64("2001-01-08T18") and "time_bnds" not in fine and "bounds" not in fine.time.attrs
    )


def test_a_data_array_keeps_text_durations_and_two_dimensional_coordinates():
    rng = np.random.default_rng(0)
    labels = {"band": ["rouge", "=1+1"], "step": np.arange(3).astype("m8[h]").astype("m8[ns]")}
    labels["lat"] = (("row", "col"), rng.random((7, 9)))
    array = xr.DataArray(rng.random((2, 3, 7, 9)), labels, ("band", "step", "row", "col"), "../up")
    field = inr.fit(array, max_error=0, output="a.inrz")
    assert (field.frame.grid.axes, field.frame.grid.channel_names) == ("czyx", ("rouge", "=1+1"))
    assert main(["decode", "a.inrz", "-o", "b.zarr"]) == 0
    for path in ("a.inrz", "b.zarr"):
        xr.testing.assert_identical(xr.load_dataarray(path), array.rename("_._up"))


@pytest.mark.parametrize("source", ["a.nc", "three.zarr"])
def test_several_variables_are_listed_and_a_key_picks_one(source):
    SAVERS[source](weather().assign(pr=lambda dataset: dataset.tas * 2))
    with pytest.raises(inr.InrError, match=r"holds 2 \w+: choose with --input.key from") as caught:
        read_grid(source)
    assert "pr (5, 20, 24)" in str(caught.value) and "time_bnds" not in str(caught.value)
    np.testing.assert_array_equal(read_grid(source, ReadOptions(key="pr")).samples[..., 0], 2 * weather().tas)
    if source == "three.zarr":
        assert read_grid("three.zarr/pr").info == read_grid(source, ReadOptions(key="pr")).info


def test_a_group_inherits_coordinates_and_unsigned_bytes_are_read_as_such():
    stored = xr.Dataset({"v": ("x", np.array([1, -56, -1], "i1"), {"_Unsigned": "true", "_FillValue": np.int8(-1)})})
    xr.DataTree.from_dict({"/": xr.Dataset(coords={"x": [5, 7, 9]}), "/deep": stored}).to_netcdf(
        "a.nc", engine="h5netcdf"
    )
    grid = read_grid("a.nc")
    assert (grid.samples.ravel().tolist(), grid.info.nodata, grid.info.spacing) == ([1, 200, 255], (255,), (2.0,))


@pytest.mark.parametrize(
    ("dimensions", "axes"),
    [
        ("time level latitude longitude", "tzyx"),
        ("lon lat", "xy"),
        ("a b c_", "ijk"),
        ("member time lev lat lon", "itzyx"),
    ],
)
def test_dimension_names_give_the_axes(dimensions, axes):
    assert cf.axes_of(dimensions.split(), [{}] * len(axes)) == axes


def test_a_scan_gets_coordinates_in_the_world():
    affine = np.array([[0, -2, 0, 10], [0.5, 0, 0, 20], [0, 0, 3, 30], [0, 0, 0, 1.0]])
    values = np.random.default_rng(0).integers(99, size=(5, 6, 7), dtype="i2")
    nibabel.Nifti1Image(values, affine).to_filename("a.nii")
    write_grid(read_grid("a.nii"), "b.nc")
    x, y, z, _ = affine @ [1, 2, 3, 1]
    assert xr.load_dataarray("b.nc").sel(x=x, y=y, z=z) == values[1, 2, 3]


def ome_image(version):
    values = np.random.default_rng(0).integers(999, size=(1, 2, 5, 12, 14), dtype="u2")
    kinds = [("t", "time", "second"), ("c", "channel", None), ("z", "space", "micrometer")]
    kinds += [(name, "space", "nanometer") for name in "yx"]
    scales = [
        [{"type": "scale", "scale": [1, 1, 2, n, n]}, {"type": "translation", "translation": [0, 0, 1, 0, 7]}]
        for n in (100, 200)
    ]
    pyramid = {
        "axes": [{"name": name, "type": kind} | ({"unit": unit} if unit else {}) for name, kind, unit in kinds],
        "datasets": [{"path": f"s{n}", "coordinateTransformations": each} for n, each in enumerate(scales)],
        "coordinateTransformations": [{"type": "scale", "scale": [30, 1, 1, 1, 1]}],
    }
    metadata = {"multiscales": [pyramid], "omero": {"channels": [{"label": "DAPI"}, {"label": "GFP"}]}}
    attributes = {"ome": {"version": "0.5"} | metadata} if version == 3 else metadata
    root = zarr.create_group("a.ome.zarr", zarr_format=version, attributes=attributes)
    root.create_array("s0", data=values, chunks=(1, 1, 2, 8, 8))
    root.create_array("s1", data=values[..., ::2, ::2])
    cells = root.create_group("labels/cells", attributes={"multiscales": [pyramid], "image-label": {}})
    for name in ("s0", "s1"):
        cells.create_array(name, data=values // 500)
    return values


@pytest.mark.parametrize("version", [2, 3])
def test_ome_zarr_gives_its_full_resolution_with_its_geometry(version):
    values = ome_image(version)
    grid = read_grid("a.ome.zarr")
    write_grid(grid, "b.ome.zarr")
    for each in (grid, read_grid("b.ome.zarr")):
        info = each.info
        np.testing.assert_array_equal(info.to_user(each.samples), values)
        assert (info.axes, info.unit, info.time_unit, info.channel_names) == ("tczyx", "nm", "s", ("DAPI", "GFP"))
        assert (info.spacing, info.origin) == ((30, 2000, 100, 100), (0, 1000, 0, 7))
    assert read_grid("a.ome.zarr", ReadOptions(key="s1")).info.spacing == (30, 2000, 200, 200)
    assert read_grid("a.ome.zarr", ReadOptions(key="labels/cells")).info.labels == (0, 1)


def test_a_store_is_one_input_and_is_replaced_only_by_force(tmp_path, capsys):
    values = np.random.default_rng(0).random((6, 7, 8))
    zarr.create_array("in/a.zarr", data=values, chunks=(4, 4, 4))
    assert main(["fit", "in", "--max-error", "0.1"]) == 0
    assert main(["decode", "in/a.zarr.inrz", "-o", "in/a.zarr"]) == 1 and "--force" in capsys.readouterr().err
    np.testing.assert_array_equal(zarr.open("in/a.zarr")[...], values)
    assert main(["decode", "in/a.zarr.inrz", "-o", "in/a.zarr", "--force"]) == 0
    assert 0 < abs(zarr.open("in/a.zarr")["data"][...] - values).max() <= 0.1
    assert sorted(path.name for path in (tmp_path / "in").iterdir()) == ["a.zarr", "a.zarr.inrz"]
    (tmp_path / "notes.zarr").mkdir()
    (tmp_path / "notes.zarr/thesis.tex").touch()
    assert (
        main(["decode", "in/a.zarr.inrz", "-o", "notes.zarr", "--force"]) == 1
        and (tmp_path / "notes.zarr/thesis.tex").exists()
    )


def test_what_cannot_be_read_is_refused_by_name(tmp_path):
    zarr.create_array("a.zarr", data=np.ones((5, 5)), zarr_format=2)
    described = json.loads((tmp_path / "a.zarr/.zarray").read_text()) | {"compressor": {"id": "pickle"}}
    (tmp_path / "a.zarr/.zarray").write_text(json.dumps(described))
    (tmp_path / "empty.zarr").mkdir()
    (tmp_path / "five.nc").write_bytes(b"CDF\5" + bytes(99))
    xr.DataArray(np.ones((2,) * 10), name="v").to_netcdf("ten.nc", engine="scipy")
    (tmp_path / "short.nc").write_bytes(bytes(weather().to_netcdf(engine="scipy"))[:-2000])
    causes = {
        "a.zarr": "pickle",
        "empty.zarr": "no Zarr",
        "five.nc": "CDF-5",
        "ten.nc": "10 dimensions",
        "short.nc": "cut short",
    }
    for name, cause in causes.items():
        with pytest.raises(inr.InrError, match=f"cannot read {name}: .*{cause}"):
            read_grid(name)


@pytest.mark.parametrize("kind", ["dask", "zarr", "xarray"])
def test_a_lazy_array_is_read_once_and_never_whole(kind, monkeypatch):
    monkeypatch.setattr(bare, "IN_MEMORY", 1000)
    monkeypatch.setattr(bare, "BLOCK_BYTES", 30_000)
    values, reads = np.random.default_rng(0).random((30, 20, 25)), []
    stored = zarr.create_array({}, data=values, chunks=(8, 9, 10))
    read = zarr.Array.__getitem__
    monkeypatch.setattr(zarr.Array, "__getitem__", lambda *key: (reads.append((part := read(*key)).size), part)[1])
    lazy = {"zarr": stored, "dask": dask.array.from_zarr(stored), "xarray": xr.DataArray(dask.array.from_zarr(stored))}[
        kind
    ]
    grid = grid_from_array(lazy)
    assert isinstance(grid.samples, np.memmap) and sum(reads) == values.size and max(reads) * 8 <= 30_000
    assert abs(inr.fit(lazy, max_error=0.1).to_array() - values).max() <= 0.1


def test_xarray_decodes_only_what_is_read(monkeypatch):
    values = np.random.default_rng(0).integers(255, size=(120, 2, 9, 11), dtype="u1")
    inr.fit(values, axes="zcyx", max_error=0, output="a.inrz")
    boxes, read = [], Record.read
    monkeypatch.setattr(Record, "read", lambda field, box: (boxes.append(box), read(field, box))[1])
    lazy, eager = xr.open_dataarray("a.inrz"), xr.DataArray(values, dims=list("zcyx"))
    assert not boxes
    np.testing.assert_array_equal(lazy.isel(z=[110, 3], x=2), values[[110, 3], ..., 2])
    assert [box[0] for box in boxes] == [slice(3, 4), slice(110, 111)]
    points = xr.DataArray([8, 0, 8], dims="n")
    for key in (
        {"z": slice(None, None, -7), "c": 1},
        {"y": slice(4, 4)},
        {"y": points, "x": points},
        {"z": -1, "x": [1, 1]},
    ):
        np.testing.assert_array_equal(lazy.isel(key), eager.isel(key))
    chunked = pickle.loads(pickle.dumps(xr.open_dataarray("a.inrz", chunks={})))
    np.testing.assert_array_equal(chunked.compute(), values)


@given(
    arrays.arrays(
        st.sampled_from(["?", "i1", "u2", ">i4", "i8", "f2", "f4", "f8", "U3"]),
        arrays.array_shapes(min_dims=0, max_side=9),
    )
)
def test_coordinates_are_stored_to_the_bit(values):
    found = (Coordinate.of("a", "pqr"[: values.ndim], values),)
    assert coordinates.unpacked(json.loads(json.dumps([found[0].packed]))) == found


def test_regular_coordinates_cost_few_bytes_and_wrong_ones_are_refused():
    info = replace(Grid.of(np.zeros(3600), "x").info, dimensions=("lon",))
    labelled = replace(info, coordinate_variables=(Coordinate.of("lon", ["lon"], np.arange(3600) / 4),))
    assert len(pack(labelled)) < 400 and unpack(pack(labelled)) == labelled
    with pytest.raises(inr.InrError, match="bad coordinate_variables"):
        unpack(pack(replace(labelled, shape=(9,))))


def test_the_golden_file_keeps_its_coordinates():
    array = xr.load_dataarray(GOLDEN / "v3-coordinates.inrz")
    assert (array.name, array.units, array.lat.units) == ("tas", "K", "degrees_north")
    assert array.sel(time="2001-03-01").month == "Ä"
    np.testing.assert_array_equal(array["product"], array.lat.values[:, None] * np.arange(9, dtype="f4"))
    np.testing.assert_array_equal(array.lat, np.linspace(50, 40.5, 20, dtype="f4"), strict=True)
