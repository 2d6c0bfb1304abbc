import json
import os
import signal

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

from inr.cli import main
from inr.kernels.crowding import sharing_cores
from inr.runtime.compiling import cache_folder

# Tests change the user's cache folder, and should not compile the kernels again for that.
os.environ["NUMBA_CACHE_DIR"] = str(cache_folder().parent)

# Seeded, and with no deadline, since the first example may compile a kernel.
settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def _share_cores():
    with sharing_cores():
        yield


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working folder, with no W&B login and none of the user's settings or caches."""
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    for name in ("XDG_CACHE_HOME", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR", "NETRC"):
        monkeypatch.setenv(name, str(tmp_path / name.lower()))
    monkeypatch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
    yield tmp_path / "work"
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def picture():
    """Writes a small picture with waves and noise, and returns its path."""

    def write(path="a.png", seed=0, size=(40, 56)):
        y, x, c = np.indices((*size, 3))
        waves = 128 + 90 * np.sin(x / (5 + seed) + c) * np.cos(y / 7 + x * y / 400)
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        Image.fromarray((waves + np.random.default_rng(seed).normal(0, 3, x.shape)).astype(np.uint8)).save(path)
        return path

    return write


@pytest.fixture
def command(capsys):
    """Runs `inr` with the words of a line, and returns the status, the output (parsed if JSON) and the errors."""

    def run(line, *more):
        capsys.readouterr()
        status = main([*line.split(), *more])
        out, errors = capsys.readouterr()
        return status, json.loads(out) if "--json" in line and out else out, errors

    return run


@pytest.fixture
def at_step(monkeypatch):
    """Arranges for something to happen once, at the end of a step under a Trainer."""
    from inr.training.divergence import Divergence
    from inr.training.loggers import steps_done

    usual, planned = Divergence.on_train_batch_end, {}

    def hook(self, trainer, *arguments):
        usual(self, trainer, *arguments)
        planned.pop(steps_done(trainer), lambda: None)()

    monkeypatch.setattr(Divergence, "on_train_batch_end", hook)
    return planned.__setitem__
