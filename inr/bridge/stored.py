"""Between torch modules and the arrays that a file holds: a `Spline`, or a built-in `Network`."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from inr.codec.architectures import KINDS, Architecture
from inr.codec.building import class_of
from inr.codec.networks import Network
from inr.kernels.reference import MODULES
from inr.models.spline import Spline
from inr.nn.boundary import ENDS, BoundaryMask
from inr.nn.builtin import BuiltIn
from inr.nn.derivatives import orders_up_to
from inr.nn.encoding import HashedLevels, SplineEncoding
from inr.nn.level import SplineLevel, as_array, with_coefficients
from inr.nn.network import ResidualMLP, SplineNetwork, activation_of
from inr.nn.separable import SeparableSpline
from inr.splines.network import HASHED_FEATURES, IDENTITY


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
    """A copy of the module's numbers, or None unless it is levels with their residual MLP, or followed by linear layers
    and activations. The caller checks that they agree."""
    if isinstance(module, SplineNetwork) and isinstance(module.residual, ResidualMLP):
        residual = [(as_array(linear.weight), as_array(linear.bias)) for linear in module.residual.linears]
        return Spline([level.to_arrays() for level in module.splines], as_array(module.bias), residual)
    first, *head = list(_flattened(module)) or [module]
    if (features := _features(first)) is None:
        return None
    if isinstance(first, SplineEncoding):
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
    if activations == [IDENTITY] and features.hashed is None:
        return features
    if not layers:
        add(np.eye(width, dtype=np.float32))
    return replace(features, layers=layers, activations=activations)


@torch.random.fork_rng(devices=[])
def from_spline(spline: Spline) -> nn.Module:
    """A `SplineNetwork`, or for a head a `Sequential` that starts with one."""
    widths = [matrix.shape[1] for matrix, _ in spline.layers]
    residual = ResidualMLP(widths, spline.channels) if spline.direct else None
    module: Any = SplineNetwork([SplineLevel.from_arrays(level) for level in spline.levels], residual)
    module.bias.data = torch.tensor(spline.bias)
    if spline.hashed:
        module = _WithHashed(module, HashedLevels(spline.hashed[0]))
        module.hashed.table.data = torch.tensor(spline.hashed[1])
    if spline.activations:
        module = nn.Sequential(module)
        for n, (name, parameter) in enumerate(spline.activations):
            module.append(MODULES[name](parameter))
            module.extend([nn.Linear(*matrix.shape[::-1]) for matrix, _ in spline.layers[n : n + 1]])
    for linear, (matrix, bias) in zip([each for each in module.modules() if type(each) is nn.Linear], spline.layers):
        linear.weight.data, linear.bias.data = torch.tensor(matrix), torch.tensor(bias)
    return module


def _flattened(module: nn.Module) -> Iterator[nn.Module]:
    if isinstance(module, nn.Sequential):
        for each in module:
            yield from _flattened(each)
    else:
        yield module


def _features(module: Any) -> Spline | None:
    """The module as a sum of levels."""
    hashed = module.hashed if isinstance(module, _WithHashed | SplineEncoding) else None
    table = None if hashed is None else (hashed.layout, as_array(hashed.table))
    module = module.network if isinstance(module, _WithHashed) else module
    if isinstance(module, SplineNetwork) and module.residual is None:
        return Spline([level.to_arrays() for level in module.splines], as_array(module.bias), [], hashed=table)
    if isinstance(module, SplineLevel):
        return Spline([module.to_arrays()], np.zeros(module.out_features, np.float32), [])
    if not isinstance(module, SplineEncoding):
        return None
    levels, start, gains = [], 0, as_array(module.feature_gains())
    for level in (layer.to_arrays() for layer in module.splines):  # It has weights of zero for the others' outputs.
        weights = np.pad(level.weights, ((start, len(gains) - start - len(level.weights)), (0, 0)))
        levels.append(replace(level, weights=gains[:, None] * weights))
        start += len(level.weights)
    if table:
        table[1][:] *= gains[start:].reshape(-1, HASHED_FEATURES).repeat(table[0].entries, axis=0)
    return Spline(levels, np.zeros_like(gains), [], hashed=table)


def to_network(module: nn.Module) -> Network | None:
    """A copy of the module's numbers, or None if it is not built in."""
    if type(module) is BoundaryMask and type(module.model) is SeparableSpline:
        module = BoundaryMask(SplineNetwork([module.model]), module.lift, module.faces)
    architecture = architecture_of(module)
    if architecture is None or [tuple(each.shape) for each in module.parameters()] != architecture.shapes():
        return None
    plain = with_coefficients(copy.deepcopy(module))
    return Network(architecture, [as_array(parameter) for parameter in plain.parameters()])


def architecture_of(module: nn.Module) -> Architecture | None:
    """Types must match exactly, since a subclass may compute something else from the same numbers."""
    if type(module) is BoundaryMask:
        inner, lift = architecture_of(module.model), module.lift
        mask = () if lift is None else (lift.degree, lift.rank, *lift.grid)
        faces = None if module.faces is None else tuple(2 * axis + ENDS.index(end) for axis, end in module.faces)
        return None if inner is None or inner.mask is not None else replace(inner, mask=mask, faces=faces)
    kind = next((kind for kind in KINDS if type(module) is class_of(kind)), None)
    if kind is None or not isinstance(module, BuiltIn) or module.sizes is None:
        return None
    return Architecture(kind, module.dims, module.out_features, module.sizes)
