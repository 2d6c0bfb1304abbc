"""Small constant tensors, copied to a device once, so that a training step never waits for the host."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from inr.kernels.internals import once, ordinary_tensors
from inr.kernels.orders import hessian_positions
from inr.splines.basis import span_gram, span_polynomials
from inr.splines.lattice import Lattice
from inr.splines.network import Layout, parse


def lattices_of(layout: Layout) -> list[Lattice]:
    return [layout] if isinstance(layout, Lattice) else layout.lattices


def _places(text: str) -> np.ndarray:
    """`Lattice.places`. For a network, only each axis's first, with the levels' axes and rows one after another."""
    if len(lattices := lattices_of(parse(text))) == 1:
        return lattices[0].places
    sides = [side for lattice in lattices for side in lattice.sides]
    return np.array([[(0, row)] for row in np.cumsum([0, *sides[:-1]])])


def _knots(text: str) -> np.ndarray:
    """(levels * D, 3): each axis's scale, shift and last span."""
    return np.hstack([(each.scale, each.shift, np.array(each.spans) - 1) for each in lattices_of(parse(text))]).T.copy()


def _mean_squares(text: str) -> np.ndarray:
    """M, (degree + 1, D, rows): a factor along axis d has the mean square `sum M[lag, d, m] c[m] c[m + lag]`."""
    lattice = Lattice.parse(text)
    degree, gram = lattice.degree, span_gram(lattice.degree)
    bands = np.zeros((degree + 1, lattice.dims, sum(lattice.sides)))
    for axis, side in enumerate(lattice.sides):
        for lag in range(min(degree + 1, side)):
            band = bands[lag, axis, lattice.rows(axis)][: side - lag]
            if lattice.patches[axis] == 1:  # The B-splines at the ends of the cube are cut off by it.
                band[:] = np.convolve(np.full(side - degree, 1 / (side - degree)), np.diagonal(gram, lag))
            else:
                band[:] = np.trace(gram, lag) / side
    bands[1:] *= 2
    return bands


_BUILDERS: dict[str, Any] = {
    "polynomials": span_polynomials,
    "hessian_positions": hessian_positions,
    "span_gram": span_gram,
    "array": np.array,
    "repeated": np.repeat,
    "places": _places,
    "knots": _knots,
    "mean_squares": _mean_squares,
}


def is_recording() -> bool:
    """Whether operations go into a graph, which must not depend on what a cache holds."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def table(name: str, device: torch.device, dtype: torch.dtype, *arguments: Any) -> Tensor:
    """What the builder of that name gives for `arguments`, with a lattice given as its text. Never change it."""
    if is_recording():  # The compiler keeps its own copy, and confuses constant tensors of one origin.
        shape, numbers = _numbers(name, *arguments)
        return torch.tensor(numbers, dtype=dtype, device=device).view(shape)
    return _tensor(name, device, dtype, *arguments)


@once
def _numbers(name: str, *arguments: Any) -> tuple[tuple[int, ...], tuple[float, ...]]:
    array = np.asarray(_BUILDERS[name](*arguments))
    return array.shape, tuple(array.ravel().tolist())


@functools.lru_cache(maxsize=256)
def _tensor(name: str, device: torch.device, dtype: torch.dtype, *arguments: Any) -> Tensor:
    with ordinary_tensors():
        return torch.tensor(_BUILDERS[name](*arguments), dtype=dtype, device=device)
