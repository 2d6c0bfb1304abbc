"""What a file says is missing, placed or no part of the signal, in ways that are easy to overlook."""

import json
import zipfile
from pathlib import Path

import mrcfile
import numpy as np
import pandas as pd
import pytest
import tifffile
import trimesh
import xarray as xr
from PIL import Image
from pydicom import Dataset
from samples import save_dicom, waves

import inr
from inr.errors import InrError
from inr.formats.reading import read_grid
from inr.formats.signals import read_signal

pytestmark = pytest.mark.usefixtures("folder")

PACKED = waves((20, 24), "i2", 100, 900)
PACKING = {"scale_factor": np.float32(0.02), "add_offset": np.float32(200)}


@pytest.mark.parametrize("is_opened", [False, True], ids=["file", "unpacked by xarray"])
@pytest.mark.parametrize(
    "attributes",
    [
        {"valid_range": np.int16([300, 700])},
        {"valid_min": np.int16(300), "valid_max": np.int16(700), "_FillValue": np.int16(-1)} | PACKING,
        {"valid_range": np.float32([206, 214])} | PACKING,
    ],
)
def test_what_is_outside_the_valid_range_is_missing_and_the_rest_stays_inside(attributes, is_opened, command):
    packed = PACKED.copy()
    packed[0, :2] = 300, 700
    xr.Dataset({"t": (("y", "x"), packed, attributes)}).to_netcdf("a.nc", engine="h5netcdf")
    inr.fit(xr.load_dataset("a.nc").t if is_opened else "a.nc", psnr=25, output="a.inrz")
    assert command("decode a.inrz -o b.nc")[0] == 0
    is_valid, stored = (packed >= 300) & (packed <= 700), xr.load_dataset("b.nc", mask_and_scale=False).t
    np.testing.assert_array_equal(xr.load_dataset("b.nc").t.notnull(), is_valid)
    low, high = stored.attrs.get("valid_range", [stored.attrs.get(f"valid_{end}") for end in ("min", "max")])
    np.testing.assert_array_equal((stored >= low) & (stored <= high), is_valid)


def test_a_few_flags_outside_the_valid_range_come_back_as_they_were():
    flagged = xr.DataArray(np.where(PACKED > 800, 2000 + PACKED % 2, PACKED), attrs={"valid_max": 1000})
    field = inr.fit(flagged, max_error=5)
    assert field.frame.grid.nodata == (2000, 2001) and np.array_equal(field.to_array() == 2001, flagged == 2001)


@pytest.mark.parametrize("index", [pd.date_range("2020", periods=20, tz="Europe/Paris"), pd.interval_range(0, 20)])
def test_a_coordinate_that_is_refused_is_named(index):
    with pytest.raises(InrError, match="its coordinate when is of pandas' type"):
        inr.fit(xr.DataArray(PACKED, {"when": index}, ("when", "x")))


@pytest.mark.parametrize("pixels", [PACKED, PACKED / 7, waves((20, 24, 3))], ids=["int16", "float64", "rgb"])
def test_a_tiffs_internal_mask(pixels):
    with tifffile.TiffWriter("a.tif") as file:
        file.write(pixels, metadata=None)
        file.write(PACKED % 3 > 0, subfiletype=4, photometric="mask", metadata=None)
    grid = read_grid("a.tif")
    last = grid.samples[..., -1]
    is_missing = last == 0 if grid.info.has_alpha else np.isnan(last) | grid.info.is_nodata(last)
    np.testing.assert_array_equal(is_missing, PACKED % 3 == 0)
    np.testing.assert_array_equal(grid.samples[~is_missing, 0], np.atleast_3d(pixels)[~is_missing, 0])


@pytest.mark.parametrize(("name", "world"), [("a.tif", "a.tfw"), ("a.png", "a.PGW"), ("a.jpg", "a.wld")])
@pytest.mark.parametrize("turn", [0, 2])
def test_a_world_file_places_a_picture(name, world, turn, command):
    Image.fromarray(waves((20, 24))).save(name)
    Path(world).write_text(f"30\r\n{turn}\r\n{2 * turn}\r\n-30\r\n500015\r\n3999985\r\n")
    assert command(f"fit {name} -o a.inrz")[0] == command("decode a.inrz -o b.tif")[0] == 0
    for affine in (inr.load("a.inrz").affine, read_grid("b.tif").info.affine):
        assert sorted((affine @ [1, 10, 1])[:2]) == [500315 + 2 * turn, 3999955 + 10 * turn]
    Path(f"{name}.msk").write_bytes(b"II")
    assert f"{name}.msk has its mask" in command(f"fit {name}")[2]


