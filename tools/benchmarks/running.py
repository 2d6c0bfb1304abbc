"""What surrounds a fit: a command's start, a folder of inputs, and tracking."""

from __future__ import annotations

import contextlib
import io
import statistics
from collections.abc import Iterator

import inr
from benchmarks.results import Table
from benchmarks.setting import Setting
from benchmarks.timing import command, python, seconds
from inr.cli import main


def start(setting: Setting) -> Iterator[Table]:
    """A first run has an empty folder for its compiled kernels."""
    scratch, fitted, rows = setting.scratch, setting.scratch / "start.inrz", []
    volume = setting.data / "volumes/bonsai.nii.gz"
    lines = {
        '`python -c "import pytorch_lightning"`': ["-c", "import pytorch_lightning"],
        "`inr --help`": ["-m", "inr", "--help"],
        "`inr fit kodim05.png`": ["-m", "inr", "fit", setting.data / "kodak/kodim05.png", "-o", fitted],
        "`inr fit` on a 256³ volume": ["-m", "inr", "fit", volume, "-o", scratch / "volume.inrz"],
        "`inr decode` to PNG": ["-m", "inr", "decode", fitted, "-o", scratch / "start.png", "--force"],
        "`inr demo`": ["-m", "inr", "demo", scratch / "demo", "--force"],
    }
    for number, (name, words) in enumerate(list(lines.items())[: setting.pick(None, 2)]):
        kernels, runs = scratch / f"start{number}", 2 if "demo" in name or setting.quick else 3
        first, *later = (python(*words, NUMBA_CACHE_DIR=kernels) for _ in range(runs))
        best = min(later)
        rows.append([name, first.seconds, best.seconds, best.seconds / (rows[0][2] if rows else best.seconds)])
        rows[-1].append(round(best.megabytes))
    yield Table("start", ["command", "first run, s", "later, s", "over Lightning's import", "peak, MB"], rows)


def folder(setting: Setting) -> Iterator[Table]:
    photos, output = sorted((setting.data / "kodak").glob("*.png")), setting.scratch / "one.inrz"
    words = ["fit", str(setting.data / "kodak"), "-o", str(setting.scratch / "folder")]
    works = {
        "alone": lambda: [inr.fit(photo, output=output, progress=False) for photo in photos],
        "in the folder": lambda: main([*words, "--force"]),
        "with its share of the command's start and end": lambda: command(*words, "--force"),
        "skipped in a rerun": lambda: command(*words),
    }
    inr.fit(photos[0], progress=False)
    with contextlib.redirect_stdout(io.StringIO()):
        times = [[seconds(work, 1) / len(photos) for work in works.values()] for _ in range(setting.pick(3, 1))]
    yield Table("folder", list(works), [[statistics.median(each) for each in zip(*times)]])


def tracking(setting: Setting) -> Iterator[Table]:
    scratch = setting.scratch
    homes = dict.fromkeys(("XDG_CACHE_HOME", "WANDB_DATA_DIR", "WANDB_CACHE_DIR"), scratch)
    words = ["fit", setting.data / "kodak/kodim01.png", "--recipe", "image-global", "-o", scratch / "tracked.inrz"]
    tracked = ["--wandb", "--tracking.offline", "--tracking.dir", scratch]

    def fit(steps: int, *more: object) -> float:
        return command(*words, "--train.steps", steps, *more, **homes).seconds

    steps = setting.pick(4000, 2)
    pairs = [(fit(steps), fit(steps, *tracked)) for _ in range(setting.pick(3, 1))]
    yield Table("tracking", ["without, s", "with W&B, s"], [[statistics.median(each) for each in zip(*pairs)]])
