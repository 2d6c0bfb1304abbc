"""The field of a grid: the natural cubic spline through its decoded samples.

A file that keeps no bound has nothing that needs rounding to the samples' type. Its spline passes through the values
before that rounding, which would add noise to the derivatives.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from inr.kernels.cardinal import filter_along
from inr.models.coefficients import Coefficients
from inr.models.dense import WholeCoefficients, as_level
from inr.models.frame import Frame, mixed
from inr.models.model import Model, Overlay, SampledModel
from inr.models.spline import Spline
from inr.signals.boxes import Box, whole_box
from inr.signals.grid import FEW_AXES
from inr.splines.basis import span_weights

_DEGREE = 3
_FARTHEST = 2.0**24
"""In normalised values. A sample beyond this is bridged like no-data, or the spline would lose its neighbours."""
_FILL_GAP = 256
"""So is a repeated value beyond this in a file before version 3, which had no other way to tell its no-data."""


class Interpolant:
    """Values are normalised as `frame` says. For a `SampledModel` that frame has no mixing.

    A trained model is defined between the samples too. It is kept there, and the spline passes through what clipping
    and the overlays add to it, which is mostly zero.
    """

    def __init__(self, model: Model, frame: Frame, overlays: Sequence[Overlay]) -> None:
        assert frame.grid is not None
        self._trained = None if isinstance(model, SampledModel) else model
        self.frame = frame if self._trained else dataclasses.replace(frame, mixing=None)
        self.overlays = list(overlays)
        is_lossless = isinstance(model, SampledModel) and model.is_lossless
        is_wide = np.dtype(frame.grid.dtype).itemsize >= 4 and (is_lossless or bool(overlays))
        dtype = np.float64 if is_wide else np.float32
        self.read = functools.partial(_values, model, frame, self.overlays, dtype)
        """For a box, the values that the spline passes through, unmixed: (..., C). NaN is left to be bridged."""
        kind = Coefficients if frame.dims <= FEW_AXES else WholeCoefficients
        self.coefficients = kind(frame.grid.shape, frame.channels, dtype, self.read)

    def derivatives(self, points: np.ndarray, highest: int) -> np.ndarray:
        """The derivatives `orders.up_to(D, highest)` of `frame.value_map`'s w at (N, D) points: float64 (N, K, C)."""
        value_map = self.frame.value_map
        w = self.coefficients.derivatives(points, highest, value_map.offset, value_map.scale)
        if self._trained:
            w += value_map.linear(self._trained.derivatives(self.frame, points, highest))
        return w

    def values_at(self, positions: Sequence[np.ndarray]) -> np.ndarray:
        """On the tensor grid of rising `positions` inside the box: (C, ...)."""
        if all(np.array_equal(x, int(x[0]) + np.arange(len(x))) for x in positions):
            values = self.read(tuple(slice(int(x[0]), int(x[-1]) + 1) for x in positions))
            if (missing := np.isnan(values)).any():
                np.copyto(values, self._spline_at(positions), where=missing)
        else:
            values = self._spline_at(positions)
        values = np.moveaxis(values, -1, 0)
        if self._trained:
            return self._trained.values_at(self.frame, positions) + np.tensordot(self._unmixing, values, 1)
        return values

    def as_spline(self) -> Spline:
        """The same function as levels of terms, in float32."""
        sizes = self.coefficients.sizes
        whole = self.coefficients.within(whole_box(sizes)).astype(np.float32, copy=False)
        level = as_level(np.broadcast_to(whole, (*(max(size, _DEGREE + 1) for size in sizes), whole.shape[-1])))
        if not self._trained:
            return Spline([level], np.zeros(self.frame.channels, np.float32), [])
        spline = self._trained.as_spline()
        weights = np.zeros((len(spline.bias), level.weights.shape[1]), np.float32)
        weights[: self.frame.channels] = self._unmixing @ level.weights
        added = [dataclasses.replace(level, weights=weights)] if weights.size else []
        return Spline([*spline.levels, *added], spline.bias, spline.layers)

    def _spline_at(self, positions: Sequence[np.ndarray]) -> np.ndarray:
        """(..., C)"""
        filters = []
        for x, size in zip(positions, self.coefficients.sizes):
            first, weights = span_weights(x, max(size - _DEGREE, 1), _DEGREE)
            filters.append((np.minimum(first[:, None] + np.arange(_DEGREE + 1), size - 1), weights))
        values = self.coefficients.within(tuple(slice(int(taps[0, 0]), int(taps[-1, -1]) + 1) for taps, _ in filters))
        for axis, (taps, weights) in reversed(list(enumerate(filters))):
            values = filter_along(values, axis, taps - taps[0, 0], weights)
        return values

    @property
    def _unmixing(self) -> np.ndarray:
        return np.eye(self.frame.channels) if self.frame.mixing is None else np.linalg.pinv(self.frame.mixing)


def _values(model: Model, frame: Frame, overlays: Sequence[Overlay], dtype: type, box: Box) -> np.ndarray:
    assert frame.grid is not None and frame.limits is not None
    samples: np.ndarray | None
    if isinstance(model, SampledModel) and model.is_lossless:
        samples, smooth = model.read(frame, box), None
    else:
        raw = model.values_in(frame, box)
        smooth = raw if frame.mixing is None else mixed(frame.mixing, raw)
        samples = frame.to_samples(raw) if overlays else None
    if smooth is not None:
        values = smooth if isinstance(model, SampledModel) else smooth.copy()
        for plane, (low, high) in zip(values, frame.from_samples(frame.limits).tolist()):
            np.clip(plane, low, high, out=plane)
    if samples is not None:
        is_bounded = smooth is None or any(overlay.rests_on_model for overlay in overlays)
        before = None if is_bounded else samples.copy()
        for overlay in overlays:
            overlay.apply(box, samples)
        exact = frame.from_samples(samples, dtype)
        is_known = np.abs(exact) < _FARTHEST
        if frame.grid.nodata:
            is_known &= ~np.moveaxis(frame.grid.is_nodata(samples), -1, 0)
        marked = [value for overlay in overlays for value in overlay.marked if model.predates_nodata]
        # Under a bound, zero is a measured value wherever it lies.
        if codes := [value for value in marked if value == value and (value != 0 or not is_bounded)]:
            is_known &= ~(np.moveaxis(np.isin(samples, codes), -1, 0) & (np.abs(exact) > _FILL_GAP))
        if before is not None:
            is_known &= np.moveaxis(samples != before, -1, 0)
        np.copyto(exact, np.nan if smooth is None else values, where=~is_known)
        values = exact
    return np.moveaxis(values if isinstance(model, SampledModel) else values - smooth, 0, -1)
