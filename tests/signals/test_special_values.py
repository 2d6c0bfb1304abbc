"""No-data, values that many samples share, labels and masks."""

import json

import nibabel
import numpy as np
import pytest
import xarray as xr
from grids import noise, photo, scan, smooth
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import distance_transform_edt

import inr
from inr.cli import main
from inr.signals.grid import Grid
from inr.signals.statistics import GridStatistics

FITTED = {"solver": {"lossless": False}}
SHAPE = 60, 80
VOID = smooth(SHAPE, seed=3) > 0.6


def terrain(dtype="float32"):
    return (600 + 100 * smooth(SHAPE) + 2 * noise(SHAPE)).astype(dtype)


def cells(shape=(96, 96), count=120, dtype="uint16"):
    """Numbered in raster order, so that they look like a ramp."""
    seeds = np.zeros(shape, dtype)
    seeds.flat[np.sort(np.random.default_rng(0).choice(seeds.size, count, replace=False))] = np.arange(1, count + 1)
    return seeds[tuple(distance_transform_edt(seeds == 0, return_distances=False, return_indices=True))]


@pytest.mark.parametrize(
    ("dtype", "codes"),
    [
        ("float32", [-9999]),
        ("float32", [-999.9, 9.96921e36]),
        ("float64", [-9999000, -8888000]),
        ("int16", [-32768, -32767]),
        ("int16", [-3024]),
        ("uint16", [65535]),
    ],
)
@pytest.mark.parametrize("target", [{}, {"psnr": 35}, {"max_error": 9}, {"relative_error": 0.01}, {"bytes": 1500}])
def test_what_looks_like_a_fill_code_is_exact_and_changes_nothing_else(dtype, codes, target):
    array = terrain(dtype)
    array[VOID] = np.resize(np.repeat(codes, 400), VOID.sum())
    field = inr.fit(array, **target)
    decoded = field.to_array()
    assert field.frame.grid.nodata is None
    np.testing.assert_array_equal(decoded[VOID], array[VOID])
    assert np.abs(decoded[~VOID] - terrain()[~VOID]).mean() < 15
    assert inr.evaluate(field, array)["psnr"] == field.report["psnr"]


@pytest.mark.parametrize(
    "array",
    [
        np.where(VOID, 0, terrain()),
        np.where(VOID, 2500, terrain()),
        np.minimum(terrain("uint16") * 90.0, 65535).astype(np.uint16),
        np.minimum(terrain(), 999),
        np.where(VOID, -1, 1).astype(np.int16),
    ],
    ids=["zero", "material", "saturated", "clipped", "two levels"],
)
def test_true_values_are_not_taken_for_fill_codes(array):
    assert GridStatistics(Grid.of(array, "yx")).codes == []


@pytest.mark.parametrize(("dtype", "value"), [("int16", 999), ("uint16", 65535), ("float32", -9999)])
def test_a_value_that_nobody_declared_is_a_value_to_xarray_and_to_queries(dtype, value, tmp_path):
    array = np.where(VOID, value, terrain() / 8).astype(dtype)
    field = inr.fit(array, max_error=1, output=tmp_path / "a.inrz", **FITTED)
    np.testing.assert_array_equal(xr.load_dataarray(tmp_path / "a.inrz").values[VOID], value)
    np.testing.assert_allclose(field(np.argwhere(VOID)), value, atol=0.1)


@given(
    dtype=st.sampled_from(["int16", "float16"]),
    target=st.sampled_from([{}, {"psnr": 25}, {"max_error": 2}, {"relative_error": 0.3}, {"params": 300}]),
    nodata=st.lists(st.integers(-2, 6), min_size=1, max_size=3),
)
def test_no_data_comes_back_and_no_other_sample_lands_on_it(dtype, target, nodata):
    array = np.rint(5 * smooth((24, 40)) + 2 * noise((24, 40))).astype(dtype) + (1024 if dtype == "float16" else 0)
    nodata = [value + (1024 if dtype == "float16" else 0) for value in nodata]
    decoded, void = inr.fit(array, nodata=nodata, **target, **FITTED).to_array(), np.isin(array, nodata)
    np.testing.assert_array_equal(np.isin(decoded, nodata), void)
    np.testing.assert_array_equal(decoded[void], array[void])


def test_a_trained_model_keeps_no_data_and_labels():
    array = np.stack([np.where(VOID, 600, terrain("int16")), cells(SHAPE, 30, "int16")])
    field = inr.fit(array, "image-global", axes="cyx", nodata=600, train={"steps": 10})
    np.testing.assert_array_equal(field.to_array() == 600, array == 600)
    np.testing.assert_array_equal(field.to_array()[1], array[1])
    assert field.report["guarantee"] == "labels exact, no-data 600 kept"