def segmentation(frames, kind, segments, **tags):
    """`frames` are pairs of a segment and a height."""
    groups = [Dataset() for _ in frames]
    for group, (segment, z) in zip(groups, frames):
        group.PlanePositionSequence, group.SegmentIdentificationSequence = [Dataset()], [Dataset()]
        group.PlanePositionSequence[0].ImagePositionPatient = [0, 0, round(z, 4)]
        if segment:
            group.SegmentIdentificationSequence[0].ReferencedSegmentNumber = segment
    tags |= {"SegmentSequence": [Dataset() for _ in segments], "PerFrameFunctionalGroupsSequence": groups}
    for item, number in zip(tags["SegmentSequence"], segments):
        item.SegmentNumber = number
    tags |= {"Modality": "SEG", "SegmentationType": kind, "RescaleSlope": 1, "RescaleIntercept": 0}
    return read_grid(save_dicom(Path("a.dcm"), np.tile(np.eye(4, dtype="u2"), (len(frames), 1, 1)), **tags))


def test_a_segment_with_no_frames_keeps_its_channel_and_slices_may_have_gaps():
    grid = segmentation([(n, 3.3 * z) for n in (1, 3) for z in range(10)], "BINARY", (1, 2, 3), SliceThickness=3)
    assert grid.samples.sum(axis=(1, 2)).tolist() == [[4, 0, 4]] * 10 and grid.info.affine[2, 0] == pytest.approx(3.3)


def test_a_label_maps_background_palette_and_omitted_slices():
    tags = {"PixelPaddingValue": 0, "PhotometricInterpretation": "PALETTE COLOR", "SliceThickness": 2}
    grid = segmentation([(0, z) for z in (0, 4, 10)], "LABELMAP", (0, 1), **tags)
    assert (grid.info.nodata, grid.info.labels) == (None, (0,))
    assert grid.samples.sum(axis=(1, 2, 3)).tolist() == [4, 0, 4, 0, 0, 4]
    with pytest.raises(InrError, match="tiled slide"):
        segmentation([(1, 0), (1, 0)], "BINARY", (1,), TotalPixelMatrixRows=4, TotalPixelMatrixColumns=8)


@pytest.mark.parametrize("kind", ["anti_overhang_mesh", "cutting_mesh"])
def test_a_mesh_that_only_guides_cura_is_refused(kind):
    trimesh.creation.box().export("plain.3mf")
    model = zipfile.ZipFile("plain.3mf").read("3D/3dmodel.model").decode()
    for value in ("False", "True"):
        mark = f'<metadatagroup><metadata name="cura:{kind}">{value}</metadata></metadatagroup><mesh>'
        with zipfile.ZipFile(f"{value}.3mf", "w") as archive:
            archive.writestr("3D/3dmodel.model", model.replace("<mesh>", mark))
    assert len(read_signal("False.3mf").faces) == 12
    with pytest.raises(InrError, match=kind):
        read_signal("True.3mf")


def test_nested_chunks_are_found_and_absent_ones_are_refused():
    Path("a.zarr/0/0/0/0/0").mkdir(parents=True)
    array = {"zarr_format": 2, "shape": [1, 1, 1, 20, 24], "chunks": [1, 1, 1, 20, 24], "dtype": "<i2", "order": "C"}
    Path("a.zarr/0/.zarray").write_text(json.dumps(array | {"fill_value": 0, "compressor": None, "filters": None}))
    Path("a.zarr/.zgroup").write_text('{"zarr_format": 2}')
    Path("a.zarr/.zattrs").write_text('{"multiscales": [{"version": "0.2", "datasets": [{"path": "0"}]}]}')
    with pytest.raises(InrError, match="none of its array's chunks"):
        read_grid("a.zarr")
    Path("a.zarr/0/0/0/0/0/0").write_bytes(PACKED.tobytes())
    np.testing.assert_array_equal(read_grid("a.zarr").samples.squeeze(), PACKED)


@pytest.mark.parametrize("size", [0, 1.5])
@pytest.mark.parametrize(("name", "back"), [("a.mrcs", "b.mrcs"), ("a.mrcs", "b.mrc"), ("a.mrc", "b.mrc")])
def test_a_stack_of_pictures_comes_back_as_one(name, back, size, command):
    with mrcfile.new(name, waves((6, 8, 9), "f4")) as file:
        file.set_image_stack()
        file.voxel_size = size
    assert command(f"fit {name} -o a.inrz")[0] == command(f"decode a.inrz -o {back}")[0] == 0
    with mrcfile.open(back) as file:
        assert (file.is_image_stack(), file.data.shape, file.voxel_size.x) == (True, (6, 8, 9), size)
