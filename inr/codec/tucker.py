"""Quantises and stores a `Tucker` model: each factor as differences of integers, and then the core."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from inr.codec.binary import DamagedFile, Reader, blobs, little_endian, varints
from inr.codec.integers import LARGEST, decode_integers, encode_integers
from inr.models.frame import Frame
from inr.models.tucker import SampledTucker, Tucker
from inr.runtime.memory import require_memory
from inr.runtime.threads import one_blas_thread
from inr.signals.boxes import row_slabs
from inr.signals.grid import FEW_AXES, MAX_AXES
from inr.splines.products import transformed

MAX_NUMBERS = 1 << 30
"""In the core, and in a factor."""
_MAX_COEFFICIENTS = 1 << 20
_FINEST = 23
"""A factor's entries are multiples of 2^-e, with e up to this."""
_DIFFERENCES = 4
_QUICK_TERMS = 1 << 14
"""Up to so many, a grid of many axes is queried from its terms, and is not decoded for that."""
_DEAD_ZONE = 0.62
"""In steps: a smaller entry of the core becomes zero. More than a half saves more in bits than it costs."""
_BIN_SHIFT = 19
"""The bits of a float32 above this place number its bin, of which an octave has 16."""


class TuckerQuantiser:
    """For what `hosvd` gives. Its factors are orthonormal, so an error in the core is one of the same size outside."""

    def __init__(self, core: np.ndarray, factors: Sequence[np.ndarray]) -> None:
        self._core, self._factors = np.ascontiguousarray(core, np.float32), factors
        edges = (np.arange(0x7F000000 >> _BIN_SHIFT, dtype=np.int32) << _BIN_SHIFT).view(np.float32).astype(float)
        flat = self._core.reshape(-1)
        bins = (np.abs(flat[rows]).view(np.int32) >> _BIN_SHIFT for rows in row_slabs(flat.shape))
        counts = sum(np.bincount(each, minlength=len(edges)) for each in bins)
        magnitudes, axes = np.abs(self._core), set(range(core.ndim))
        self._largest = [magnitudes.max(axis=tuple(axes - {axis})) for axis in axes]
        np.square(magnitudes, out=magnitudes)
        self._norms = [np.sqrt(magnitudes.sum(axis=tuple(axes - {axis}))) for axis in axes]
        # At each step: the energy that becomes zero, and the rounding of all that is kept of the core and the factors.
        ranks = [len(largest) - np.searchsorted(np.sort(largest), edges) for largest in self._largest]
        kept = flat.size - np.cumsum(counts) + sum(r * (len(factor) - r) for r, factor in zip(ranks, factors))
        self._steps = edges / _DEAD_ZONE
        self._distortions = np.maximum.accumulate(np.cumsum(counts * edges**2) + kept.clip(1) * self._steps**2 / 10)

    @one_blas_thread()
    def encode(self, error: float) -> bytes:
        """At the step for which the root mean square error of the whole tensor is about `error`."""
        step = np.interp(error**2 * math.prod(map(len, self._factors)), self._distortions, self._steps)
        step = np.float32(max(step, 2 * self._largest[0].max() / LARGEST, 1e-30))
        parts, changes, ranks = [little_endian(step, "f4")], [], []
        for factor, largest, norms in zip(self._factors, self._largest, self._norms):
            ranks.append(rank := 1 + int(np.flatnonzero(largest >= _DEAD_ZONE * step).max(initial=0)))
            # An entry then adds as much error as one of the core does, and the columns stay nearly orthonormal.
            scales = np.maximum(norms[:rank] / step, 2 * math.sqrt(len(factor)))
            exponents = np.minimum(np.rint(np.log2(scales)), _FINEST).astype(np.int64)
            integers = np.rint(factor[:, :rank] * 2.0**exponents)
            parts.append(varints(len(factor), rank, *exponents) + _encode_columns(integers))
            # Least squares on the rounded factor takes back the part of its error that lies in its own span.
            changes.append((np.linalg.pinv(integers / 2.0**exponents) @ factor[:, :rank]).astype(np.float32))
        core = transformed(self._core[*map(slice, ranks)], changes) / step
        return b"".join(parts) + encode_integers(np.copysign(np.floor(np.abs(core) + (1 - _DEAD_ZONE)), core))


def _encode_columns(integers: np.ndarray) -> bytes:
    """Smooth columns take fewer bytes as differences, of the order that suits each."""
    versions = [integers.T]
    for _ in range(_DIFFERENCES):
        versions.append(np.diff(versions[-1], prepend=0))
    orders = np.argmin([np.log2(1 + np.abs(each)).sum(axis=1) for each in versions], axis=0)
    return blobs([encode_integers(orders[None]), encode_integers(np.choose(orders[:, None], versions)[None])])


def decode_tucker(payload: bytes, frame: Frame) -> Tucker:
    reader, factors = Reader(payload), []
    step = reader.reals("a step", "f4", low=0, high=1e20)
    if frame.dims > MAX_AXES:
        raise DamagedFile("its core has too many axes")
    sizes = [(n, n) for n in frame.grid.shape] if frame.grid else [(4, _MAX_COEFFICIENTS)] * frame.dims
    for least, most in [(frame.channels, frame.channels), *sizes]:
        size = reader.number("a factor's length", least, most)
        rank = reader.number("a rank", 1, min(size, MAX_NUMBERS // size))
        exponents = np.array([reader.number("a factor's step", 0, _FINEST) for _ in range(rank)])
        require_memory(32 * size * rank, "loading the model")
        orders = decode_integers(reader.blob(), (1, rank))[0]
        columns = decode_integers(reader.blob(), (1, rank, size))[0].astype(np.int64)
        for order in range(_DIFFERENCES):
            columns[orders > order] = columns[orders > order].cumsum(axis=1)
        factors.append((columns.T / 2.0**exponents).astype(np.float32, order="C"))
    ranks = [factor.shape[1] for factor in factors]
    if math.prod(ranks) > MAX_NUMBERS or max(np.abs(factor).max() for factor in factors) > 2:
        raise DamagedFile("its core or its factors are too large")
    require_memory(10 * math.prod(ranks), "loading the model")
    core = decode_integers(reader.rest(), ranks).astype(np.float32) * step
    model = Tucker(core, factors, frame.grid is not None)
    if frame.grid is not None and (frame.dims <= FEW_AXES or model.terms > _QUICK_TERMS):
        return SampledTucker(core, factors, True)
    return model
