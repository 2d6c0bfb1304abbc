"""The demo's inputs: a photograph that scikit-image bundles, and a generated volume and shape."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from inr.formats.meshes.writing import write_mesh
from inr.formats.writing import write_grid
from inr.signals.grid import Grid


def write_sample(path: Path) -> None:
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
    vertices = curve[:, None] + 0.42 * (
        np.cos(turn)[:, None] * first[:, None] + np.sin(turn)[:, None] * second[:, None]
    )
    a = np.arange(along * around).reshape(along, around)
    b, c, d = np.roll(a, -1, axis=1), np.roll(a, -1, axis=(0, 1)), np.roll(a, -1, axis=0)
    return vertices.reshape(-1, 3), np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)
