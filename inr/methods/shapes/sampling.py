"""The samples of a level that refines part of a shape. Lengths are in sides of the box."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from inr.datamodules import SdfDataModule
from inr.methods.shapes import DescentOptions
from inr.methods.shapes.checks import Checks
from inr.methods.shapes.descent import Samples, points_in
from inr.splines.lattice import Lattice

_GUARDS, _MOST_GUARDS, _ALL_GUARDS = 600, 3000, 100_000
"""Random points in each patch. A few patches get more, up to so many in all, and then grow fewer bumps between them."""
_BAND = 3.0
"""Those within so many knots of the surface get an exact distance."""
_CROWD = 30
"""Further points round each place that is wrong."""
_VOXEL = 4
"""In knots. The checks in a voxel tell its samples their limit, and the thickness of its wall."""
_TRAINED = 0.6
"""The allowed error of a sample, τ, over that limit."""
_THIN_RELATIVE = 0.08
"""The allowed relative error by a thin wall. With more, a field of zero would fit both its faces too well."""
_BLUR = 0.6
"""In knots: s of `smoothed`."""


def smoothed(distances: np.ndarray, across: np.ndarray, knot: float) -> np.ndarray:
    """Distances with the same zero set, but without the crease in the middle of a wall, which no spline can follow.

    At x from the middle of a wall of thickness t, this is sqrt(x² + s²) - sqrt(t² / 4 + s²). It blends into the
    distance within a few knots. A gap is a wall of the other sign. `across` is that of `Checks`.
    """
    sign, half, blur = -np.sign(across), np.abs(across) / 2, _BLUR * knot
    x = sign * distances + half
    rounded = sign * (np.hypot(np.maximum(x, 0), blur) - np.hypot(half, blur) + np.minimum(x, 0))
    return np.where(across == 0, distances, distances + (rounded - distances) * np.exp(-np.square(x / (3 * knot))))


class _Voxels:
    """What the checks near a point of the surface say of it."""

    def __init__(self, checks: Checks, size: float, limit: float) -> None:
        self._size = size
        self._keys, voxels = np.unique(np.append(self._key(checks.points), 1 << 62), return_inverse=True)
        voxels, count = voxels[:-1], len(self._keys)
        self._limits = np.full(count, limit, np.float32)
        np.minimum.at(self._limits, voxels, checks.limits)
        votes = np.bincount(voxels, np.sign(checks.across), count)
        is_thin = np.abs(votes) > 0.3 * np.bincount(voxels, minlength=count)
        thickness = np.bincount(voxels, np.abs(checks.across), count) / np.bincount(
            voxels, checks.across != 0, count
        ).clip(1)
        self._across = (np.sign(votes) * thickness * is_thin).astype(np.float32)

    def at(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The limits, and `across`."""
        keys = self._key(points)
        rows = np.searchsorted(self._keys, keys)
        rows[self._keys[rows] != keys] = -1
        return self._limits[rows], self._across[rows]

    def _key(self, points: np.ndarray) -> np.ndarray:
        return np.asarray((points / self._size).astype(np.int64) @ [1 << 40, 1 << 20, 1])


def refining_samples(
    data: SdfDataModule,
    field: Callable[[np.ndarray], np.ndarray],
    lattice: Lattice,
    patches: np.ndarray,
    checks: Checks,
    wrong: np.ndarray,
    limit: float,
    options: DescentOptions,
    rng: np.random.Generator,
) -> Samples:
    """On the surface in the `patches` and beside it, with more round what is `wrong`; and all through them.

    `limit` is that of a place where there are no `checks`.
    """
    knot = 1 / lattice.spans[0]
    voxels = _Voxels(checks, _VOXEL * knot, limit)
    crowd = wrong[rng.integers(len(wrong), size=min(_CROWD * len(wrong), 2 * _CROWD * len(patches)))]
    crowd = crowd + rng.normal(0, 1, crowd.shape) * rng.uniform(0, 1.5 * knot, (len(crowd), 1))
    through = points_in(lattice, patches, int(np.clip(_ALL_GUARDS / len(patches), _GUARDS, _MOST_GUARDS)), rng)
    current = field(through)
    is_near = np.abs(current) < _BAND * knot
    off = np.clip(np.concatenate([through[is_near], crowd]), 0, 1)
    on, normals, distances = data.locate(off)
    limits, across = voxels.at(on)
    beside = on + np.cross(normals, rng.normal(0, knot / 2, on.shape))
    beside = np.clip(beside + normals * (rng.normal(0, 2.5, len(on)) * limits)[:, None], 0, 1)

    thin = checks.take(np.flatnonzero(checks.across)[:: 1 + (len(wrong) > 1000)])
    groups = [
        (off, distances, limits, across),
        (beside, data.distances(beside), limits, across),
        (on, data.distances(on) if data.solid.is_composite else 0 * limits, limits, across),  # Some are buried.
        (checks.points, 0 * checks.limits, checks.limits, checks.across),
        (thin.middles, thin.across / 2, thin.limits, thin.across),
    ]
    points, distances, limits, across = (np.concatenate(column, dtype=np.float32) for column in zip(*groups))
    targets = smoothed(distances, across, knot)
    allowed = _TRAINED * limits + np.where(across == 0, options.relative, _THIN_RELATIVE) * np.abs(targets)
    samples = Samples(points, targets - field(points), allowed)
    return samples.with_guards(through[~is_near], current[~is_near], options)
