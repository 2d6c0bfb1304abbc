"""The built-in networks. Each is a name and a few sizes, from which the shapes of its arrays follow.

To add one, write its `inr.nn.builtin.BuiltIn` module and give it a row in `KINDS`. Files hold these names and sizes, so
a row never changes its meaning. Imports neither NumPy nor torch.
"""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from inr.errors import InrError
from inr.splines.sizes import KAN_INNER_GRID, MAX_DEGREE, geometric_grids

Shapes = list[tuple[int, ...]]
_MAX_DEPTH = 64


@dataclass(frozen=True)
class Kind:
    module: str
    """The import path of its class."""
    shapes: Callable[..., Shapes]
    """(dims, channels, *sizes) -> the shapes of the module's parameters, in order. It may raise ValueError."""
    keys: str
    """The recipe's keys under `model` that it reads."""
    max_dims: int = 1 << 30
    since: int = 1
    """The first format version that has it."""
    width: int | None = None
    """The numbers that training holds for each point; by default the longest last axis of its arrays."""


def _separable(dims: int, channels: int, degree: int, rank: int, path: int, *rest: int) -> Shapes:
    """`path` is 0 for no residual path, 1 for an MLP and 2 for a KAN. Then come D grids, and the hidden widths."""
    grid, hidden = rest[:dims], rest[dims:]
    _require(path <= 2 and bool(path) == bool(hidden))
    width, widths = channels + sum(hidden[:1]), [*hidden, channels]
    residual = _kan_layers(degree, KAN_INNER_GRID, widths) if path == 2 else _mlp(widths)
    return [(width,), *_level(dims, width, degree, rank, *grid), *residual]


def _dense(dims: int, channels: int, degree: int, *grid: int) -> Shapes:
    _require(len(grid) == dims)
    return [(*(_side(spans, degree) for spans in grid), channels)]


def _kan(dims: int, channels: int, degree: int, grid: int, *hidden: int) -> Shapes:
    return _kan_layers(degree, grid, [dims, *hidden, channels])


def _siren(dims: int, channels: int, width: int, depth: int) -> Shapes:
    _require(1 <= depth <= _MAX_DEPTH)
    return _mlp([dims, *[width] * depth, channels])


def _hashgrid(dims: int, channels: int, table: int, finest: int, levels: int = 16, width: int = 64) -> Shapes:
    _require(finest >= 1 and 1 <= levels <= _MAX_DEPTH)
    tables = [(2, min(table, (cells + 1) ** dims)) for cells in geometric_grids(min(16, finest), finest, levels)]
    return [*tables, *_mlp([2 * levels, width, width, channels])]


def _fourier(dims: int, channels: int, width: int, depth: int, finest: int) -> Shapes:
    _require(1 <= depth <= _MAX_DEPTH)
    return [(width, dims), *_mlp([2 * width, *[width] * depth, channels])]


KINDS = {
    "separable": Kind("inr.nn.network:SplineNetwork", _separable, "rank grid degree residual path hidden layers"),
    "dense": Kind("inr.nn.baselines:DenseSpline", _dense, "grid degree", max_dims=8, width=64),
    "kan": Kind("inr.nn.baselines:AdditiveKAN", _kan, "rank grid degree layers"),
    "siren": Kind("inr.nn.baselines:Siren", _siren, "rank layers"),
    "hashgrid": Kind("inr.nn.baselines:HashGrid", _hashgrid, "grid", max_dims=7, width=64),
    "fourier": Kind("inr.nn.baselines:FourierFeatures", _fourier, "rank layers grid", since=3),
}


@dataclass(frozen=True)
class Architecture:
    kind: str
    dims: int
    channels: int
    sizes: tuple[int, ...]
    mask: tuple[int, ...] | None = None
    """If the network is inside a boundary mask: the sizes of its lift (degree, rank, D grids), or none for zero."""
    faces: tuple[int, ...] | None = None
    """If that mask fixes only some faces: for each, twice its axis, plus 1 for the high end."""

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, self.shapes()))

    def shapes(self) -> Shapes:
        """In the order of the module's parameters. Raises ValueError if the sizes make no such network."""
        _require(self.kind in KINDS and self.dims <= KINDS[self.kind].max_dims)
        try:
            shapes = KINDS[self.kind].shapes(self.dims, self.channels, *self.sizes)
            shapes += _level(self.dims, self.channels, *self.mask) if self.mask else []
        except TypeError as error:
            raise ValueError("too few or too many sizes") from error
        _require(min(map(min, shapes)) >= 1 and all(face < 2 * self.dims for face in self.faces or ()))
        return shapes


def largest_within(family: Callable[[int], Architecture], params: int) -> Architecture:
    """The largest of `family(1)`, `family(2)`, ..., which never shrink, with at most `params` parameters."""
    size = bisect.bisect_right(range(1, (1 << 30) + 1), params, key=lambda n: family(n).parameters)
    if not size:
        least = family(1)
        raise InrError(
            f"this {least.kind} model needs {least.parameters:,} parameters, not {params:,}; "
            "raise params, or make the model smaller"
        )
    return family(size)


def _require(is_valid: bool) -> None:
    if not is_valid:
        raise ValueError("the sizes make no network")


def _side(spans: int, degree: int) -> int:
    _require(spans >= 1 and 1 <= degree <= MAX_DEGREE)
    return spans + degree


def _level(dims: int, width: int, degree: int, rank: int, *grid: int) -> Shapes:
    _require(len(grid) == dims)
    return [(sum(_side(spans, degree) for spans in grid), rank), (width, rank)]


def _mlp(widths: Sequence[int]) -> Shapes:
    return [shape for inputs, outputs in itertools.pairwise(widths) for shape in ((outputs, inputs), (outputs,))]


def _kan_layers(degree: int, grid: int, widths: Sequence[int]) -> Shapes:
    pairs = enumerate(itertools.pairwise(widths))
    return [(inputs, _side(KAN_INNER_GRID if n else grid, degree), outputs) for n, (inputs, outputs) in pairs]
