"""A collection's shared model. A member's code sets the gains of shared terms t_k, so each member is a `Spline`:

    z(x) = b + Σ over k of g_k(code) · w[:, k] · t_k(x),      u = z[:C] + M silu(z[C:]) + m,
    g(code) = A code + a + U silu(V code + v).

A shape's code ends with its place: the centre of its box, and the logarithm of that box's side.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from inr.errors import InrError
from inr.kernels import cpu
from inr.models.frame import Frame
from inr.models.model import Model
from inr.models.record import Record
from inr.models.spline import Spline
from inr.signals.grid import Grid, GridInfo
from inr.signals.shape import Shape
from inr.splines.lattice import Lattice
from inr.splines.level import Level

PLACE = 4
_GRID_SAMPLES = 1 << 16
_SHAPE_SAMPLES = 1 << 15
_OFFSETS = 0.004, 0.015, 0.05, 0.2
"""In sides of the box: the deviations of a shape's samples from its surface."""
_DISTANCE_UNIT = 0.1
"""In sides of the box: the distance at which the model's value is one."""
_NEAR = 0.2
"""In those units: the distance at which a sample's error counts a half."""
_MOST_ROWS = 1 << 13
"""Values that a code is solved from. More would change it little."""
_SHARED = 1 << 10
LANDMARKS = 1 << 10
"""The most members that others are compared with."""
_RIDGE = 1e-2
_CONVERGED = 0.02
_MOST_STEPS = 40


