"""A global layer that fits values on a cubic grid by alternating least squares, in the spline's own coordinates."""

from __future__ import annotations

import numpy as np

from inr.splines.basis import design_matrix
from inr.splines.decomposition import cp_als
from inr.splines.lattice import Lattice
from inr.splines.level import Level

_PASSES = 150
_RIDGE = 3e-4
"""Keeps terms from growing large and cancelling, which would cost bits."""
_FACE_WEIGHT = 2.0


def fit_coarse(values: np.ndarray, rank: int, spans: int, degree: int) -> Level:
    """`values`, (n, n, n), reach from corner to corner of the unit cube. Those on its faces count for more."""
    count = len(values)
    weights = np.r_[_FACE_WEIGHT, np.ones(count - 2), _FACE_WEIGHT][:, None]
    basis, triangle = np.linalg.qr(weights * design_matrix(np.linspace(0, spans, count), spans, degree))
    # In an orthonormal basis the problem is a plain low-rank fit of a small core.
    core = np.einsum("ijk,ia,jb,kc->abc", values, *[weights * basis] * 3, optimize=True)
    factors = cp_als(core, list(np.random.default_rng(0).standard_normal((3, len(core), rank))), _PASSES, _RIDGE)
    coefficients = np.concatenate([np.linalg.solve(triangle, factor) for factor in factors]).astype(np.float32)
    return Level(
        Lattice.uniform([spans] * 3, degree), np.array([0, rank]), coefficients, np.ones((1, rank), np.float32)
    )
