"""Every kind of grid that people bring, through a fit and back."""

import gzip
import io

import nibabel
import numpy as np
import pytest
from grids import photo, psnr, scan
from PIL import Image, ImageDraw
from samples import PATIENT, REFUSED, SAMPLES

import inr
from inr.cli import main
from inr.formats.reading import read_grid
from inr.formats.writing import suggested_suffixes


def flags(options):
    return [f"--input.{key}={value}" for key, value in options.items()]


@pytest.mark.parametrize("name", SAMPLES)
def test_python_fit_meets_its_target_and_keeps_the_frame(name, tmp_path):
    sample = SAMPLES[name](tmp_path)
    inr.fit(sample.path, psnr=45, input=sample.options, solver={"lossless": False}).save(tmp_path / "a.inrz")
    field, expected = inr.load(tmp_path / "a.inrz"), sample.expected
    decoded, info = field.to_array(), field.frame.grid
    assert (decoded.shape, info.axes) == (expected.shape, sample.axes)
    assert decoded.dtype == expected.dtype.newbyteorder("=") or info.is_scaled
    np.testing.assert_array_equal(decoded[~np.isfinite(expected)], expected[~np.isfinite(expected)])
    np.testing.assert_allclose(
        field.affine, np.eye(field.dims + 1) if sample.affine is None else sample.affine, atol=1e-4
    )
    assert {key: getattr(info, key) for key in sample.info} == sample.info
    apart = not info.is_picture and "c" in info.axes
    pairs = (
        zip(*(np.moveaxis(a, info.axes.index("c"), 0) for a in (expected, decoded))) if apart else [(expected, decoded)]
    )
    for true, fitted in pairs:
        assert psnr(true, fitted, 255 if info.is_picture and info.dtype == "uint8" else None) >= 45
    if info.has_alpha:
        alpha, opaque = expected[..., -1], 1 if expected.dtype.kind == "f" else np.iinfo(expected.dtype).max
        ends = (alpha == 0) | (alpha == opaque)
        np.testing.assert_array_equal(decoded[..., -1][ends], alpha[ends])
    assert PATIENT.encode() not in (tmp_path / "a.inrz").read_bytes()


@pytest.mark.parametrize("name", SAMPLES)
def test_command_line_round_trip_is_exact_on_request(name, tmp_path):
    sample, fitted = SAMPLES[name](tmp_path), str(tmp_path / "a.inrz")
    assert main(["fit", str(sample.path), "-o", fitted, "--max-error", "0", *flags(sample.options)]) == 0
    assert main(["decode", fitted, "-o", str(tmp_path / "out.npy")]) == 0
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), sample.expected, rtol=1e-12)
    natural = tmp_path / f"natural{suggested_suffixes(inr.load(fitted).frame.grid)[0]}"
    assert main(["decode", fitted, "-o", str(natural)]) == 0
    assert natural.stat().st_size > 0


@pytest.mark.parametrize("name", REFUSED)
def test_bad_input_gets_one_line_and_no_file(name, tmp_path, capsys):
    refusal = REFUSED[name](tmp_path)
    if name == "folder_not_asked_to_stack":  # On the command line, such a folder is many inputs.
        with pytest.raises(inr.InrError, match=refusal.message):
            inr.fit(refusal.path)
        return
    assert main(["fit", str(refusal.path), "-o", str(tmp_path / "a.inrz"), *flags(refusal.options)]) == 1
    errors = capsys.readouterr().err
    assert errors.count("\n") == 1 and refusal.path.name in errors
    assert not list(tmp_path.glob("*a.inrz*"))


@pytest.mark.parametrize(("gain", "offset"), [(1e-4, 0), (1e12, 0), (1e-3, 1e6), (1e200, 0)])
def test_quality_and_size_do_not_depend_on_the_units(gain, offset):
    unit = scan() / 2000
    plain, moved = inr.fit(unit), inr.fit(offset + gain * unit)
    assert moved.report["bytes"] == pytest.approx(plain.report["bytes"], rel=0.03)
    assert psnr(unit, (moved.to_array() - offset) / gain) >= 50


@pytest.mark.parametrize("value", [30.0, 1e4, 1e36, -9999.0])
@pytest.mark.parametrize("where", [(slice(5, 60, 19), 7), (slice(0, 60), slice(None))], ids=["hot", "fill"])
def test_extreme_values_do_not_blur_the_rest(value, where):
    picture, ordinary = (photo()[..., 1] / 255).astype(np.float32), np.ones((96, 128), bool)
    picture[where], ordinary[where] = value, False
    decoded = inr.fit(picture, solver={"lossless": False}).to_array()
    assert psnr(picture[ordinary], decoded[ordinary]) > 33
    np.testing.assert_allclose(decoded[where], value, rtol=0.01)


def test_a_flat_background_does_not_pay_for_damage_to_a_small_subject():
    picture = np.zeros((400, 400, 3), np.uint8)
    picture[100:164, 100:164] = photo(64, 64)
    decoded = inr.fit(picture, solver={"lossless": False}).to_array()
    assert psnr(picture[100:164, 100:164], decoded[100:164, 100:164], 255) > 32


