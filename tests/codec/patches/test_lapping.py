"""Lapped patches, the slack at clipped samples, and decorrelated channels."""

import io

import numpy as np
import pytest
import skimage.data
from grids import photo, psnr, scan
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.fft import dct

import inr
from inr.codec import container
from inr.codec.patches.axis import PatchAxis
from inr.methods.patches import fit as solving
from inr.models.record import record_of


def matrix_of(axis, windows):
    matrix = np.zeros((axis.samples, axis.samples))
    for start, stop, row, first, last in zip(*windows[:3], axis.cuts, axis.cuts[1:]):
        matrix[start:stop, first:last] = windows.values[row : row + stop - start, : last - first]
    return matrix


@given(samples=st.integers(1, 150), side=st.sampled_from([8, 13, 16]), overlap=st.integers(0, 8))
def test_lapped_bases_are_orthonormal_in_a_patch_and_inverse_to_their_duals(samples, side, overlap):
    axis = PatchAxis(samples, 1, side, overlap)
    basis = matrix_of(axis, axis.windows)
    np.testing.assert_allclose(matrix_of(axis, axis.duals).T @ basis, np.eye(samples), atol=1e-5)
    for own in np.split(basis, axis.cuts[1:-1], axis=1):
        np.testing.assert_allclose(own.T @ own, np.eye(own.shape[1]), atol=1e-5)
    assert np.all(axis.windows.stops[:-2] <= axis.windows.starts[2:]), "patches of one colour overlap"


def test_with_no_overlap_the_basis_is_the_dct():
    axis = PatchAxis(48, 1, 16, 0)
    np.testing.assert_allclose(matrix_of(axis, axis.windows)[16:32, 16:32], dct(np.eye(16), norm="ortho"), atol=1e-6)


def border_roughness(true, decoded):
    """The RMS step of the error across patch borders, over that elsewhere."""
    steps = np.diff(decoded.astype(float) - true, axis=1) ** 2
    is_border = np.arange(1, true.shape[1]) % 16 == 0
    return np.sqrt(steps[:, is_border].mean() / steps[:, ~is_border].mean())


def test_lapping_hides_patch_borders_in_fewer_bytes():
    picture = photo(192, 192)
    lapped, plain = (inr.fit(picture, psnr=31, solver={"overlap": overlap, "bilateral": False}) for overlap in (4, 0))
    assert border_roughness(picture, lapped.to_array()) < 1.1 < 1.3 < border_roughness(picture, plain.to_array())
    assert lapped.report["bytes"] < 0.95 * plain.report["bytes"]


def test_a_clipped_background_takes_fewer_bytes_with_slack():
    volume = scan().clip(300)
    free, held = (inr.fit(volume, psnr=42, solver={"relaxation": omega}) for omega in (1.8, 0))
    assert psnr(volume, free.to_array()) >= 42
    assert free.report["bytes"] < 0.9 * held.report["bytes"]


def bands():
    """Three materials in 40 bands of very different gains, of which one is constant."""
    rng = np.random.default_rng(0)
    cube = (photo(64, 64) @ rng.normal(size=(3, 40)) + rng.normal(0, 0.2, (64, 64, 40))) * np.geomspace(1, 10, 40)
    cube[..., 7], cube[5:9, 5:9, 3] = 12, np.nan
    return cube.astype(np.float32)


@pytest.mark.parametrize("target", [{}, {"psnr": 40}, {"max_error": 8}])
def test_correlated_bands_meet_their_target_in_under_half_the_bytes(target, monkeypatch):
    cube = bands()
    field = container.decode(container.encode(record_of(inr.fit(cube, axes="yxc", **target))))
    decoded = field.to_array()
    np.testing.assert_array_equal(np.isnan(decoded), np.isnan(cube))
    if "max_error" in target:
        assert np.nanmax(np.abs(decoded - cube)) <= 8
    else:
        assert min(psnr(cube[..., c], decoded[..., c]) for c in range(40)) >= target.get("psnr", 50)
    np.testing.assert_allclose(field([[20, 30]])[0], decoded[20, 30], atol=0.01)
    monkeypatch.setattr(solving, "decorrelated", lambda statistics, frame, errors: frame)
    assert len(container.encode(record_of(field))) < 0.5 * inr.fit(cube, axes="yxc", **target).report["bytes"]


def test_independent_channels_are_not_mixed():
    channels = np.stack([scan((50, 60), seed) for seed in range(6)], -1)
    assert inr.fit(channels, axes="yxc", psnr=40).frame.mixing is None


def test_a_picture_that_was_a_jpeg_gets_the_small_overlap():
    picture = np.asarray(Image.fromarray(skimage.data.coffee()).resize((384, 256)))
    Image.fromarray(picture).save(buffer := io.BytesIO(), "JPEG", quality=60)
    fields = [inr.fit(each, psnr=42) for each in (picture, np.asarray(Image.open(buffer)))]
    assert [record_of(field).model.levels[-1].layout.axes[0].overlap for field in fields] == [4, 1]
