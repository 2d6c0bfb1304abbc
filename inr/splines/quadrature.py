"""Integrals of splines over [0, 1]."""

from __future__ import annotations

import functools

import numpy as np

from inr.splines.basis import span_weights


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
