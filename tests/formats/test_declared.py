"""Fits of grids whose samples float64 cannot hold, or whose files declare no-data."""

from dataclasses import replace

import numpy as np
import pytest
from samples import waves

import inr
from inr.formats.reading import grid_from_array
from inr.signals.grid import Grid
from inr.signals.metrics import GridTest, distances


@pytest.mark.parametrize(("dtype", "base"), [("int64", 2**60), ("int64", -(2**63)), ("uint64", 2**64 - 100)])
def test_errors_of_large_integers_are_exact(dtype, base):
    true, decoded = (np.array([base + n for n in steps], dtype) for steps in ((0, 5, 9), (1, 5, 2)))
    assert distances(true, decoded).tolist() == [1, 0, 7]
    assert GridTest(grid_from_array(true)).errors([decoded[:, None]]).largest == 7


def test_a_masked_array_of_large_integers_comes_back_exactly():
    array = np.ma.masked_greater(np.arange(400).reshape(20, 20) + 2**60, 2**60 + 390)
    array[0, :2] = 0, 1
    field = inr.fit(array, max_error=0, progress=False)
    assert field.frame.grid.nodata == (2**63 - 1,)
    np.testing.assert_array_equal(field.to_array(), array.filled(2**63 - 1), strict=True)


@pytest.mark.parametrize("target", [{}, {"psnr": 30}, {"max_error": 20}])
def test_declared_nodata_is_left_out_and_comes_back(target):
    values = waves((48, 64), "i2", 1000, 2000)
    values[:20, :20], values[40, 40] = 900, 1500
    grid = grid_from_array(values)
    declared = Grid(grid.samples, replace(grid.info, nodata=(900, 1500)))
    field = inr.fit(declared, **target, solver={"lossless": False}, progress=False)
    void = np.isin(values, (900, 1500))
    np.testing.assert_array_equal(field.to_array()[void], values[void])
    errors = (field.to_array() - values)[~void].astype(float)
    assert field.report["psnr"] == pytest.approx(20 * np.log10(np.ptp(values[~void]) / np.sqrt(np.mean(errors**2))))


@pytest.mark.parametrize("bound", [0, 300])
def test_a_bound_on_large_integers_holds_under_a_mask(bound):
    times = 1_700_000_000_000_000_000 + np.random.default_rng(0).integers(1, 1000, 500).cumsum()
    mask = np.arange(500) == 5
    field = inr.fit(times, max_error=bound, mask=mask, progress=False)
    assert field.report["max_error"] == np.abs(field.to_array() - times)[~mask].max() <= bound


def test_a_grid_of_only_nodata_comes_back():
    grid = grid_from_array(np.full((20, 24), -9999, "i2"))
    field = inr.fit(Grid(grid.samples, replace(grid.info, nodata=(-9999,))), progress=False)
    assert (field.to_array() == -9999).all()


def test_a_list_of_pictures_is_a_volume_only_if_its_axes_are_named():
    pictures = list(np.random.default_rng(0).integers(0, 255, (6, 8, 8), dtype="u1"))
    with pytest.raises(inr.InrError, match=r"list of 6 pictures.*axes="):
        inr.fit(pictures)
    assert inr.fit(pictures, axes="zyx").kind == "volume" and inr.fit(pictures[0].tolist()).kind == "image"
