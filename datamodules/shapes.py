"""Signed distances of a mesh or a point cloud."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch

from inr.datamodules.samples import PointsDataModule
from inr.errors import InrError
from inr.formats.signals import read_signal
from inr.geometry.solid import Solid
from inr.models.record import Record
from inr.models.shapes import blank_record, frame_of
from inr.runtime.memory import require_memory
from inr.signals.shape import Shape

_NOISES = (0.0005, 0.002, 0.008, 0.03)
_SHARES = (0.60, 0.13, 0.05, 0.03, 0.11, 0.02, 0.04, 0.02)
"""Of the labels: on the surface plus each noise, in box sides; in the box; on its faces; by the surface's features; and
on the faces where the surface comes near."""
_FEATURE = 0.006
_AT_ONCE = 1 << 20


class SdfDataModule(PointsDataModule):
    """Draws batches of a shape's signed distances. The unit cube stands for the shape's box.

    A batch has `points` and their distances, in sides of the box, as `values`.

    Args:
        source: A path or a trimesh object.
        batch_size, steps, seed: As for `SignalDataModule`.
        labels: How many distances are computed, once, for the batches to draw from. Most lie near the surface, and the
            rest fill the box and its faces.
    """

    def __init__(
        self, source: Any, batch_size: int = 1 << 14, steps: int = 1000, seed: int = 0, labels: int = 2_000_000
    ) -> None:
        super().__init__(batch_size, steps, seed)
        shape = source.shape if isinstance(source, Solid) else read_signal(source)
        if not isinstance(shape, Shape):
            raise InrError("this datamodule is for shapes; use ImageDataModule or VolumeDataModule for a grid")
        require_memory(40 * labels, f"holding {labels} labels")
        self.solid = source if isinstance(source, Solid) else Solid(shape)
        self.labels, self._unit, self.frame = labels, self.solid.in_unit_cube, frame_of(self.solid)

    @functools.cached_property
    def _blank(self) -> Record:
        return blank_record(self.solid)

    anchors = property(lambda self: self._blank.anchors)
    surface_settings = property(lambda self: self._blank.surface)

    @functools.cached_property
    def tensors(self) -> dict[str, torch.Tensor]:  # type: ignore[override]
        """The labels, which are computed on first use."""
        rng, count = np.random.default_rng(self.seed), self.labels
        parts = [self._labelled(min(_AT_ONCE, count - at), rng) for at in range(0, count, _AT_ONCE)]
        return {name: torch.cat(each) for name, each in zip(("points", "values"), zip(*parts))}

    def _labelled(self, count: int, rng: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        """A first draw is blind. The second crowds round those of its points that show where a fit is hard."""
        *near, uniform, faces, at_features, at_gaps = (max(1, round(count * share)) for share in _SHARES)
        noise = np.repeat(_NOISES, near)[:, None]
        surface, normals = self._unit.sample_surface(len(noise), rng)
        offsets = noise * rng.standard_normal(surface.shape)
        first = _in_cube(surface + offsets, rng.random((uniform, 3)), on_faces(faces, rng))
        distances = self._unit.signed_distance(first)

        # By an edge, a hole or a gap, the distance is not the height over the tangent plane.
        heights, true = np.einsum("ij,ij->i", offsets, normals), distances[: len(noise)]
        surprise = np.square((true - heights) / (np.abs(true) + _FEATURE))
        surprise *= (heights > 0) & (noise[:, 0] > _FEATURE / 2)
        features = _crowd(first[: len(noise)], np.minimum(surprise, 1), at_features, _FEATURE, rng)
        gaps = _crowd(first[-faces:], np.maximum(distances[-faces:], 0.01) ** -4, at_gaps, 2 * _FEATURE, rng)
        second = _in_cube(features, gaps)
        values = np.concatenate([distances, self._unit.signed_distance(second)])
        return torch.from_numpy(np.concatenate([first, second])), torch.from_numpy(values[:, None]).float()


def _in_cube(*parts: np.ndarray) -> np.ndarray:
    return np.clip(np.concatenate(parts), 0, 1).astype(np.float32)


def _crowd(points: np.ndarray, weights: np.ndarray, count: int, spread: float, rng: np.random.Generator) -> np.ndarray:
    """New points about those that weigh most. One on a face of the cube stays on it."""
    running = np.cumsum(weights + 1e-9)
    seeds = points[np.searchsorted(running, running[-1] * rng.random(count))]
    return seeds + rng.normal(0, spread, seeds.shape) * (seeds % 1 != 0)


def on_faces(count: int, rng: np.random.Generator) -> np.ndarray:
    """Random points on the faces of the unit cube. The field there is carried to all the space beyond them."""
    points = rng.random((count, 3))
    points[np.arange(count), rng.integers(3, size=count)] = rng.integers(2, size=count)
    return points
