"""What we write, opened by each format's usual reader."""

from dataclasses import replace

import numpy as np
import pytest
import samples
from PIL import Image, ImageSequence
from samples import SAMPLES, TURNED, waves

from inr.errors import InrError
from inr.formats.axes import reordered
from inr.formats.options import ReadOptions
from inr.formats.reading import grid_from_array, read_grid
from inr.formats.writing import check_writable, suggested_suffixes, write_grid, write_grids
from inr.runtime.files import suffix
from inr.signals import layout
from inr.signals.grid import DTYPES, Grid

LOSSLESS = (".png", ".tif", ".ome.tif", ".nii.gz", ".nrrd", ".mrc", ".exr", ".h5")


@pytest.fixture
def convert(tmp_path):
    def run(name, ending):
        sample = SAMPLES[name](tmp_path)
        write_grid(read_grid(sample.path, ReadOptions(**sample.options)), tmp_path / f"out{ending}")
        return sample, tmp_path / f"out{ending}"

    return run


def by_letter(grid, order):
    """Physical values as (t, z, y, x, c), whatever the order in the file."""
    return grid.info.physical(layout.arrange(layout.lettered(grid.info, order), grid.samples, "tzyxc"))


def assert_survives(grid, path):
    try:
        check_writable(grid.info, path)
    except InrError as error:
        assert "cannot hold" in str(error) and suffix(path) not in suggested_suffixes(grid.info)
        return
    write_grid(grid, path)
    back, order = read_grid(path), "xyzt" if path.suffix in (".gz", ".nrrd") else "tzyx"
    if path.suffix in (".tif", ".mrc"):
        info, slabs = reordered(layout.lettered(grid.info, order), [grid.samples])
        grid = Grid(*slabs, info)
    elif path.suffix == ".png":
        grid = Grid(layout.stretched(grid.info, grid.samples), grid.info)
    if path.suffix in (".png", ".exr") and grid.info.coordinates not in ("yx", "tyx"):
        np.testing.assert_array_equal(by_letter(back, order).squeeze(), by_letter(grid, order).squeeze())
        return
    np.testing.assert_array_equal(by_letter(back, order), by_letter(grid, order))
    if path.suffix in (".png", ".exr"):
        return
    for letter in set(grid.info.coordinates) & set("xyz"):
        step = layout.step_and_origin(back.info, letter)[0] * layout.unit_ratio(back.info.unit, grid.info.unit)
        assert step == pytest.approx(layout.step_and_origin(grid.info, letter)[0])


