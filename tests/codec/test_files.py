"""Released files keep opening, and bad ones are refused in a line."""

import copy
import hashlib
import pickle
import subprocess
import sys

import numpy as np
import pytest
from fuzzing import GOLDEN, fuzz
from golden_values import model_alone

import inr
from inr.cli import main
from inr.codec import container
from inr.codec.patches.model import PatchModel
from inr.codec.tags import Tag
from inr.models.record import record_of

FILES = sorted(GOLDEN.glob("*.inrz"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_golden_file_decodes_as_it_did_when_written(path):
    field, expected = inr.load(path), np.load(path.with_suffix(".npz"))
    values = model_alone(field)(expected["points"])
    # By the edges, the natural spline through a coarse level's samples is not quite that level.
    tolerance = 2e-3 if isinstance(record_of(field).model, PatchModel) else 1e-4
    np.testing.assert_allclose(values, expected["values"], atol=tolerance * np.ptp(expected["values"]))
    np.testing.assert_array_equal(field.affine, expected["affine"])
    if "sha256" in expected:  # Of the samples of a solver's file, which are the same to the bit on every machine.
        assert hashlib.sha256(field.to_array().tobytes()).hexdigest() == expected["sha256"]


def test_a_golden_collection_decodes_as_it_did_when_written():
    collection = inr.load(path := GOLDEN / "collections" / "v4-boxes.inrz")
    expected = np.load(path.with_suffix(".npz"))
    values = [collection.field(code)(expected["points"]) for code in collection.codes]
    np.testing.assert_allclose(values, expected["values"], atol=1e-4)


def test_the_golden_files_have_every_kind_of_section():
    assert {tag for path in GOLDEN.rglob("*.inrz") for tag, _ in container.split(path.read_bytes())} == set(Tag)
    for version in (1, 3):
        assert "filter" in record_of(inr.load(GOLDEN / f"v{version}-filtered.inrz")).model.describe()


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_file_keeps_the_lowest_version_that_knows_its_content(path):
    assert container.encode(record_of(inr.load(path)))[4] == path.read_bytes()[4] == int(path.name[1])


def test_a_shape_keeps_its_unit(tmp_path):
    field = inr.load(GOLDEN / "v3-millimetres.inrz")
    field.save(tmp_path / "a.safetensors")
    assert field.unit == inr.load(tmp_path / "a.safetensors").unit == field.to_slabs(resolution=8)[0].unit == "mm"
    assert field.to_mesh(16).units == "millimeters"
    assert inr.load(GOLDEN / "v1-shape.inrz").unit is None


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_used_field_pickles_to_about_its_file(path):
    field = inr.load(path)
    field.report = {"psnr": 30.0}
    points = np.load(path.with_suffix(".npz"))["points"]
    gradients = field.gradient(points)
    samples = field.to_array() if field.frame.grid else None
    assert len(pickle.dumps(field)) < path.stat().st_size + len(pickle.dumps(field.frame)) + 1000
    for other in (pickle.loads(pickle.dumps(field)), copy.deepcopy(field)):
        np.testing.assert_array_equal(other.gradient(points), gradients)
        np.testing.assert_array_equal(other.to_array() if field.frame.grid else None, samples)
        assert (container.encode(record_of(other)), other.report) == (container.encode(record_of(field)), field.report)


@pytest.mark.parametrize("name", ["v1-global", "v1-shape", "v1-siren", "v1-photo", "own"])
def test_a_field_that_was_never_encoded_pickles_without_rounding(name):
    import torch

    like = inr.load(GOLDEN / f"{name.replace('own', 'v1-photo')}.inrz")
    field = inr.Field.from_torch(torch.nn.Linear(2, 3) if name == "own" else like.to_torch(), like=like)
    points, before = np.linspace(*(2 * like.bounds), 9), len(pickle.dumps(field))
    values = field(torch.tensor(points)).numpy()
    assert len(pickle.dumps(field)) < before + 8000  # A lattice keeps its tables of indices.
    for other in (pickle.loads(pickle.dumps(field)), copy.deepcopy(field)):
        np.testing.assert_array_equal(other(points), values)


def test_damaged_files_raise_nothing_but_inr_errors():
    outcomes, _ = fuzz(2500)
    assert min(outcomes[stage] for stage in ("refused on loading", "refused on decoding", "decoded")) > 50


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: b"", "empty"),
        (lambda data: data[:4], "cut short"),
        (lambda data: data[:-9], "cut short"),
        (lambda data: data[:90] + bytes([data[90] ^ 4]) + data[91:], "checksum"),
        (lambda data: data[:4] + b"\x09" + data[5:], "version 9"),
        (lambda data: b"\x89PNG" + data, "not a .inrz"),
    ],
)
def test_a_bad_file_gets_one_line(change, cause, tmp_path, capsys):
    (tmp_path / "a.inrz").write_bytes(change((GOLDEN / "v1-photo.inrz").read_bytes()))
    assert main(["decode", str(tmp_path / "a.inrz"), "-o", str(tmp_path / "a.png")]) == 1
    errors = capsys.readouterr().err
    assert errors.count("\n") == 1 and "a.inrz" in errors and cause in errors
    assert not (tmp_path / "a.png").exists()


@pytest.mark.parametrize("content", [b"", b"\x08\0\0\0\0\0\0\0{}      ", b"junk" * 9])
def test_foreign_safetensors_are_refused(content, tmp_path):
    (tmp_path / "a.safetensors").write_bytes(content)
    with pytest.raises(inr.InrError, match=r"a\.safetensors"):
        inr.load(tmp_path / "a.safetensors")


def test_reading_imports_neither_torch_nor_lightning(tmp_path):
    script = f"""
import sys, inr
from inr.cli import main
for name, suffix in [("photo", "png"), ("filtered", "png"), ("global", "png"), ("bounded", "npy"), ("shape", "ply")]:
    path = {str(GOLDEN)!r} + f"/v1-{{name}}.inrz"
    assert main(["decode", path, "-o", f"{{name}}.{{suffix}}"]) == main(["info", path]) == 0
    field = inr.load(path)
    field.hessian(field.bounds)
    field.save("out.safetensors")
assert not {{"torch", "pytorch_lightning", "wandb"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
