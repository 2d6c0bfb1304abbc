"""The usual activation functions in NumPy, with the chain rule."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from inr.kernels.orders import hessian_positions

Array = np.ndarray
_Derivatives = tuple[Any, Any, Any]
"""f(x), f'(x) and f''(x)."""


class Activation(NamedTuple):
    name: str
    """A key of `FUNCTIONS`."""
    parameter: float = 0.0
    """The negative slope of relu, the alpha of elu, or the beta of softplus."""

    def __call__(self, x: Array, dims: int) -> Array:
        """For x of shape (N, K, width), with the derivatives `orders.up_to(dims, ...)`: those of f(x)."""
        if self.name == "identity":
            return x
        if self.name == "silu" and x.shape[1] == 1:  # Decoding a picture is mostly this.
            half = 0.5 * x
            out = np.tanh(half)
            out *= half
            out += half
            return out
        value, first, second = FUNCTIONS[self.name](np.ascontiguousarray(x[:, 0]), self.parameter)
        out = x * first[:, None]
        out[:, 0] = value
        if x.shape[1] > 1 + dims:
            places = hessian_positions(dims)
            for i, j in itertools.combinations_with_replacement(range(dims), 2):
                out[:, places[i][j]] += second * x[:, 1 + i] * x[:, 1 + j]
        return out


def _identity(x: Array, _: float) -> _Derivatives:
    return x, np.ones_like(x), 0


def _sigmoid(x: Array, _: float = 0) -> _Derivatives:
    s = 0.5 + 0.5 * np.tanh(0.5 * x)
    return s, s * (1 - s), s * (1 - s) * (1 - 2 * s)


def _tanh(x: Array, _: float = 0) -> _Derivatives:
    t = np.tanh(x)
    return t, 1 - t * t, -2 * t * (1 - t * t)


def _relu(x: Array, slope: float) -> _Derivatives:
    gain = np.where(x > 0, np.float32(1), np.float32(slope))
    return x * gain, gain, 0


def _elu(x: Array, alpha: float) -> _Derivatives:
    negative, decay = np.minimum(x, 0), alpha * np.exp(np.minimum(x, 0))
    return x - negative + alpha * np.expm1(negative), np.where(x > 0, 1, decay), decay * (x <= 0)


def _softplus(x: Array, beta: float) -> _Derivatives:
    s, slope, _ = _sigmoid(beta * x)
    return np.logaddexp(0, beta * x) / beta, s, beta * slope


def _gated(x: Array, gate: _Derivatives) -> _Derivatives:
    """x g(x)"""
    return x * gate[0], gate[0] + x * gate[1], 2 * gate[1] + x * gate[2]


def _silu(x: Array, _: float) -> _Derivatives:
    return _gated(x, _sigmoid(x))


def _gelu(x: Array, _: float) -> _Derivatives:
    from scipy.special import ndtr

    density = np.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    return _gated(x, (ndtr(x), density, -x * density))


def _gelu_tanh(x: Array, _: float) -> _Derivatives:
    a = math.sqrt(2 / math.pi)
    b = 0.044715 * a
    (t, first, second), inner = _tanh(a * x + b * x**3), a + 3 * b * x * x
    return _gated(x, ((1 + t) / 2, first * inner / 2, (second * inner**2 + first * 6 * b * x) / 2))


FUNCTIONS: dict[str, Callable[[Array, float], _Derivatives]] = {
    "identity": _identity,
    "silu": _silu,
    "relu": _relu,
    "sigmoid": _sigmoid,
    "tanh": _tanh,
    "softplus": _softplus,
    "elu": _elu,
    "gelu": _gelu,
    "gelu_tanh": _gelu_tanh,
}
"""Files number them in this order."""
IDENTITY = Activation("identity")
SILU = Activation("silu")
