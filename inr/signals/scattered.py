"""Values at arbitrary points."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from inr.errors import InrError
from inr.signals import headers
from inr.signals.coordinates import Coordinate
from inr.signals.grid import MAX_CHANNELS, GridInfo
from inr.signals.layout import one_line
from inr.splines.lattice import MAX_DIMS


@dataclass(frozen=True)
class Scattered:
    """(N, C) values at (N, D) points, in float64."""

    points: np.ndarray
    values: np.ndarray
    names: tuple[str, ...] | None = None
    """Of a table's D + C columns."""

    @staticmethod
    def of(points: Any, values: Any, names: tuple[str, ...] | None = None) -> Scattered:
        """Samples with a NaN or infinite value are left out."""
        if points is None or values is None:
            raise InrError("scattered samples need both points= and values=")
        x, y = (_columns(name, array) for name, array in (("points", points), ("values", values)))
        if len(x) != len(y):
            raise InrError(f"there are {len(x)} points but {len(y)} values")
        if x.shape[1] > MAX_DIMS or y.shape[1] > MAX_CHANNELS:
            raise InrError(f"points may have up to {MAX_DIMS} coordinates, and values up to {MAX_CHANNELS} channels")
        if not np.isfinite(x).all():
            raise InrError("some points have NaN or infinite coordinates; remove them")
        known = np.isfinite(y).all(axis=1)
        if not known.any():
            raise InrError("there are no finite values to fit")
        return Scattered(x[known], y[known], names)

    def without(self, nodata: Sequence[float]) -> Scattered:
        """Without the samples that have one of these values."""
        return Scattered.of(self.points, np.where(np.isin(self.values, nodata), np.nan, self.values), self.names)


def _columns(name: str, source: Any) -> np.ndarray:
    array = np.asarray(source.detach().cpu() if hasattr(source, "detach") else source)
    if array.dtype.kind not in "fiub" or array.ndim not in (1, 2) or not array.size:
        raise InrError(f"{name} are {array.dtype} of shape {array.shape}; give real numbers with a row for each sample")
    return array.reshape(len(array), -1).astype(np.float64)


def with_column_names(info: GridInfo, names: Sequence[str]) -> GridInfo:
    """A grid that samples a fitted table, labelled with the names of its D + C columns."""
    dims, words = len(info.shape), tuple(one_line(name) or "" for name in names)
    dimensions = (*words[:dims], "variable")[: len(info.axes)]
    if len(set(dimensions)) < len(dimensions):
        return info
    vectors = [first + step * np.arange(n) for first, step, n in zip(info.origin or (), info.spacing or (), info.shape)]
    found = [Coordinate.of(name, [name], each) for name, each in zip(dimensions, [*vectors, np.array(words[dims:])])]
    header = headers.keep("cf", {"name": words[-1] if info.channels == 1 else None})
    return replace(info, dimensions=dimensions, coordinate_variables=tuple(found), header=header)
