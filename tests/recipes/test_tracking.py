"""The real W&B client, offline. Runs are read back with its own inspector."""

import csv
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import trimesh
import wandb
import yaml
from PIL import Image
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

import inr
from inr.models.record import record_of
from inr.recipes.library import recipe_keys
from inr.recipes.tracking import log_figures

pytestmark = pytest.mark.usefixtures("folder")

GRADIENT = "--recipe image-global --train.steps 100 --train.batch 256 --model.rank 4 --model.hidden 8"
OFFLINE = "--wandb --tracking.offline"


class Run:
    def __init__(self, folder):
        (log,) = folder.glob("*.wandb")
        core = [
            wandb.util.get_core_path(),
            "leet",
            "inspect",
            "--no-observability",
            "--json",
            "--run-file",
            log,
            "wandb",
        ]
        self.folder, self.text = folder, subprocess.run(core, capture_output=True, text=True, check=True).stdout
        self.records = [json.loads(line) for line in self.text.splitlines()]
        self.history = [record["item"] for record in self.each("history")]
        self.last = {name: value for row in self.history for name, value in row.items()}
        self.header = self.each("run")[0]
        self.config = self.header["config"]["update"]

    def each(self, kind):
        return [record[kind] for record in self.records if record["type"] == kind]

    def curve(self, name):
        return {row["trainer/global_step"]: row[name] for row in self.history if name in row}

    def file(self, name):
        return self.folder / "files" / self.last[f"{name}.path"]

    def picture(self, name):
        return np.asarray(Image.open(self.file(name)))

    def artifact(self):
        ((entry,),) = (artifact["manifest"]["contents"] for artifact in self.each("artifact"))
        return Path(entry["local_path"]).read_bytes()


def runs():
    return [Run(folder) for folder in sorted(Path("wandb").glob("offline-run-*"), key=os.path.getmtime)]


def test_a_photograph(picture, command):
    name, before = picture("Jane-Doe.png", size=(512, 768)), dict(os.environ)
    status, report, errors = command(f"fit {OFFLINE} {name} --psnr 33 --tracking.group trial --json")
    (run,) = runs()
    assert (status, run.header["run_group"], run.header["project"]) == (0, "trial", "inr"), errors
    assert set(run.config) >= set(recipe_keys()) - {"tracking.csv", "tracking.dir"}
    assert (run.config["psnr"], run.config["method"], run.config["signal.shape"]) == (33, "patches", [512, 768])
    assert min(len(run.curve("psnr")), len(run.curve("bytes"))) > 2
    assert (run.last["file/psnr"], run.last["file/bytes"]) == (report["psnr"], os.path.getsize(report["output"]))
    assert run.artifact() == Path(report["output"]).read_bytes()

    field = inr.load(report["output"])
    assert np.array_equal(run.picture("reconstruction"), field.to_array())
    errors = np.abs(field.to_array().astype(int) - np.asarray(Image.open(name))).max(axis=-1)
    assert np.corrcoef(errors.ravel(), run.picture("error").sum(axis=-1).ravel())[0, 1] > 0.95
    assert run.last["rank/level0.caption"].endswith(f"0 to {record_of(field).model.ranks()[0].max()})")
    assert run.picture("rank/level0").std() > 0

    page = run.file("viewer").read_text()
    assert f"{report['psnr']:.2f} dB" in page
    assert all("Jane-Doe" not in text and os.getcwd() not in text for text in (run.text, page))
    assert f'"{socket.gethostname()}"' not in run.text
    assert {record["type"] for record in run.records}.isdisjoint({"environment", "stats", "output_raw"})
    assert os.listdir(run.folder / "files") == ["media"]
    assert dict(os.environ) == before


