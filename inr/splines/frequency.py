"""Coordinates of a spline, ordered by frequency, in which length is nearly the L2 norm in knot units."""

from __future__ import annotations

import numpy as np

from inr.splines.basis import span_gram


def _gains(size: int, degree: int) -> np.ndarray:
    """The DCT-II's normalisation, and the root of the B-splines' power at each of its frequencies."""
    lags = np.arange(-degree, degree + 1)
    power = np.cos(np.outer(np.pi * np.arange(size) / size, lags)) @ [np.trace(span_gram(degree), lag) for lag in lags]
    return np.sqrt(power * np.where(np.arange(size) > 0, 2, 1) / size)


def to_frequencies(coefficients: np.ndarray, degree: int) -> np.ndarray:
    """Along the last axis."""
    size = coefficients.shape[-1]
    spectrum = np.fft.rfft(coefficients, 2 * size)[..., :size] * np.exp(-0.5j * np.pi * np.arange(size) / size)
    return spectrum.real * _gains(size, degree)


def from_frequencies(frequencies: np.ndarray, degree: int) -> np.ndarray:
    """The inverse of `to_frequencies`."""
    size = frequencies.shape[-1]
    spectrum = frequencies / _gains(size, degree) * np.exp(0.5j * np.pi * np.arange(size) / size)
    return 2 * np.fft.irfft(spectrum, 2 * size)[..., :size]
