"""Each check has its own process, because Triton chooses between compiling and interpreting when it is imported."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(importlib.util.find_spec("triton") is None, reason="Triton is not installed")


def check_gpu(*arguments):
    script = Path(__file__).parents[2] / "tools" / "check_gpu.py"
    done = subprocess.run([sys.executable, script, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_kernels_match_the_reference_in_the_interpreter():
    assert check_gpu("--interpret").count("agrees with the reference") == 10


def test_the_kernels_compile_for_an_h100_without_spills(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    assert check_gpu("--compile", "value", "patches", "float64 points", "balls").count(", 0 bytes spilt") == 7
