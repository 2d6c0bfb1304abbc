"""No output replaces an original, another program's weights, or a good file when the disk is full."""

import os
import resource
import shutil
import signal
from pathlib import Path

import nrrd
import numpy as np
import pytest
import torch
import trimesh
from fuzzing import GOLDEN
from PIL import Image
from safetensors.numpy import save_file

import inr
from inr.runtime.ownership import check_replaceable

pytestmark = pytest.mark.usefixtures("folder")

PHOTO = GOLDEN / "v1-photo.inrz"
SIZE = 96, 120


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


@pytest.mark.parametrize("name", ["a.png", "a.JPG", "a.tif"])
def test_a_pictures_original_stays_whatever_its_fit_is_called(name, picture, command):
    picture(name, size=SIZE)
    os.symlink(name, "link.webp")
    assert refused(command, "decode photo.inrz", name)
    assert refused(command, "decode photo.inrz --region 0:8,0:8", "link.webp")
    assert command(f"decode photo.inrz --scale 0.5 -o {name} --force")[0] == 0
    assert Image.open(name).size == (60, 48)


def test_a_volumes_data_file_slices_and_reordered_array_stay(picture, command):
    volume = np.ones((35, 22, 33), np.float32)
    nrrd.write("a.nhdr", volume, {"encoding": "raw"})
    np.save("b.npy", volume.T)
    Image.fromarray(volume[0]).save("slice.tif")
    for name in ("a.raw", "b.npy", "slice.tif"):
        assert refused(command, "decode volume.inrz", name)


def test_a_shapes_original_stays(command):
    trimesh.creation.torus(2, 0.7).export("a.stl")
    trimesh.creation.box().apply_translation([50, 0, 0]).export("other.stl")
    assert refused(command, "decode shape.inrz --resolution 16", "a.stl")
    for resolution in (16, 20):
        assert command(f"decode shape.inrz --resolution {resolution} -o other.stl")[0] == 0


def test_what_cannot_be_the_original_is_replaced(picture, command):
    picture("other.png")
    Path("empty.png").touch()
    Path("text.png").write_text("not a picture")
    for name in ("other.png", "empty.png", "text.png"):
        assert command(f"decode photo.inrz -o {name}")[0] == 0
        assert Image.open(name).size == SIZE[::-1]


def test_our_own_output_is_replaced_until_it_is_changed_or_fitted(picture, command):
    shutil.copy(GOLDEN / "v1-global.inrz", "refitted.inrz")
    for line in ("photo.inrz", "photo.inrz", "refitted.inrz", "photo.inrz --scale 2", "photo.inrz"):
        assert command(f"decode {line} -o out.png")[0] == 0
    os.rename("out.png", "moved.png")
    assert command("decode refitted.inrz -o moved.png")[0] == 0
    shutil.copy("photo.inrz", "moved.png.inrz")  # As another machine would name its fit.
    assert refused(command, "decode moved.png.inrz", "moved.png")
    inr.fit("moved.png", psnr=20, progress=False)
    assert refused(command, "decode photo.inrz", "moved.png")
    command("decode photo.inrz -o out.png")
    picture("out.png", size=SIZE)
    assert refused(command, "decode photo.inrz", "out.png")


def test_without_a_cache_the_same_output_can_be_decoded_again(command, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", os.path.abspath("photo.inrz"))
    assert [command("decode photo.inrz -o out.png")[0] for _ in range(2)] == [0, 0]


def test_an_original_that_equals_its_lossless_copy_stays_an_original(command):
    np.save("a.npy", inr.load("samples.inrz").to_array())
    assert command("decode samples.inrz -o a.npy")[0] == 0
    assert refused(command, "decode samples.inrz --scale 2", "a.npy")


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
    line = f"decode shape.inrz --resolution 16 -o out.{ending}"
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
    field = inr.fit("cube.3mf", params=5000, train={"steps": 20}, shape={"labels": 10_000}, output="cube.inrz")
    assert field.unit == command("info cube.inrz --json")[1]["unit"] == "mm"
    assert command("decode cube.inrz -o cube.glb --resolution 24")[0] == 0
    assert trimesh.load("cube.glb").extents == pytest.approx([0.04] * 3, rel=0.1)
