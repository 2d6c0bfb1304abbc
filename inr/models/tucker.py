"""Global separable terms that share their factors (the Tucker form), for grids of many axes and for functions.

    u_c(x) = Σ over k of core[k_0, k_1, ..., k_D] · w[c, k_0] · Π over d of s[k_d, d](x_d)

Most of a quantised core is zero, and each of its fibres that is not makes one term of a global level.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from inr.models.dense import as_level, natural_coefficients
from inr.models.frame import Frame
from inr.models.model import Model, SampledModel, Sink
from inr.models.spline import Spline
from inr.runtime.compiling import jit
from inr.runtime.lanes import LANES, fma, load_some, splat, store_some
from inr.runtime.memory import require_memory
from inr.runtime.threads import in_parallel
from inr.signals.boxes import Box, whole_box
from inr.splines.lattice import Lattice
from inr.splines.level import Level

_DEGREE = 3
_GRAIN = 1 << 14
_MOST_DENSE = 1 << 24
_MANY_TERMS = 1 << 10
"""With more, a point of up to three axes is quicker to find from the 4^D coefficients round it."""


class Tucker(Model):
    """`factors` are float32 matrices (n, r): the channels' weights, then one for each axis. A factor's columns are
    cubic B-spline coefficients or, if `is_grid`, samples through which the natural cubic spline passes."""

    def __init__(self, core: np.ndarray, factors: Sequence[np.ndarray], is_grid: bool) -> None:
        self.core = core
        self.factors = list(factors)
        self._is_grid = is_grid

    @property
    def parameters(self) -> int:
        return int(np.count_nonzero(self.core)) + sum(factor.size for factor in self.factors)

    @property
    def terms(self) -> int:
        return int(self._fibres[1].sum())

    def describe(self) -> dict[str, object]:
        return {"tucker_ranks": list(self.core.shape[1:]), "terms": self.terms}

    def decode(self, frame: Frame, box: Box, sink: Sink) -> None:
        values = self.expand([factor[rows] for factor, rows in zip(self.factors[1:], box)])
        sink(whole_box(values.shape[1:]), values)

    def sample(self, frame: Frame, positions: Sequence[np.ndarray], sink: Sink) -> None:
        factors = []
        for axis, (x, low, extent) in enumerate(zip(positions, frame.bounds[0], frame.extent)):
            first, weights = self._lattice.weights(axis, (x - low) / extent)
            taps = self._coefficients[axis][first[:, None] + np.arange(_DEGREE + 1)]
            factors.append(np.einsum("nt,ntr->nr", weights, taps).astype(np.float32))
        sink(whole_box([len(x) for x in positions]), self.expand(factors))

    def expand(self, factors: Sequence[np.ndarray]) -> np.ndarray:
        """The values, (C, ...), with these rows in place of the axes' factors.

        Corrections rest on this, so each value is summed in one order, whatever the rows and the machine.
        """
        values = self.core
        for factor in (self.factors[0], *factors):
            values = _through_first_axis(values, factor)
        return values

    def as_spline(self) -> Spline:
        return self._spline

    @functools.cached_property
    def _spline(self) -> Spline:
        lattice, bias = self._lattice, np.zeros(len(self.factors[0]), np.float32)
        if lattice.dims <= 3 and self.terms > _MANY_TERMS and math.prod(lattice.sizes) * len(bias) <= _MOST_DENSE:
            return Spline([as_level(np.moveaxis(self.expand(self._coefficients), 0, -1))], bias, [])
        axis, is_used = self._fibres
        factors = [self.factors[0], *self._coefficients]
        require_memory(8 * self.terms * sum(map(len, factors)), "turning the model into terms")
        index = np.nonzero(is_used)
        columns = [factor[:, k] for factor, k in zip(factors[:axis] + factors[axis + 1 :], index)]
        columns.insert(axis, np.einsum("nr,tr->nt", factors[axis], np.moveaxis(self.core, axis, -1)[index]))
        coefficients = np.ascontiguousarray(np.concatenate(columns[1:]))
        return Spline([Level(lattice, np.array([0, self.terms]), coefficients, columns[0].copy())], bias, [])

    @functools.cached_property
    def _fibres(self) -> tuple[int, Any]:
        """The axis of the core along which the fewest fibres are not zero, and which those are."""
        return min(((axis, self.core.any(axis)) for axis in range(self.core.ndim)), key=lambda each: each[1].sum())

    @functools.cached_property
    def _coefficients(self) -> list[np.ndarray]:
        return [natural_coefficients(factor, [0]) if self._is_grid else factor for factor in self.factors[1:]]

    @functools.cached_property
    def _lattice(self) -> Lattice:
        return Lattice.uniform([len(factor) - _DEGREE for factor in self._coefficients], _DEGREE)


class SampledTucker(SampledModel, Tucker):
    """For a grid on which the spline through the decoded samples is quicker to query than the terms."""


def _through_first_axis(values: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """(r, ...) and (n, r) -> (..., n)"""
    count = math.prod(values.shape[1:])
    require_memory(4 * count * len(factor), "decoding the samples")
    out = np.empty((count, len(factor)), np.float32)
    arguments = values.reshape(-1, count), np.array(factor.T, order="C"), out
    in_parallel(lambda start, stop: _multiply(*arguments, start, stop), count, _GRAIN)
    return out.reshape(*values.shape[1:], -1)


@jit
def _multiply(values: np.ndarray, factor: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    rank, width = factor.shape
    for row in range(start, stop):
        for n in range(0, width, LANES):
            total = splat(0.0)
            for k in range(rank):
                total = fma(load_some(factor, k * width + n, width - n), values[k, row], total)
            store_some(out, row * width + n, total, width - n)
