"""A target holds for the written file."""

import io

import numpy as np
import pytest
from fields import GOLDEN
from grids import photo, psnr, scan
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import inr
from inr.models.record import record_of


def written(tmp_path, *arguments, **options):
    inr.fit(*arguments, **options).save(tmp_path / "a.inrz")
    return inr.load(tmp_path / "a.inrz"), (tmp_path / "a.inrz").stat().st_size


@pytest.mark.parametrize("target", [27, 34, 41, 48])
def test_psnr_is_met_and_barely_overshot_on_a_photo(target, tmp_path):
    picture = photo(200, 256)
    assert target <= psnr(picture, written(tmp_path, picture, psnr=target)[0].to_array(), 255) <= target + 0.1


@pytest.mark.parametrize("target", [35, 50, 70])
def test_psnr_is_met_and_barely_overshot_on_a_scan(target, tmp_path):
    assert target <= psnr(scan(), written(tmp_path, scan(), psnr=target)[0].to_array()) <= target + 0.1


def test_a_psnr_past_single_precision_is_met_by_the_samples_themselves():
    array = np.random.default_rng(0).random((20, 30))
    np.testing.assert_array_equal(inr.fit(array, psnr=200).to_array(), array)


def test_each_measured_channel_meets_the_target_on_its_own_range():
    channels = np.stack([gain * scan(seed=n)[0] + 100.0 for n, gain in enumerate([1, 1e-3, 30])])
    decoded = inr.fit(channels, axes="cyx", psnr=42, solver={"lossless": False}).to_array()
    assert all(42 <= psnr(true, fitted) < 43 for true, fitted in zip(channels, decoded))


@pytest.mark.parametrize("most", [400, 3000, 20000])
def test_bytes_are_kept_to_and_used(most, tmp_path):
    assert 0.95 * most <= written(tmp_path, photo(200, 256), bytes=most)[1] <= most


def test_parameters_are_kept_to_and_beat_the_svd(tmp_path):
    grey, rank = photo(256, 256)[..., 1], 16
    field, _ = written(tmp_path, grey, params=rank * 513)
    u, s, vt = np.linalg.svd(grey.astype(float))
    assert 0.95 * rank * 513 <= field.parameters <= rank * 513
    assert psnr(grey, field.to_array(), 255) > psnr(grey, u[:, :rank] * s[:rank] @ vt[:rank], 255) + 2


def test_too_few_bytes_is_an_error_that_says_what_was_reached(tmp_path):
    with pytest.raises(inr.InrError, match=r"bytes is 10, but .* \d\d"):
        inr.fit(photo(), bytes=10, output=tmp_path / "a.inrz")
    assert not list(tmp_path.iterdir())


@given(
    shape=st.lists(st.integers(1, 21), min_size=1, max_size=4),
    channels=st.integers(1, 3),
    dtype=st.sampled_from(["uint8", "int16", "uint32", "float16", "float32", "float64"]),
    bound=st.sampled_from([0, 1e-6, 0.7, 1, 6.5]),
    seed=st.integers(0, 99),
)
def test_no_sample_exceeds_max_error(shape, channels, dtype, bound, seed):
    noise = np.random.default_rng(seed).normal(size=(*shape, channels))
    array = np.clip(120 + 9 * noise.cumsum(0), 0, 255).astype(dtype)
    field = inr.fit(array, axes="tzyx"[-len(shape) :] + "c", max_error=bound, solver={"lossless": False})
    assert np.abs(field.to_array() - array.astype(float)).max() <= bound


def test_a_photo_is_far_smaller_than_jpeg():
    picture, jpeg = photo(256, 256), io.BytesIO()
    Image.fromarray(picture).save(jpeg, "JPEG", quality=60, optimize=True)
    quality = psnr(picture, np.array(Image.open(jpeg)), 255)
    assert inr.fit(picture, psnr=quality).report["bytes"] < 0.75 * jpeg.getbuffer().nbytes


def test_a_smooth_volume_gets_a_coarse_level_and_a_scan_does_not():
    x, y, z = np.meshgrid(*[np.linspace(-1, 1, 64)] * 3, indexing="ij")
    smooth = np.exp(-2 * (x * x + y * y + x * y)) + np.sin(2 * z + x * y)
    chosen, fine_only = inr.fit(smooth, psnr=60), inr.fit(smooth, psnr=60, solver={"coarse": [0]})
    assert chosen.report["bytes"] < 0.5 * fine_only.report["bytes"]
    assert len(record_of(inr.fit(scan(), psnr=40)).model.describe()["levels"]) == 1


def test_more_sweeps_make_a_picture_smaller_and_meet_a_volumes_target():
    best = inr.fit(picture := photo(256, 256), "image-best", psnr=38)
    assert psnr(picture, best.to_array(), 255) >= 38
    assert best.report["bytes"] < inr.fit(picture, psnr=38).report["bytes"]
    assert 38 <= psnr(scan(), inr.fit(scan(), "volume-best", psnr=38).to_array(), None) < 38.1


def test_a_file_with_the_mlp_filter_decodes_a_region_as_it_does_the_whole():
    field, box = inr.load(GOLDEN / "v1-filtered.inrz"), (slice(0, 33), slice(17, 50))
    assert "filter" in record_of(field).model.describe()
    np.testing.assert_array_equal(field.to_array(box), field.to_array()[box])


@pytest.mark.parametrize("recipe", ["image", "image-global"])
def test_masked_samples_are_ignored_and_filled_from_their_neighbours(recipe, tmp_path):
    picture, mask = photo(), np.random.default_rng(0).random((96, 128)) < 0.3
    mask[40:46, 60:66] = True
    files = []
    for junk in (0, 255):
        spoilt = np.where(mask[..., None], junk, picture).astype(np.uint8)
        field = inr.fit(
            spoilt,
            recipe,
            mask=mask,
            **({"train": {"steps": 200}} if "global" in recipe else {}),
            output=tmp_path / "a.inrz",
        )
        files.append((tmp_path / "a.inrz").read_bytes())
    assert files[0] == files[1]
    assert psnr(picture[mask], field.to_array()[mask], 255) > 24
