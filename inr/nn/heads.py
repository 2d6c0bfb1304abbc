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

Head = tuple[list[nn.Linear], list[Activation]]
"""Linear layers, and the activation before each and after the last."""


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
    is_plain = type(head).forward is nn.Sequential.forward and not any(map(has_hooks, head.modules()))
    if not is_plain or orders not in (orders_up_to(len(orders[0]), 0), orders_up_to(len(orders[0]), 1)):
        return None
    linears, activations = [], [IDENTITY]
    for module in head:  # type: ignore[attr-defined]
        if type(module) is nn.Linear and module.bias is not None and module.weight.dtype == torch.float32:
            linears.append(module)
            activations.append(IDENTITY)
        elif (activation := activation_of(module)) is not None and activations[-1] == IDENTITY:
            activations[-1] = activation
        else:
            return None
    return linears, activations


def fused(
    levels: Sequence[tuple[SplineLevel, Tensor, int]],
    units: Tensor,
    orders: Orders,
    width: int,
    head: Head | None = None,
    bias: Tensor | None = None,
    addend: Tensor | None = None,
    direct: int = 0,
) -> Tensor:
    """The `Network` of these parts at (N, D) points of the unit cube: (N, K, C). Each level comes with the weights to
    use, and the first of the `width` entries of z that it adds to."""
    linears, activations = head or ([], [IDENTITY])
    ranges = tuple((level.lattice.text, each.shape[1], start, start + len(each)) for level, each, start in levels)
    widths = width, *(len(linear.weight) for linear in linears)
    functions: Any = tuple((each.name, each.parameter) for each in activations)
    added = 0 if addend is None else addend.shape[2]
    network = Network(units.shape[1], ranges, widths, functions, direct, added, bias is not None)
    tensors = [level.checked_coefficients() for level, _, _ in levels] + [weights for _, weights, _ in levels]
    tensors += [
        *([] if bias is None else [bias]),
        *(each for linear in linears for each in (linear.weight, linear.bias)),
    ]
    return autograd.evaluate(network, None, torch.cat([each.flatten() for each in tensors]), addend, units, orders)
