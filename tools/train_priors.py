"""Trains the entropy coder's starting models for patch levels, and writes inr/export/priors.npz.

The priors are part of the file format: changing them needs a new format version. They are learned from the photographs
that scikit-image bundles and from generated volumes, and from none of the benchmarks' data.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import skimage.data
from scipy.ndimage import gaussian_filter

from inr.export.coder import write_stream
from inr.export.patches import PATCH_CONTEXTS, PRIORS, code_tile, coder_arguments, prior_name
from inr.formats.reading import grid_from_array
from inr.measures.survey import Survey
from inr.solver.grid import GridSolver

SIDE = 128
PASSES = 3
MOST_INFORMATION = 18
"""As a power of two. Any surer a prior would be slow to adapt to a file."""


def photographs() -> Iterator[np.ndarray]:
    for name in ("astronaut", "coffee", "chelsea", "camera", "immunohistochemistry", "rocket", "grass", "coins"):
        yield getattr(skimage.data, name)()
    yield skimage.data.stereo_motorcycle()[0]


def volumes(rng: np.random.Generator) -> Iterator[np.ndarray]:
    def noise(slope: float, cutoff: float) -> np.ndarray:
        axes = np.meshgrid(
            np.fft.fftfreq(SIDE), np.fft.fftfreq(SIDE), np.fft.rfftfreq(SIDE), indexing="ij", sparse=True
        )
        k = np.sqrt(sum(axis**2 for axis in axes))
        spectrum = np.fft.rfftn(rng.normal(size=(SIDE,) * 3)) * (k + 2 / SIDE) ** -slope * np.exp(-((k / cutoff) ** 2))
        field = np.fft.irfftn(spectrum, (SIDE,) * 3, (0, 1, 2))
        return field / field.std()

    yield noise(1.8, 0.3) * np.exp(noise(2.5, 0.05))  # Turbulence.
    yield gaussian_filter((noise(2.5, 0.15) > 0.9) * (1 + 0.1 * noise(1, 0.4)), 0.9)  # An organ in empty space.
    yield np.maximum(noise(2.2, 0.2) - 0.8, 0)  # A plume.
    part, indices = np.zeros((SIDE,) * 3), np.indices((SIDE,) * 3)
    for n in range(40):  # Blocks and cylinders.
        centre, size = rng.integers(10, SIDE - 10, (2, 3, 1, 1, 1))
        a, b, c = np.roll(np.abs(indices - centre) / (size / 5 + 2), n, axis=0)
        part[np.maximum(np.maximum(a, b) if n % 2 else np.hypot(a, b), c) < 1] = rng.choice([0, 0.5, 1])
    yield gaussian_filter(part * (1 + 0.08 * noise(0, 1)), 1)


def solved(array: np.ndarray, step: float, coarse: int) -> GridSolver:
    survey = Survey(grid_from_array(array))
    solver = GridSolver(survey, survey.frame(), coarse, 16)
    for markup in np.append(np.geomspace(2.5, 1, 5), [1, 1]):
        solver.sweep(np.full(survey.grid.info.channels, markup * step))
    return solver


def main() -> None:
    rng = np.random.default_rng(0)
    fits = [solved(photo, step / 255, 16) for photo in photographs() for step in (12, 28, 64)]
    for volume in volumes(rng):
        fits += [solved(volume, step, coarse) for step, coarse in ((0.15, 0), (0.06, 0), (0.02, 0), (0.1, 8))]
        fits.append(solved(volume[:48, :48, :48], 0.002, 0))
    models: dict[str, np.ndarray] = {}
    for n in np.concatenate([rng.permutation(len(fits)) for _ in range(PASSES)]):
        for level in fits[n].levels:
            model = models.setdefault(prior_name(level.layout), PATCH_CONTEXTS.untrained())
            for tile in level.resident:
                write_stream(code_tile, model.view, 4 * tile.blocks.size, *coder_arguments(level.layout, tile))
    arrays = {}
    for name, model in models.items():
        arrays[f"{name}_weights"] = np.rint(model[..., 0] / 1024).astype(np.int16)
        arrays[f"{name}_information"] = np.minimum(np.log2(model[..., 1]), MOST_INFORMATION).astype(np.uint8)
    np.savez_compressed(PRIORS, **arrays)


if __name__ == "__main__":
    main()