class Samples(NamedTuple):
    points: np.ndarray
    """(N, D), in the unit cube."""
    values: np.ndarray
    """(N, C), normalised; NaN where they are missing."""
    place: np.ndarray
    """A shape's box, as in its code."""

    def shared(self) -> tuple[np.ndarray, np.ndarray]:
        """About a thousand of the points, which are the same for all members, and their values as one vector."""
        stride = -(-self.values.size // _SHARED) if not len(self.place) else _SHAPE_SAMPLES // _SHARED
        return self.points[::stride], self.values[::stride].ravel()

    def weights(self) -> np.ndarray:
        """Of each value's error."""
        return np.isfinite(self.values) / (1 + np.abs(self.values) / _NEAR if len(self.place) else 1)


class Kernel:
    """k(x, y) = exp(-|x - y|² / w) + x · y / w between vectors and some `landmarks`. All are taken about the landmarks'
    mean, and w is the mean of |x - y|² among those."""

    def __init__(self, landmarks: np.ndarray) -> None:
        self._mean = np.nan_to_num(landmarks).mean(axis=0)
        self._landmarks = np.nan_to_num(landmarks - self._mean).astype(np.float32)
        self._squares = np.square(self._landmarks)
        self.gram = self(landmarks)

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        """(N, landmarks). Entries that are NaN are left out."""
        x = np.nan_to_num(vectors - self._mean).astype(np.float32)
        own, products = np.isfinite(vectors).astype(np.float32) @ self._squares.T, x @ self._landmarks.T
        width = 2 * own.mean(axis=1, keepdims=True, dtype=np.float64) + 1e-12
        return np.exp(-(np.square(x).sum(axis=1)[:, None] + own - 2 * products) / width) + products / width


class Decoder(NamedTuple):
    """The arrays of the formulas above, in the order of a file."""

    coefficients: np.ndarray
    w: np.ndarray
    b: np.ndarray
    M: np.ndarray
    m: np.ndarray
    A: np.ndarray
    a: np.ndarray
    V: np.ndarray
    v: np.ndarray
    U: np.ndarray


@dataclasses.dataclass(eq=False)
class SharedModel(Model):
    lattice: Lattice
    decoder: Decoder
    codes: np.ndarray
    """(members, code)"""
    names: list[str]
    noise: float
    """The members' mean squared weighted error, times the recipe's weight of the prior."""
    _landmarks: tuple[Kernel, np.ndarray] | None = dataclasses.field(default=None, init=False)

    @property
    def parameters(self) -> int:
        return sum(array.size for array in self.decoder) + self.codes.size

    def describe(self) -> dict[str, object]:
        sizes = {"grid": list(self.lattice.spans), "terms": len(self.decoder.a)}
        return {"members": len(self.codes), "code": self.codes.shape[1], **sizes}

    def as_spline(self) -> NoReturn:
        raise InrError("a collection is no single field; its field(code) gives a member's")

    def member(self, code: np.ndarray) -> Spline:
        d = self.decoder
        gains = self._gains(code[: d.A.shape[1]].astype(np.float32))[0]
        return Spline([Level(self.lattice, np.array([0, len(gains)]), d.coefficients, d.w * gains)], d.b, [(d.M, d.m)])

    def record(self, frame: Frame, code: Any) -> Record:
        """The field of a code, in its own frame if it is a shape."""
        code = np.asarray(code.detach().cpu() if hasattr(code, "detach") else code)
        if code.shape != self.codes.shape[1:] or code.dtype.kind not in "fiu" or not np.isfinite(code).all():
            raise InrError(f"the code has shape {code.shape}; give {self.codes.shape[1]} finite numbers")
        return Record(self.member(code), shape_frame(code[-PLACE:].astype(float)) if frame.is_shape else frame)

    def solve(self, samples: Samples, moves: bool = False) -> tuple[np.ndarray, float]:
        """The code that minimises J = Σ (weight · error)² / noise + Σ ((code - start) / deviation)², and the mean of
        the squared weighted errors.

        The start is a linear least-squares fit of the members' codes to their kernel. Levenberg and Marquardt's steps
        follow, until one gains under 2%. A part of a shape `moves`: it starts from the members' mean, and its place is
        solved for too, relative to `samples.place`.
        """
        weights = samples.weights()
        rows = np.flatnonzero(weights.any(axis=1))[: max(1, _MOST_ROWS // weights.shape[1])]
        points, values, weights = samples.points[rows], np.nan_to_num(samples.values[rows]), weights[rows]
        latent, side = self.decoder.A.shape[1], math.exp(samples.place[-1]) if moves else 1
        mean, deviation = (each[: None if moves else latent].copy() for each in self._prior)
        if moves:
            mean[latent:] = (mean[latent:] - samples.place) / [side, side, side, 1]
            deviation[latent:] = np.maximum(deviation[latent:] / [side, side, side, 1], 0.02)
        else:
            mean += self._regressed(*samples.shared())[:latent]
        code = np.append(mean[:latent], np.zeros(PLACE * moves))
        precision = self.noise / deviation**2
        terms = None if moves else self._terms(points)

        def linearised(code: np.ndarray) -> tuple[float, np.ndarray, Any]:
            fitted, jacobian = self._moved(code, points) if terms is None else self._values(code, terms)
            errors = ((fitted - values) * weights).ravel()
            return errors @ errors + precision @ (code - mean) ** 2, errors, jacobian

        (cost, errors, jacobian), damping = linearised(code), 1e-3
        for _ in range(_MOST_STEPS):
            if callable(jacobian):
                matrix = (jacobian() * weights[..., None].astype(np.float32)).reshape(len(errors), -1)
                gram, gradient = matrix.T @ matrix, errors.astype(np.float32) @ matrix + precision * (code - mean)
            step = np.linalg.solve(gram + np.diag(precision + damping * gram.diagonal()), -gradient)
            new_cost, new_errors, jacobian = linearised(code + step)
            if not new_cost < cost:
                jacobian, damping = None, max(10 * damping, 0.1)
                continue
            code, gain, cost, errors, damping = code + step, 1 - new_cost / cost, new_cost, new_errors, damping / 4
            if gain < _CONVERGED:
                break
        place = samples.place + (code[latent:] * [side, side, side, 1] if moves else 0)
        return np.append(code[:latent], place), float(errors @ errors / np.count_nonzero(weights))

    @functools.cached_property
    def _prior(self) -> tuple[np.ndarray, np.ndarray]:
        return self.codes.mean(axis=0), np.maximum(self.codes.std(axis=0), 1e-6)

    def _regressed(self, points: np.ndarray, values: np.ndarray) -> np.ndarray:
        """A code less the mean one, by kernel regression on some members as the model decodes them."""
        if self._landmarks is None:
            codes, terms = self.codes[:: -(-len(self.codes) // LANDMARKS)], self._terms(points)
            kernel = Kernel(
                np.array([self._values(code[: self.decoder.A.shape[1]], terms)[0].ravel() for code in codes])
            )
            self._landmarks = kernel, np.linalg.solve(kernel.gram + _RIDGE * np.eye(len(codes)), codes - self._prior[0])
        return self._landmarks[0](values[None])[0] @ self._landmarks[1]

    def _terms(self, points: np.ndarray) -> np.ndarray:
        starts, order = np.array([0, len(self.decoder.a)]), ((0,) * self.lattice.dims,)
        return cpu.evaluate(
            self.lattice, starts, self.decoder.coefficients, None, np.ascontiguousarray(points, "f4"), order
        )[:, 0]

    def _gains(self, code: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With the derivatives of their hidden layer."""
        d = self.decoder
        hidden, derivatives = _silu(d.V @ code + d.v)
        return d.A @ code + d.a + d.U @ hidden, derivatives

    def _values(self, code: np.ndarray, terms: np.ndarray) -> tuple[np.ndarray, Any]:
        """(N, C), and a function that gives their Jacobian in the code, (N, C, code)."""
        d, channels = self.decoder, len(self.decoder.m)
        gains, in_gains = self._gains(code.astype(np.float32))
        z = terms @ (d.w * gains).T + d.b
        hidden, in_values = _silu(z[:, channels:])

        def jacobian() -> np.ndarray:
            to_terms = (in_values[:, None] * d.M).reshape(-1, hidden.shape[1]) @ d.w[channels:]
            to_gains = (to_terms.reshape(len(z), channels, -1) + d.w[:channels]) * terms[:, None]
            return (to_gains.reshape(-1, len(gains)) @ (d.A + d.U @ (in_gains[:, None] * d.V))).reshape(
                *z[:, :channels].shape, -1
            )

        return z[:, :channels] + hidden @ d.M.T + d.m, jacobian

    def _moved(self, code: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, Any]:
        """`_values` of a shape whose box is shifted by c and scaled by s: s · u((x - c - ½) / s + ½)."""
        scale = math.exp(min(code[-1], 10))
        centred = (points - code[-PLACE:-1] - 0.5) / scale
        values, in_code = self._values(code[:-PLACE], self._terms(centred + 0.5))

        def jacobian() -> np.ndarray:
            gradient = self.member(code).derivatives(Frame.unit(3, 1), centred + 0.5, 1)[:, 1:, 0]
            in_scale = scale * (values - (gradient * centred).sum(axis=1, keepdims=True))
            return np.hstack([scale * in_code()[:, 0], -gradient, in_scale])[:, None].astype(np.float32)

        return scale * values, jacobian


def _silu(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With its derivative."""
    sigmoid = 0.5 + 0.5 * np.tanh(0.5 * x)
    return x * sigmoid, sigmoid * (1 + x * (1 - sigmoid))


def check_alike(name: str, signal: Any, info: GridInfo | None, others: str) -> None:
    """Refuse a member that is no shape where `info` is None, or else has other sizes, axes or another type."""

    def described(info: GridInfo | None) -> str:
        if info is None:
            return "a shape"
        dtype = "floats" if info.physical_dtype.kind == "f" else info.dtype
        return f"{' x '.join(map(str, info.shape))} ({info.coordinates}) with {info.channels} channels of {dtype}"

    own = described(getattr(signal, "info", None)) if isinstance(signal, Grid | Shape) else "a table"
    if own != described(info):
        raise InrError(f"{name} is {own}, but {others} is {described(info)}; a collection's members must be alike")
    if isinstance(signal, Grid) and not np.isfinite(grid_samples(signal)).any(axis=0).all():
        raise InrError(f"{name} has a channel with no valid sample")


@functools.lru_cache(maxsize=4)
def sample_indices(shape: Sequence[int]) -> tuple[np.ndarray, ...]:
    """The samples that are used of each grid, in random order."""
    count = math.prod(shape)
    return np.unravel_index(np.random.default_rng(0).choice(count, min(count, _GRID_SAMPLES), replace=False), shape)


@functools.lru_cache(maxsize=4)
def sample_points(shape: Sequence[int]) -> np.ndarray:
    return np.column_stack(sample_indices(shape)) / np.maximum(np.subtract(shape, 1), 1)


def grid_samples(grid: Grid) -> np.ndarray:
    """The physical values at `sample_indices`, (N, C), with NaN for those that are missing."""
    stored = grid.samples[sample_indices(grid.info.shape)]
    return np.where(
        np.isfinite(stored) & ~grid.info.is_nodata(stored), grid.info.physical(stored).astype(float), np.nan
    )


def shape_frame(place: np.ndarray) -> Frame:
    side = np.exp(place[3:])
    return Frame(place[:3] + [[-0.5], [0.5]] * side, np.zeros(1), _DISTANCE_UNIT * side, is_shape=True)


def place_of(shape: Shape) -> np.ndarray:
    return np.append(shape.box.mean(axis=0), np.log(np.ptp(shape.box, axis=0).max()))


def shape_samples(shape: Shape) -> Samples:
    """Exact distances of a whole shape, mostly near its surface. Every 16th point is the same for all shapes."""
    from inr.geometry.solid import Solid

    solid, rng, frame = Solid(shape), np.random.default_rng(0), shape_frame(place := place_of(shape))
    units = (solid.sample_surface(_SHAPE_SAMPLES, rng)[0] - frame.bounds[0]) / frame.extent
    units += rng.standard_normal(units.shape) * rng.choice(_OFFSETS, (len(units), 1))
    units = rng.permutation(units.clip(0, 1))
    units[::16] = np.random.default_rng(0).random(units[::16].shape)
    return Samples(units, solid.signed_distance(frame.bounds[0] + units * frame.extent)[:, None] / frame.scale, place)


def cloud_samples(cloud: Shape, place: np.ndarray) -> Samples:
    """What a part of a surface tells: the distance is zero on it and, if it has normals, ±ε beside it."""
    frame, rng = shape_frame(place), np.random.default_rng(0)
    rows = rng.permutation(len(cloud.vertices))[np.arange(_MOST_ROWS // 2) % len(cloud.vertices)]
    offsets = rng.standard_normal((len(rows), 1)) * _OFFSETS[0] * (cloud.normals is not None)
    units = (cloud.vertices[rows] - frame.bounds[0]) / frame.extent
    return Samples(
        units if cloud.normals is None else units + offsets * cloud.normals[rows], offsets / _DISTANCE_UNIT, place
    )
