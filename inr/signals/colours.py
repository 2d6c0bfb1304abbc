"""The colours of a mesh's faces or a cloud's points. All are sRGB, from 0 to 1."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import numpy as np

REPEAT, CLAMP, MIRROR = 10497, 33071, 33648
"""How a texture goes on past its edges, by OpenGL's numbers."""


class Paint(NamedTuple):
    """One material of a part that has F faces, or F points. Its colour is that of its corners times its texture's."""

    corners: Any = 1.0
    """What broadcasts to (F, 3, 3): a colour at each corner."""
    uvs: np.ndarray | None = None
    """(F, 3, 2), from the top left of the texture."""
    texture: Any = None
    """uint8 (H, W, 3), or the name of one that could not be read."""
    wraps: tuple[int, int] = REPEAT, REPEAT

    def at(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """(N, 3) at the points of these faces that have these barycentric `weights`."""
        corners = np.asarray(self.corners)
        corners = corners[rows] if corners.ndim == 3 else corners
        colours = np.einsum("nk,nkc->nc", weights, np.broadcast_to(corners, (len(rows), 3, 3)))
        if self.uvs is None or not isinstance(texels := self.texture, np.ndarray):
            return colours
        sizes = np.array(texels.shape[1::-1])
        places = np.nan_to_num(np.einsum("nk,nkc->cn", weights, self.uvs[rows])) * sizes[:, None] - 0.5
        (left, right, x), (top, bottom, y) = map(_neighbours, places, sizes, self.wraps)
        upper, lower = ((1 - x) * texels[row, left] + x * texels[row, right] for row in (top, bottom))
        return colours * ((1 - y) * upper + y * lower) / 255


def _neighbours(places: np.ndarray, size: int, wrap: int) -> tuple[np.ndarray, ...]:
    """The two texels beside each place along an axis, and the weight of the second."""
    pairs = np.floor(places).astype(np.int64) + np.arange(2)[:, None]
    pairs = pairs.clip(0, size - 1) if wrap == CLAMP else pairs % (size * (1 + (wrap == MIRROR)))
    return *np.minimum(pairs, 2 * size - 1 - pairs), (places % 1)[:, None]


@dataclasses.dataclass(frozen=True)
class Colours:
    paints: list[Paint]
    faces: np.ndarray = dataclasses.field(repr=False)
    """(F, 3) for each face or point of a shape: its paint, its row there, and whether its corners are reversed."""

    @property
    def missing(self) -> list[str]:
        """The textures that could not be read."""
        return sorted({paint.texture for paint in self.paints if isinstance(paint.texture, str)})

    @property
    def is_blank(self) -> bool:
        return all(np.all(np.equal(each.corners, 1)) and not np.ndim(each.texture) for each in self.paints)

    def at(self, faces: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """As `Paint.at`."""
        owners, rows, is_reversed = self.faces[faces].T
        weights, colours = np.where(is_reversed[:, None], weights[:, ::-1], weights), np.empty((len(faces), 3))
        order = np.argsort(owners, kind="stable")
        for own in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1) if len(faces) else ():
            colours[own] = self.paints[owners[own[0]]].at(rows[own], weights[own])
        return np.nan_to_num(colours).clip(0, 1)


def to_srgb(linear: Any) -> np.ndarray:
    linear = np.clip(linear, 0, 1)
    return np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055).round(12)


def to_linear(srgb: np.ndarray) -> np.ndarray:
    return np.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)
