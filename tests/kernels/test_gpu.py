"""Each check has its own process, because Triton chooses between compiling and interpreting when it is imported."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from inr.kernels import autograd
from inr.kernels.orders import up_to
from inr.nn import SeparableSpline

pytestmark = pytest.mark.skipif(importlib.util.find_spec("triton") is None, reason="Triton is not installed")


def check_gpu(*arguments):
    """It raises an error where a kernel differs from the reference, or spills its registers."""
    script = Path(__file__).parents[2] / "tools" / "check_gpu.py"
    return subprocess.run([sys.executable, script, *arguments], capture_output=True, text=True)


def test_the_kernels_match_the_reference_in_the_interpreter():
    done = check_gpu("--interpret")
    assert done.returncode == 0, done.stderr


def test_the_kernels_compile_for_an_h100_without_spills(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    done = check_gpu("--compile", "narrow ends", "encoding")
    assert done.returncode == 0, done.stderr
    assert {path.stem for path in tmp_path.rglob("*.cubin")} == {"forward", "backward"}


@pytest.mark.parametrize(
    ("dims", "highest", "expected"),
    [(3, 3, True), (6, 2, True), (10, 1, True), (16, 0, True), (10, 2, False), (16, 1, False)],
)
def test_kernels_that_would_take_long_to_compile_give_way_to_the_reference(dims, highest, expected, monkeypatch):
    monkeypatch.setattr(autograd, "suits_triton", lambda _: True)
    for device, is_compiled in (("meta", expected), ("cpu", True)):
        layer, points = SeparableSpline(dims, 2, 3).to(device), torch.zeros(5, dims, device=device)
        arguments = layer.lattice, layer.coefficients, layer.weights, points, up_to(dims, highest)
        assert autograd.is_compiled(*arguments) == is_compiled
