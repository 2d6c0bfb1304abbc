"""Rotates correlated channels, such as spectral bands, to their principal axes (the Karhunen-Loève transform).

Channels are first scaled so that each is allowed the same error, which a rotation then keeps. A component whose
differences between neighbours have the variance v takes about ½ log2(1 + v / error²) bits a sample.
"""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from inr.models.frame import MOST_MIXED, Frame, channel_groups
from inr.signals.statistics import GridStatistics

_PAIRS = 1 << 12
_LEAST_SAVING = 0.15
"""The share of the bits that a rotation must save, since it gives up a step and a slack for each channel."""
_BITS_PER_ENTRY = 32
"""Of the matrix: twice its own, to allow for the estimate's error."""


def decorrelated(statistics: GridStatistics, frame: Frame, errors: np.ndarray | float) -> Frame:
    """`frame` with a mixing matrix, if that saves bits at these `errors`, (C,), in its normalised values."""
    if frame.mixing is not None or not 1 < frame.channels <= MOST_MIXED or len(statistics.labels):
        return frame
    varies = statistics.limits[1] > statistics.limits[0]
    errors = np.maximum(np.resize(errors, frame.channels), 2.0**-24)
    differences = _differences(statistics, frame) / errors
    if not (len(differences) and varies.any()):
        return frame
    mixing, before, after, entries = np.zeros((frame.channels, frame.channels)), 0.0, 0.0, 0
    for group in channel_groups(frame.channels):
        covariance = differences[:, group].T @ differences[:, group] / len(differences)
        eigenvalues, axes = np.linalg.eigh(covariance)
        mixing[group, group] = axes[:, ::-1].astype(np.float16)
        before += _bits(covariance.diagonal())
        after += _bits(eigenvalues)
        entries += axes.size
    after += _BITS_PER_ENTRY * entries / math.prod(statistics.grid.info.shape)
    if not after < (1 - _LEAST_SAVING) * before:
        return frame
    scale = np.where(varies, frame.scale * errors / errors[varies].min(), frame.scale)
    return dataclasses.replace(frame, scale=scale, mixing=mixing)


def _differences(statistics: GridStatistics, frame: Frame) -> np.ndarray:
    """(pairs, C): between random samples and their neighbours along the longest axis. 0 if one is not fitted."""
    samples, shape = statistics.grid.samples, np.array(statistics.grid.info.shape)
    step = np.eye(len(shape), dtype=int)[shape.argmax()]
    if shape.max() == 1:
        return np.zeros((0, frame.channels))
    starts = np.random.default_rng(0).integers(shape - step, size=(_PAIRS, len(shape)))
    pairs = samples[*np.stack([starts, starts + step]).transpose(2, 0, 1)]
    is_fitted = (pairs >= statistics.limits[0]) & (pairs <= statistics.limits[1])
    is_fitted &= ~statistics.grid.info.is_nodata(pairs)
    if statistics.left_out is not None:
        is_fitted &= ~(statistics.left_out[*starts.T] | statistics.left_out[*(starts + step).T])
    first, second = np.where(is_fitted.all(axis=0), np.moveaxis(frame.from_samples(pairs, np.float64), 0, -1), 0)
    return second - first


def _bits(variances: np.ndarray) -> float:
    return float(np.log2(1 + np.maximum(variances, 0)).sum() / 2)
