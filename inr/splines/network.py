"""The layouts of levels with an MLP, and of hashed levels. A torch operation takes a layout as text."""

from __future__ import annotations

import functools
import itertools
import json
import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from inr.splines.lattice import Lattice

ACTIVATIONS = "identity", "silu", "relu", "sigmoid", "tanh", "softplus", "elu", "gelu", "gelu_tanh"
"""Files number them in this order."""
HASHED_FEATURES = 4
"""Of a hashed level. Its taps along the last axis, with all their features, then fit one vector of lanes."""
_MAX_HASHED_DEGREE = 3
_MULTIPLIERS = 2654435769, 1779033703, 3144134277, 2773480762
"""2^32 times the fractional parts of the golden ratio, √2, √3 and √7."""
MAX_HASHED_DIMS = len(_MULTIPLIERS) + 1


class Activation(NamedTuple):
    name: str
    """One of `ACTIVATIONS`."""
    parameter: float = 0.0
    """The negative slope of relu, the alpha of elu, or the beta of softplus."""


IDENTITY = Activation("identity")
SILU = Activation("silu")


class Network(NamedTuple):
    """With z = bias + the sum of the levels + an addend, it is `z[:direct] + f_n(L_n(... f_1(L_1(f_0(z[direct:])))))`.

    Its parameters are one vector, of arrays with the `shapes`.
    """

    dims: int
    levels: tuple[tuple[str, int, int, int], ...]
    """Global ones of one degree. For each: its lattice's text, its terms, and the range of z that it adds to."""
    widths: tuple[int, ...]
    """Of z, and of the result of each linear layer L."""
    activations: tuple[tuple[str, float], ...] = (IDENTITY,)
    """The functions f, each as an `Activation`: one for each width."""
    direct: int = 0
    added: int = 0
    """The width of the addend, which goes to the end of z."""
    has_bias: bool = True
    hashed: tuple[Any, ...] = ()
    """The fields of `Hashed` levels, if the addend is their features. Their table is then given in its place."""

    @property
    def text(self) -> str:
        return "network " + json.dumps(self)

    @property
    def lattices(self) -> list[Lattice]:
        return [Lattice.parse(text) for text, *_ in self.levels]

    @property
    def width(self) -> int:
        """Of the result."""
        return self.widths[-1]

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """Of each level's coefficients, each level's weights, the bias, and each layer's matrix and bias."""
        coefficients = [(sum(lattice.sides), level[1]) for lattice, level in zip(self.lattices, self.levels)]
        weights = [(stop - start, terms) for _, terms, start, stop in self.levels]
        pairs = itertools.pairwise([self.widths[0] - self.direct, *self.widths[1:]])
        layers = [shape for inputs, outputs in pairs for shape in ((outputs, inputs), (outputs,))]
        return [*coefficients, *weights, (self.widths[0] * self.has_bias,), *layers]


class Hashed(NamedTuple):
    """Tensor-product splines on the unit cube whose coefficients are rows of a table, with `HASHED_FEATURES` each.

    Level l has the spans `grids[l]`, and the cube reaches from the middle of the first to the middle of the last.
    Evenly spaced samples can then each lie at the peak of a quadratic B-spline, and not between two.
    The level has the next `entries[l]` rows. Its coefficient (m_1, ..., m_D) is the row

        floor(T frac(sum over d < D of a_d m_d / 2^32)) + m_D,

    where T + spans_D + degree - 1 is the number of its entries. If there are enough for all, they are in C order.
    """

    degree: int
    grids: tuple[tuple[int, ...], ...]
    entries: tuple[int, ...]

    @property
    def lattices(self) -> list[Lattice]:
        uniform, half = (Lattice.uniform(grid, self.degree) for grid in self.grids), (0.5,) * self.dims
        return [replace(each, scale=tuple(spans - 1 for spans in each.scale), shift=half) for each in uniform]

    @property
    def dims(self) -> int:
        return len(self.grids[0])

    @property
    def width(self) -> int:
        return HASHED_FEATURES * len(self.grids)

    def fits(self, dims: int) -> bool:
        """Whether every point of so many dimensions has its rows in the table."""
        is_known = 1 <= self.degree <= _MAX_HASHED_DEGREE and dims <= MAX_HASHED_DIMS and len(self.grids) > 0
        levels = zip(self.grids, self.entries, strict=True)
        return is_known and all(
            len(grid) == dims and min(grid) > 0 and grid[-1] + self.degree <= n for grid, n in levels
        )

    @property
    def addressing(self) -> np.ndarray:
        """For each level: the multipliers a, then T and its first row. int64 (levels, D + 1)."""
        rows = []
        for lattice, entries, first in zip(self.lattices, self.entries, np.cumsum([0, *self.entries])):
            sizes = lattice.sizes
            if math.prod(sizes) <= entries:
                rows.append([*(math.prod(sizes[d:]) for d in range(1, len(sizes))), 1 << 32, first])
            else:
                rows.append([*_MULTIPLIERS[: len(sizes) - 1][::-1], entries - sizes[-1] + 1, first])
        return np.array(rows, np.int64)


Layout = Lattice | Network


@functools.lru_cache(maxsize=256)
def parse(text: str) -> Layout:
    kind, _, fields = text.partition(" ")
    return Network(*_nested_tuples(json.loads(fields))) if kind == "network" else Lattice.parse(text)


def _nested_tuples(value: Any) -> Any:
    return tuple(map(_nested_tuples, value)) if isinstance(value, list) else value
