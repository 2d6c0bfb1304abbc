"""Uniform B-splines in knot units: span i covers t in [i, i + 1] and uses coefficients i to i + degree."""

from __future__ import annotations

import functools
import math

import numpy as np


@functools.cache
def span_polynomials(degree: int, order: int = 0) -> np.ndarray:
    """P of shape (degree + 1, degree + 1), such that `sum_p P[p, j] f^p` is the `order`-th derivative of a span's j-th
    B-spline at fraction f of the span."""
    matrix = np.zeros((degree + 1, degree + 1))
    for power in range(order, degree + 1):
        for j in range(degree + 1):
            # The truncated-power form: B(t) = sum_k (-1)^k C(degree + 1, k) max(t - k, 0)^degree / degree!
            signed = [(-1) ** k * math.comb(degree + 1, k) for k in range(degree - j + 1)]
            powers = sum(factor * (degree - j - k) ** (degree - power) for k, factor in enumerate(signed))
            whole = powers * math.comb(degree, power) * math.perm(power, order)
            matrix[power - order, j] = whole / math.factorial(degree)
    matrix.flags.writeable = False
    return matrix


def span_weights(t: np.ndarray, spans: int, degree: int, order: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """For N positions in [0, spans]: the first coefficient that each uses, (N,), and their weights, (N, degree + 1)."""
    first = np.clip(np.floor(t), 0, spans - 1)
    weights = np.zeros((len(t), degree + 1))
    for row in span_polynomials(degree, order)[::-1]:
        weights = weights * (t - first)[:, None] + row
    return first.astype(np.int64), weights


def design_matrix(t: np.ndarray, spans: int, degree: int, order: int = 0) -> np.ndarray:
    """All B-splines, or a derivative of them, at N positions: (N, spans + degree)."""
    first, weights = span_weights(t, spans, degree, order)
    matrix = np.zeros((len(t), spans + degree))
    np.put_along_axis(matrix, first[:, None] + np.arange(degree + 1), weights, axis=1)
    return matrix


def refine(coefficients: np.ndarray, degree: int, factor: int) -> np.ndarray:
    """The same splines with each span cut in `factor`: (spans + degree, ...) -> (spans * factor + degree, ...)."""
    fine = np.repeat(coefficients, factor, axis=0)
    for _ in range(degree):  # Lane and Riesenfeld's subdivision: repeat, then average once for each degree.
        fine = np.lib.stride_tricks.sliding_window_view(fine, factor, axis=0).mean(axis=-1)
    return fine


@functools.cache
def dct(size: int) -> np.ndarray:
    """The orthonormal DCT-II with a frequency in each column.

    The cosines are rounded to 2^-30 so that no math library's last bit reaches a decoded file.
    """
    cosines = np.cos(np.pi * np.outer(np.arange(size) + 0.5, np.arange(size)) / size)
    matrix = np.round(cosines * 2.0**30) / 2.0**30 * np.sqrt(np.where(np.arange(size) > 0, 2.0, 1.0) / size)
    matrix.flags.writeable = False
    return matrix


def gauss_rule(spans: int, points: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights on [0, 1], `points` in each span: exact for piecewise polynomials of degree 2 points - 1."""
    nodes, weights = np.polynomial.legendre.leggauss(points)
    return ((np.arange(spans)[:, None] + (nodes + 1) / 2) / spans).ravel(), np.tile(weights / (2 * spans), spans)


@functools.cache
def span_gram(degree: int, order: int = 0) -> np.ndarray:
    """The integrals over one span, in knot units, of the products of its B-splines' `order`-th derivatives."""
    nodes, weights = gauss_rule(1, degree + 1)
    values = span_weights(nodes, 1, degree, order)[1]
    return values.T @ (weights[:, None] * values)


def _gains(size: int, degree: int) -> np.ndarray:
    """The DCT-II's normalisation, and the root of the B-splines' power at each of its frequencies."""
    lags = np.arange(-degree, degree + 1)
    power = np.cos(np.outer(np.pi * np.arange(size) / size, lags)) @ [np.trace(span_gram(degree), lag) for lag in lags]
    return np.sqrt(power * np.where(np.arange(size) > 0, 2, 1) / size)


def to_frequencies(coefficients: np.ndarray, degree: int) -> np.ndarray:
    """Coordinates along the last axis, ordered by frequency, in which length is nearly the L2 norm in knot units."""
    size = coefficients.shape[-1]
    spectrum = np.fft.rfft(coefficients, 2 * size)[..., :size] * np.exp(-0.5j * np.pi * np.arange(size) / size)
    return spectrum.real * _gains(size, degree)


def from_frequencies(frequencies: np.ndarray, degree: int) -> np.ndarray:
    """The inverse of `to_frequencies`."""
    size = frequencies.shape[-1]
    spectrum = frequencies / _gains(size, degree) * np.exp(0.5j * np.pi * np.arange(size) / size)
    return 2 * np.fft.irfft(spectrum, 2 * size)[..., :size]
