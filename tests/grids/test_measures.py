import numpy as np
import pytest
from signals import photo, scan
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import inr
from inr.measures import grids


@pytest.mark.parametrize(("true", "peak", "axis"), [(photo(), 255, -1), (scan(), int(scan().max()), None)])
def test_psnr_and_ssim_are_scikit_images_even_in_slabs(true, peak, axis, monkeypatch):
    field = inr.fit(true, psnr=33)
    monkeypatch.setattr(grids.row_runs, "__defaults__", (5000,))
    decoded, figures = field.to_array(), inr.evaluate(field, true)
    assert figures["psnr"] == pytest.approx(peak_signal_noise_ratio(true, decoded, data_range=peak))
    assert figures["ssim"] == pytest.approx(structural_similarity(true, decoded, data_range=peak, channel_axis=axis))
    assert figures["max_error"] == np.abs(true - decoded.astype(float)).max()


def test_another_input_is_refused():
    with pytest.raises(inr.InrError, match=r"\(96, 128\).*\(50, 50\)"):
        inr.evaluate(inr.fit(photo(), psnr=30), photo(50, 50))
