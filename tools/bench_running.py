"""What surrounds a fit: a folder against single warm fits, and a fit with W&B against one without.

python tools/bench_running.py folder --data DIR
python tools/bench_running.py tracking --data DIR [--signal shape]
"""

from __future__ import annotations

import argparse
import contextlib
import io
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import inr
from inr.cli import main as command

FITS = {
    "image": ["kodak/kodim01.png", "--recipe", "image-global", "--train.steps", "4000"],
    "shape": ["meshes/armadillo.obj", "--train.steps", "8000"],
}


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def whole_command(*words: object) -> float:
    line = [sys.executable, "-m", "inr", "fit", *map(str, words)]
    return seconds(lambda: subprocess.run(line, check=True, capture_output=True))


def folder(data: Path, repeats: int) -> dict[str, float]:
    photos = sorted((data / "kodak").glob("*.png"))
    inr.fit(photos[0], progress=False)
    times: dict[str, list[float]] = {"warm_fit": [], "warm_folder": [], "whole_command": [], "rerun": []}
    for _ in range(repeats):
        times["warm_fit"].append(seconds(lambda: [inr.fit(each, output="one.inrz", progress=False) for each in photos]))
        with contextlib.redirect_stdout(io.StringIO()):
            times["warm_folder"].append(seconds(lambda: command(["fit", str(data / "kodak"), "-o", "out", "--force"])))
        times["whole_command"].append(whole_command(data / "kodak", "-o", "out", "--force"))
        times["rerun"].append(whole_command(data / "kodak", "-o", "out"))
    return {f"{name}_per_photo": statistics.median(each) / len(photos) for name, each in times.items()}


def tracking(data: Path, signal: str, repeats: int) -> dict[str, float]:
    name, *options = FITS[signal]
    words, tracked = [data / name, *options, "-o", "out.inrz"], ["--wandb", "--tracking.offline"]
    whole_command(*words, *tracked, "--train.steps", 20)  # Compiles.
    pairs = [(whole_command(*words), whole_command(*words, *tracked)) for _ in range(repeats)]
    without, with_wandb = map(statistics.median, zip(*pairs))
    return {"without": without, "with_wandb": with_wandb, "added": with_wandb / without - 1}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["folder", "tracking"])
    parser.add_argument("--data", type=lambda text: Path(text).resolve(), required=True, metavar="DIR")
    parser.add_argument("--signal", choices=FITS, default="image")
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ.update(dict.fromkeys(("XDG_CACHE_HOME", "WANDB_DATA_DIR", "WANDB_CACHE_DIR"), scratch))
        if given.what == "folder":
            print(json.dumps(folder(given.data, given.repeats)))
        else:
            print(json.dumps(tracking(given.data, given.signal, given.repeats)))


if __name__ == "__main__":
    main()
