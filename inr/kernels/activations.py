"""The usual activation functions and their first two derivatives, on lanes, to about 1e-7."""

from __future__ import annotations

import math
from typing import Any

from inr.runtime.compiling import inline
from inr.runtime.lanes import fma, larger, power_of_two, smaller, splat, with_sign
from inr.splines.network import ACTIVATIONS

SILU, RELU, _SIGMOID, _TANH, _SOFTPLUS, _ELU, _GELU = map(
    ACTIVATIONS.index, ("silu", "relu", "sigmoid", "tanh", "softplus", "elu", "gelu")
)
_LN2, _LOG2_E = math.log(2), 1 / math.log(2)
_LARGEST = 40.0
"""Exponents are clamped to this size, so that no product of two results is infinite or denormal."""
_WHOLE = 1.5 * 2**23
"""Adding this rounds a float32 to a whole number."""
_EXP = tuple(1 / math.factorial(n) for n in range(6, 0, -1))
_ATANH = tuple(2 / n for n in range(13, 0, -2))
_ERFC = 1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592
_ERFC_SCALE = 0.3275911 / math.sqrt(2)
"""Abramowitz and Stegun, 7.1.26."""
_GELU_LINEAR = 2 * math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715 * _GELU_LINEAR
_DENSITY = 1 / math.sqrt(2 * math.pi)


@inline
def _polynomial(x: Any, coefficients: tuple[float, ...]) -> Any:
    """The highest power comes first."""
    value = splat(coefficients[0])
    for n in range(1, len(coefficients)):
        value = fma(value, x, coefficients[n])
    return value


@inline
def _exp(x: Any) -> tuple[Any, Any]:
    """e^x and e^x - 1, from e^x = 2^k e^r with |r| <= ln(2) / 2."""
    x = smaller(_LARGEST, larger(-_LARGEST, x))
    k = fma(x, _LOG2_E, _WHOLE) - _WHOLE
    r, power = fma(k, -_LN2, x), power_of_two(k)
    series = r * _polynomial(r, _EXP)
    return fma(power, series, power), fma(power, series, power - 1)


@inline
def _sigmoid(x: Any) -> tuple[Any, Any, Any]:
    s = (x > -_LARGEST) / (1 + _exp(0 - x)[0])
    first = s - s * s
    return s, first, first * fma(s, -2, 1)


@inline
def _gated(x: Any, gate: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
    """x g(x)"""
    return x * gate[0], fma(x, gate[1], gate[0]), fma(x, gate[2], 2 * gate[1])


@inline
def activated(kind: int, parameter: float, x: Any) -> tuple[Any, Any, Any]:
    """f(x), f'(x) and f''(x) for `ACTIVATIONS[kind]`, which is not the identity."""
    if kind == RELU:
        gain = fma(x > 0, 1 - parameter, parameter)
        return x * gain, gain, splat(0.0)
    if kind == SILU:
        return _gated(x, _sigmoid(x))
    if kind == _SIGMOID:
        return _sigmoid(x)
    if kind == _TANH:
        excess = _exp(2 * x)[1]
        t = excess / (excess + 2)
        return t, 1 - t * t, -2 * t * (1 - t * t)
    if kind == _SOFTPLUS:  # ln(1 + e) = 2 atanh(e / (e + 2))
        (s, first, _), e = _sigmoid(parameter * x), _exp(0 - abs(parameter * x))[0]
        t = e / (e + 2)
        return fma(t, _polynomial(t * t, _ATANH), larger(0, parameter * x)) / parameter, s, parameter * first
    if kind == _ELU:
        e, excess = _exp(smaller(0, x))
        decay = parameter * e * (1 - (x > 0))
        return fma(parameter, excess, larger(0, x)), decay + (x > 0), decay
    if kind == _GELU:
        t, bell = 1 / fma(abs(x), _ERFC_SCALE, 1), _exp(-0.5 * x * x)[0]
        tail = 0.5 * t * _polynomial(t, _ERFC) * bell
        return _gated(x, (0.5 + with_sign(0.5 - tail, x), _DENSITY * bell, -_DENSITY * x * bell))
    s, first, second = _sigmoid(x * fma(x * x, _GELU_CUBIC, _GELU_LINEAR))
    inner = fma(x * x, 3 * _GELU_CUBIC, _GELU_LINEAR)
    return _gated(x, (s, first * inner, fma(second, inner * inner, first * x * (6 * _GELU_CUBIC))))
