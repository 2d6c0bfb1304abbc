import csv
import logging
import os
import random
import signal
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh

import inr
from inr.methods.base import Target
from inr.training import checkpoints

pytestmark = pytest.mark.usefixtures("folder")

GRADIENT = "--recipe image-global --train.steps 30 --train.batch 256 --model.rank 4 --model.hidden 8"
SOLVER = "--recipe image --psnr 34 --resume"  # Or so short a fit would run with no Trainer.
KEYS = {"train": {"steps": 30, "batch": 256}, "model": {"rank": 4, "hidden": 8}}
WAVES = np.sin(np.arange(40)[:, None] * np.arange(50) / 300).astype(np.float32)


def send(number):
    return lambda: signal.raise_signal(number)


@pytest.mark.parametrize(
    ("options", "step", "number"),
    [
        (GRADIENT, 1, signal.SIGINT),
        (GRADIENT, 20, signal.SIGTERM),
        (GRADIENT, 30, signal.SIGINT),
        (SOLVER, 3, signal.SIGINT),
    ],
)
def test_a_resumed_fit_gives_the_bytes_of_an_unbroken_one(picture, command, at_step, options, step, number):
    command(f"fit {picture()} -o whole.inrz {options}")
    Path("out.inrz").write_bytes(b"older")
    at_step(step, send(number))
    status, out, errors = command(f"fit a.png -o out.inrz {options}")
    assert (status, out) == (128 + number, "")
    assert "--resume" in errors
    assert Path("out.inrz").read_bytes() == b"older"
    at_step(step, lambda: pytest.fail("the step was taken again"))
    assert command(f"fit a.png -o out.inrz --resume {options}")[0] == 0
    assert Path("out.inrz").read_bytes() == Path("whole.inrz").read_bytes()
    assert sorted(os.listdir()) == ["a.png", "out.inrz", "whole.inrz"]


@pytest.mark.parametrize("options", [SOLVER, "--bytes 900 --tracking.csv a.csv", "--max-error 4 --solver.lossless no"])
def test_the_solver_can_be_interrupted_at_every_sweep(picture, command, at_step, options):
    command(f"fit {picture()} -o whole.inrz {options.removesuffix(' --resume')}")
    for step in range(1, 200):
        at_step(step, send(signal.SIGINT))
        if command(f"fit a.png --resume {options}")[0] != 130:
            break
    assert step > 3
    assert Path("a.png.inrz").read_bytes() == Path("whole.inrz").read_bytes()


def test_a_shape_resumes_to_the_same_bytes(command, at_step):
    trimesh.creation.torus(1, 0.4).export("ring.ply")
    options = "--train.steps 40 --train.batch 2048 --params 3000 --shape.labels 20000"
    command(f"fit ring.ply -o whole.inrz {options}")
    at_step(17, send(signal.SIGINT))
    assert command(f"fit ring.ply {options}")[0] == 130
    assert command(f"fit ./ring.ply --resume {options}")[0] == 0
    assert Path("ring.ply.inrz").read_bytes() == Path("whole.inrz").read_bytes()


@pytest.mark.parametrize(("options", "kept"), [(GRADIENT, "a.png.inrz.ckpt"), (SOLVER, "a.png.inrz")])
def test_a_signal_after_the_training_keeps_it(picture, command, at_step, monkeypatch, options, kept):
    command(f"fit {picture()} -o whole.inrz {options}")
    with monkeypatch.context() as patch:
        patch.setattr(Target, "check", lambda *_: signal.raise_signal(signal.SIGTERM))
        assert command(f"fit a.png {options}")[0] == 143
    assert sorted(os.listdir()) == ["a.png", kept, "whole.inrz"]
    if kept.endswith(".ckpt"):
        at_step(1, lambda: pytest.fail("it began again"))
        command(f"fit a.png --resume {options}")
    assert Path("a.png.inrz").read_bytes() == Path("whole.inrz").read_bytes()


