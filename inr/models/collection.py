"""A collection's shared model. A member's code sets the gains of shared terms t_k, so each member is a `Spline`:

    z(x) = b + Σ over k of g_k(code) · w[:, k] · t_k(x),      u = z[:C] + M silu(z[C:]) + m,
    g(code) = A code + a + U silu(V code + v).

A shape's code ends with its place: the centre of its box, and the logarithm of that box's side.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any, NamedTuple, NoReturn

import numpy as np

from inr.errors import InrError
from inr.kernels import cpu
from inr.models.frame import Frame
from inr.models.member_samples import DISTANCE_UNIT, Samples, shape_frame
from inr.models.model import Model
from inr.models.record import Record
from inr.models.spline import Spline
from inr.splines.lattice import Lattice
from inr.splines.level import Level

PLACE = 4
_MOST_ROWS = 1 << 13
"""Values that a code is solved from. More would change it little."""
LANDMARKS = 1 << 10
"""The most members that others are compared with."""
_PROBES = 1 << 14
_ANCHORS = 512
_RIDGE = 1e-2
_ALIGNED_MEMBERS = 256
_ALIGNED_POINTS = 192
_ALIGNMENTS = 8
_STIFFNESS = 30
"""Damps a move along which the points hold nothing, as along a plane."""
_CLOSER = 8
_UNIT = Frame.unit(3, 1)
_CONVERGED = 0.02
_MOST_STEPS = 40


class Kernel:
    """k(x, y) = exp(-|x - y|² / w) + x · y / w between vectors and some `landmarks`. All are taken about the landmarks'
    mean, and w is the mean of |x - y|² among those."""

    def __init__(self, landmarks: np.ndarray) -> None:
        self.landmarks = np.nan_to_num(landmarks).astype(np.float32)
        self._mean = self.landmarks.mean(axis=0)
        self._centred = self.landmarks - self._mean
        self._squares = np.square(self._centred).sum(axis=1, dtype=np.float64)
        self.gram = self(landmarks)

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        """(N, landmarks)"""
        x, width = np.nan_to_num(vectors - self._mean).astype(np.float32), 2 * self._squares.mean() + 1e-12
        products = (x @ self._centred.T) / width
        return np.exp(2 * products - (np.square(x).sum(axis=1)[:, None] + self._squares) / width) + products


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
        if not frame.is_shape:
            return Record(self.member(code), frame)
        record = Record(spline := self.member(code), shape_frame(code[-PLACE:].astype(float), frame.length_unit))
        # Distances beyond the box need points of the surface: here the nearest of many, after a step of Newton's.
        units = np.random.default_rng(0).random((_PROBES, 3))
        values, gradients = np.hsplit(spline.derivatives(_UNIT, units, 1)[..., 0], [1])
        units -= values * gradients / (np.square(gradients).sum(axis=1, keepdims=True) + 1e-9)
        nearest = units[np.argsort(np.abs(values[:, 0]))[:_ANCHORS]]
        record.anchors = np.pad(np.rint(255 * nearest.clip(0, 1)), [(0, 0), (0, 1)]).astype(np.uint8)
        return record

    def encode(self, samples: Samples) -> np.ndarray:
        """Of a whole signal, of which samples may be missing. It starts from a least-squares solve."""
        latent = self._solve(samples, self._regressed(*samples.shared()), self._deviation)
        return np.append(latent, samples.place)

    def encode_part(self, samples: Samples) -> np.ndarray:
        """Of a part of a shape. That does not show the shape's box, so members are first shifted and scaled to meet
        it. The best one is the start, and the code stays near it, since nothing else holds the unseen side."""
        few, side = slice(_ALIGNED_POINTS), math.exp(samples.place[-1])

        def aligned(spline: Spline, code: np.ndarray) -> tuple[float, Spline, np.ndarray]:
            """The error, and the code after a step of Gauss and Newton's in its move."""
            values, jacobian = _moved(spline, code[-PLACE:], samples.points[few])
            errors = (values - samples.values[few])[:, 0]
            step = np.linalg.solve(jacobian.T @ jacobian + _STIFFNESS * np.eye(PLACE), errors @ jacobian)
            return errors @ errors, spline, np.append(code[:-PLACE], code[-PLACE:] - step)

        trials = [
            aligned(self.member(code), np.append(code[:-PLACE], move))
            for code in self.codes[:: -(-len(self.codes) // _ALIGNED_MEMBERS)]
            for move in (np.zeros(PLACE), (code[-PLACE:] - samples.place) / [side, side, side, 1])
        ]
        for _ in range(_ALIGNMENTS):  # The better half goes on.
            trials = sorted((aligned(*trial[1:]) for trial in trials), key=lambda trial: trial[0])
            trials = trials[: len(trials) // 2 + 4]
        start = trials[0][2]
        code = self._solve(samples, start, np.append(self._deviation, np.ones(PLACE)) / _CLOSER)
        return np.append(code[:-PLACE], samples.place + code[-PLACE:] * [side, side, side, 1])

    def _solve(self, samples: Samples, start: np.ndarray, deviation: np.ndarray) -> np.ndarray:
        """Minimise J = Σ (weight · error)² / noise + Σ ((code - start) / deviation)² by Levenberg and Marquardt's
        steps, until one gains under 2%. A code that has more than its latent numbers ends with a move of the box."""
        weights = samples.weights()
        rows = np.flatnonzero(weights.any(axis=1))[: max(1, _MOST_ROWS // weights.shape[1])]
        points, values, weights = samples.points[rows], np.nan_to_num(samples.values[rows]), weights[rows]
        code, precision = start, self.noise / deviation**2
        terms = self._terms(points) if len(code) == len(self._deviation) else None

        def linearised(code: np.ndarray) -> tuple[float, np.ndarray, Any]:
            fitted, jacobian = self._moved_values(code, points) if terms is None else self._values(code, terms)
            errors = ((fitted - values) * weights).ravel()
            return errors @ errors + precision @ (code - start) ** 2, errors, jacobian

        (cost, errors, jacobian), damping = linearised(code), 1e-3
        for _ in range(_MOST_STEPS):
            if callable(jacobian):
                matrix = (jacobian() * weights[..., None].astype(np.float32)).reshape(len(errors), -1)
                gram, gradient = matrix.T @ matrix, errors.astype(np.float32) @ matrix + precision * (code - start)
            step = np.linalg.solve(gram + np.diag(precision + damping * gram.diagonal()), -gradient)
            new_cost, new_errors, jacobian = linearised(code + step)
            if not new_cost < cost:
                jacobian, damping = None, max(10 * damping, 0.1)
                continue
            code, errors, damping = code + step, new_errors, damping / 4
            if new_cost > (1 - _CONVERGED) * cost:
                break
            cost = new_cost
        return code

    @functools.cached_property
    def _deviation(self) -> np.ndarray:
        """Of the members' latent numbers."""
        return np.maximum(self.codes[:, : self.decoder.A.shape[1]].std(axis=0), 1e-6)

    def _regressed(self, points: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Latent numbers by kernel regression on some members, as the model decodes them, at the known values."""
        latents = self.codes[:: -(-len(self.codes) // LANDMARKS), : len(self._deviation)]
        mean, ridge = latents.mean(axis=0), _RIDGE * np.eye(len(latents))
        if self._landmarks is None:
            terms = self._terms(points)
            kernel = Kernel(np.array([self._values(latent, terms)[0].ravel() for latent in latents]))
            self._landmarks = kernel, np.linalg.solve(kernel.gram + ridge, latents - mean)
        kernel, weights = self._landmarks
        if not (is_known := np.isfinite(values)).all():
            kernel = Kernel(kernel.landmarks[:, is_known])
            weights = np.linalg.solve(kernel.gram + 10 * ridge, latents - mean)
        return mean + kernel(values[None, is_known])[0] @ weights

    def _terms(self, points: np.ndarray) -> np.ndarray:
        starts, order = np.array([0, len(self.decoder.a)]), ((0,) * self.lattice.dims,)
        points = np.ascontiguousarray(points, np.float32)
        return cpu.evaluate(self.lattice, starts, self.decoder.coefficients, None, points, order)[:, 0]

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
            to_code = to_gains.reshape(-1, len(gains)) @ (d.A + d.U @ (in_gains[:, None] * d.V))
            return to_code.reshape(len(z), channels, -1)

        return z[:, :channels] + hidden @ d.M.T + d.m, jacobian

    def _moved_values(self, code: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, Any]:
        """`_values`, for a code that ends with a move of the box."""
        values, in_move = _moved(self.member(code), code[-PLACE:], points)

        def jacobian() -> np.ndarray:
            scale = math.exp(code[-1])
            in_code = self._values(code[:-PLACE], self._terms((points - code[-PLACE:-1] - 0.5) / scale + 0.5))[1]()
            return np.hstack([scale * in_code[:, 0], in_move])[:, None].astype(np.float32)

        return values, jacobian


def _moved(spline: Spline, move: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """s · u((x - c - ½) / s + ½), (N, 1), for the move (c, log s) of a shape's box; and its Jacobian, (N, 4)."""
    scale = math.exp(np.clip(move[-1], -10, 10))
    centred = (points - move[:-1] - 0.5) / scale
    beyond = centred - centred.clip(-0.5, 0.5)
    lengths = np.linalg.norm(beyond, axis=1, keepdims=True)
    values, gradients = np.hsplit(spline.derivatives(_UNIT, centred - beyond + 0.5, 1)[..., 0], [1])
    values = values + lengths / DISTANCE_UNIT  # Or a box that had shrunk to nothing would fit any points.
    gradients = np.where(beyond, beyond / (DISTANCE_UNIT * lengths + 1e-12), gradients)
    in_scale = scale * (values - (gradients * centred).sum(axis=1, keepdims=True))
    return scale * values, np.hstack([-gradients, in_scale])


def _silu(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With its derivative."""
    sigmoid = 0.5 + 0.5 * np.tanh(0.5 * x)
    return x * sigmoid, sigmoid * (1 + x * (1 - sigmoid))