@pytest.mark.parametrize("name", SAMPLES)
def test_every_input_survives_every_format_that_accepts_it(name, tmp_path):
    sample = SAMPLES[name](tmp_path)
    grid = read_grid(sample.path, ReadOptions(**sample.options))
    for ending in LOSSLESS:
        assert_survives(grid, tmp_path / f"out{ending}")
    write_grid(grid, tmp_path / "out.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), sample.expected, strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("axes", ["yx", "zyx", "xyzc", "czyx", "txyz", "cx"])
def test_every_type_and_order_of_axes(dtype, axes, tmp_path):
    grid = grid_from_array(waves((5, 6, 7, 3)[: len(axes)], dtype, 0, 1 if dtype == "bool" else 100), axes)
    grid = Grid(grid.samples, replace(grid.info, spacing=(0.5, 2.0, 3.0, 1.5)[: len(grid.info.shape)], unit="um"))
    for ending in LOSSLESS:
        assert_survives(grid, tmp_path / f"out{ending}")


@pytest.mark.parametrize("ending", [".png", ".webp", ".tif"])
@pytest.mark.parametrize("name", ["prime_sides", "rgba", "exif_6", "cmyk_jpeg", "icc_profile"])
def test_pillow_sees_the_picture_and_its_profile(name, ending, convert):
    sample, path = convert(name, ending)
    with Image.open(path) as image:
        np.testing.assert_array_equal(np.asarray(image), sample.expected)
        assert (image.info.get("icc_profile") or None) == sample.info.get("icc")
        assert image.getexif().get(0x0112, 1) == 1


def test_jpeg_is_close_and_keeps_the_profile(convert):
    sample, path = convert("icc_profile", ".JPG")
    with Image.open(path) as image:
        assert np.abs(np.asarray(image) - sample.expected.astype(int)).mean() < 1.5
        assert image.info["icc_profile"] == samples.SRGB


@pytest.mark.parametrize("name", ["palette", "palette_trns"])
def test_a_paletted_mask_keeps_its_labels(name, convert):
    sample, path = convert(name, ".png")
    with Image.open(path) as image, Image.open(sample.path) as source:
        np.testing.assert_array_equal(np.asarray(image), np.asarray(source))
        np.testing.assert_array_equal(np.asarray(image.convert("RGBA")), np.asarray(source.convert("RGBA")))


def test_colours_outside_the_palette_are_written_as_they_are(tmp_path):
    grid = read_grid(SAMPLES["palette"](tmp_path).path)
    write_grid(Grid(grid.samples + 1, grid.info), tmp_path / "out.png")
    np.testing.assert_array_equal(np.asarray(Image.open(tmp_path / "out.png")), grid.samples + 1)


@pytest.mark.parametrize("ending", [".png", ".webp"])
def test_animations_keep_frames_and_timing(ending, convert):
    sample, path = convert("animated_gif", ending)
    with Image.open(path) as image:
        frames = [frame.convert("RGB") for frame in ImageSequence.Iterator(image)]
    np.testing.assert_array_equal(np.stack(frames), sample.expected)
    assert tuple(frame.info["duration"] for frame in frames) == sample.info["durations"]


def test_a_deep_animation_keeps_its_bits_and_repeated_frames(tmp_path):
    frames = waves((2, 8, 9, 3), "u2", 0, 65535)[[0, 0, 1]]
    write_grid(grid_from_array(frames, "tyxc"), tmp_path / "out.png")
    np.testing.assert_array_equal(read_grid(tmp_path / "out.png").samples, frames)


def test_png_keeps_how_its_numbers_become_light(tmp_path):
    grid = grid_from_array(waves((8, 9, 3), "u2", 0, 65535))
    xy = (0.3127, 0.329, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046)
    info = replace(grid.info, gamma=1.0, chromaticity=xy, cicp=(9, 16, 0, 1), dpi=(300.0, 150.0))
    write_grid(Grid(grid.samples, info), tmp_path / "out.png")
    assert Image.open(tmp_path / "out.png").info["gamma"] == 1
    assert read_grid(tmp_path / "out.png").info == info


def test_premultiplied_alpha_is_undone_for_png(tmp_path):
    path = samples.save_tiff(tmp_path / "a.tif", np.uint8([[[10, 20, 51, 51]]]), extrasamples=["assocalpha"])
    write_grid(read_grid(path), tmp_path / "out.png")
    assert Image.open(tmp_path / "out.png").getpixel((0, 0)) == (50, 100, 255, 51)


def test_one_slice_of_a_volume_is_a_picture(tmp_path):
    volume = waves((5, 6, 7))
    write_grid(grid_from_array(volume[:, 2:3]), tmp_path / "out.png")
    np.testing.assert_array_equal(np.asarray(Image.open(tmp_path / "out.png")), volume[:, 2])


def test_radiance_keeps_its_range(convert):
    sample, path = convert("radiance", ".hdr")
    np.testing.assert_array_equal(read_grid(path).samples, sample.expected)
    with pytest.raises(InrError, match="negative"):
        write_grid(grid_from_array(-sample.expected), path)


@pytest.mark.parametrize(("name", "flip"), [("nifti_scaled", 1), ("nrrd", -1)])
def test_nifti_is_in_ras(name, flip, convert):
    import nibabel

    sample, path = convert(name, ".nii.gz")
    image = nibabel.load(path)
    np.testing.assert_array_equal(image.get_fdata(), sample.expected)
    np.testing.assert_allclose(image.affine, np.diag([flip, flip, 1, 1]) @ TURNED, atol=1e-6)
    np.testing.assert_allclose(image.get_qform(), image.affine, atol=1e-5)
    assert image.get_data_dtype() == np.int16 and samples.PATIENT not in str(image.header)


def test_nifti_keeps_time(convert):
    import nibabel

    header = nibabel.load(convert("nifti_4d", ".nii")[1]).header
    assert header.get_xyzt_units() == ("mm", "sec") and header.get_zooms() == pytest.approx((0.5, 1.5, 3, 2.5))


@pytest.mark.parametrize("name", ["dicom_tilted", "dicom_series"])
def test_dicom_voxels_stay_in_place_in_nifti(name, convert):
    import nibabel

    sample, path = convert(name, ".nii")
    image = nibabel.load(path)
    np.testing.assert_array_equal(image.get_fdata(), sample.expected.T)
    np.testing.assert_allclose(image.affine @ [3, 2, 1, 1], [-1, -1, 1, 1] * (sample.affine @ [1, 2, 3, 1]), atol=1e-5)
    assert (image.header["qform_code"] == 0) == (name == "dicom_tilted")


def test_nrrd_names_the_space_that_its_numbers_are_in(convert):
    import nrrd

    sample, path = convert("nifti_scaled", ".nrrd")
    array, header = nrrd.read(str(path))
    np.testing.assert_array_equal(array, sample.expected)
    assert header["space"] == "right-anterior-superior" and header["space units"] == ["mm"] * 3
    np.testing.assert_allclose(np.vstack([header["space directions"], header["space origin"]]).T, TURNED[:3], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        *(("mrc", ending) for ending in (".mrc", ".tif", ".ome.tif", ".h5")),
        *(("imagej_hyperstack", ending) for ending in (".tif", ".ome.tif")),
        *(("ome_tiff", ending) for ending in (".tif", ".ome.tif")),
        *(("nifti_4d", ending) for ending in (".nii", ".nrrd", ".h5")),
        ("nrrd_vectors", ".nrrd"),
    ],
)
def test_geometry_and_units_come_back(name, ending, convert):
    sample, path = convert(name, ending)
    before, after = read_grid(sample.path).info, read_grid(path).info
    np.testing.assert_allclose(after.affine, before.affine, atol=1e-6)
    for field in ("axes", "shape", "unit", "time_unit", "space", "channel_names"):
        assert getattr(after, field) == getattr(before, field)


