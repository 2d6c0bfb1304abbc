"""The surface of a caller's signed distance, as a mesh."""

from __future__ import annotations

import numpy as np

from inr.errors import InrError
from inr.geometry.meshing import adaptive_mesh, closed
from inr.runtime.threads import borrowing
from inr.signals.function import Function
from inr.signals.shape import Shape, norms


def function_mesh(function: Function, tolerance: float | None, share: float) -> tuple[Shape, float]:
    """Of a signed distance, or of a lower bound on one, closed by its bounds. Also gives how far it may be off: the
    `tolerance`, or else this `share` of its longest side."""
    if (function.dims, function.channels) != (3, 1):
        raise InrError(f"a signed distance maps (N, 3) to (N,), not (N, {function.dims}) to (N, {function.channels})")
    bounds, gain = function.bounds, 1.0
    side = np.ptp(bounds, axis=0).max()
    distance = closed(lambda points: gain * function(points)[:, 0] if len(points) else np.empty(0), bounds)

    def with_gradient(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = distance((points + step * np.eye(4, 3, -1)[:, None]).reshape(-1, 3)).reshape(4, -1)
        return values[0], (values[1:] - values[0]).T / step

    # A first look gives its size, and how steep it is. It need not see every wall.
    step, outer = side / 2000, bounds + side * np.array([[-0.02], [0.02]])
    with borrowing("", 1):  # The caller's code may not be safe on several threads.
        units = np.random.default_rng(0).random((50_000, 3))
        values = function(function.at(units))[:, 0]
        near = function.at(0.999 * units[np.argsort(np.abs(values))[:1000]])
        rises = [function(near + way) - function(near) for way in np.diag(np.ptp(bounds, axis=0) / 2000)]
        gain = 1 / max(np.quantile(norms(np.hstack(rises) * 2000 / np.ptp(bounds, axis=0)), 0.9), 1e-30)
        rough = adaptive_mesh(distance, with_gradient, outer, side / 200, side / 100, side / 500)[0]
        tolerance = tolerance or share * (np.ptp(rough, axis=0).max() if len(rough) else side)
        step = tolerance / 2
        vertices, faces, _ = adaptive_mesh(distance, with_gradient, outer, tolerance, side / 100, 1.5 * tolerance)
    if not len(faces):
        raise InrError(f"the function is nowhere negative in {bounds.tolist()}; a signed distance is negative inside")
    return Shape(vertices, faces, name="the function", notes={"evaluations": function.evaluations}), tolerance
