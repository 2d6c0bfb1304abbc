"""Whole commands, cold and warm, and time and memory as the input grows. Each runs in a process of its own."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from benchmarking import loaded, table
from scipy.ndimage import zoom

# The peak is reset after a small fit, which imports and loads all that the large one needs.
_MEASURED = """
import json, sys, time, numpy as np, inr
def megabytes(name):
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(name)) / 1024
mapped = np.load(sys.argv[1], mmap_mode="r")
inr.fit(np.array(mapped[:40, :40, :40]), psnr=40).to_array()
open("/proc/self/clear_refs", "w").write("5")
before, started = megabytes("VmRSS"), time.perf_counter()
inr.fit(sys.argv[1], psnr=40, output=sys.argv[1] + ".inrz")
fit, peak = time.perf_counter() - started, megabytes("VmHWM")
print(json.dumps([fit, peak, peak - before]))
"""


def command(*words: object, cache: Path | None = None) -> tuple[float, float, str]:
    """Seconds, peak megabytes and output of Python with these arguments."""
    environment, started = os.environ | ({"NUMBA_CACHE_DIR": str(cache)} if cache else {}), time.perf_counter()
    # A child's peak starts from its parent's, so a small process stands between.
    watcher = (
        "import resource as r, subprocess, sys; subprocess.run(sys.argv[1:], check=True); print(r.getrusage(-1)[2])"
    )
    line = [sys.executable, "-S", "-c", watcher, sys.executable, *map(str, words)]
    *out, peak = subprocess.run(
        line, env=environment, stdout=subprocess.PIPE, text=True, check=True
    ).stdout.splitlines()
    return time.perf_counter() - started, int(peak) / 1024, "".join(out)


def commands(data: Path, scratch: Path) -> Iterator[list[object]]:
    photo, volume = scratch / "photo.inrz", scratch / "volume.inrz"
    lines = {
        "import pytorch_lightning": ["-c", "import pytorch_lightning"],
        "inr --help": ["-m", "inr", "--help"],
        "inr fit kodim05.png": ["-m", "inr", "fit", data / "kodak/kodim05.png", "-o", photo],
        "inr decode to PNG": ["-m", "inr", "decode", photo, "-o", scratch / "a.png"],
        "inr fit engine.nii.gz": ["-m", "inr", "fit", data / "volumes/engine.nii.gz", "-o", volume],
        "inr decode to NIfTI": ["-m", "inr", "decode", volume, "-o", scratch / "a.nii"],
        "inr demo": ["-m", "inr", "demo", scratch / "demo"],
    }
    for number, (name, words) in enumerate(lines.items()):
        first, *later = (
            command(*words, cache=scratch / f"cache{number}")[0] for _ in range(2 if "demo" in name else 3)
        )
        yield [f"`{name}`", first, min(later)]


def mirrored(source: np.ndarray, shape: tuple[int, ...], path: Path) -> None:
    """`source` repeated in mirror images, so that a larger input has the same detail in each sample."""
    folded = [
        np.minimum(np.arange(n) % (2 * m), 2 * m - 1 - np.arange(n) % (2 * m)) for n, m in zip(shape, source.shape)
    ]
    out = np.lib.format.open_memmap(path, "w+", source.dtype, (*shape, *source.shape[len(shape) :]))
    for row, index in enumerate(folded[0]):
        out[row] = source[index][np.ix_(*folded[1:])]
    out.flush()


def growth(data: Path, scratch: Path, largest: bool) -> Iterator[list[object]]:
    photo, volume = loaded(data / "photos/Path_2560x1600.jpg").samples, loaded(data / "volumes/bonsai.nii.gz").samples
    cube = zoom(volume[..., 0], 300 / 256, order=1)
    cases = [(photo, (1600, 2560)), (photo, (5060, 8096)), (cube, (300,) * 3), (cube, (640,) * 3)]
    for source, shape in cases + [(cube, (1024,) * 3)] * largest:
        mirrored(source, shape, path := scratch / "input.npy")
        fit, peak, above = json.loads(command("-c", _MEASURED, path)[2])
        decode, decode_peak, _ = command("-m", "inr", "decode", f"{path}.inrz", "-o", scratch / "output.npy")
        as_floats = 4 * np.prod(shape) * np.prod(source.shape[len(shape) :]) / 2**20
        yield [" x ".join(map(str, shape)), fit, round(peak), float(above / as_floats), decode, round(decode_peak)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds kodak/, photos/ and volumes/")
    parser.add_argument("--only", choices=["commands", "growth"])
    parser.add_argument("--no-largest", action="store_true", help="leave out the volume of 1024 a side")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.only != "growth":
            table(["command", "first run, s", "later, s"], commands(arguments.data, Path(scratch)))
        if arguments.only != "commands":
            columns = [
                "input",
                "fit, s",
                "peak, MB",
                "above the imports, in inputs as float32",
                "decode, s",
                "peak, MB",
            ]
            table(columns, growth(arguments.data, Path(scratch), not arguments.no_largest))


if __name__ == "__main__":
    main()