def test_imagej_and_mrcfile_see_the_voxel_size(convert):
    import mrcfile
    import tifffile

    with tifffile.TiffFile(convert("imagej_hyperstack", ".tif")[1]) as file:
        assert (file.series[0].axes, file.pages[0].resolution) == ("TZCYX", (4, 2))
        assert (file.imagej_metadata["spacing"], file.imagej_metadata["unit"]) == (2, "um")
    path = convert("imagej_hyperstack", ".ome.tif")[1]
    assert 'PhysicalSizeX="0.25"' in tifffile.tiffcomment(path)
    path = convert("mrc", ".mrc")[1]
    assert mrcfile.validate(path)
    with mrcfile.open(path) as file:
        assert (file.voxel_size.tolist(), file.header.origin.tolist()) == ((1.5, 2, 2.5), (10, 20, 30))


def test_channel_names_stay_text_in_ome_xml(tmp_path):
    grid = grid_from_array(waves((2, 8, 9)), "cyx")
    names = ('a"/><b', "R&D &amp; α")
    write_grid(Grid(grid.samples, replace(grid.info, channel_names=names)), tmp_path / "out.ome.tif")
    assert read_grid(tmp_path / "out.ome.tif").info.channel_names == names


def test_a_bare_array_keeps_its_order_in_each_usual_reader(convert):
    import mrcfile
    import nibabel
    import nrrd
    import tifffile

    readers = {".tif": tifffile.imread, ".mrc": mrcfile.read, ".nrrd": lambda path: nrrd.read(path)[0]}
    readers[".nii"] = lambda path: nibabel.load(path).get_fdata()
    readers[".raw"] = lambda path: np.fromfile(path, "<i2").reshape(12, 17, 19)
    for ending, read in readers.items():
        sample, path = convert("npy_volume", ending)
        np.testing.assert_array_equal(read(str(path)), sample.expected)


@pytest.mark.parametrize(
    ("name", "ending", "message"),
    [
        ("tiff_float", ".png", r"PNG cannot hold float32 samples; use \.tif"),
        ("rgba", ".jpg", r"JPEG cannot hold alpha; use \.png"),
        ("png_16_rgb", ".webp", r"WebP cannot hold uint16 samples; use \.png"),
        ("animated_gif", ".jpg", "several frames"),
        ("nifti_mask", ".png", r"a volume; use \.nii\.gz"),
        ("dicom_one_slice", ".png", "slope and intercept"),
        ("huge_values", ".mrc", "float64"),
        ("prime_sides", ".obj", r"not written as \.obj; use \.png"),
    ],
)
def test_a_format_that_cannot_hold_the_data_is_refused(name, ending, message, convert, tmp_path):
    with pytest.raises(InrError, match=message):
        convert(name, ending)
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("ending", [*LOSSLESS[1:6], ".npy", ".raw", ".h5"])
def test_slabs_give_the_same_bytes_as_the_whole(ending, tmp_path):
    grid = grid_from_array(waves((9, 10, 11), "f4"))
    write_grid(grid, tmp_path / f"whole{ending}")
    write_grids({"": (grid.info, iter(np.split(grid.samples, [1, 5])))}, tmp_path / f"slabs{ending}")
    assert (tmp_path / f"slabs{ending}").read_bytes() == (tmp_path / f"whole{ending}").read_bytes()


@pytest.mark.parametrize("ending", [".npy", ".raw", ".tif", ".h5"])
def test_streamed_formats_never_hold_the_whole(ending, tmp_path, monkeypatch):
    monkeypatch.delattr(layout, "assemble")
    grid = grid_from_array(waves((9, 10, 11), "f4"))
    path = tmp_path / f"out_11x10x9_float32{ending}"
    write_grids({"": (grid.info, iter(np.split(grid.samples, 3)))}, path)
    np.testing.assert_array_equal(read_grid(path).samples, grid.samples)


def test_too_few_slabs_leave_no_file(tmp_path):
    grid = grid_from_array(waves((9, 10, 11)))
    with pytest.raises(ValueError, match="4 of 9 rows"):
        write_grids({"": (grid.info, [grid.samples[:4]])}, tmp_path / "out.npy")
    assert not list(tmp_path.iterdir())
