"""Signed distances of a mesh or a point cloud."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch

from inr.datamodules.scattered import PointsDataModule
from inr.errors import InrError
from inr.formats.signals import read_signal
from inr.models.exterior import choose_anchors
from inr.models.frame import Frame
from inr.models.surface import SurfaceSettings
from inr.runtime.memory import require_memory
from inr.signals.shape import Shape
from inr.training.losses import Batch

_NOISES = (0.0005, 0.002, 0.008, 0.03)
_SHARES = (0.60, 0.13, 0.05, 0.03, 0.11, 0.02, 0.04, 0.02)
"""Of the labels: on the surface plus each noise, in box sides; in the box; on its faces; by the surface's features; and
on the faces where the surface comes near."""
_SHARES_BESIDE = (0.03, 0.08, 0.12, 0.15, 0.46, 0.08, 0.03, 0.05)
"""The same, where there are also points on the surface."""
_FEATURE = 0.006
_ORIENTED = 1 / 16
"""The points of a cloud in a batch, for each label."""
_AT_ONCE = 1 << 20


class SdfDataModule(PointsDataModule):
    """Draws batches of a shape's signed distances. The unit cube stands for the shape's box.

    A batch has `points` and their distances, in sides of the box, as `values`. For a cloud it also has points of the
    `surface` and their `normals`.

    Args:
        source: A path or a trimesh object.
        batch_size, steps, seed: As for `SignalDataModule`.
        labels: How many distances are computed, once, for the batches to draw from. Most lie near the surface, and the
            rest fill the box and its faces.
        on_surface: Whether to add as many points at distance zero, and move the labels outward.
    """

    def __init__(
        self,
        source: Any,
        batch_size: int = 1 << 14,
        steps: int = 1000,
        seed: int = 0,
        labels: int = 2_000_000,
        on_surface: bool = False,
    ) -> None:
        from inr.geometry.solid import Solid

        super().__init__(batch_size, steps, seed)
        shape = source.shape if isinstance(source, Solid) else read_signal(source)
        if not isinstance(shape, Shape):
            raise InrError("this datamodule is for shapes; use ImageDataModule or VolumeDataModule for a grid")
        require_memory(40 * labels * (1 + 2 * on_surface), f"holding {labels} labels")
        self.solid = source if isinstance(source, Solid) else Solid(shape)
        self.labels, self._on_surface, box = labels, on_surface, shape.box
        self.frame = Frame(box, np.zeros(1), box[1, :1] - box[0, :1], is_shape=True, length_unit=shape.unit)
        self.anchors = choose_anchors(self.solid, box)
        settings = SurfaceSettings(self.solid.thickness / float(self.frame.scale[0]), is_room=self.solid.is_room)
        self.surface_settings = None if settings == SurfaceSettings() else settings

    def to_unit(self, points: np.ndarray) -> np.ndarray:
        return (points - self.frame.bounds[0]) / self.frame.extent

    def distances(self, points: np.ndarray) -> np.ndarray:
        """True distances in box sides at (N, 3) points of the unit cube: (N,)."""
        return self.solid.signed_distance(self.frame.bounds[0] + points * self.frame.extent) / self.frame.scale

    def surface(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Random points of the surface in the unit cube, and their outward normals."""
        points, normals = self.solid.sample_surface(count, rng)
        return self.to_unit(points), normals

    def features(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """`Solid.sample_features` in the unit cube."""
        points, normals = self.solid.sample_features(count, rng)
        return self.to_unit(points), normals

    def closest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nearest points of the surface and its normals there."""
        points, normals = self.solid.closest(self.frame.bounds[0] + points * self.frame.extent)
        return self.to_unit(points), normals

    def locate(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`closest` and `distances` at once."""
        points, normals, distances = self.solid.locate(self.frame.bounds[0] + points * self.frame.extent)
        return self.to_unit(points), normals, distances / self.frame.scale

    def of_input(self, points: np.ndarray, normals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of what `closest` gave, all but the points that are buried, or where the input is vague."""
        points, normals = self.solid.unburied(self.frame.bounds[0] + points * self.frame.extent, normals)
        is_kept = ~self.solid.is_vague(points)
        return self.to_unit(points[is_kept]), normals[is_kept]

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """All the (N, 3) points, and their (N,) distances."""
        return self.tensors["points"].cpu().numpy(), self.tensors["values"].cpu().numpy()[:, 0]

    def add(self, points: np.ndarray, distances: np.ndarray) -> None:
        """Add (N, 3) points and their (N,) distances to those that batches are drawn from."""
        more = {"points": _in_cube(points), "values": distances[:, None]}
        self.tensors = {
            name: torch.cat([self.tensors[name], torch.tensor(each).float()]) for name, each in more.items()
        }

    @functools.cached_property
    def area(self) -> float:
        """Of the surface in the unit cube, as seen at 64 cells a side: both faces of a thin wall count as one."""
        points = self.surface(60_000, np.random.default_rng(0))[0]
        cells = np.unique((points * 64).astype(int) @ [64 * 64, 64, 1])
        return len(cells) / 64**2 / 1.4  # A surface of random slope crosses about 1.4 cells for each of its area.

    @functools.cached_property
    def tensors(self) -> dict[str, torch.Tensor]:  # type: ignore[override]
        """The labels, which are computed on first use."""
        rng, count = np.random.default_rng(self.seed), self.labels
        parts = [self._labelled(min(_AT_ONCE, count - at), rng) for at in range(0, count, _AT_ONCE)]
        if self._on_surface:
            points = _in_cube(self.surface(count, rng)[0])
            parts.append((torch.from_numpy(points), torch.zeros(len(points), 1)))
        return {name: torch.cat(each) for name, each in zip(("points", "values"), zip(*parts))}

    def draw(self, generator: torch.Generator) -> Batch:
        batch = super().draw(generator)
        if self.solid.shape.faces is None:
            self._oriented = oriented = self._oriented.to(generator.device)
            count = max(1, round(_ORIENTED * self.batch_size))
            rows = torch.randint(len(oriented), (count,), generator=generator, device=generator.device)
            batch["surface"], batch["normals"] = oriented[rows].split(3, dim=1)
        return batch

    @functools.cached_property
    def _oriented(self) -> torch.Tensor:
        count = max(1, round(_ORIENTED * self.labels))
        return torch.from_numpy(np.hstack(self.surface(count, np.random.default_rng([self.seed, 1])))).float()

    def _labelled(self, count: int, rng: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        """A first draw is blind. The second crowds round those of its points that show where a fit is hard."""
        shares = _SHARES_BESIDE if self._on_surface else _SHARES
        *near, uniform, faces, at_features, at_gaps = (max(1, round(count * share)) for share in shares)
        noise = np.repeat(_NOISES, near)[:, None]
        surface, normals = self.surface(len(noise), rng)
        offsets = noise * rng.standard_normal(surface.shape)
        first = _in_cube(surface + offsets, rng.random((uniform, 3)), on_faces(faces, rng))
        distances = self.distances(first)

        # By an edge, a hole or a gap, the distance is not the height over the tangent plane.
        heights, true = np.einsum("ij,ij->i", offsets, normals), distances[: len(noise)]
        surprise = (
            np.square((true - heights) / (np.abs(true) + _FEATURE)) * (heights > 0) * (noise[:, 0] > _FEATURE / 2)
        )
        features = _crowd(first[: len(noise)], np.minimum(surprise, 1), at_features, _FEATURE, rng)
        gaps = _crowd(first[-faces:], np.maximum(distances[-faces:], 0.01) ** -4, at_gaps, 2 * _FEATURE, rng)
        second = _in_cube(features, gaps)
        points, values = np.concatenate([first, second]), np.concatenate([distances, self.distances(second)])
        return torch.from_numpy(points), torch.from_numpy(values[:, None]).float()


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
