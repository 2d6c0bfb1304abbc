"""Where a level's coefficients lie in the unit cube, and how they are cut into patches."""

from __future__ import annotations

import functools
import itertools
import json
import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np

from inr.errors import InrError
from inr.splines.basis import span_weights
from inr.splines.sizes import MAX_DEGREE

MAX_DIMS = 64
"""Of a field in a file."""


@dataclass(frozen=True)
class Lattice:
    """Along axis d, the point u of [0, 1] is at `scale[d] * u + shift[d]` knots, and patch p owns the coefficients from
    `edges[d][p]` up to `edges[d][p + 1]`.

    A level keeps its factors in one matrix with a column for each term. Axis d has the rows `rows(d)`, as many as its
    widest patch has coefficients. Patches are numbered in C order, and each owns consecutive columns.
    """

    degree: int
    edges: tuple[tuple[int, ...], ...]
    scale: tuple[float, ...]
    shift: tuple[float, ...]

    def __post_init__(self) -> None:
        _checked_degree(self.degree)
        if not 1 <= self.dims == len(self.scale) == len(self.shift):
            raise InrError("a lattice needs edges, a scale and a shift for each of at least one axis")
        if not all(math.isfinite(number) for number in self.scale + self.shift):
            raise InrError("a lattice's scales and shifts must be finite")
        for edges in self.edges:
            widths = [stop - start for start, stop in itertools.pairwise(edges)]
            if not widths or edges[0] != 0 or edges[-1] <= self.degree or min(widths) < 1:
                raise InrError(f"an axis needs at least one span, which has {self.degree + 1} coefficients")
            if min(widths[1:-1], default=self.degree) < self.degree:  # Else a point could touch three patches.
                raise InrError(f"a patch of degree {self.degree} needs at least {self.degree} coefficients a side")

    @staticmethod
    def uniform(grid: Sequence[int], degree: int = 3, patch: int | None = None) -> Lattice:
        """`grid[d]` equal spans over each axis, in patches of `patch` coefficients a side or in a single one."""
        if patch is not None and patch < 1:
            raise InrError(f"patch is {patch}; it must be at least the degree, {degree}")
        degree, patch = _checked_degree(degree), patch and int(patch)
        sizes = [int(spans) + degree for spans in grid]
        edges = tuple((*range(0, size, patch or max(size, 1)), size) for size in sizes)
        return Lattice(degree, edges, tuple(float(spans) for spans in grid), (0.0,) * len(sizes))

    @functools.cached_property
    def text(self) -> str:
        """The lattice as JSON, which `parse` reads."""
        return json.dumps(astuple(self), separators=(",", ":"))

    @staticmethod
    @functools.lru_cache(maxsize=64)
    def parse(text: str) -> Lattice:
        degree, edges, scale, shift = json.loads(text)
        edges = tuple(tuple(map(int, axis)) for axis in edges)
        return Lattice(int(degree), edges, tuple(map(float, scale)), tuple(map(float, shift)))

    @property
    def dims(self) -> int:
        return len(self.edges)

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of coefficients along each axis."""
        return tuple(edges[-1] for edges in self.edges)

    @property
    def spans(self) -> tuple[int, ...]:
        return tuple(size - self.degree for size in self.sizes)

    @property
    def patches(self) -> tuple[int, ...]:
        """The number of patches along each axis."""
        return tuple(len(edges) - 1 for edges in self.edges)

    @property
    def is_global(self) -> bool:
        return all(len(edges) == 2 for edges in self.edges)

    @functools.cached_property
    def sides(self) -> tuple[int, ...]:
        """The coefficients of the widest patch along each axis."""
        return tuple(max(stop - start for start, stop in itertools.pairwise(edges)) for edges in self.edges)

    def rows(self, axis: int) -> slice:
        start = sum(self.sides[:axis])
        return slice(start, start + self.sides[axis])

    @functools.cached_property
    def places(self) -> np.ndarray:
        """For each axis and each coefficient along it, (D, most coefficients, 2): what its patch's position along the
        axis adds to the patch's number, and its row in the matrix of factors."""
        places = np.zeros((self.dims, max(self.sizes), 2), np.int64)
        for axis, edges in enumerate(self.edges):
            patch = np.repeat(np.arange(len(edges) - 1), np.diff(edges))
            places[axis, : len(patch), 0] = patch * math.prod(self.patches[axis + 1 :])
            places[axis, : len(patch), 1] = self.rows(axis).start + np.arange(len(patch)) - np.array(edges)[patch]
        return places

    def weights(self, axis: int, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`span_weights` at the points `u` of the unit interval, clamped to it."""
        return span_weights(np.clip(u, 0, 1) * self.scale[axis] + self.shift[axis], self.spans[axis], self.degree)

    def term_widths(self, starts: np.ndarray) -> np.ndarray:
        """(D, terms): how many of its rows each factor uses, where patch p owns terms `starts[p]:starts[p + 1]`."""
        owners = np.unravel_index(np.repeat(np.arange(len(starts) - 1), np.diff(starts)), self.patches)
        return np.stack([np.diff(edges)[owner] for edges, owner in zip(self.edges, owners)])


def _checked_degree(degree: int) -> int:
    if degree not in range(1, MAX_DEGREE + 1):
        raise InrError(f"degree is {degree}; it must be a whole number from 1 to {MAX_DEGREE}")
    return int(degree)
