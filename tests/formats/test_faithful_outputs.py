"""An output has the grid's values at the grid's places, whole; or it is refused, or says what it changed."""

import itertools
import shutil
from dataclasses import replace

import nibabel
import numpy as np
import pytest
import tifffile
from samples import TURNED, waves

from inr.errors import InrError
from inr.formats.reading import grid_from_array, read_grid
from inr.formats.writing import write_grid, write_grids
from inr.signals import layout
from inr.signals.grid import Grid

_ENDINGS = ".png .jpg .webp .hdr .exr .tif .ome.tif .nii .nii.gz .nrrd .mrc .h5 .nc .npy .raw"
NUMBERED = np.arange(2 * 3 * 5, dtype="i2").reshape(2, 3, 5)


def described(array, axes, **details):
    grid = grid_from_array(array, axes)
    return Grid(grid.samples, replace(grid.info, **details))


def places(grid):
    """Where in the world each value is, in the order of the values."""
    samples = layout.arrange(grid.info, grid.samples, "xyz")
    indices = np.unravel_index(samples.argsort(axis=None), samples.shape)
    return layout.world_matrix(grid.info, "RAS")[:3] @ [*indices, np.ones(samples.size)]


@pytest.mark.parametrize("ending", [".tif", ".ome.tif", ".mrc"])
def test_every_flip_and_permutation_leaves_each_sample_in_its_place(ending, tmp_path):
    cases = itertools.product(itertools.permutations(range(3)), itertools.product((1, -1), repeat=3))
    for (order, signs), (axes, space) in zip(cases, itertools.cycle([("xyz", "RAS"), ("zyx", "LAS"), ("zxy", None)])):
        matrix = np.column_stack([np.diag([2.0, 3, 4])[:, order] * signs, [10, -20, 30]])
        grid = described(NUMBERED, axes, placement=layout.placement(matrix), space=space, unit="angstrom")
        write_grids({"": (grid.info, iter(np.split(grid.samples, 2)))}, tmp_path / f"out{ending}")
        back = read_grid(tmp_path / f"out{ending}")
        assert back.info.placement is None
        np.testing.assert_allclose(places(back), places(grid), atol=1e-5)


@pytest.mark.parametrize("ending", [".tif", ".mrc"])
def test_a_negative_spacing_is_a_flip(ending, tmp_path):
    grid = described(NUMBERED, "zyx", spacing=(-2.0, 3.0, -4.0), origin=(1.0, 2.0, 3.0))
    write_grid(grid, tmp_path / f"out{ending}")
    np.testing.assert_allclose(places(read_grid(tmp_path / f"out{ending}")), places(grid))


@pytest.mark.parametrize("ending", [".tif", ".ome.tif"])
def test_an_oblique_volume_is_not_mirrored_in_tiff_and_is_refused_by_mrc(ending, tmp_path):
    grid = described(NUMBERED, "xyz", placement=layout.placement(TURNED * [-1, 1, 1, 1]), space="LPS")
    write_grid(grid, tmp_path / f"out{ending}")
    back = read_grid(tmp_path / f"out{ending}")
    np.testing.assert_allclose(places(back), places(grid))
    assert np.linalg.det(layout.world_matrix(back.info)) > 0
    with pytest.raises(InrError, match=r"MRC cannot hold a grid that is rotated in the world; use \.nii\.gz"):
        write_grid(grid, tmp_path / "out.mrc")


def test_a_sagittal_slice_stays_as_it_is_shown(tmp_path):
    placement = layout.placement([[0, 0, -1, 0], [1, 0, 0, 0], [0, -1, 0, 0]])
    write_grid(described(NUMBERED[0], "yx", placement=placement, space="LPS"), tmp_path / "out.tif")
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out.tif"), NUMBERED[0])


@pytest.mark.parametrize(("slope", "intercept", "refusing"), [(1e-4, 101325.123, ".mrc .exr"), (0.25, -100, "")])
def test_scaled_integers_are_written_exactly_or_refused(slope, intercept, refusing, tmp_path):
    grid = described(waves((8, 9), "i2", -30000, 30000), "yx", slope=slope, intercept=intercept)
    for ending in (".mrc", ".exr", ".nii", ".nrrd", ".tif", ".ome.tif", ".h5", ".npy"):
        path = tmp_path / f"out{ending}"
        if ending in refusing.split():
            with pytest.raises(InrError, match=r"cannot hold .* exactly; use \.tif"):
                write_grid(grid, path)
            continue
        assert write_grid(grid, path) is None
        back = read_grid(path)
        values = back.info.physical(layout.arrange(back.info, back.samples, "yx"))
        np.testing.assert_array_equal(values, grid.samples[..., 0] * slope + intercept)
    assert nibabel.load(tmp_path / "out.nii").get_data_dtype() == ("f8" if refusing else "i2")


@pytest.mark.parametrize("ending", [".nii", ".nii.gz", ".nrrd", ".tif", ".h5"])
def test_large_integers_are_written_exactly(ending, tmp_path):
    array = np.arange(72).reshape(8, 9) + 2**62
    write_grid(grid_from_array(array), tmp_path / f"out{ending}")
    back = read_grid(tmp_path / f"out{ending}")
    np.testing.assert_array_equal(layout.arrange(back.info, back.samples, "yx"), array, strict=True)


def test_lossy_formats_say_so(tmp_path):
    assert "JPEG is lossy" in write_grid(grid_from_array(waves((8, 9, 3))), tmp_path / "out.jpg")
    assert "Radiance HDR is lossy" in write_grid(grid_from_array(waves((8, 9, 3), "f4")), tmp_path / "out.hdr")
    assert write_grid(grid_from_array(waves((8, 9, 3))), tmp_path / "out.webp") is None


@pytest.mark.parametrize("ending", [*_ENDINGS.split(), "bits.tif"])
def test_a_write_that_fails_at_any_point_leaves_the_older_file(ending, tmp_path, capfd):
    resource = pytest.importorskip("resource")
    noise = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype="u1")
    arrays = {
        ".hdr": noise.astype("f4"),
        ".exr": noise.astype("f4"),
        ".mrc": noise[..., 0],
        "bits.tif": noise[..., 0] > 9,
    }
    grid, path = grid_from_array(arrays.get(ending, noise)), tmp_path / f"out{ending}"
    write_grid(grid, path)
    whole, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    for size in (10, len(whole) // 2, len(whole) - 1):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
        try:
            with pytest.raises(InrError, match="cannot write"):
                write_grid(grid, path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == whole
    assert capfd.readouterr() == ("", "")


def test_an_output_larger_than_the_free_space_is_refused_before_any_slab(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(InrError, match="needs 4 kB and its disk has 1 kB free"):
        write_grids({"": (grid_from_array(waves((10, 10, 10), "f4")).info, [])}, tmp_path / "out.npy")


def test_hdf5_holds_a_description_of_any_size(tmp_path):
    grid = described(waves((8, 9, 3)), "yxc", icc=np.random.default_rng(0).bytes(200_000))
    write_grid(grid, tmp_path / "out.h5")
    back = read_grid(tmp_path / "out.h5")
    assert back.info == grid.info
    np.testing.assert_array_equal(back.samples, grid.samples)
