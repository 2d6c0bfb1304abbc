"""Derivatives of a module with respect to its points, which are themselves differentiable."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from inr.errors import InrError
from inr.kernels.internals import once
from inr.kernels.orders import Orders, up_to
from inr.kernels.tables import table

orders_up_to = once(up_to)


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
        positions = table("hessian_positions", found.device, torch.int64, dims)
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
