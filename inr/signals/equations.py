"""A boundary-value problem, as a user states it."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from inr.errors import InrError
from inr.signals.function import checked_box
from inr.splines.lattice import MAX_DIMS

_PROBES = 256


class SumOfProducts:
    """The sum over terms k of the product over axes d of the factor `terms[k][d]` at x_d.

    Args:
        terms: For each term, a list with a factor for each axis. A factor is a number, or a function from an array of
            coordinates to as many values.
    """

    def __init__(self, terms: Iterable[Sequence[float | Callable[[np.ndarray], Any]]]) -> None:
        self.terms = [list(term) if isinstance(term, Iterable) else [] for term in terms]
        lengths = {len(term) for term in self.terms}
        if len(lengths) != 1 or 0 in lengths:
            raise InrError("a SumOfProducts needs a list of terms, each a list with one factor for every axis")
        self.dims = lengths.pop()

    def factors(self, axis: int, x: np.ndarray) -> np.ndarray:
        """(n,) -> (n, terms)"""
        return np.stack([values_of(term[axis], x, "a factor") for term in self.terms], axis=1)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """(N, D) -> (N,)"""
        products = np.ones((len(points), len(self.terms)))
        for axis, x in enumerate(np.transpose(points)):
            products *= self.factors(axis, x)
        return products.sum(axis=1)


Function = float | SumOfProducts | Callable[[np.ndarray], Any]


class Poisson:
    """-Δu = `f` in a box, with u = `boundary` on its faces. Give it to `inr.fit`.

    Args:
        f: A number, a `SumOfProducts`, or a function from (N, D) NumPy points to N values.
        boundary: The values on the faces, in one of the same forms.
        bounds: (2, D): the lowest corner and the highest. By default, the unit cube.
        dims: The dimensions of that cube, if no `SumOfProducts` tells them. By default, 2.
        exact: The solution, if it is known. It is used only to report the error.
    """

    def __init__(
        self,
        f: Function,
        boundary: Function = 0.0,
        bounds: Any = None,
        dims: int | None = None,
        exact: Function | None = None,
    ) -> None:
        stated = [each.dims for each in (f, boundary, exact) if isinstance(each, SumOfProducts)]
        stated += [] if dims is None else [dims]
        self.bounds = checked_box((0, 1) if bounds is None else bounds, stated[0] if stated else 2, MAX_DIMS)
        self.dims, self.extent = self.bounds.shape[1], self.bounds[1] - self.bounds[0]
        if others := set(stated) - {self.dims}:
            raise InrError(f"the box has {self.dims} axes, but dims or a SumOfProducts has {max(others)}")
        self.f, self.boundary, self.exact = f, boundary, exact
        inside = np.random.default_rng(0).random((_PROBES, self.dims))
        faces, each = inside.copy(), np.arange(_PROBES)
        faces[each, each // 2 % self.dims] = each % 2
        self._probes = values_of(f, self.place(inside), "f"), values_of(boundary, self.place(faces), "boundary")
        self.offset = 0.0 if isinstance(boundary, SumOfProducts) else float(np.median(self._probes[1]))
        """A typical boundary value. The solution is stored about it, so that a large one costs no precision."""
        if exact is not None:
            values_of(exact, self.place(inside), "exact")

    @property
    def is_separable(self) -> bool:
        """Whether every integral of the data splits into 1-D ones."""
        return all(isinstance(each, SumOfProducts | numbers.Real) for each in (self.f, self.boundary))

    def place(self, units: np.ndarray, axis: int | slice = slice(None)) -> np.ndarray:
        """From the unit cube to the box, with its faces met exactly."""
        return self.bounds[0, axis] * (1 - units) + self.bounds[1, axis] * units

    def fingerprint(self) -> bytes:
        """Tells one problem from another, in any process."""
        return b"".join(array.tobytes() for array in (self.bounds, *self._probes))


def values_of(function: Function, x: np.ndarray, name: str) -> np.ndarray:
    """A user's function at N points or coordinates: float64 (N,)."""
    values = np.asarray(function(x.copy()) if callable(function) else function)
    if values.dtype.kind not in "fiub" or values.shape not in ((), (len(x),), (len(x), 1)):
        cause = f"{name} gives {values.dtype} of shape {values.shape} for an array of shape {x.shape}"
        raise InrError(f"{cause}; it must give one real number for each row")
    values = np.broadcast_to(values.ravel().astype(np.float64), len(x))
    if not np.isfinite(values).all():
        raise InrError(f"{name} is NaN or infinite at {x[np.isfinite(values).argmin()].tolist()}; it must be finite")
    return values
