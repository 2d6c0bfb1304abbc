"""The separable spline layer, and its local form. The formula is in `inr/kernels/reference.py`."""

from __future__ import annotations

import json
import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from inr.errors import InrError
from inr.kernels.internals import table, without_autocast
from inr.nn.amplitudes import to_amplitudes
from inr.nn.builtin import CheckedSettings, PerAxis, as_text
from inr.nn.level import SplineLevel, as_array
from inr.splines.basis import from_frequencies, refine, span_gram
from inr.splines.lattice import Lattice

_START_WEIGHT = 0.04
_START_KNEE = 4
_START_DECAY = 1.5
"""The amplitude of frequency k starts at (1 + k / knee)^-decay."""
_span_gram = table(span_gram)


class _Layer(SplineLevel):
    """A level that is ready to be trained from scratch: it starts smooth and small, and stores amplitudes."""

    def __init__(self, lattice: Lattice, ranks: Sequence[int] | np.ndarray, out_features: int, bounds: Any) -> None:
        super().__init__(lattice, ranks, out_features, bounds)
        self._checks_points = True
        self._start()
        self.store("amplitudes")
        self.mark_fresh()

    @torch.no_grad()
    def _start(self) -> None:
        """Each factor has the RMS R^(-1/2D), so a sum of R products has the same size whatever R is."""
        counts, dims = self.starts.diff(), self.dims
        sizes = counts.repeat_interleave(counts) ** (-0.5 / dims)
        # A product of many factors of mean zero is near zero almost everywhere, so more axes get flatter factors.
        variation = min(1.0, 3 / dims)
        for factor in map(self.factor, range(dims)):
            frequencies = as_array(factor).T / (1 + np.arange(len(factor)) / _START_KNEE) ** _START_DECAY
            frequencies *= variation / np.linalg.norm(frequencies, axis=1, keepdims=True)
            frequencies[:, 0] += math.sqrt(1 - variation**2)
            factor.copy_(torch.from_numpy(from_frequencies(frequencies, self.lattice.degree).T))
        self.coefficients.mul_(self.used_rows())
        for axis, rms in enumerate(self.factor_rms()):
            self.factor(axis).mul_(sizes / rms)
        self.weights.normal_(std=_START_WEIGHT)

    def mark_fresh(self) -> None:
        """Declare the present numbers a random start, which a closed-form start may replace."""
        self._fresh_sums = self._sums()

    @property
    def is_fresh(self) -> bool:
        """Whether nothing has trained, loaded or set the layer."""
        return self._sums() == self._fresh_sums

    def _sums(self) -> list[float]:
        return [float(as_array(each).sum(dtype=np.float64)) for each in (self.stored, self.weights)]


