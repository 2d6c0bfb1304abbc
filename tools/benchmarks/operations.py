"""Every operation on inputs from tiny to large: in Python, and by the command line."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator

import numpy as np

import inr
from benchmarks.inputs import Input, grid_input, inputs
from benchmarks.results import Table, cell
from benchmarks.setting import Setting
from benchmarks.shapes import BRIEF
from benchmarks.timing import cold_command, command, options, python, seconds

_PATIENCE = 1.0
"""Seconds after which an operation is not run again."""
# The small fit imports and loads all that the large one needs.
_WARM_FIT = """
import sys, numpy as np, inr
inr.fit(np.array(np.load(sys.argv[1], mmap_mode="r")[:40, :40, :40]), psnr=40).to_array()
print(inr.fit(sys.argv[1], psnr=40, output=sys.argv[2]).report["seconds"])
"""


def in_python(setting: Setting) -> Iterator[Table]:
    rows, fits = [], {}
    for each in inputs(setting):
        if each.size == "tiny":  # Loads or compiles the kernels of this kind.
            _python_times(each._replace(keys=each.keys | (BRIEF if each.kind == "shape" else {})), setting)
        fits[each.size], *others = _python_times(each, setting)
        growth = fits["large"] / fits["usual"] if each.size == "large" else None
        rows.append([each.name, fits[each.size], growth, *(time and 1000 * time for time in others)])
        print(*map(cell, rows[-1]), file=sys.stderr)
    columns = ["input", "fit, s", "over the row above", "save, ms", "as safetensors", "load", "first query"]
    yield Table("operations", [*columns, "query", "gradient", "decode", "mesh"], rows)


def _python_times(each: Input, setting: Setting) -> list[float | None]:
    def best(work: Callable[[], object]) -> float:
        return seconds(work, at_most=_PATIENCE)

    path, copy = each.path.with_suffix(".inrz"), setting.scratch / "copy.inrz"
    fit = best(lambda: inr.fit(each.path, output=path, progress=False, **each.keys))
    field = inr.load(path)
    points = np.random.default_rng(0).uniform(*field.bounds, (setting.pick(1_000_000, 1000), field.dims))
    field(points)
    return [
        fit,
        best(lambda: field.save(copy)),
        best(lambda: field.save(copy.with_suffix(".safetensors"))),
        best(lambda: inr.load(path)),
        best(lambda: inr.load(path)(points[:1])),
        best(lambda: field(points)),
        best(lambda: field.gradient(points)),
        best(lambda: inr.load(path).to_array()),
        best(lambda: inr.load(path).to_mesh()) if each.kind == "shape" else None,
    ]


def by_command(setting: Setting) -> Iterator[Table]:
    sampled = ("photo", "tiny"), ("shape", "usual")  # Between them, these fill every kind of cell.
    rows = [_command_row(each) for each in inputs(setting) if not setting.quick or (each.kind, each.size) in sampled]
    columns = ["input", "`fit`, s", "`info`", "`decode` to `.npy`", "to `.ply`", "peak of `fit`, MB", "of `decode`"]
    yield Table("commands", columns, rows)


def _command_row(each: Input) -> list[object]:
    """The usual size is also run cold."""
    path, decoded = each.path.with_suffix(".inrz"), each.path.with_name("decoded.npy")
    lines = [
        ["fit", each.path, "-o", path, *options(each.keys)],
        ["info", path],
        ["decode", path, "-o", decoded, "--force"],
    ]
    if each.kind == "shape":
        lines.append(["decode", path, "-o", decoded.with_suffix(".ply"), "--force"])
    fit, _, decode, *_ = runs = [command(*words) for words in lines]
    cells = [
        cell(run.seconds) + (f" ({cell(cold_command(*words).seconds)})" if each.size == "usual" else "")
        for run, words in zip(runs, lines)
    ]
    print(each.name, *cells, file=sys.stderr)
    return [each.name, *[*cells, None][:4], round(fit.megabytes), round(decode.megabytes)]


def largest(setting: Setting) -> Iterator[Table]:
    each = grid_input(setting, "volume", "largest", (1024,) * 3)
    fit = python("-c", _WARM_FIT, each.path, path := each.path.with_suffix(".inrz"))
    decode = command("decode", path, "-o", each.path, "--force")
    each.path.unlink()
    row = [each.name, float(fit.output), round(fit.megabytes), decode.seconds, round(decode.megabytes)]
    yield Table("largest", ["input", "fit, s", "peak, MB", "decode, s", "peak, MB"], [row])
