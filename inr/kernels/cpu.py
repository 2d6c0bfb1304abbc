"""The fused CPU twin of `reference.evaluate`, and its adjoint, on NumPy arrays. The loops are in `cpu_loops`."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from inr.kernels.cpu_loops import BLOCK, loops
from inr.kernels.orders import Orders
from inr.runtime.lanes import LANES
from inr.runtime.threads import in_parallel, thread_count
from inr.splines.lattice import Lattice

Array = np.ndarray
FUSED_OUTPUTS = 8
"""Past this many outputs, a matrix product with a global level's rank products beats the kernel's own sums."""
_LEAST_TASK = 2048
"""In points. Fewer are not worth waking a thread for."""
LONGEST_TASK = 65536
"""More points would delay Ctrl-C."""
_NO_WEIGHTS = np.zeros((0, 0), np.float32)


def evaluate(
    lattice: Lattice,
    starts: Array,
    coefficients: Array,
    weights: Array | None,
    points: Array,
    orders: Orders,
    bounds: Array | None = None,
    out: Array | None = None,
) -> Array:
    """`reference.evaluate` for C-contiguous float32 factors. `bounds`, (2, D), stands in for the unit cube. With
    weights, the result is added to `out` if that is given."""
    if out is None:
        blank = np.empty if weights is None and lattice.is_global else np.zeros
        out = blank((len(points), len(orders), coefficients.shape[1] if weights is None else len(weights)), np.float32)
    (forward, *_), level, coefficients, mixing = _bind(lattice, starts, coefficients, weights, points, orders, bounds)

    def work(start: int, stop: int) -> None:
        sums = aligned_zeros(len(mixing), len(orders) * LANES) if len(mixing) > 1 else _NO_WEIGHTS
        forward(points[start:stop], level, coefficients, mixing, _visits(lattice), sums, out[start:stop])

    in_parallel(work, len(points), min(LONGEST_TASK, share(len(points))))
    return out


def adjoint(
    lattice: Lattice,
    starts: Array,
    coefficients: Array,
    weights: Array | None,
    points: Array,
    orders: Orders,
    cotangent: Array,
) -> tuple[Array, Array]:
    """The gradients of `sum(cotangent * evaluate(...))` with respect to the coefficients and the weights."""
    terms = coefficients.shape[1]
    (_, backward, *_), level, coefficients, mixing = _bind(lattice, starts, coefficients, weights, points, orders, None)
    cotangent = np.require(cotangent, requirements=["C", "W"])
    # Each task sums into its own copy, and the copies are added in order: the result does not depend on timing.
    # A task has enough points to pay for its copy.
    grain, parts = max(share(len(points)), coefficients.size // 256), {}

    def work(start: int, stop: int) -> None:
        part = parts[start] = aligned_zeros(*coefficients.shape), aligned_zeros(*mixing.shape)
        backward(points[start:stop], level, coefficients, mixing, _visits(lattice), cotangent[start:stop], *part)

    in_parallel(work, len(points) or 1, grain)
    to_coefficients, to_weights = parts.pop(0)
    for start in sorted(parts):
        to_coefficients += parts[start][0]
        to_weights += parts[start][1]
    return np.ascontiguousarray(to_coefficients[:, :terms]), np.ascontiguousarray(to_weights[:, :terms])


def aligned(*shape: int, make: Any = np.empty) -> Array:
    """A float32 array that starts on a cache line, so that no vector of lanes straddles two."""
    size = math.prod(shape)
    memory = make(size + LANES, np.float32)
    skip = -memory.ctypes.data // 4 % LANES
    return memory[skip : skip + size].reshape(shape)


aligned_zeros = functools.partial(aligned, make=np.zeros)


def _bind(
    lattice: Lattice,
    starts: Array,
    coefficients: Array,
    weights: Array | None,
    points: Array,
    orders: Orders,
    bounds: Array | None,
) -> tuple[Any, tuple[Array, Array, Array], Array, Array]:
    """The loops for a call, and the level, coefficients and weights as they take them."""
    mixing, local = _NO_WEIGHTS if weights is None else weights, not lattice.is_global
    # Loads that straddle cache lines cost a third more, which repays a copy if each row is read often.
    if not local and len(points) > 4 * len(coefficients) and (coefficients.ctypes.data // 4 | starts[1]) % LANES:
        coefficients, mixing = _in_whole_lines(coefficients), _in_whole_lines(mixing)
        starts = starts if weights is None else np.array([0, coefficients.shape[1]])
    level = geometry(lattice, bounds), lattice.places, starts
    return loops(lattice.degree, orders, local, min(len(mixing), 2)), level, coefficients, mixing


def _in_whole_lines(matrix: Array) -> Array:
    rows, terms = matrix.shape
    padded = aligned_zeros(rows, -(-terms // LANES) * LANES)
    padded[:, :terms] = matrix
    return padded


def geometry(lattice: Lattice, bounds: Any) -> Array:
    """For each axis: where to clamp, the map from there to knots, and the last span."""
    return _geometry(lattice.text, None if bounds is None else np.asarray(bounds, np.float64).tobytes())


@functools.lru_cache(maxsize=256)
def _geometry(text: str, bounds: bytes | None) -> Array:
    lattice = Lattice.parse(text)
    low, high = np.repeat([[0.0], [1.0]], lattice.dims, 1) if bounds is None else np.frombuffer(bounds).reshape(2, -1)
    scale = np.array(lattice.scale) / np.where(high > low, high - low, np.inf)
    return np.stack([low, high, scale, lattice.shift, np.array(lattice.spans) - 1.0], axis=1)


def _visits(lattice: Lattice) -> Array:
    """Room for a block's visits: a point touches at most two patches along an axis."""
    return np.empty(1 + (BLOCK << sum(len(edges) > 2 for edges in lattice.edges)), np.int64)


def share(points: int, cost: int = 1) -> int:
    """The points of each thread, in whole blocks. Each costs so many times what it does in a bare level."""
    return -(-max(_LEAST_TASK // cost, -(-points // thread_count()), 1) // BLOCK) * BLOCK
