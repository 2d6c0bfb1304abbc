"""Which derivatives a kernel computes. An order has one entry for each axis: (0, 1, 1) is d²/dy dz."""

from __future__ import annotations

import functools
import itertools

Order = tuple[int, ...]
Orders = tuple[Order, ...]


def up_to(dims: int, highest: int) -> Orders:
    """The value, then the D first derivatives, then the second derivatives (i, j) with i <= j, and so on."""
    picks = (pick for n in range(highest + 1) for pick in itertools.combinations_with_replacement(range(dims), n))
    return tuple(tuple(pick.count(axis) for axis in range(dims)) for pick in picks)


@functools.cache
def hessian_positions(dims: int) -> list[list[int]]:
    """Where the derivative (i, j) stands in `up_to(dims, 2)`."""
    orders = up_to(dims, 2)
    return [[orders.index(tuple((d == i) + (d == j) for d in range(dims))) for j in range(dims)] for i in range(dims)]


def differentiated(orders: Orders) -> Orders:
    """Each of `orders`, differentiated along each axis in turn: K * D orders."""
    return tuple(tuple(n + (d == axis) for d, n in enumerate(order)) for order in orders for axis in range(len(order)))
