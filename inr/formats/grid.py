"""Samples on a regular grid, and all that is needed to give them back as they came."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

Colour = Literal["grey", "grey+alpha", "rgb", "rgba"]


@dataclass(frozen=True)
class GridInfo:
    """Everything about a grid but its samples."""

    shape: tuple[int, ...]
    """Samples along each of the D coordinate axes, in the array's order. The channel axis is not among them."""
    channels: int
    dtype: str
    """NumPy name of the stored samples' type."""
    axes: str
    """One letter for each axis of the user's array, `c` for the channels if it has them: yx, yxc, xyz, tzcyx."""
    colour: Colour | None = None
    """What the channels of a picture mean. None for measurements, whose channels each have their own range."""
    slope: float = 1.0
    intercept: float = 0.0
    """A physical value is `slope * stored + intercept`."""

    @property
    def affine(self) -> np.ndarray:
        """The homogeneous matrix from array indices to the world."""
        return np.eye(len(self.shape) + 1)


@dataclass(frozen=True)
class Grid:
    """`samples` has shape (*info.shape, info.channels) and type `info.dtype`. It may be a strided view or a memmap."""

    samples: np.ndarray
    info: GridInfo