def test_a_crash_resumes_from_the_periodic_checkpoint_with_its_curves(picture, command, at_step, monkeypatch):
    command(f"fit {picture()} -o whole.inrz --tracking.csv whole.csv {GRADIENT}")
    monkeypatch.setattr(checkpoints, "_PERIOD", 0)
    at_step(7, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        command(f"fit a.png --tracking.csv a.csv {GRADIENT}")
    monkeypatch.setattr(checkpoints, "_PERIOD", 120)
    at_step(6, lambda: pytest.fail("the step was taken again"))
    command(f"fit a.png --resume --tracking.csv a.csv {GRADIENT}")
    assert Path("a.png.inrz").read_bytes() == Path("whole.inrz").read_bytes()
    whole, joined = (
        [(row["step"], row["loss"]) for row in csv.DictReader(Path(name).read_text().splitlines())]
        for name in ("whole.csv", "a.csv")
    )
    assert joined == whole
    assert len(whole) == 10


def test_a_signal_that_arrives_twice_at_once_still_saves(picture, command, at_step):
    at_step(5, lambda: [signal.raise_signal(signal.SIGTERM) for _ in range(2)])
    assert command(f"fit {picture()} {GRADIENT}")[0] == 143
    assert os.path.exists("a.png.inrz.ckpt")


def test_the_checkpoint_of_another_fit_is_refused(picture, command, at_step):
    at_step(5, send(signal.SIGINT))
    command(f"fit {picture()} {GRADIENT}")
    assert "other options" in command(f"fit a.png --resume --seed 1 {GRADIENT}")[2]
    assert "another input" in command(f"fit {picture(seed=1)} --resume {GRADIENT}")[2]
    Path("a.png.inrz.ckpt").write_bytes(Path("a.png.inrz.ckpt").read_bytes()[:900])
    assert "damaged" in command(f"fit a.png --resume {GRADIENT}")[2]
    assert not os.path.exists("a.png.inrz")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("-o missing/a.inrz", "no folder"),
        ("-o a.png", "must end in"),
        ("-o link.inrz", "overwrite the input"),
        ("--tracking.csv missing/a.csv", "no folder"),
        ("--tracking.csv a.png", "ends in .csv"),
        ("--train.lr -1", "train.lr"),
        ("--recipe image-global --device nothing", "not available"),
        ("--device cuda", "only on the CPU"),
        ("--recipe image --devices 2", "gradient recipes"),
        ("--recipe image-global --nodes 2", "NODE_RANK"),
    ],
)
def test_bad_outputs_and_options_are_refused_before_the_fit(picture, command, monkeypatch, options, cause):
    os.symlink(picture(), "link.inrz")
    for loop in ("runner", "training"):
        monkeypatch.setattr(f"inr.recipes.{loop}.prepare", lambda *_: pytest.fail("the fit began"))
    status, out, errors = command(f"fit a.png {options}")
    assert (status, out, errors.count("\n")) == (1, "", 1)
    assert cause in errors
    assert sorted(os.listdir()) == ["a.png", "link.inrz"]


@pytest.mark.parametrize("options", ["--train.lr 1e30", "--train.lr 1e30 --train.steps 1", "--train.lr 100"])
def test_a_diverged_fit_is_an_error(picture, command, options):
    status, _, errors = command(f"fit {picture()} {GRADIENT} {options}")
    assert status == 1
    assert "diverged" in errors
    assert os.listdir() == ["a.png"]


def test_a_full_disk_leaves_the_older_output(picture, command, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    Path("a.png.inrz").write_bytes(b"older")
    monkeypatch.setattr(os, "fsync", full)
    assert "No space" in command(f"fit {picture()} {GRADIENT}")[2]
    assert Path("a.png.inrz").read_bytes() == b"older"
    assert sorted(os.listdir()) == ["a.png", "a.png.inrz"]


def state_of_the_process():
    return (
        random.getstate(),
        np.random.get_state()[1].tobytes(),  # noqa: NPY002
        torch.get_rng_state().numpy().tobytes(),
        (torch.get_num_threads(), torch.is_grad_enabled(), torch.are_deterministic_algorithms_enabled()),
        [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        [logging.getLogger(name).level for name in ("", "pytorch_lightning", "lightning_fabric")],
        list(warnings.filters),
        dict(os.environ),
    )


def throw(error):
    raise error


@pytest.mark.parametrize("interrupt", [send(signal.SIGINT), send(signal.SIGTERM), lambda: throw(KeyboardInterrupt())])
def test_python_fits_raise_and_leave_the_process_as_it_was(at_step, interrupt):
    inr.fit(WAVES, "image-global", **KEYS)  # Imports are not what is tested.
    with torch.no_grad():
        before = state_of_the_process()
        inr.fit(WAVES, "image-global", **KEYS)
        at_step(4, interrupt)
        with pytest.raises(KeyboardInterrupt):
            inr.fit(WAVES, "image-global", **KEYS)
        assert state_of_the_process() == before
    assert os.listdir() == []


@pytest.mark.parametrize(("recipe", "keys"), [("image-global", KEYS), ("image", {"psnr": 40})])
def test_the_bytes_are_the_same_on_any_thread(recipe, keys):
    def fitted(name):
        inr.fit(WAVES, recipe, output=name, **keys)
        return Path(name).read_bytes()

    with ThreadPoolExecutor(3) as pool, torch.inference_mode():
        assert {*pool.map(fitted, ["a.inrz", "b.inrz", "c.inrz"])} == {fitted("d.inrz")}


def test_the_seed_changes_a_gradient_fit():
    first, second = (inr.fit(WAVES, "image-global", seed=seed, **KEYS).to_array() for seed in (0, 1))
    assert not np.array_equal(first, second)
