"""The command line from end to end, on each kind of signal."""

import json
import subprocess
import sys

import nibabel
import numpy as np
import pytest
import trimesh
from grids import photo, psnr, scan
from PIL import Image

from inr.cli import main
from inr.recipes.library import built_in


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        assert main(line.split()) == status
        out, errors = capsys.readouterr()
        return errors if status else json.loads(out) if "--json" in line else out

    return run


def round_trip(run, source, options, decoded):
    fitted = run(f"fit {source} --json {options}")
    measured, facts = run(f"eval {source}.inrz {source} --json"), run(f"info {source}.inrz --json")
    assert fitted["bytes"] == measured["bytes"] == facts["bytes"]
    assert fitted["parameters"] == measured["parameters"] == facts["parameters"]
    run(f"decode {source}.inrz -o {decoded}")
    return fitted, measured


@pytest.mark.parametrize("options", ["", "--recipe image-global --train.steps 150"])
def test_a_picture(run, options):
    Image.fromarray(photo()).save("a.png")
    fitted, measured = round_trip(run, "a.png", options, "b.png")
    assert 28 < fitted["psnr"] == measured["psnr"] == pytest.approx(psnr(photo(), np.array(Image.open("b.png")), 255))


@pytest.mark.parametrize("options", ["", "--recipe volume-global --train.steps 100 --model.residual false"])
def test_a_volume(run, options):
    affine = np.diag([0.5, 2, 3, 1])
    nibabel.Nifti1Image(scan(), affine).to_filename("a.nii.gz")
    fitted, measured = round_trip(run, "a.nii.gz", options, "b.nii.gz")
    decoded = nibabel.load("b.nii.gz")
    assert 25 < fitted["psnr"] == measured["psnr"] == pytest.approx(psnr(scan(), decoded.get_fdata()))
    np.testing.assert_allclose(decoded.affine, affine)


def test_a_shape(run):
    torus = trimesh.creation.torus(30, 10).apply_translation([500, 0, -20])
    torus.export("a.obj")
    fitted, measured = round_trip(run, "a.obj", "--params 5000 --train.steps 200", "b.ply --resolution 96")
    mesh = trimesh.load("b.ply")
    assert fitted["iou_near"] == measured["iou_near"] > 0.9
    assert mesh.is_watertight and mesh.euler_number == 0 and mesh.volume == pytest.approx(torus.volume, rel=0.02)


@pytest.mark.parametrize("name", built_in())
def test_a_printed_recipe_is_one_that_can_be_read_back(run, name, tmp_path):
    from inr.recipes.library import resolve

    (tmp_path / "mine.yaml").write_text(run(f"recipes {name}"))
    assert resolve("mine.yaml", {}) == resolve(name, {})
    assert name in run("recipes")


def test_a_mistyped_key_is_named(run, tmp_path, capsys):
    (tmp_path / "mine.yaml").write_text("train:\n  stepz: 5\n")
    assert "train.stepz" in run("fit a.png --recipe mine.yaml", status=1)
    with pytest.raises(SystemExit, match="2"):
        main(["fit", "a.png", "--model.rnak", "4"])
    assert "model.rnak" in capsys.readouterr().err


def test_help_imports_nothing_heavy():
    script = (
        "import sys\nfrom inr.cli import main\ntry: main(sys.argv[1:])\nfinally: print(*sys.modules, file=sys.stderr)"
    )
    for words in (["--help"], ["fit", "--help"]):
        done = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True, check=True)
        assert "usage" in done.stdout and not {"torch", "numba", "numpy"} & set(done.stderr.split())
