import gzip
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import samples
from PIL import Image
from samples import REFUSED, SAMPLES, waves

from inr.codec.packing import pack, unpack
from inr.errors import InrError
from inr.formats.options import ReadOptions
from inr.formats.reading import grid_from_array, is_grid_path, is_volume_folder, read_grid, source_files
from inr.runtime import memory
from inr.signals.grid import GridInfo


def values(grid):
    return grid.info.to_user(grid.info.physical(grid.samples))


@pytest.mark.parametrize("name", SAMPLES)
def test_ordinary_input_gives_its_values_and_geometry(name, tmp_path):
    sample = SAMPLES[name](tmp_path)
    grid = read_grid(sample.path, ReadOptions(**sample.options))
    info = grid.info
    np.testing.assert_array_equal(values(grid), sample.expected, strict=True)
    assert (grid.samples.shape, grid.samples.dtype) == ((*info.shape, info.channels), np.dtype(info.dtype))
    assert info.axes == sample.axes
    affine = np.eye(len(info.shape) + 1) if sample.affine is None else sample.affine
    np.testing.assert_allclose(info.affine, affine, atol=1e-6)
    assert {key: getattr(info, key) for key in sample.info} == sample.info
    assert unpack(pack(info)) == info
    assert samples.PATIENT not in repr(info)


@pytest.mark.parametrize("name", REFUSED)
def test_bad_input_gets_one_line_naming_the_file_and_the_cause(name, tmp_path, capfd):
    refusal = REFUSED[name](tmp_path)
    with pytest.raises(InrError) as caught:
        read_grid(refusal.path, ReadOptions(**refusal.options))
    message = str(caught.value)
    assert str(refusal.path) in message and "\n" not in message
    assert re.search(refusal.message, message.replace(str(tmp_path), ""))
    assert capfd.readouterr() == ("", "")


def test_missing_file(tmp_path):
    with pytest.raises(InrError, match=r"absent\.png: No such file"):
        read_grid(tmp_path / "absent.png")


def test_a_photo_keeps_nothing_of_its_exif(tmp_path):
    assert read_grid(SAMPLES["exif_3"](tmp_path).path).info == GridInfo((24, 31), 3, "uint8", "yxc", "rgb")


@pytest.mark.parametrize(("name", "module", "extra"), [
    ("exr_half", "OpenEXR", "exr"), ("hdf5_one", "h5py", "hdf5"), ("dicom_series", "pydicom", "dicom"),
])  # fmt: skip
def test_a_missing_extra_names_the_install_command(name, module, extra, tmp_path, monkeypatch):
    path = SAMPLES[name](tmp_path).path
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InrError, match=rf"pip install 'inr\[{extra}\]'"):
        read_grid(path)


@pytest.mark.parametrize("name", ["npy_volume", "raw_named", "hdf5_one", "imagej_hyperstack", "mrc", "nifti_4d"])
def test_uncompressed_files_are_mapped(name, tmp_path):
    assert isinstance(read_grid(SAMPLES[name](tmp_path).path).samples, np.memmap)


