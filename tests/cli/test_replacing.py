"""No command replaces a file without --force, except one of its own kind; nor a good file when the disk is full."""

import os
import resource
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh
from fuzzing import GOLDEN
from safetensors.numpy import save_file

import inr
from inr.runtime.files import check_replaceable

pytestmark = pytest.mark.usefixtures("folder")

PHOTO = GOLDEN / "v1-photo.inrz"


def refused(command, line, path):
    before = Path(path).read_bytes()
    status, _, errors = command(f"{line} -o {path}")
    return status == 1 and "--force" in errors and Path(path).read_bytes() == before


@pytest.fixture(autouse=True)
def fitted(folder):
    """Files of the first release, of which this machine knows nothing."""
    for name in ("photo", "shape", "volume", "samples"):
        shutil.copy(GOLDEN / f"v1-{name}.inrz", f"{name}.inrz")
    yield
    assert not list(folder.rglob(".inr-*"))


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("decode photo.inrz -o {}", "b.png"),
        ("decode photo.inrz -o {}", "b.npy"),
        ("decode photo.inrz -o {}", "b.safetensors"),
        ("decode shape.inrz --resolution 8 -o {}", "b.stl"),
        ("decode shape.inrz -o b.glsl", "b.glsl.rgba32f"),
        ("query photo.inrz points.csv -o {}", "b.csv"),
        ("view photo.inrz -o {}", "index.html"),
        ("eval photo.inrz a.png --report {}", "b.png"),
        ("fit a.png -o {}", "b.safetensors"),
        ("fit a.png --tracking.csv {}", "b.csv"),
        ("fit a.png --resume --tracking.csv {}", "b.csv"),
    ],
)
def test_an_existing_file_needs_force(line, name, picture, command):
    picture(size=(96, 120))
    Path("points.csv").write_text("x,y\n1,2\n")
    Path(name).write_text("<!doctype html><title>mine</title>")
    status, _, errors = command(line.format(name))
    assert (status, Path(name).read_text()) == (1, "<!doctype html><title>mine</title>") and "--force" in errors
    assert command(f"{line.format(name)} --force")[0] == 0


@pytest.mark.parametrize(
    ("line", "name"), [("demo .", "knot.ply"), ("compare photo.inrz --params 99 -o b.png", "b.png")]
)
def test_a_long_command_is_refused_before_it_starts(line, name, command):
    Path(name).write_text("mine")
    before = sorted(os.listdir())
    assert "--force" in command(line)[2]
    assert (sorted(os.listdir()), Path(name).read_text()) == (before, "mine")


@pytest.mark.parametrize("line", ["decode {} -o a.inrz", "decode {} -o a.safetensors", "view {} -o a.html"])
def test_a_fitted_file_a_page_and_an_empty_file_are_replaced(line, command):
    (output := Path(line.split()[-1])).touch()
    assert command(line.format("photo.inrz"))[0] == 0
    before = output.read_bytes()
    assert command(line.format("volume.inrz"))[0] == 0 and output.read_bytes() != before


def test_a_link_with_our_suffix_does_not_lead_to_another_file(picture, command):
    os.symlink(picture("b.png"), "link.inrz")
    assert refused(command, "decode photo.inrz", "link.inrz")


def test_force_never_replaces_an_input(command):
    np.savetxt("a.csv", np.random.default_rng(0).random((11, 3)), delimiter=",", header="x,y,rain", comments="")
    before = Path("a.csv").read_text()
    assert "overwrite the input" in command("fit a.csv --tracking.csv a.csv --force")[2]
    assert Path("a.csv").read_text() == before


def test_another_programs_weights_stay(command):
    save_file({"weight": np.ones(3)}, "model.safetensors")
    assert refused(command, "decode photo.inrz", "model.safetensors")
    with pytest.raises(inr.InrError, match="force=True"):
        inr.load(PHOTO).save("model.safetensors")
    assert command("decode photo.inrz -o model.safetensors --force")[0] == 0
    inr.load("volume.inrz").save("model.safetensors")
    assert inr.load("model.safetensors").kind == "volume"


@pytest.mark.parametrize("name", ["a.safetensors", "a.safetensors.ckpt"])
def test_a_fit_leaves_another_programs_files(name, picture, command):
    Path(name).write_text("not ours")
    status, _, errors = command(f"fit {picture()} -o a.safetensors")
    assert (status, Path(name).read_text()) == (1, "not ours") and "--force" in errors
    assert command("fit a.png -o a.safetensors --force")[0] == 0


def test_a_checkpoint_is_ours_by_its_fingerprint():
    state = {"state_dict": {f"w{n}": torch.ones(1) for n in range(300)}}
    torch.save(state | {"fingerprint": "0a" * 32, "generator": torch.get_rng_state()}, "ours.ckpt")
    check_replaceable("ours.ckpt")
    torch.save(state | {"fingerprint": "0a" * 32}, "theirs.ckpt")
    Path("text.ckpt").write_text("not ours")
    for name in ("theirs.ckpt", "text.ckpt"):
        with pytest.raises(inr.InrError, match="did not write"):
            check_replaceable(name)


@pytest.mark.parametrize("ending", ["ply", "obj", "stl", "glb", "3mf", "inrz", "safetensors"])
def test_a_full_disk_leaves_the_earlier_output(ending, command):
    line = f"decode shape.inrz --resolution 16 -o out.{ending} --force"
    assert command(line)[0] == 0
    before, limits = Path(f"out.{ending}").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    for size in (len(before) // 2, len(before) - 1):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
        try:
            status, _, errors = command(line)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert (status, errors.count("\n")) == (1, 1) and f"cannot write out.{ending}" in errors
        assert Path(f"out.{ending}").read_bytes() == before
    signal.signal(signal.SIGXFSZ, handler)


def test_a_part_keeps_its_size_from_3mf_to_glb(command):
    trimesh.creation.box((40, 40, 40)).export("cube.3mf")
    field = inr.fit("cube.3mf", max_error=1, output="cube.inrz")
    assert field.unit == command("info cube.inrz --json")[1]["unit"] == "mm"
    assert command("decode cube.inrz -o cube.glb --resolution 24")[0] == 0
    assert trimesh.load("cube.glb").extents == pytest.approx([0.04] * 3, rel=0.1)
