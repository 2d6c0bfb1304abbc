"""Which device a fit runs on."""

import pytest
import torch
from grids import photo

import inr
from inr.methods.patches import Patches
from inr.recipes import training

pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize("is_short", [True, False])
def test_the_solver_does_not_start_cuda(is_short, monkeypatch):
    monkeypatch.setattr(Patches, "is_short", lambda *_: is_short)
    monkeypatch.setattr(torch.cuda, "_lazy_init", lambda: pytest.fail("CUDA was started"))
    monkeypatch.setattr(training, "usable_gpu", lambda: pytest.fail("a GPU was tried"))
    assert inr.fit(photo(40, 50), psnr=30).report["psnr"] >= 30


def test_a_device_that_is_full_is_reported():
    def full(*_):
        raise torch.OutOfMemoryError

    with pytest.raises(inr.InrError, match="too little free memory"):
        inr.fit(photo(40, 50), "image-global", loss=full)


@pytest.mark.parametrize("options", [{}, {"recipe": "image-global", "train": {"steps": 5}}])
def test_the_callers_default_device_does_not_reach_a_fit(options):
    expected = inr.fit(photo(40, 50), **options).report["bytes"]
    with torch.device("meta"):
        assert inr.fit(photo(40, 50), **options).report["bytes"] == expected