def test_pillows_pixel_guard_is_lifted_only_while_reading(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    for name in ("prime_sides", "palette", "animated_gif"):
        sample = SAMPLES[name](tmp_path)
        np.testing.assert_array_equal(values(read_grid(sample.path)), sample.expected)
    assert Image.MAX_IMAGE_PIXELS == 10


def test_a_picture_too_large_for_memory_is_refused_from_its_header(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: 10**9)
    path = samples.save_bytes(tmp_path / "a.png", samples.png_bytes(50_000, 40_000, 8, 2, []))
    with pytest.raises(InrError, match="needs about 18 GB of memory and 1 GB is free"):
        read_grid(path)


def test_an_ordinary_picture_loads_only_pillow(tmp_path):
    paths = [str(SAMPLES[name](tmp_path).path) for name in ("prime_sides", "exif_6")]
    script = f"import sys, inr.formats.reading as r; [r.read_grid(p) for p in {paths}]; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "PIL" in loaded
    assert not {"imagecodecs", "tifffile", "nibabel", "scipy", "psutil", "torch", "PIL.WebPImagePlugin"} & set(loaded)


def test_folders_are_told_apart(tmp_path):
    scan, slices = SAMPLES["dicom_series"](tmp_path).path, SAMPLES["numbered_slices"](tmp_path).path
    assert is_volume_folder(scan) and all(map(is_grid_path, scan.iterdir()))
    assert not is_volume_folder(slices) and is_volume_folder(slices, ReadOptions(stack=True))
    assert not is_volume_folder(tmp_path)
    assert not is_grid_path(slices / "notes.txt")


def test_dicom_in_nested_folders_and_a_copied_slice(tmp_path):
    sample = SAMPLES["dicom_series"](tmp_path)
    (sample.path / "IM100 copy").write_bytes((sample.path / "IM100").read_bytes())
    np.testing.assert_array_equal(values(read_grid(tmp_path)), sample.expected)


@pytest.mark.parametrize(("mode", "compression"), [("LAB", None), ("YCbCr", None), ("YCbCr", "jpeg")])
def test_tiff_in_other_colour_spaces_is_rgb(mode, compression, tmp_path):
    pixels = waves((24, 32, 3), low=60, high=200)
    Image.fromarray(pixels).convert(mode).save(tmp_path / "a.tif", compression=compression)
    assert np.abs(read_grid(tmp_path / "a.tif").samples - pixels.astype(int)).mean() < 3


def test_lossless_jpeg_dicom_keeps_negative_values(tmp_path):
    import imagecodecs
    import pydicom

    stored = waves((16, 20), "i2", -2000, 2000)
    dataset = pydicom.dcmread(samples.save_dicom(tmp_path / "a.dcm", stored, BitsStored=12, HighBit=11))
    encoded = imagecodecs.jpeg8_encode(stored.view("u2") & 0xFFF, lossless=True, bitspersample=12, predictor=1)
    dataset.PixelData = pydicom.encaps.encapsulate([bytes(encoded)])
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.JPEGLosslessSV1
    dataset.save_as(tmp_path / "a.dcm")
    np.testing.assert_array_equal(values(read_grid(tmp_path / "a.dcm")), 2 * stored - 1024)


@pytest.mark.parametrize("name", ["nrrd_detached", "nifti_pair"])
def test_a_detached_header_names_its_data_as_a_source(name, tmp_path):
    path = SAMPLES[name](tmp_path).path
    assert set(source_files(path)) == set(tmp_path.iterdir())


def test_mrc_axis_order_start_and_cell_angles(tmp_path):
    import mrcfile

    with mrcfile.new(tmp_path / "a.ccp4", waves((4, 4, 4), "f4")) as file:
        file.voxel_size = (1, 2, 3)
        file.header.mapc, file.header.mapr, file.header.maps, file.header.nxstart = 3, 1, 2, 5
        file.header.cellb = (90, 90, 120)
    info = read_grid(tmp_path / "a.ccp4").info
    assert info.axes == "yxz"
    np.testing.assert_allclose(info.affine[:3], [[-1, 1, 0, 0], [3**0.5, 0, 0, 0], [0, 0, 3, 15]], atol=1e-6)


def test_axes_option_renames_what_a_file_calls_z(tmp_path):
    sample = SAMPLES["multipage_tiff"](tmp_path)
    grid = read_grid(sample.path, ReadOptions(axes="cyx"))
    assert (grid.info.shape, grid.info.channels) == ((24, 31), 5)
    np.testing.assert_array_equal(values(grid), sample.expected)
    with pytest.raises(InrError, match="give 3 different letters"):
        read_grid(sample.path, ReadOptions(axes="yx"))


def test_axes_option_keeps_a_volume_in_its_place(tmp_path):
    path = SAMPLES["nifti_4d"](tmp_path).path
    np.testing.assert_allclose(read_grid(path, ReadOptions(axes="xyzc")).info.affine, samples.TURNED, atol=1e-6)
    with pytest.raises(InrError, match="cannot move x, y or z"):
        read_grid(path, ReadOptions(axes="zyxt"))


@pytest.mark.parametrize(
    ("array", "settings", "shape", "colour"),
    [
        (waves((8, 9)), {}, (8, 9), "grey"),
        (waves((8, 9, 3), "f4")[::-1, ::2], {}, (8, 5), "rgb"),
        (waves((8, 9, 4), ">u2"), {}, (8, 9), "rgba"),
        (waves((8, 9, 3)), {"axes": "xyz"}, (8, 9, 3), None),
        (waves((8, 9, 3)), {"colour": False}, (8, 9), None),
        (waves((3, 8, 9)), {"axes": "cyx", "colour": True}, (8, 9), "rgb"),
        (waves((5, 6, 7, 8), "i8"), {}, (5, 6, 7, 8), None),
        ([[1.0, 2.0], [3.0, 4.0]], {}, (2, 2), "grey"),
        (Image.fromarray(waves((8, 9, 3))), {}, (8, 9), "rgb"),
    ],
)
def test_arrays(array, settings, shape, colour):
    grid = grid_from_array(array, **settings)
    assert (grid.info.shape, grid.info.colour, grid.samples.dtype.isnative) == (shape, colour, True)
    np.testing.assert_array_equal(values(grid), np.asarray(array))


def test_masked_entries_become_nan():
    grid = grid_from_array(np.ma.masked_equal([[1, -999], [3, 4]], -999))
    np.testing.assert_array_equal(values(grid), [[1, np.nan], [3, 4]])


def test_hdf5_with_a_plugins_compression_is_read(tmp_path):
    import h5py
    import hdf5plugin

    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("data", data=np.ones((20, 24, 28), "u2"), **hdf5plugin.Blosc())
    script = f"import inr.formats.reading as r; print(r.read_grid({str(tmp_path / 'a.h5')!r}).samples.sum())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "13440\n"


@pytest.mark.skipif(sys.platform != "linux", reason="resets the peak of resident memory through /proc")
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.map.gz"])
def test_a_file_that_is_cut_short_does_not_take_what_its_header_claims(name, tmp_path):
    import mrcfile
    import nibabel

    nifti, mrc = nibabel.Nifti1Header(), np.zeros((), mrcfile.dtypes.HEADER_DTYPE)
    nifti.set_data_shape((400, 400, 400))
    mrc["nx"], mrc["ny"], mrc["nz"], mrc["mode"], mrc["ispg"] = 400, 400, 400, 2, 1
    data = (nifti.binaryblock if ".nii" in name else mrc.tobytes()) + bytes(100)
    path = samples.save_bytes(tmp_path / name, gzip.compress(data) if ".gz" in name else data)

    def peak_kilobytes():
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    for _ in range(2):  # The first reading also imports its modules.
        Path("/proc/self/clear_refs").write_text("5")
        before = peak_kilobytes()
        with pytest.raises(InrError, match="cut short"):
            read_grid(path)
    assert peak_kilobytes() - before < 50_000


@pytest.mark.parametrize("stored", [waves((16, 20), "i2", -2000, 2000), waves((16, 20, 3))])
def test_high_throughput_jpeg_2000_in_dicom(stored, tmp_path):
    import imagecodecs
    import pydicom

    dataset = pydicom.dcmread(samples.save_dicom(tmp_path / "a.dcm", waves((16, 20), "i2")))
    dataset.set_pixel_data(stored, "RGB" if stored.ndim == 3 else "MONOCHROME2", 8 * stored.itemsize)
    dataset.PixelData = pydicom.encaps.encapsulate([bytes(imagecodecs.htj2k_encode(stored, reversible=True))])
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.HTJ2KLossless
    dataset.save_as(tmp_path / "a.dcm")
    np.testing.assert_array_equal(read_grid(tmp_path / "a.dcm").samples.squeeze(), stored, strict=True)