def test_a_volume():
    z, y, x = np.indices((20, 30, 40))
    volume = (np.sin(x / 5) * np.cos(y / 4) + z / 10).astype(np.float32)
    field = inr.fit(volume, axes="zyx", psnr=50, output="v.inrz", wandb=True, tracking={"offline": True})
    (run,) = runs()
    assert run.last["file/psnr"] == field.report["psnr"]
    assert run.artifact() == Path("v.inrz").read_bytes()
    for name, plane in {"xy": volume[10], "xz": volume[:, 15], "yz": volume[:, :, 20]}.items():
        shown = Image.fromarray(run.picture(f"reconstruction/{name}")[..., 0]).resize(plane.shape[::-1], Image.NEAREST)
        assert np.corrcoef(np.ravel(shown), plane.ravel())[0, 1] > 0.99
        assert run.picture(f"error/{name}").std() > 0


def test_nothing_that_is_sent_depends_on_what_the_mask_leaves_out():
    y, x = np.indices((48, 64))
    waves, mask = np.sin(x / 5) * np.cos(y / 4), (abs(y - 20) < 8) & (abs(x - 30) < 20)
    for seed, size in enumerate((1, 1000)):
        secret = np.where(mask, np.random.default_rng(seed).normal(0, size, mask.shape), waves)
        inr.fit(secret.astype(np.float32), mask=mask, psnr=40, wandb=True, tracking={"offline": True})
    first, second = runs()
    media = [{key: value for key, value in run.last.items() if key.endswith(("sha256", "caption"))} for run in runs()]
    assert {"error.sha256", "error.caption", "reconstruction.sha256", "viewer.sha256"} <= set(media[0])
    assert media[0] == media[1]
    assert first.artifact() == second.artifact()


def test_a_lossless_file_in_the_callers_own_run(monkeypatch):
    labels = np.random.default_rng(0).integers(0, 3, (8, 8), np.uint8).repeat(8, 0).repeat(8, 1)
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    try:
        with wandb.init(mode="offline") as own:
            inr.fit(labels, max_error=0, output="l.inrz", wandb=True, tracking={"csv": "l.csv"})
            own.log({"mine": 1})
    finally:
        wandb.teardown()
    (run,) = runs()
    assert (run.last["file/max_error"], run.last["mine"], run.artifact()) == (0, 1, Path("l.inrz").read_bytes())
    steps = [int(row["step"]) for row in csv.DictReader(Path("l.csv").read_text().splitlines())]
    assert steps == list(range(1, len(steps) + 1))


def test_a_shape():
    keys = {"params": 3000, "train": {"steps": 150, "batch": 2048}, "shape": {"labels": 30_000}}
    field = inr.fit(trimesh.creation.icosphere(3, 5), output="s.inrz", wandb=True, tracking={"offline": True}, **keys)
    (run,) = runs()
    assert run.last["file/iou_near"] == field.report["iou_near"]
    assert run.artifact() == Path("s.inrz").read_bytes()
    radii = np.linalg.norm(trimesh.load_mesh(run.file("shape")).vertices, axis=1)
    assert np.median(radii) == pytest.approx(0.45, abs=0.01)
    assert all(run.picture(name).std() > 10 for name in ("reconstruction", "error", "distances"))


def test_a_fit_with_no_signal(command):
    status, report, _ = command(f"fit --recipe poisson --json {OFFLINE}")
    (run,) = runs()
    assert (status, report["output"], run.config["signal.kind"]) == (0, "poisson.inrz", "pde")
    assert run.artifact() == Path("poisson.inrz").read_bytes()
    assert run.picture("values").std() > 10


def test_a_resumed_fit_continues_its_run_and_the_csv_has_the_same_curves(picture, command, at_step):
    command(f"fit {picture()} -o untracked.inrz {GRADIENT}")
    at_step(45, lambda: signal.raise_signal(signal.SIGINT))
    command(f"fit a.png {GRADIENT} {OFFLINE} --tracking.csv a.csv")
    command(f"fit a.png {GRADIENT} {OFFLINE} --tracking.csv a.csv --resume")
    first, second = runs()
    assert first.header["run_id"] == second.header["run_id"]
    assert Path("a.png.inrz").read_bytes() == Path("untracked.inrz").read_bytes()
    rows = list(csv.DictReader(Path("a.csv").read_text().splitlines()))
    for name in ("psnr", "factor_rms/level0_axis1", "clipping_rate/level0_axis0"):
        assert [*first.curve(name), *second.curve(name)] == list(range(10, 101, 10))
        assert first.curve(name) | second.curve(name) == {int(row["step"]): float(row[name]) for row in rows}
    assert first.curve("bytes")[10] == pytest.approx(os.path.getsize("a.png.inrz"), rel=0.3)


