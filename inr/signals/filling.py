"""Stand-ins for missing samples, so that a hole does not disturb the fit around it."""

from __future__ import annotations

import numpy as np

_SMOOTHINGS = 4


def fill_missing(values: np.ndarray, missing: np.ndarray) -> None:
    """Replace `values` where `missing`, in place, by a multigrid approximation of the harmonic interpolant."""
    values[missing] = 0
    if not missing.any() or missing.all():
        return
    sums, counts = values, (~missing).astype(np.float32)
    for axis in range(values.ndim):
        sums, counts = _pair_sums(sums, axis), _pair_sums(counts, axis)
    coarse = sums / np.maximum(counts, 1)
    fill_missing(coarse, counts == 0)
    for axis, size in enumerate(values.shape):
        coarse = coarse.take(np.arange(size) // 2, axis)
    np.copyto(values, coarse, where=missing)
    for _ in range(_SMOOTHINGS):
        for axis in (axis for axis, size in enumerate(values.shape) if size > 1):
            line, smooth = np.moveaxis(values, axis, 0), np.moveaxis(coarse, axis, 0)
            np.add(line[:-1], line[1:], out=smooth[:-1])
            smooth[-1] = 2 * line[-1]
            smooth[1:] += line[:-1]
            smooth[0] += line[0]
            np.multiply(coarse, 1 / 3, out=values, where=missing)


def _pair_sums(array: np.ndarray, axis: int) -> np.ndarray:
    before = (slice(None),) * axis
    sums = array[*before, ::2].copy()
    sums[*before, : array.shape[axis] // 2] += array[*before, 1::2]
    return sums


def fill_nearest(samples: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """A copy of (..., C) samples in which each missing one has the value of the nearest along an axis, or else 0."""
    samples = np.where(missing, samples.dtype.type(0), samples)
    for axis in reversed(range(samples.ndim - 1)):
        if not missing.any():
            break
        size = samples.shape[axis]
        at = np.arange(size, dtype=np.int32 if size < 2**29 else np.int64).reshape(-1, *[1] * (samples.ndim - axis - 1))
        before = np.maximum.accumulate(np.where(missing, -size, at), axis)
        after = np.flip(np.minimum.accumulate(np.flip(np.where(missing, 2 * size, at), axis), axis), axis)
        nearest = np.clip(np.where(at - before <= after - at, before, after), 0, size - 1)
        samples, missing = np.take_along_axis(samples, nearest, axis), np.take_along_axis(missing, nearest, axis)
    return samples
