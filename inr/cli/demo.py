"""`inr demo`, on a photograph that scikit-image bundles, and on a generated volume and shape."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from inr.cli import decode, parse
from inr.cli.fit import make_folder
from inr.cli.output import printable, summary
from inr.field.fitting import fit
from inr.formats.meshes.writing import write_mesh
from inr.formats.writing import write_grid
from inr.runtime.files import check_output
from inr.signals.grid import Grid

_SAMPLES: dict[str, tuple[list[str], dict[str, Any]]] = {
    "astronaut.png": (["astronaut.decoded.png"], {"psnr": 34}),
    "shells.nii.gz": (["shells.decoded.nii.gz"], {"psnr": 45}),
    "knot.ply": (["knot.decoded.ply", "knot.rendered.png"], {}),
}
"""For each input: what it is decoded to, and how it is fitted."""


def run(arguments: argparse.Namespace) -> None:
    folder, force = make_folder(arguments.folder), arguments.force
    for name, (outputs, _) in _SAMPLES.items():
        for each in (name, *outputs):
            check_output(folder / each, force=force)
    for name, (outputs, options) in _SAMPLES.items():
        fitted = folder / f"{name}.inrz"
        _write_sample(folder / name)
        print(summary(fitted, fit(folder / name, output=fitted, force=force, **options).report), flush=True)
        for output in outputs:
            decode.run(parse(["decode", f"--output={folder / output}", *["--force"] * force, "--", str(fitted)]))
    print(f"The inputs, the fitted files and what they decode to are in {printable(folder)}.")


def _write_sample(path: Path) -> None:
    """The suffix picks the sample."""
    if path.suffix == ".ply":
        write_mesh(*_trefoil(), path)
    elif path.suffix == ".png":
        from skimage.data import astronaut  # NASA's portrait of Eileen Collins, in the public domain.

        write_grid(Grid.of(astronaut(), "yxc", colour="rgb"), path)
    else:
        write_grid(Grid.of(_shells(), "xyz"), path)


def _shells(side: int = 128) -> np.ndarray:
    """A ball of rippled layers."""
    x, y, z = np.meshgrid(*[np.linspace(-1, 1, side)] * 3, indexing="ij", sparse=True)
    radius = np.sqrt(x**2 + y**2 + z**2) + 0.05 * np.sin(7 * x) * np.sin(6 * y) * np.cos(5 * z)
    return (1000 * (1.5 + np.cos(30 * radius)) * (1 - np.tanh(40 * (radius - 0.8))) / 2).round().astype(np.uint16)


def _trefoil(along: int = 400, around: int = 32) -> tuple[np.ndarray, np.ndarray]:
    """A tube round a trefoil knot."""
    t, turn = (np.linspace(0, 2 * np.pi, n, endpoint=False) for n in (along, around))
    curve = np.stack([np.sin(t) + 2 * np.sin(2 * t), np.cos(t) - 2 * np.cos(2 * t), -np.sin(3 * t)], axis=1)
    tangent = np.roll(curve, -1, axis=0) - np.roll(curve, 1, axis=0)
    side = np.cross(tangent, [0, 0, 1])
    first, second = (v / np.linalg.norm(v, axis=1, keepdims=True) for v in (side, np.cross(tangent, side)))
    circle = np.cos(turn)[:, None] * first[:, None] + np.sin(turn)[:, None] * second[:, None]
    vertices = curve[:, None] + 0.42 * circle
    a = np.arange(along * around).reshape(along, around)
    b, c, d = np.roll(a, -1, axis=1), np.roll(a, -1, axis=(0, 1)), np.roll(a, -1, axis=0)
    return vertices.reshape(-1, 3), np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)
