"""Derivatives of a module with respect to its points, which are themselves differentiable."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from inr.errors import InrError
from inr.kernels.internals import once, table
from inr.kernels.orders import Orders, hessian_positions, up_to
from inr.kernels.reference import clamped
from inr.runtime.messages import one_line

orders_up_to = once(up_to)
_hessian_positions = table(hessian_positions)
_POINTS_AT_ONCE = 1 << 13
_NUMBERS_AT_ONCE = 1 << 24
_ON_DEVICE = 8
"""So many times more off the CPU, where a batch need not fit a cache and must repay its launches."""


class Differentiable(nn.Module):
    """A module from (..., D) points to (..., C) values. A subclass may give analytic `_derivatives`."""

    def value_and_gradient(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """(..., C) and (..., C, D)"""
        both = self._derivatives(points, orders_up_to(self._dims_at(points), 1))
        return both[..., 0, :], both[..., 1:, :].mT

    def gradient(self, points: Tensor) -> Tensor:
        """(..., D) -> (..., C, D)"""
        return self.value_and_gradient(points)[1]

    def hessian(self, points: Tensor) -> Tensor:
        """(..., D) -> (..., C, D, D)"""
        dims = self._dims_at(points)
        found = self._derivatives(points, orders_up_to(dims, 2))
        positions = _hessian_positions(found.device, torch.int64, dims)
        return found.mT.index_select(-1, positions.flatten()).unflatten(-1, positions.shape)

    def derivatives(self, points: Tensor, orders: Sequence[Sequence[int]]) -> Tensor:
        """Any K derivatives: (..., D) -> (..., K, C). The order (0, 2) is d²/dy²."""
        return self._derivatives(points, checked_orders(orders, self._dims_at(points)))

    def _derivatives(self, points: Tensor, orders: Orders) -> Tensor:
        return at_orders(self, points, orders)

    def _dims_at(self, points: Tensor) -> int:
        return getattr(self, "dims", None) or points.shape[-1]


def checked_orders(orders: Sequence[Sequence[int]], dims: int) -> Orders:
    try:
        whole = tuple(tuple(operator.index(n) for n in order) for order in orders)
    except TypeError:
        whole = ()
    if not whole or any(len(order) != dims or min(order) < 0 for order in whole):
        raise InrError(f"orders are {orders}; each must be {dims} whole numbers of zero or more")
    return whole


def at_orders(function: Callable[[Tensor], Tensor], points: Tensor, orders: Orders) -> Tensor:
    """K derivatives, by autograd, of a function that treats each point on its own: (..., D) -> (..., K, C)."""
    is_tracked, highest = torch.is_grad_enabled(), max(map(sum, orders))
    if not highest:
        return torch.stack([function(points)] * len(orders), -2)
    with torch.inference_mode(False), torch.enable_grad():
        x = points if points.requires_grad else points.clone().requires_grad_()
        found = {(0,) * len(orders[0]): function(x).unbind(-1)}

        def channels(order: tuple[int, ...]) -> tuple[Tensor, ...]:
            if order not in found:
                last = max(axis for axis, n in enumerate(order) if n)
                lower = tuple(n - (axis == last) for axis, n in enumerate(order))
                gradients = [_gradient(value, x, is_tracked or sum(order) < highest) for value in channels(lower)]
                for axis in range(len(order)):
                    higher = tuple(n + (d == axis) for d, n in enumerate(lower))
                    found[higher] = tuple(gradient[..., axis].to(channels(lower)[0].dtype) for gradient in gradients)
            return found[order]

        result = torch.stack([torch.stack(channels(order), -1) for order in orders], -2)
    return result if is_tracked else result.detach()


def _gradient(value: Tensor, x: Tensor, create_graph: bool) -> Tensor:
    if not value.requires_grad:
        return torch.zeros_like(x)
    return torch.autograd.grad(value.sum(), x, retain_graph=True, create_graph=create_graph, materialize_grads=True)[0]


def outputs_of(module: nn.Module, dims: int) -> int:
    """The C of a user's module, which must map (N, dims) to (N, C)."""
    name, count, parameter = type(module).__name__, 2 * dims + 3, next(module.parameters(), None)
    if parameter is None:
        raise InrError(f"the {name} has no parameters to fit")
    try:
        with torch.no_grad():
            shape = tuple(module(torch.full((count, dims), 0.5).to(parameter)).shape)
    except Exception as error:
        raise InrError(f"the {name} must take points of shape (N, {dims}), but it raised: {one_line(error)}") from error
    if shape[:-1] != (count,):
        raise InrError(f"the {name} maps points of shape {(count, dims)} to {shape}; it must give (N, channels)")
    return shape[1]


def by_autograd(module: nn.Module, units: Any, highest: int) -> Tensor:
    """The derivatives `orders.up_to(D, highest)` at (N, D) points, clamped to the cube: float32 (N, K, C)."""
    # A KAN layer, (inputs, coefficients, outputs), holds a value for each of its splines at each point.
    widest = max(math.prod(each.shape[:3:2]) for each in module.parameters())
    count = min(max(_NUMBERS_AT_ONCE // widest, 1), _POINTS_AT_ONCE)
    like, orders = next(module.parameters()), up_to(units.shape[1], highest)
    count *= 1 if like.is_cpu else _ON_DEVICE
    with torch.inference_mode(False), torch.no_grad():
        batches = torch.as_tensor(units, device=like.device).nan_to_num().to(like).split(count)
        parts = [at_orders(lambda x: module(clamped(x)), batch.detach(), orders) for batch in batches]
    return torch.cat(parts).float()
