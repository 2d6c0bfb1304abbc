"""What can be asked of a fitted signal, as arrays."""

from __future__ import annotations

import abc
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from inr.models.frame import Frame
from inr.models.resampling import Region, Scale
from inr.runtime.memory import require_memory
from inr.signals.grid import GridInfo
from inr.signals.kinds import grid_kind
from inr.signals.layout import assemble


class Queries(abc.ABC):
    """The base of `Record` and `inr.Field`. All follows from `frame`, `derivatives` and `to_slabs`."""

    frame: Frame

    @abc.abstractmethod
    def derivatives(self, points: Any, highest: int) -> list[np.ndarray]:
        """The value at `points`, then the gradient and the Hessian as far as `highest` is 1 or 2: float64 arrays."""

    @abc.abstractmethod
    def to_slabs(
        self, region: Region | None = None, scale: Scale = 1, resolution: int | None = None
    ) -> tuple[GridInfo, Iterator[np.ndarray]]:
        """`to_array` a part at a time: the result's description, and its stored samples, (..., C), cut along axis 0.

        Args:
            region, scale, resolution: As for `to_array`.
        """

    @property
    def dims(self) -> int:
        """D, the number of coordinates."""
        return self.frame.dims

    @property
    def channels(self) -> int:
        """C, the number of values at each point."""
        return self.frame.channels

    @property
    def kind(self) -> str:
        """image, volume, shape, or field for anything else."""
        if (info := self.frame.grid) is not None:
            return grid_kind(info)
        return "shape" if self.frame.is_shape else "field"

    @property
    def bounds(self) -> np.ndarray:
        """(2, D): the lowest and highest coordinates. Beyond them points are clamped, except for a shape."""
        return self.frame.bounds.copy()

    @property
    def affine(self) -> np.ndarray:
        """The homogeneous matrix from the field's coordinates to the world."""
        return np.eye(self.dims + 1) if self.frame.grid is None else self.frame.grid.affine

    @property
    def unit(self) -> str | None:
        """The world's unit of length, such as "mm". None if the input did not say."""
        return self.frame.length_unit if self.frame.grid is None else self.frame.grid.unit

    def __call__(self, points: Any) -> Any:
        """The values at `points`: (..., D) -> (..., C)."""
        return self._query(points, 0)

    def gradient(self, points: Any) -> Any:
        """The first derivatives at `points`: (..., D) -> (..., C, D)."""
        return self._query(points, 1)

    def hessian(self, points: Any) -> Any:
        """The second derivatives at `points`: (..., D) -> (..., C, D, D)."""
        return self._query(points, 2)

    def value_and_gradient(self, points: Any) -> tuple[np.ndarray, np.ndarray]:
        """The values and the gradient at `points`, as arrays, from one pass."""
        value, gradient = self.derivatives(points, 1)
        return value, gradient

    def to_array(self, region: Region | None = None, scale: Scale = 1, resolution: int | None = None) -> np.ndarray:
        """The samples, with the input's axes and type.

        Args:
            region: For each axis, a (start, stop) pair of input indices without `stop`, a slice, or None for all.
            scale: Output samples for each input sample: one number, or one for each axis. The extent stays the same.
            resolution: For a field that is not of a grid, the number of cells along the longest side of its box.
        """
        info, slabs = self.to_slabs(region, scale, resolution)
        require_memory(math.prod(info.shape) * info.channels * info.physical_dtype.itemsize, "decoding the array")
        return info.to_user(assemble(replace(info, dtype=info.physical_dtype.name), map(info.physical, slabs)))

    def _query(self, points: Any, order: int) -> Any:
        return self.derivatives(points, order)[order]
