"""Between a `HeadedSpline` and a torch `Sequential`: a layer or an encoding, then linear layers and activations."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from inr.models.spline import HeadedSpline, Spline
from inr.nn.derivatives import orders_up_to
from inr.nn.encoding import HashedLevels, SplineEncoding
from inr.nn.heads import activation_of
from inr.nn.level import SplineLevel, as_array
from inr.nn.network import ResidualMLP, SplineNetwork
from inr.splines.level import NetworkArrays
from inr.splines.network import HASHED_FEATURES, IDENTITY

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


class _WithHashed(nn.Module):
    """A sum of levels, with the features of hashed levels added to its last outputs."""

    def __init__(self, network: SplineNetwork, hashed: HashedLevels) -> None:
        super().__init__()
        self.network, self.hashed = network, hashed

    def forward(self, points: Tensor) -> Tensor:
        z, units = self.network(points), points.reshape(-1, dims := self.network.dims)
        features = self.hashed(units.to(self.hashed.table.dtype), orders_up_to(dims, 0))
        return z + nn.functional.pad(features, (z.shape[-1] - features.shape[-1], 0)).view(z.shape)


def to_spline(module: nn.Module) -> Spline | None:
    """A copy of the module's numbers, or None if it is not such a sequence. The caller checks that they agree."""
    if isinstance(module, SplineNetwork) and isinstance(module.residual, ResidualMLP):
        return Spline.of(module.to_arrays())
    first, *head = list(_flattened(module)) or [module]
    if (features := _features(first)) is None:
        return None
    own: Any = getattr(first, "hashed", None)
    hashed = None if own is None else (own.layout, as_array(own.table))
    if isinstance(first, SplineEncoding):
        gains = as_array(first.feature_gains())[len(features.bias) - (hashed[0].width if hashed else 0) :]
        if hashed:
            hashed[1][:] *= gains.reshape(-1, HASHED_FEATURES).repeat(hashed[0].entries, axis=0)
        head = [*_flattened(first.head), first.output_gain, *head]  # type: ignore[list-item]
    layers: list[tuple[np.ndarray, np.ndarray]] = []
    activations, width = [IDENTITY], len(features.bias)

    def add(matrix: np.ndarray, bias: np.ndarray | None = None) -> None:
        layers.append((matrix, np.zeros(len(matrix), np.float32) if bias is None else bias))
        activations.append(IDENTITY)

    for each in head:
        if isinstance(each, float):
            if each != 1 and activations[-1] != IDENTITY:
                add(np.eye(width, dtype=np.float32))
            layers[-1:] = [(each * matrix, each * bias) for matrix, bias in layers[-1:]]
        elif isinstance(each, nn.Linear) and each.in_features == width:
            add(as_array(each.weight), None if each.bias is None else as_array(each.bias))
            width = each.out_features
        elif (activation := IDENTITY if type(each) is nn.Dropout else activation_of(each)) is None:
            return None
        elif activation != IDENTITY:
            if activations[-1] != IDENTITY:
                add(np.eye(width, dtype=np.float32))
            activations[-1] = activation
    if activations == [IDENTITY] and hashed is None:
        return Spline.of(features)
    if not layers:
        add(np.eye(width, dtype=np.float32))
    return HeadedSpline(features.levels, features.bias, layers, activations, hashed)


def to_sequential(model: HeadedSpline) -> nn.Sequential:
    network = SplineNetwork.from_arrays(NetworkArrays(model.levels, model.bias, []))
    modules: list[nn.Module] = [network]
    if model.hashed:
        with torch.random.fork_rng(devices=[]):
            modules[0] = _WithHashed(network, hashed := HashedLevels(model.hashed[0]))
        hashed.table.data = torch.tensor(model.hashed[1])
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
    module = module.network if isinstance(module, _WithHashed) else module
    if isinstance(module, SplineNetwork) and module.residual is None:
        return module.to_arrays()
    if isinstance(module, SplineLevel):
        return NetworkArrays([module.to_arrays()], np.zeros(module.out_features, np.float32), [])
    if not isinstance(module, SplineEncoding):
        return None
    levels, start, width = [], 0, len(module.feature_gains())
    for layer, gain in module.with_gains():  # Each level has weights of zero for the others' outputs.
        weights = np.pad(as_array(gain * layer.weights), ((start, width - start - layer.out_features), (0, 0)))
        levels.append(dataclasses.replace(layer.to_arrays(), weights=weights))
        start += layer.out_features
    return NetworkArrays(levels, np.zeros(width, np.float32), [])