@pytest.mark.parametrize(
    "array",
    [
        np.where(VOID, 0, terrain("uint16") * 4),
        np.maximum(smooth(SHAPE) - 0.3, 0),
        np.where(~VOID, 0, smooth(SHAPE, 2)).astype(np.float32),
        np.random.default_rng(0).poisson(3 * np.exp(smooth(SHAPE))).astype(np.float32),
        np.where(np.arange(80) == 7, np.arange(60)[:, None] > 2, 1) * terrain(),
    ],
    ids=["depth", "rain", "t map", "counts", "three holes"],
)
def test_with_no_target_zeros_are_exact_and_nothing_else_becomes_zero(array):
    np.testing.assert_array_equal(inr.fit(array, **FITTED).to_array() == 0, array == 0)


@pytest.mark.parametrize("labels", [cells(), cells(dtype="uint8"), cells((30, 24, 16), 60, "float32") * 1e-9])
@pytest.mark.parametrize("masked", [False, True])
def test_labels_are_found_and_what_is_left_out_does_not_leak(labels, masked):
    mask = (noise(labels.shape) > 1) & masked
    field = inr.fit(np.where(mask, 255, labels).astype(labels.dtype), mask=mask if masked else None)
    assert field.report["guarantee"] == "lossless: labels" and field.to_array().max() == labels.max()
    np.testing.assert_array_equal(field.to_array()[~mask], labels[~mask])
    assert np.mean(field.to_array() == labels) > 0.95


@pytest.mark.parametrize(
    "array",
    [scan(), photo()[..., 1], np.repeat(photo()[None, ..., 1], 9, 0), np.add(*np.indices((300, 300))) // 9],
    ids=["scan", "photograph", "repeated frames", "ramp"],
)
def test_amounts_are_not_taken_for_labels(array):
    assert not GridStatistics(Grid.of(array, "zyx"[-array.ndim :]), find_labels=True).labels


def test_found_labels_are_not_blended_at_another_scale():
    np.testing.assert_array_equal(inr.fit(7 * cells()).to_array(scale=2), 7 * cells().repeat(2, 0).repeat(2, 1))


def test_the_labels_key_settles_doubt():
    assert inr.fit(terrain("int16"), labels=True, psnr=30).report["guarantee"] == "lossless: labels"
    declared = Grid.of(cells(), "yx", labels=(0,))
    assert inr.fit(declared, psnr=20).report["max_error"] == 0
    assert inr.fit(declared, psnr=20, labels=False).report["max_error"] > 0
    with pytest.raises(inr.InrError, match="set labels to false"):
        inr.fit(declared, bytes=200)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"nodata": -9999}, "no sample of type uint8"),
        ({"nodata": "none"}, "nodata is"),
        ({"relative_error": 1}, "relative_error is 1"),
        ({"relative_error": 0.1, "psnr": 30}, "give one target"),
        ({"relative_error": 0.1, "recipe": "image-global"}, "use the recipe image"),
        ({"psnr": 30, "quality": {"noise": 2}}, "replaces the default"),
    ],
)
def test_bad_keys_are_refused(keys, message):
    with pytest.raises(inr.InrError, match=message):
        inr.fit(photo(), **keys)


def test_the_result_line_says_what_was_kept(tmp_path, capsys):
    np.save(tmp_path / "a.npy", np.where(VOID, -5, terrain()))
    assert main(["fit", str(tmp_path / "a.npy"), "--nodata", "-5,-1e30,nan", "--relative-error", "0.01"]) == 0
    said = capsys.readouterr().out
    assert ": within 1%, no-data -1e+30 and -5 kept, " in said and "larger" not in said
    Image.fromarray(photo()).save(tmp_path / "a.webp", quality=20)
    assert main(["fit", str(tmp_path / "a.webp")]) == 0
    assert f"larger than the input's {(tmp_path / 'a.webp').stat().st_size:,} bytes" in capsys.readouterr().out


def test_a_mask_file_is_pythons_mask_and_counts_as_an_input(tmp_path, capsys):
    volume, mask, folder = scan((12, 14, 16)), noise((12, 14, 16)) > 1, tmp_path / "scans"
    folder.mkdir()

    def fitted():
        nibabel.Nifti1Image(mask.astype(np.uint8), np.eye(4)).to_filename(folder / "mask.nii")
        assert main(["fit", str(folder), "--mask", str(folder / "mask.nii"), "--json"]) == 0
        return [result["status"] for result in json.loads(capsys.readouterr().out)["results"]]

    nibabel.Nifti1Image(volume, np.eye(4)).to_filename(folder / "a.nii")
    assert (fitted(), fitted()) == (["fitted"], ["skipped"])
    mask = ~mask
    assert fitted() == ["replaced"]
    expected = inr.fit(folder / "a.nii", mask=mask).to_array()
    np.testing.assert_array_equal(inr.load(folder / "a.nii.inrz").to_array(), expected)
    (tmp_path / "link.inrz").symlink_to(folder / "mask.nii")
    with pytest.raises(inr.InrError, match="input"):
        inr.fit(folder / "a.nii", mask=folder / "mask.nii", output=tmp_path / "link.inrz", force=True)
