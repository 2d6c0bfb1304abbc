"""A mask, or the input of `evaluate`, is laid over a grid by its place in the world."""

import nibabel
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import inr
from inr.formats.matching import matched
from inr.signals.grid import Grid

pytestmark = pytest.mark.usefixtures("folder")

AFFINE = np.array([[-1, 0.1, 0, 23], [0.1, 1, 0.2, -7], [0, 0, 2.5, 4], [0, 0, 0, 1]])
SCAN = np.random.default_rng(0).integers(500, 600, (8, 8, 8)).astype("i2")


def placed(image, **details):
    return Grid.of(np.asarray(image.dataobj), "xyz", placement=tuple(image.affine[:3].ravel()), space="RAS", **details)


@given(st.permutations(range(3)), st.lists(st.sampled_from([-1, 1]), min_size=3, max_size=3))
def test_any_orientation_is_undone(order, signs):
    image = nibabel.Nifti1Image(SCAN[:5, :7], AFFINE)
    turned = placed(image.as_reoriented(np.column_stack([order, signs])))
    np.testing.assert_array_equal(matched(turned, placed(image).info, "it")[..., 0], SCAN[:5, :7])


def test_other_spaces_units_and_orders_of_axes():
    lps = Grid.of(
        SCAN.T, "zyx", placement=tuple((AFFINE[:3] * [[-0.1], [-0.1], [0.1]]).ravel()), space="LPS", unit="cm"
    )
    np.testing.assert_array_equal(
        matched(lps, placed(nibabel.Nifti1Image(SCAN, AFFINE), unit="mm").info, "it")[..., 0], SCAN
    )


def test_a_turned_mask_leaks_nothing_and_a_shifted_one_is_refused():
    secret = np.indices(SCAN.shape)[0] < 2
    nibabel.Nifti1Image(np.where(secret, 3000, SCAN), AFFINE).to_filename("scan.nii")
    nibabel.as_closest_canonical(nibabel.Nifti1Image(secret.astype("u1"), AFFINE)).to_filename("mask.nii")
    assert inr.fit("scan.nii", mask="mask.nii").to_array().max() < 600
    nibabel.as_closest_canonical(nibabel.load("scan.nii")).to_filename("turned.nii")
    assert inr.evaluate(inr.fit("scan.nii", max_error=0), "turned.nii")["max_error"] == 0
    nibabel.Nifti1Image(secret.astype("u1"), AFFINE + np.eye(4, k=3)).to_filename("mask.nii")
    with pytest.raises(inr.InrError, match="the mask lies elsewhere than the grid along x"):
        inr.fit("scan.nii", mask="mask.nii")


def test_labelled_arrays_are_matched_by_their_coordinates():
    days = xr.date_range("2020-01-01", periods=8)
    array = xr.DataArray(SCAN, {"time": days, "lat": np.arange(8.0), "lon": np.arange(0, 360, 45)})
    other = (
        array.assign_coords(lon=(array.lon + 180) % 360 - 180).sortby("lon")[::-1, ::-1].transpose("lon", "time", "lat")
    )
    field = inr.fit(array, max_error=0)
    assert inr.evaluate(field, other)["max_error"] == 0
    assert inr.fit(array, mask=other > 550, max_error=0).to_array().max() == 550
    with pytest.raises(inr.InrError, match="the input lies elsewhere than the grid along time"):
        inr.evaluate(field, array.assign_coords(time=days.shift(1)))
    curved = xr.DataArray(SCAN[0], {"lat": (("j", "i"), SCAN[1] / 9)}, ("j", "i"))
    with pytest.raises(inr.InrError, match="along j"):
        inr.fit(curved, mask=curved[::-1] > 550)
