"""Levels and the MLP after them as one operation, where a kernel can stand in for their modules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from inr.kernels import autograd
from inr.kernels.internals import has_hooks
from inr.kernels.orders import Orders
from inr.nn.derivatives import orders_up_to
from inr.nn.level import SplineLevel
from inr.splines.network import IDENTITY, Activation, Network

_PLAIN = {nn.Identity: "identity", nn.SiLU: "silu", nn.ReLU: "relu", nn.Sigmoid: "sigmoid", nn.Tanh: "tanh"}
_LINEAR_FROM = 15
"""torch's softplus is x past a threshold. From here on, that differs by less than float32 can show."""

Head = tuple[list[tuple[Tensor, Tensor]], list[Activation]]
"""The matrix and bias of each linear layer, and the activation before each and after the last."""


def activation_of(module: nn.Module) -> Activation | None:
    if type(module) is nn.LeakyReLU:
        return Activation("relu", module.negative_slope)
    if type(module) is nn.ELU:
        return Activation("elu", module.alpha)
    if type(module) is nn.Softplus and module.threshold >= _LINEAR_FROM:
        return Activation("softplus", module.beta)
    if type(module) is nn.GELU:
        return Activation("gelu" if module.approximate == "none" else "gelu_tanh")
    return Activation(_PLAIN[type(module)]) if type(module) in _PLAIN else None


def fusable(head: nn.Module, points: Tensor, orders: Orders) -> Head | None:
    """The layers of a `Sequential`, if the kernel computes all that calling it would.

    For second derivatives, and for points that autograd follows, torch's own layers take fewer passes.
    """
    if not (isinstance(points, Tensor) and points.is_cpu) or (points.requires_grad and torch.is_grad_enabled()):
        return None
    is_plain = type(head).forward is nn.Sequential.forward and not has_hooks(head)
    if not is_plain or orders not in (orders_up_to(len(orders[0]), 0), orders_up_to(len(orders[0]), 1)):
        return None
    layers: list[tuple[Tensor, Tensor]] = []
    activations = [IDENTITY]
    for module in head:  # type: ignore[attr-defined]
        if has_hooks(module):
            return None
        if type(module) is nn.Linear and module.bias is not None and module.weight.dtype == torch.float32:
            layers.append((module.weight, module.bias))
            activations.append(IDENTITY)
        elif (activation := activation_of(module)) is not None and activations[-1] == IDENTITY:
            activations[-1] = activation
        else:
            return None
    return layers, activations


def fused(
    levels: Sequence[SplineLevel],
    starts: Sequence[int],
    units: Tensor,
    orders: Orders,
    width: int,
    head: Head | None = None,
    bias: Tensor | None = None,
    addend: Tensor | None = None,
    direct: int = 0,
) -> Tensor:
    """The `Network` of these parts at (N, D) points of the unit cube: (N, K, C). Each level adds to the `width`
    entries of z from its entry of `starts` on."""
    (layers, activations), weights = head or ([], [IDENTITY]), [level.weights for level in levels]
    spans = zip(levels, weights, starts)
    ranges = tuple((level.lattice.text, own.shape[1], start, start + own.shape[0]) for level, own, start in spans)
    widths = width, *(matrix.shape[0] for matrix, _ in layers)
    functions: Any = tuple((each.name, each.parameter) for each in activations)
    added = 0 if addend is None else addend.shape[2]
    network = Network(units.shape[1], ranges, widths, functions, direct, added, bias is not None)
    tensors = [*(level.checked_coefficients() for level in levels), *weights, *([] if bias is None else [bias])]
    parameters = torch.cat([each.flatten() for each in (*tensors, *(each for layer in layers for each in layer))])
    return autograd.evaluate(network, None, parameters, addend, units, orders)