def test_the_death_of_the_client_does_not_cost_the_fit(picture, command, at_step):
    def kill():
        (core,) = (child for child in psutil.Process().children() if child.name() == "wandb-core")
        core.kill()

    at_step(20, kill)
    status, report, errors = command(f"fit {picture()} {GRADIENT} {OFFLINE} --json")
    assert (status, report["bytes"]) == (0, os.path.getsize("a.png.inrz"))
    assert "does not affect the fit" in errors


def test_a_missing_login_is_told_at_once(picture, command, monkeypatch):
    monkeypatch.setattr("inr.recipes.training.prepare", lambda *_: pytest.fail("the fit began"))
    status, _, errors = command(f"fit {picture()} --wandb")
    assert (status, errors.count("\n")) == (1, 1)
    with pytest.raises(inr.InrError, match=r"wandb login.*--tracking.offline"):
        inr.fit("a.png", wandb=True)
    assert os.listdir() == ["a.png"]


def test_inputs_do_not_share_the_run_that_the_environment_names(picture, command, monkeypatch):
    monkeypatch.setenv("WANDB_RUN_ID", "given")
    command(f"fit {picture('a.png')} {picture('b.png')} {OFFLINE} --tracking.media false")
    first, second = (run.header["run_id"] for run in runs())
    assert first == "given" != second


def test_many_inputs_with_names_and_without_media(picture, command):
    picture("a.png"), picture("b.png")
    command(f"fit a.png b.png {GRADIENT} {OFFLINE} --tracking.media false --tracking.name try-{{output}}")
    log_figures({"best": 2.5}, {"peer": "none"}, name="table", offline=True)
    found = {run.header["display_name"]: run for run in runs()}
    assert set(found) == {"try-a.png.inrz", "try-b.png.inrz", "table"}
    assert (found["table"].last["best"], found["table"].config["peer"]) == (2.5, "none")
    assert not any(run.each("artifact") or run.each("files") for run in found.values())


def test_the_sweep_file_drives_the_command_line(picture, command, monkeypatch):
    sweep = yaml.safe_load((Path(__file__).parents[2] / "tools" / "sweep.yaml").read_text())
    chosen = {name: {"value": each["values"][0]} for name, each in sweep["parameters"].items()}
    Path("chosen.yaml").write_text(yaml.safe_dump(chosen))
    for name, value in {"MODE": "offline", "SWEEP_ID": "s", "RUN_ID": "r", "SWEEP_PARAM_PATH": "chosen.yaml"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    picture("photo.png")
    assert [sweep["command"][0], sweep["command"][-1]] == ["${program}", "${args}"]
    words = [*sweep["command"][1:-1], *create_sweep_command_args({"args": chosen})["args"]]
    assert command("", *words, "--train.steps=10")[0] == 0
    (run,), (level,) = runs(), record_of(inr.load("sweep.inrz")).model.as_spline().levels
    assert (run.header["run_id"], run.config["model.rank"], level.lattice.spans) == ("r", 16, (64, 64))
    assert run.last[sweep["metric"]["name"]] > 0


def test_without_wandb_it_is_not_imported_and_no_socket_is_opened(picture):
    script = f"""
import sys
events = []
sys.addaudithook(lambda name, details: name.startswith("socket.") and events.append((name, details)))
from inr.cli import main
assert main("fit {picture()} --tracking.csv a.csv".split()) == 0
assert main("fit a.png {GRADIENT}".split()) == 0
assert main("eval a.png.inrz a.png --report report.png".split()) == 0
assert not events, events
assert "wandb" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert sorted(os.listdir()) == ["a.csv", "a.png", "a.png.inrz", "report.png"]
