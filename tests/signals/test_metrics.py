import numpy as np
import pytest
import trimesh
from fuzzing import GOLDEN
from grids import photo, scan
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import inr
from inr.methods.poisson.problems import manufactured
from inr.signals.boxes import row_slabs
from inr.signals.shape import Shape


@pytest.mark.parametrize(("true", "peak", "axis"), [(photo(), 255, -1), (scan(), int(scan().max()), None)])
def test_psnr_and_ssim_are_scikit_images_even_in_slabs(true, peak, axis, monkeypatch):
    field = inr.fit(true, psnr=33)
    monkeypatch.setattr(row_slabs, "__defaults__", (5000,))
    decoded, metrics = field.to_array(), inr.evaluate(field, true)
    assert metrics["psnr"] == pytest.approx(peak_signal_noise_ratio(true, decoded, data_range=peak))
    assert metrics["ssim"] == pytest.approx(structural_similarity(true, decoded, data_range=peak, channel_axis=axis))
    assert metrics["max_error"] == np.abs(true - decoded.astype(float)).max()


def test_another_input_is_refused():
    with pytest.raises(inr.InrError, match=r"\(96, 128\).*\(50, 50\)"):
        inr.evaluate(inr.fit(photo(), psnr=30), photo(50, 50))


def test_a_shape_is_measured_in_its_own_unit():
    field = inr.load(GOLDEN / "v3-millimetres.inrz")
    ring = trimesh.creation.torus(0.002, 0.0007)
    assert inr.evaluate(field, Shape(ring.vertices, ring.faces, unit="m"))["iou"] > 0.9


def test_a_solution_is_measured_against_its_problem():
    problem = manufactured("rank-one", 2)
    field = inr.fit(problem, model={"grid": 8})
    assert inr.evaluate(field, problem)["relative_error"] == pytest.approx(field.report["relative_error"], rel=0.01)
    with pytest.raises(inr.InrError, match="box"):
        inr.evaluate(field, manufactured("rank-one", 3))
