"""Trains the entropy coder's starting models, for patch levels and for pyramids, if their files are missing.

The priors are part of the file format: changing them needs a new format version. They are learned from the photographs
that scikit-image bundles and from generated volumes and shapes, and from none of the benchmarks' data.
Those of patch levels that are not lapped were learned in the same way by release 0.1.0, and are not made here.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import skimage.data
import trimesh
from scipy.ndimage import gaussian_filter
from skimage.measure import marching_cubes

import inr
from inr.codec.binary import Reader
from inr.codec.patches.section import LAPPED_PRIORS, PATCH_CONTEXTS, code_chunk, coder_arguments, prior_name
from inr.codec.pyramid import section as pyramid
from inr.codec.tags import Tag
from inr.formats.reading import grid_from_array
from inr.methods.patches import SolverOptions
from inr.methods.patches.grid import GridSolver, Levels
from inr.models.normalising import frame_for
from inr.models.record import record_of
from inr.signals.statistics import GridStatistics

SIDE = 128
PASSES = 3
MOST_INFORMATION = {LAPPED_PRIORS: 17, pyramid.PRIORS: 16}
"""As powers of two. Any surer a prior would be slow to adapt to a file."""


def photographs() -> Iterator[np.ndarray]:
    for name in ("astronaut", "coffee", "chelsea", "camera", "immunohistochemistry", "rocket", "grass", "coins"):
        yield getattr(skimage.data, name)()
    yield skimage.data.stereo_motorcycle()[0]


def noise_of(rng: np.random.Generator, slope: float, cutoff: float) -> np.ndarray:
    axes = np.meshgrid(np.fft.fftfreq(SIDE), np.fft.fftfreq(SIDE), np.fft.rfftfreq(SIDE), indexing="ij", sparse=True)
    k = np.sqrt(sum(axis**2 for axis in axes))
    spectrum = np.fft.rfftn(rng.normal(size=(SIDE,) * 3)) * (k + 2 / SIDE) ** -slope * np.exp(-((k / cutoff) ** 2))
    field = np.fft.irfftn(spectrum, (SIDE,) * 3, (0, 1, 2))
    return field / field.std()


def volumes(rng: np.random.Generator) -> Iterator[np.ndarray]:
    noise = functools.partial(noise_of, rng)
    yield noise(1.8, 0.3) * np.exp(noise(2.5, 0.05))  # Turbulence.
    yield gaussian_filter((noise(2.5, 0.15) > 0.9) * (1 + 0.1 * noise(1, 0.4)), 0.9)  # An organ in empty space.
    yield np.maximum(noise(2.2, 0.2) - 0.8, 0)  # A plume.
    part, indices = np.zeros((SIDE,) * 3), np.indices((SIDE,) * 3)
    for n in range(40):  # Blocks and cylinders.
        centre, size = rng.integers(10, SIDE - 10, (2, 3, 1, 1, 1))
        a, b, c = np.roll(np.abs(indices - centre) / (size / 5 + 2), n, axis=0)
        part[np.maximum(np.maximum(a, b) if n % 2 else np.hypot(a, b), c) < 1] = rng.choice([0, 0.5, 1])
    yield gaussian_filter(part * (1 + 0.08 * noise(0, 1)), 1)


def shapes(rng: np.random.Generator) -> Iterator[trimesh.Trimesh]:
    """Limbs that are carved, folded or smooth, and machined parts."""
    points = np.moveaxis(np.indices((SIDE,) * 3), 0, -1) / SIDE
    for carving, folds in ((0.004, 1), (0.005, 5), (0.002, 3), (0.001, 1)):
        joints, solid = rng.uniform(0.2, 0.8, (7, 3)), np.ones((SIDE,) * 3)
        for start, end in itertools.pairwise(joints):
            along = np.clip((points - start) @ (end - start) / np.square(end - start).sum(), 0, 1)
            radii = np.interp(along, [0, 1], rng.uniform(0.02, 0.1, 2))
            solid = np.minimum(
                solid, np.linalg.norm(points - start - along[..., None] * (end - start), axis=-1) - radii
            )
        relief = gaussian_filter(noise_of(rng, 1.2, 0.15), (folds, 0, 0))
        solid -= carving * np.abs(relief / relief.std()) * np.exp(0.6 * noise_of(rng, 2.5, 0.04))
        yield trimesh.Trimesh(*marching_cubes(np.pad(solid, 1, constant_values=1), 0)[:2])
    makers = trimesh.creation.box, lambda sides: trimesh.creation.cylinder(sides[0] / 2, 2 * sides[1])
    parts = [makers[n % 2](rng.uniform(0.1, 0.6, 3)).apply_translation(rng.uniform(-0.2, 0.2, 3)) for n in range(6)]
    yield trimesh.util.concatenate(parts)


def solved(array: np.ndarray, step: float, coarse: int) -> GridSolver:
    statistics = GridStatistics(grid_from_array(array))
    solver = GridSolver(
        statistics, frame_for(statistics), Levels(coarse, 3 if statistics.grid.samples.ndim > 3 else 4), SolverOptions()
    )
    for coarser in np.append(np.geomspace(2.5, 1, 5), [1, 1]):
        solver.sweep(np.full(statistics.grid.info.channels, coarser * step))
    return solver


def patch_models(rng: np.random.Generator) -> dict[str, np.ndarray]:
    fits = [solved(photo, step / 255, 16) for photo in photographs() for step in (12, 28, 64)]
    for volume in volumes(rng):
        fits += [solved(volume, step, coarse) for step, coarse in ((0.15, 0), (0.06, 0), (0.02, 0), (0.1, 8))]
        fits.append(solved(volume[:48, :48, :48], 0.002, 0))
    models: dict[str, np.ndarray] = {}
    for n in np.concatenate([rng.permutation(len(fits)) for _ in range(PASSES)]):
        level = fits[n].levels[-1]
        model = models.setdefault(prior_name(level.layout), PATCH_CONTEXTS.untrained())
        for chunk in level.resident:
            PATCH_CONTEXTS.write(
                code_chunk, 4 * chunk.blocks.size, *coder_arguments(level.layout, chunk), start=model.view
            )
    return models


def pyramid_models(rng: np.random.Generator) -> dict[str, np.ndarray]:
    fits, model = [], pyramid.PYRAMID_CONTEXTS.untrained()
    for shape, size in itertools.product(shapes(rng), (5000, 12_000)):
        field = inr.fit(shape, "sdf-compact", bytes=size, train={"steps": 1200}, shape={"labels": 150_000})
        tag, payload = record_of(field).encoded.section if record_of(field).encoded else (0, b"")
        fits.append(pyramid.decode_functions(payload if tag == Tag.PYRAMID else Reader(payload[1:]).blob()))
    for n in np.concatenate([rng.permutation(len(fits)) for _ in range(PASSES)]):
        pyramid.encode_pyramid(*fits[n], model)
    return {"pyramid": model}


def write(path: Path, models: dict[str, np.ndarray]) -> None:
    arrays: dict[str, Any] = {}
    for name, model in models.items():
        arrays[f"{name}_weights"] = np.rint(model[..., 0] / 1024).astype(np.int16)
        arrays[f"{name}_information"] = np.minimum(np.log2(model[..., 1]), MOST_INFORMATION[path]).astype(np.uint8)
    np.savez_compressed(path, **arrays)


def main() -> None:
    if not LAPPED_PRIORS.exists():
        write(LAPPED_PRIORS, patch_models(np.random.default_rng(0)))
    if not pyramid.PRIORS.exists():
        write(pyramid.PRIORS, {"pyramid": pyramid.PYRAMID_CONTEXTS.untrained()})  # The fits need some to start from.
        write(pyramid.PRIORS, pyramid_models(np.random.default_rng(0)))


if __name__ == "__main__":
    main()
