"""Open surfaces as thin shells: all points within a radius of the sheet, beside whatever solid the shape also has."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from inr.geometry.triangles import TOUCHING
from inr.signals.shape import norms, unit

Located = tuple[np.ndarray, np.ndarray, np.ndarray]
"""For N points: the (N, 3) nearest points of a surface, its (N, 3) normals there, and the (N,) signed distances."""


class Sheet(Protocol):
    """Points are (N, 3), in coordinates that are centred and make the shape's longest side one."""

    area: float

    def closest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nearest points of the surface, and its unit normals there."""

    def sample(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Uniform points of the surface, and its unit normals there."""


class Surface(Sheet, Protocol):
    """The boundary of a solid. Its normals point outward."""

    def contains(self, points: np.ndarray) -> np.ndarray: ...

    def locate(self, points: np.ndarray) -> Located:
        """`closest`, and the signed distances."""


def around(points: np.ndarray, middle: np.ndarray, normals: np.ndarray, radius: float) -> Located:
    """Points against the shell of a sheet, from their nearest points of that sheet and its normals there."""
    heights = norms(points - middle)
    normals = np.where(heights[:, None] > 1e-9, unit(points - middle), normals)
    return middle + radius * normals, normals, heights - radius


class ShellSurface:
    """The boundary of the union of a `core`, if there is one, and of the points within `radius` of a `sheet`."""

    def __init__(self, core: Surface | None, sheet: Sheet, radius: float) -> None:
        self._core, self._sheet, self._radius = core, sheet, radius
        self.area = 2 * sheet.area + (core.area if core else 0)

    def closest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self._radius or self._core is None:
            return self.locate(points)[:2]
        # Without a shell, no side has to be known.
        (closest, normals), (on_core, core_normals) = self._sheet.closest(points), self._core.closest(points)
        is_core = (norms(points - on_core) < norms(points - closest))[:, None]
        return np.where(is_core, on_core, closest), np.where(is_core, core_normals, normals)

    def locate(self, points: np.ndarray) -> Located:
        """Of the part with the lower signed distance. Where the parts overlap, that point may lie in the other."""
        located = around(points, *self._sheet.closest(points), self._radius)
        if self._core is not None:
            of_core = self._core.locate(points)
            is_core = of_core[2] < located[2]
            for ours, theirs in zip(located, of_core):
                ours[is_core] = theirs[is_core]
        return located

    def contains(self, points: np.ndarray) -> np.ndarray:
        inside = norms(points - self._sheet.closest(points)[0]) < self._radius
        return inside if self._core is None else inside | self._core.contains(points)

    def sample(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        on_shell = rng.binomial(count, min(1, 2 * self._sheet.area / self.area))
        points, normals = self._sheet.sample(on_shell, rng)
        normals = normals * rng.choice([-1, 1], (on_shell, 1))
        rows = np.hstack([points + self._radius * normals, normals])
        if self._core is not None:
            rows = np.concatenate([rows, np.hstack(self._core.sample(count - on_shell, rng))])
        # A point that is buried gives way to a copy of another.
        is_buried = self.locate(np.ascontiguousarray(rows[:, :3]))[2] < -(TOUCHING + self._radius / 10)
        if not is_buried.all():
            rows[is_buried] = rows[rng.choice(np.flatnonzero(~is_buried), is_buried.sum())]
        rows = rng.permutation(rows)
        return rows[:, :3], rows[:, 3:]
