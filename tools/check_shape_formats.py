"""Fits and decodes every mesh and point cloud under DIR/formats, and compares the result with trimesh's own reading.

The fits are brief: this checks that a shape is read whole and in its own frame, not how well it can be fitted.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

import numpy as np
import trimesh

import inr
from inr.runtime.files import suffix
from inr.signals.shape import SHAPE_SUFFIXES

TOLERANCE = 0.05
"""Of the longest side."""
MOST_STRAYS = 0.1


def fault(path: Path) -> str | None:
    try:
        field = inr.fit(path, params=12_000, train={"steps": 20, "batch": 4096}, shape={"labels": 20_000})
    except inr.InrError as error:
        return f"refused: {error}"
    if suffix(path) == ".xyz":
        parts = [trimesh.PointCloud(np.loadtxt(path)[:, :3])]
    else:
        parts = trimesh.load_scene(path, skip_materials=True).dump()
    points = np.concatenate([part.vertices for part in parts])
    if strays := field.report.get("strays", 0):  # A fit leaves out a cloud's stray points, and counts them.
        if strays > MOST_STRAYS * len(points):
            return f"{strays} of its {len(points)} points were left out"
        points = points[np.argsort(np.abs(field(points)[:, 0]))[:-strays]]
    side, bounds = np.ptp(points, axis=0).max(), [points.min(axis=0), points.max(axis=0)]
    mesh = field.to_mesh(128)
    if isinstance(parts[0], trimesh.PointCloud):
        # Every other point is on the surface, but the lid over an opening may reach beyond them all.
        off = max(np.abs(field(points)).max(), ((mesh.bounds - bounds) * [[1], [-1]]).max()) / side
    else:
        # A vertex may be buried in an overlap, but none may be outside.
        off = max(field(points).max(), np.abs(mesh.bounds - bounds).max()) / side
    return None if off <= TOLERANCE else f"off by {off:.3f} of its longest side"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds formats/")
    paths = sorted(path for path in (parser.parse_args().data / "formats").rglob("*") if suffix(path) in SHAPE_SUFFIXES)
    failures = 0
    for path in paths:
        if cause := fault(path):
            failures += 1
            print(f"{path.name}: {cause}", flush=True)
    print(f"{len(paths) - failures} of {len(paths)} shapes agree with trimesh's reading")
    return 1 if failures or not paths else 0


if __name__ == "__main__":
    sys.exit(main())
