"""Signed distances of a mesh or an oriented point cloud."""

from __future__ import annotations

from typing import Any

import numpy as np

from inr.datamodules.scattered import PointsDataModule
from inr.errors import InrError
from inr.field.exterior import choose_anchors
from inr.field.frame import Frame
from inr.formats.shape import Shape
from inr.formats.signals import read_signal

_NOISES = {0.001: 0.3, 0.005: 0.45, 0.03: 0.1}
"""Shares of the labels that lie on the surface plus noise of so many box sides. The rest are uniform in the box."""


class SdfDataModule(PointsDataModule):
    """`source` is a path or a trimesh object. A batch has `points` in the unit cube, and their distances as `values`."""

    def __init__(
        self, source: Any, batch_size: int = 1 << 14, steps: int = 1000, seed: int = 0, labels: int = 2_000_000
    ) -> None:
        from inr.measures.solid import Solid

        super().__init__(batch_size, steps, seed)
        shape = read_signal(source)
        if not isinstance(shape, Shape):
            raise InrError("this datamodule is for shapes; use ImageDataModule or VolumeDataModule for a grid")
        self.solid, box, rng = Solid(shape), shape.box, np.random.default_rng(seed)
        side = box[1, :1] - box[0, :1]
        self.frame = Frame(box, np.zeros(1), side, is_shape=True)
        self.anchors = choose_anchors(self.solid, box)
        parts = [rng.uniform(*box, (round(labels * (1 - sum(_NOISES.values()))), 3))]
        for noise, share in _NOISES.items():
            surface = self.solid.sample_surface(round(labels * share), rng)[0]
            parts.append(surface + rng.normal(0, noise * side, surface.shape))
        points = np.clip(np.concatenate(parts), *box)
        self.hold(points, self.solid.signed_distance(points)[:, None])
