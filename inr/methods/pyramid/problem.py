"""The samples that a pyramid is fitted to, and the basis functions that it may use. Lengths are in sides of the box."""

from __future__ import annotations

import functools
import math

import numpy as np

from inr.codec.pyramid.model import DENSE_SPANS, KIND, NODE, ROUND
from inr.codec.pyramid.section import FAR_STEPS
from inr.geometry.solid import Solid
from inr.runtime.memory import require_memory

_FINE, _LONG = 1.55, 0.6
"""In resolutions: the finest level is past the first, and basis functions are long past the second."""
_THIN_WALLS = 256
"""In spans. Even a small file is offered this, for its walls and edges."""
_EVERY_NODE = 16
"""Up to so many spans, a basis function may lie anywhere. It keeps the field from zero between samples."""
_SAMPLES_A_BYTE, _SAMPLES_A_CELL, _ENOUGH_SAMPLES = 36, 3, 600_000
_BANDS = (0.002, 0.13), (0.008, 0.08), (0.03, 0.015)
"""The noise of each set of samples about the surface, and its weight over that of the surface."""
_BAND_SHARE = 0.1
_GUARDS, _GUARD_WEIGHT = 35, 0.001
"""The side of a lattice of samples over the box. Their distances are not kept, but their signs must be."""
_OFF_LIMIT, _TIP_LIMIT = 0.55, 0.015
"""An error is limited to the first share of its distance. On the surface, it is limited to the second share of the way
to the faces of the box, as distances outside are measured from there."""
_BITS, _DEPTH_BITS = 6.5, 8
"""Of a basis function on the surface, and more for the square of its knots away."""


class Problem:
    """For a file of about `size` bytes, of a surface of that `area`, with so many `samples` on it or what suits."""

    def __init__(self, shape: Solid, area: float, size: int, samples: int | None, finest: int, seed: int) -> None:
        self.area, self.size, self._shape = area, size, shape
        self.resolution = math.sqrt(size / area)
        """The spans at which the surface crosses about a cell for each byte."""
        spans = min(max(_FINE * self.resolution, min(4 * self.resolution, _THIN_WALLS), 2 * _EVERY_NODE), finest)
        self.levels, rng = math.ceil(math.log2(spans)), np.random.default_rng(seed)
        least = int(_SAMPLES_A_CELL * area * 4**self.levels)
        count = samples or max(min(_SAMPLES_A_BYTE * size, _ENOUGH_SAMPLES + 8 * size), least)
        require_memory(400 * count, f"fitting {count} samples of the surface")
        self._on_surface = shape.sample_surface(count, rng)[0]
        bands = [shape.sample_surface(math.ceil(_BAND_SHARE * count), rng)[0] for _ in _BANDS]
        bands = [points + rng.normal(0, noise, points.shape) for points, (noise, _) in zip(bands, _BANDS)]
        guards = np.indices((_GUARDS,) * 3).reshape(3, -1).T / (_GUARDS - 1)
        guards += rng.uniform(-0.3, 0.3, guards.shape) / _GUARDS * (guards % 1 != 0)
        parts, weights = [self._on_surface, *bands, guards], [1, *(weight for _, weight in _BANDS), _GUARD_WEIGHT]
        sizes = np.array([len(part) for part in parts])
        self.points = np.clip(np.concatenate(parts), 0, 1).astype(np.float32)
        self.weights = np.repeat(weights / sizes, sizes).astype(np.float32)
        self.distances = np.append(np.zeros(count), shape.signed_distance(self.points[count:])).astype(np.float32)
        """Zero on the surface."""
        gaps = np.minimum(self.points, 1 - self.points).min(axis=1)
        self.limits = np.where(self.distances == 0, _TIP_LIMIT * gaps, _OFF_LIMIT * np.abs(self.distances) + 0.002)

    @functools.cached_property
    def at_nodes(self) -> np.ndarray:
        """The distances that `wrong_signs` needs."""
        shape = (DENSE_SPANS + 3,) * 3
        return self._shape.signed_distance((np.indices(shape).reshape(3, -1).T - 1) / DENSE_SPANS).reshape(shape)

    def choices(self, level: int) -> tuple[np.ndarray, np.ndarray]:
        """The places and the costs of a `PyramidLevel`. Fine ones lie at the nodes nearest to the surface."""
        spans, parts = 2 << level, []
        shape = (spans + 3,) * 3
        for kind in range(ROUND) if spans > max(_EVERY_NODE, _LONG * self.resolution) else [ROUND]:
            if spans > _EVERY_NODE:
                gaps = 1 + (np.arange(3) == kind)
                nodes = np.rint(self._on_surface * spans / gaps).astype(int) * gaps
                cells = np.unique(np.ravel_multi_index(tuple(nodes.T + 1), shape))
            else:
                cells = np.arange(math.prod(shape))
            parts.append(cells * (ROUND + 1) + kind)
        *nodes, kinds = np.unravel_index(np.sort(np.concatenate(parts)), (*shape, ROUND + 1))
        places = np.column_stack([np.full(len(kinds), level), *(np.array(nodes) - 1), kinds]).astype(np.int32)
        distances = self._shape.signed_distance(places[:, NODE:KIND] / spans)
        depths = np.abs(distances) * spans / np.where(kinds == ROUND, 1, 1.2)
        bits = _BITS + _DEPTH_BITS * np.square(np.minimum(depths, 1.5))
        return places, np.column_stack([bits, np.where(depths > 1.2, FAR_STEPS, 1)])
