"""Between a `HeadedSpline` and a torch `Sequential`: a layer or an encoding, then linear layers and activations."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import nn

from inr.models.spline import HeadedSpline, Spline
from inr.nn.encoding import SplineEncoding
from inr.nn.heads import activation_of
from inr.nn.level import SplineLevel, as_array
from inr.nn.network import ResidualMLP, SplineNetwork
from inr.splines.level import NetworkArrays
from inr.splines.network import IDENTITY

_MODULES: dict[str, Callable[[float], nn.Module]] = {
    "identity": lambda _: nn.Identity(),
    "silu": lambda _: nn.SiLU(),
    "relu": lambda slope: nn.LeakyReLU(slope) if slope else nn.ReLU(),
    "sigmoid": lambda _: nn.Sigmoid(),
    "tanh": lambda _: nn.Tanh(),
    "softplus": nn.Softplus,
    "elu": nn.ELU,
    "gelu": lambda _: nn.GELU(),
    "gelu_tanh": lambda _: nn.GELU("tanh"),
}


def to_spline(module: nn.Module) -> Spline | None:
    """A copy of the module's numbers, or None if it is not such a sequence. The caller checks that they agree."""
    if isinstance(module, SplineNetwork) and isinstance(module.residual, ResidualMLP):
        return Spline.of(module.to_arrays())
    first, *head = list(_flattened(module)) or [module]
    if (features := _features(first)) is None:
        return None
    layers: list[tuple[np.ndarray, np.ndarray]] = []
    activations, width = [IDENTITY], len(features.bias)

    def add(matrix: np.ndarray, bias: np.ndarray | None = None) -> None:
        layers.append((matrix, np.zeros(len(matrix), np.float32) if bias is None else bias))
        activations.append(IDENTITY)

    for each in head:
        if isinstance(each, nn.Linear) and each.in_features == width:
            add(as_array(each.weight), None if each.bias is None else as_array(each.bias))
            width = each.out_features
        elif (activation := IDENTITY if type(each) is nn.Dropout else activation_of(each)) is None:
            return None
        elif activation != IDENTITY:
            if activations[-1] != IDENTITY:
                add(np.eye(width, dtype=np.float32))
            activations[-1] = activation
    if activations == [IDENTITY]:
        return Spline.of(features)
    if not layers:
        add(np.eye(width, dtype=np.float32))
    return HeadedSpline(features.levels, features.bias, layers, activations)


def to_sequential(model: HeadedSpline) -> nn.Sequential:
    modules: list[nn.Module] = [SplineNetwork.from_arrays(NetworkArrays(model.levels, model.bias, []))]
    for n, (name, parameter) in enumerate(model.activations):
        modules.append(_MODULES[name](parameter))
        for matrix, bias in model.layers[n : n + 1]:
            linear = nn.Linear(matrix.shape[1], len(matrix), device="meta")
            linear.weight, linear.bias = nn.Parameter(torch.tensor(matrix)), nn.Parameter(torch.tensor(bias))
            modules.append(linear)
    return nn.Sequential(*modules)


def _flattened(module: nn.Module) -> Iterator[nn.Module]:
    if isinstance(module, nn.Sequential):
        for each in module:
            yield from _flattened(each)
    else:
        yield module


def _features(module: nn.Module) -> NetworkArrays | None:
    """The module as a sum of levels."""
    if isinstance(module, SplineNetwork) and module.residual is None:
        return module.to_arrays()
    if isinstance(module, SplineEncoding):
        levels = [
            dataclasses.replace(layer.to_arrays(), weights=as_array(gain * layer.weights))
            for layer, gain in module.with_gains()
        ]
    elif isinstance(module, SplineLevel):
        levels = [module.to_arrays()]
    else:
        return None
    # Each level has weights of zero for the others' outputs.
    ends = np.cumsum([len(level.weights) for level in levels])
    padded = [
        dataclasses.replace(level, weights=np.pad(level.weights, ((end - len(level.weights), ends[-1] - end), (0, 0))))
        for level, end in zip(levels, ends)
    ]
    return NetworkArrays(padded, np.zeros(ends[-1], np.float32), [])
