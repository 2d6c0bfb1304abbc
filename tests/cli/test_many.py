import os
import signal
from pathlib import Path

import nrrd
import numpy as np
import pytest
from PIL import Image

import inr
from inr.cli.fit import pair_outputs
from inr.formats.options import ReadOptions

pytestmark = pytest.mark.usefixtures("folder")

OPTIONS = "--recipe image-global --train.steps 5 --train.batch 256 --model.rank 4 --model.hidden 8"


def statuses(report):
    return {result["input"]: result["status"] for result in report["results"]}


def test_a_bad_file_fails_the_status_but_not_the_rest(picture, command):
    picture("in/1.png"), picture("in/deep/3.jpg", 1)
    for name in ("2.png", "notes.txt", "old.inrz", "old.inrz.ckpt", ".hidden.png"):
        Path("in", name).write_text("text")
    status, report, errors = command(f"fit in -o out --json --tracking.csv curves {OPTIONS}")
    assert status == 1
    assert statuses(report) == {"in/1.png": "fitted", "in/2.png": "failed", "in/deep/3.jpg": "fitted"}
    assert (report["fitted"], report["failed"]) == (2, 1)
    assert "in/2.png" in errors and report["passed_over"] == ["in/notes.txt"]
    assert sorted(map(str, Path("out").rglob("*"))) == ["out/1.png.inrz", "out/deep", "out/deep/3.jpg.inrz"]
    assert sorted(map(str, Path("curves").rglob("*.csv"))) == ["curves/1.png.inrz.csv", "curves/deep/3.jpg.inrz.csv"]
    command(f"fit in/deep/3.jpg -o single/ {OPTIONS}")
    assert Path("single/3.jpg.inrz").read_bytes() == Path("out/deep/3.jpg.inrz").read_bytes()


def test_what_a_folder_holds_beside_inputs_is_mentioned(picture, command):
    Path("in/deep").mkdir(parents=True)
    for name in ("a.fbx", "b.fbx", "deep/c.psd"):
        Path("in", name).write_text("text")
    Path("in/link").symlink_to("deep")
    named = "in/a.fbx and 1 more like it, in/link, in/deep/c.psd"
    assert named in command("fit in")[2]
    picture("in/1.png")
    status, out, _ = command("fit in")
    assert status == 0 and named in out


def test_a_rerun_skips_only_what_is_up_to_date(picture, command):
    def rerun(more=""):
        return list(statuses(command(f"fit . --json {OPTIONS} {more}")[1]).values())

    picture("a.png"), picture("b.bmp"), picture("c.png")
    assert rerun() == ["fitted"] * 3
    written = os.stat("a.png.inrz").st_mtime_ns
    os.utime("a.png")
    assert rerun() == ["skipped"] * 3
    assert os.stat("a.png.inrz").st_mtime_ns == written

    old = os.stat("b.bmp")
    os.utime(picture("b.bmp", seed=1), ns=(old.st_atime_ns, old.st_mtime_ns))  # The same size and time.
    Path("c.png.inrz").write_bytes(Path("a.png.inrz").read_bytes()[:-1])
    assert rerun() == ["skipped", "replaced", "replaced"]
    assert rerun("--seed 1") == rerun("--seed 1 --force") == ["replaced"] * 3

    Path("a.png").write_text("broken")
    assert "a.png.inrz is from an earlier run" in command(f"fit . {OPTIONS} --seed 1")[2]


def test_an_interrupted_folder_reports_and_goes_on(picture, command, at_step):
    picture("a.png"), picture("b.png", 1)
    at_step(4, lambda: at_step(2, lambda: signal.raise_signal(signal.SIGINT)))
    status, report, _ = command(f"fit a.png b.png --json {OPTIONS}")
    assert (status, statuses(report)) == (130, {"a.png": "fitted"})
    status, report, _ = command(f"fit a.png b.png --json --resume {OPTIONS}")
    assert (status, statuses(report)) == (0, {"a.png": "skipped", "b.png": "fitted"})
    assert sorted(os.listdir()) == ["a.png", "a.png.inrz", "b.png", "b.png.inrz"]


def test_no_two_inputs_share_an_output(picture, command):
    inputs = [Path(picture(name)) for name in ("one/a.png", "one/a.jpg", "two/a.png")]
    outputs, _ = pair_outputs([*inputs, Path("two/../two/a.png")], Path("out"), ReadOptions())
    assert list(map(str, outputs.values())) == ["out/one/a.png.inrz", "out/one/a.jpg.inrz", "out/two/a.png.inrz"]
    assert "cannot share" in command("fit one -o all.inrz")[2]
    assert "cannot share" in command("fit one --tracking.csv all.csv")[2]
    os.symlink("a.jpg.inrz", "one/a.png.inrz")
    assert statuses(command(f"fit one --json {OPTIONS}")[1]) == {"one/a.jpg": "fitted", "one/a.png": "failed"}


def test_a_folder_leaves_out_data_files_and_tracked_pictures(picture):
    nrrd.write("scan.nhdr", np.zeros((4, 4, 4), np.uint8), {"encoding": "raw"})
    picture("wandb/run/media/error.png")
    assert os.path.exists("scan.raw")
    assert pair_outputs([Path()], None, ReadOptions()) == ({Path("scan.nhdr"): Path("scan.nhdr.inrz")}, [])


def test_a_stack_is_one_input_and_a_switch_does_not_swallow_it(command):
    os.mkdir("slices")
    for n in range(3):
        Image.fromarray(np.full((8, 9), 50 * n, np.uint8)).save(f"slices/{n}.png")
    assert command(f"fit --input.stack slices/ {OPTIONS}")[0] == 0
    assert inr.load("slices.inrz").to_array().shape == (3, 8, 9)


def test_names_cannot_drive_the_terminal(picture, command):
    _, out, errors = command(f"fit {OPTIONS}", picture("\x1b[2J[red]a.png"), "\x1b[31mmissing.png")
    assert "\x1b" not in out + errors
    assert "\\x1b[2J[red]a.png" in out
    assert out.endswith("1 fitted, 1 failed\n")


def test_nothing_to_fit_is_refused(command):
    assert "no pictures" in command("fit .")[2]
    assert "empty" in command("fit", "")[2]
    with pytest.raises(SystemExit, match="2"):
        command("fit")