def test_edges_are_as_good_as_the_middle():
    picture = np.tile(photo(53, 67), (2, 2, 1))[:97, :131]
    squared = (inr.fit(picture, psnr=35).to_array() - picture.astype(float)) ** 2
    rim = np.concatenate([squared[[0, -1]].ravel(), squared[:, [0, -1]].ravel()])
    assert rim.mean() < 1.3 * squared.mean()


def screenshot(mode):
    picture = Image.new("RGB", (640, 400), "white")
    draw = ImageDraw.Draw(picture)
    draw.rectangle((0, 0, 640, 30), fill=(40, 60, 120))
    for row in range(24):
        draw.text(
            (8, 36 + 15 * row), f"{row * 7919:6} def sweep(level, {'step, ' * (row % 9)}):", fill=(9 * row, 20, 90)
        )
    return picture.convert(mode)


@pytest.mark.parametrize("mode", ["RGB", "P", "L", "1"])
def test_a_screenshot_is_exact_and_no_larger_than_its_png(mode, tmp_path):
    screenshot(mode).save(tmp_path / "a.png", optimize=True)
    field = inr.fit(tmp_path / "a.png")
    assert field.report["bytes"] <= 1.2 * (tmp_path / "a.png").stat().st_size
    np.testing.assert_array_equal(field.to_array(), np.array(screenshot(mode).convert("RGB" if mode == "P" else mode)))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
def test_a_label_mask_keeps_its_labels(dtype):
    mask = np.array([0, 1, 2, 41, 42, 120], dtype)[np.digitize(scan(), [200, 1000, 1700, 2000, 2100])]
    field = inr.fit(mask)
    np.testing.assert_array_equal(field.to_array(), mask)
    assert field.report["bytes"] <= 1.2 * len(gzip.compress(nibabel.Nifti1Image(mask, np.eye(4)).to_bytes()))


@pytest.mark.parametrize(
    "array", [np.full((300, 200, 3), 77, np.uint8), np.full((40, 50, 60), -3.25e9), np.zeros((1, 1))]
)
def test_a_constant_is_exact_and_tiny(array):
    field = inr.fit(array)
    np.testing.assert_array_equal(field.to_array(), array)
    assert field.report["bytes"] < 100
    point = np.full((1, field.dims), 0.4)
    assert field(point)[0, 0] == array.flat[0] and not field.gradient(point).any()


def test_samples_that_are_all_nan_come_back():
    assert np.isnan(inr.fit(np.full((20, 30), np.nan, np.float32)).to_array()).all()


@pytest.mark.parametrize("target", [{}, {"max_error": 0}])
def test_huge_whole_numbers_are_exact(target):
    array = 2**62 + scan((12, 12, 12)).astype(np.int64)
    np.testing.assert_array_equal(inr.fit(array, **target).to_array(), array)


def test_geometry_follows_a_region_and_a_scale(tmp_path):
    affine = np.array([[0, -1.5, 0, 10], [0.8, 0, 0, -20], [0, 0, 2.5, 30], [0, 0, 0, 1]])
    world_x = (np.indices((30, 34, 20)).T @ affine[0, :3] + affine[0, 3]).T
    nibabel.Nifti1Image(world_x.astype(np.float32), affine).to_filename(tmp_path / "a.nii")
    inr.fit(tmp_path / "a.nii", psnr=80, output=tmp_path / "a.inrz")
    main(
        [
            "decode",
            str(tmp_path / "a.inrz"),
            "-o",
            str(tmp_path / "b.nii"),
            "--region=4:20,8:24,2:18",
            "--scale=2,0.5,1",
        ]
    )
    out = nibabel.load(tmp_path / "b.nii")
    assert out.shape == (32, 8, 16)
    np.testing.assert_allclose(
        out.get_fdata(), (np.indices(out.shape).T @ out.affine[0, :3] + out.affine[0, 3]).T, atol=0.02
    )


def test_a_format_that_cannot_hold_the_data_is_refused(tmp_path, capsys):
    inr.fit(photo() / np.float32(7), output=tmp_path / "a.inrz")
    assert main(["decode", str(tmp_path / "a.inrz"), "-o", str(tmp_path / "a.png")]) == 1
    assert ".tif" in capsys.readouterr().err and not (tmp_path / "a.png").exists()


def test_a_position_in_exif_is_not_copied(tmp_path):
    exif, buffer = Image.Exif(), io.BytesIO()
    exif.get_ifd(0x8825).update({1: "N", 2: (51.0, 30.0, 26.0)})
    Image.fromarray(photo()).save(buffer, "JPEG", exif=exif)
    (tmp_path / "a.jpg").write_bytes(buffer.getvalue())
    Image.open(buffer).save(tmp_path / "bare.png", exif=b"")
    assert inr.fit(tmp_path / "a.jpg").frame.grid == read_grid(tmp_path / "bare.png").info