class SeparableSpline(_Layer):
    """A sum of `rank` products of `dims` 1-D B-splines: (..., dims) -> (..., out_features).

    Args:
        dims: The number of coordinates.
        rank: The number of terms.
        grid: The spans, for all axes or for each. An axis has `grid + degree` coefficients for each term.
        degree: Of the B-splines, from 1 to 5.
        out_features: The number of outputs, which share the factors.
        bounds: (low, high) of the coordinates, each for all axes or for each.
    """

    def __init__(
        self, dims: int, rank: int, grid: PerAxis, degree: int = 3, out_features: int = 1, bounds: Any = (0, 1)
    ) -> None:
        if not isinstance(rank, numbers.Integral) or rank < 1:
            raise InrError(f"rank is {rank}; it must be a whole number of at least 1")
        super().__init__(Lattice.uniform(per_axis(grid, dims, "grid"), degree), [rank], out_features, bounds)
        self.degree: int = self.lattice.degree
        self._first_grid: tuple[int, ...] = self.grid

    @property
    def rank(self) -> int:
        return self.weights.shape[1]

    @property
    def grid(self) -> tuple[int, ...]:
        return self.lattice.spans

    def smoothness(self, order: int | None = None) -> Tensor:
        """A penalty to add to a loss: the mean of (h_d^n ∂^n u_c / ∂x_d^n)² over the box, the outputs c and the axes d.

        h_d is the length of a span, and the `order` n is 2 by default, or 1 for linear splines. It is exact, and costs
        only 1-D integrals.
        """
        order = min(2, self.degree) if order is None else order
        if order not in range(1, self.degree + 1):
            raise InrError(f"order is {order}; it must be a whole number from 1 to the degree, {self.degree}")
        with without_autocast(self.weights):
            axes = self._coefficients().to(self._point_dtype).split(list(self.lattice.sides))
            weights = self.weights.to(self._point_dtype)
            mass = weights.T @ weights / self.out_features
            energy = torch.zeros_like(mass)
            for rows in axes:
                values, derivatives = (self._gram(rows, n) for n in (0, order))
                mass, energy = mass * values, energy * values + mass * derivatives
        return energy.sum() / self.dims

    def _gram(self, rows: Tensor, order: int) -> Tensor:
        """The means along an axis of the products of its factors' derivatives, in knot units: (rank, rank)."""
        spans = rows.unfold(0, self.degree + 1, 1)
        weighted = spans @ _span_gram(rows.device, rows.dtype, self.degree, order)
        return torch.einsum("skj,slj->kl", weighted, spans) / len(spans)

    def refine(self, factor: PerAxis = 2) -> SeparableSpline:
        """Cut each span into `factor`, in place, leaving the function unchanged. Returns the layer.

        The factors become a new parameter, so make a new optimiser afterwards, or use the callback `RefineKnots`.
        """
        factors, old = per_axis(factor, self.dims, "factor"), self.stored
        fine = subdivided(self._coefficients().detach(), self.lattice, factors)
        self.lattice = Lattice.uniform([spans * n for spans, n in zip(self.grid, factors)], self.degree)
        if self.stores_amplitudes:
            self.amplitudes = nn.Parameter(to_amplitudes(fine, self.lattice).to(old), old.requires_grad)
        else:
            self.coefficients = nn.Parameter(fine.to(old), old.requires_grad)
        return self

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"first_grid": self._first_grid}

    def _prepare_to_load(self, state: dict[str, Any], prefix: str, saved: dict[str, str]) -> list[str]:
        """A layer that was constructed like the saved one takes the grid to which that has been refined."""
        own, before = as_text(self._settings()), self.lattice
        is_alike = saved.pop("first_grid", own["first_grid"]) == own["first_grid"]
        if is_alike and saved.get("grid", own["grid"]) != own["grid"]:
            grid = json.loads(saved["grid"])
            if len(grid) == self.dims and not np.mod(grid, self._first_grid).any():
                self.lattice = Lattice.uniform(grid, self.degree)
                if CheckedSettings._prepare_to_load(self, state, prefix, saved):
                    self.lattice = before
                else:  # The parameter keeps its identity, since an optimiser may hold it already.
                    self.stored.grad = None
                    self.stored.data = self.stored.new_zeros(sum(self.lattice.sides), self.rank)
        return super()._prepare_to_load(state, prefix, saved)


class PatchSpline(_Layer):
    """Local terms: the coefficients are cut into patches of `patch` a side, and each has its own terms.

    `rank` is one number, or an array with one for each patch, of shape `ceil((grid + degree) / patch)`.
    """

    def __init__(
        self,
        dims: int,
        rank: int | np.ndarray,
        grid: PerAxis,
        patch: int = 16,
        degree: int = 3,
        out_features: int = 1,
        bounds: Any = (0, 1),
    ) -> None:
        lattice = Lattice.uniform(per_axis(grid, dims, "grid"), degree, patch)
        ranks = np.full(lattice.patches, rank) if np.ndim(rank) == 0 else np.asarray(rank)
        super().__init__(lattice, ranks, out_features, bounds)


def refinable_layers(module: nn.Module) -> list[SeparableSpline]:
    """The global layers in a module that are trained."""
    layers = [each for each in module.modules() if isinstance(each, SeparableSpline) and each.stored.requires_grad]
    if not layers:
        raise InrError(f"the {type(module).__name__} has no SeparableSpline that is trained, so no knots to refine")
    return layers


def subdivided(coefficients: Tensor, lattice: Lattice, factor: PerAxis) -> Tensor:
    """A global layer's coefficients with each span cut into `factor`, in float64 on the CPU."""
    axes = zip(coefficients.to("cpu", torch.float64).split(list(lattice.sides)), np.broadcast_to(factor, lattice.dims))
    return torch.from_numpy(np.concatenate([refine(rows.numpy(), lattice.degree, n) for rows, n in axes]))


def per_axis(sizes: PerAxis, dims: int, name: str) -> list[int]:
    """One positive whole number for each axis, from one for all or one for each."""
    if not isinstance(dims, numbers.Integral) or dims < 1:
        raise InrError(f"dims is {dims}; it must be a whole number of at least 1")
    array = np.asarray(sizes)
    if array.shape not in ((), (dims,)) or array.dtype.kind not in "iu" or array.min() < 1:
        raise InrError(f"{name} is {sizes}; give a whole number of at least 1, or one for each of the {dims} axes")
    return [int(n) for n in np.broadcast_to(array, dims)]
