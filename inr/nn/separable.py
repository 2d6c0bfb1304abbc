"""The separable spline layer, and its local form. The formula is in `inr/kernels/reference.py`."""

from __future__ import annotations

import numbers
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from inr.errors import InrError
from inr.nn.level import SplineLevel
from inr.splines.basis import refine
from inr.splines.lattice import Lattice


class SeparableSpline(SplineLevel):
    """A sum of `rank` products of `dims` 1-D B-splines on [0, 1]^dims: (..., dims) -> (..., out_features).

    `grid` is the number of spans, for all axes or for each. An axis has `grid + degree` coefficients for each term.
    """

    def __init__(self, dims: int, rank: int, grid: int | Sequence[int], degree: int = 3, out_features: int = 1) -> None:
        if not isinstance(rank, numbers.Integral) or rank < 1:
            raise InrError(f"rank is {rank}; it must be a whole number of at least 1")
        super().__init__(Lattice.uniform(per_axis(grid, dims, "grid"), degree), [rank], out_features)

    @property
    def rank(self) -> int:
        return self.weights.shape[1]

    @property
    def grid(self) -> tuple[int, ...]:
        return self.lattice.spans

    @property
    def degree(self) -> int:
        return self.lattice.degree

    def refine(self, factor: int | Sequence[int] = 2) -> SeparableSpline:
        """Cut each span into `factor`, in place, leaving the function unchanged. Returns the layer.

        `coefficients` becomes a new parameter, so make a new optimiser afterwards.
        """
        factors, old = per_axis(factor, self.dims, "factor"), self.coefficients
        coarse = [self.factor(axis).detach().to("cpu", torch.float64).numpy() for axis in range(self.dims)]
        fine = np.concatenate([refine(c, self.degree, n) for c, n in zip(coarse, factors)])
        self.lattice = Lattice.uniform([spans * n for spans, n in zip(self.grid, factors)], self.degree)
        self.coefficients = nn.Parameter(torch.from_numpy(fine).to(old), old.requires_grad)
        return self


class PatchSpline(SplineLevel):
    """Local terms: the coefficients are cut into patches of `patch` a side, and each has its own terms.

    `rank` is one number, or an array with one for each patch, of shape `ceil((grid + degree) / patch)`.
    """

    def __init__(
        self,
        dims: int,
        rank: int | np.ndarray,
        grid: int | Sequence[int],
        patch: int = 16,
        degree: int = 3,
        out_features: int = 1,
    ) -> None:
        lattice = Lattice.uniform(per_axis(grid, dims, "grid"), degree, patch)
        super().__init__(
            lattice, np.full(lattice.patches, rank) if np.ndim(rank) == 0 else np.asarray(rank), out_features
        )


def per_axis(sizes: int | Sequence[int], dims: int, name: str) -> list[int]:
    """One positive whole number for each axis, from one for all or one for each."""
    if not isinstance(dims, numbers.Integral) or dims < 1:
        raise InrError(f"dims is {dims}; it must be a whole number of at least 1")
    array = np.asarray(sizes)
    if array.shape not in ((), (dims,)) or array.dtype.kind not in "iu" or array.min() < 1:
        raise InrError(f"{name} is {sizes}; give a whole number of at least 1, or one for each of the {dims} axes")
    return [int(n) for n in np.broadcast_to(array, dims)]
