"""A level in plain torch, for any device and dtype. The compiled kernels are tested against this.

u_c(x) = sum over terms k of  w[c, k] * prod over axes d of  s[k, d](x_d)
s[k, d](t) = sum over m of  coefficients[m, k] * B_m(t)
"""

from __future__ import annotations

import itertools
import math

import torch
from torch import Tensor

from inr.kernels.orders import Orders
from inr.kernels.tables import table
from inr.splines.lattice import Lattice


def basis(lattice: Lattice, axis: int, x: Tensor, order: int = 0) -> tuple[Tensor, Tensor]:
    """The B-splines that are not zero at `x`, (N,): their numbers m, and B_m or a derivative: (N, degree + 1)."""
    outside = (x < 0) | (x > 1)
    t = torch.where(outside, x.detach().clamp(0, 1), x) * lattice.scale[axis] + lattice.shift[axis]
    span = t.detach().nan_to_num().floor().clamp(0, lattice.spans[axis] - 1)
    values = x.new_zeros(())
    for row in reversed(table("polynomials", x.device, x.dtype, lattice.degree, order).unbind()):
        values = values * (t - span)[:, None] + row
    if order:
        values = values * ~outside[:, None] * lattice.scale[axis] ** order
    return span.long()[:, None] + torch.arange(lattice.degree + 1, device=x.device), values


def factor(lattice: Lattice, coefficients: Tensor, axis: int, x: Tensor, order: int = 0) -> Tensor:
    """s[k, axis](x) for every term of a global level: (N, terms)."""
    m, splines = basis(lattice, axis, x, order)
    rows = coefficients[lattice.rows(axis)].index_select(0, m.flatten()).unflatten(0, m.shape)
    return (splines[:, :, None].to(rows.dtype) * rows).sum(1)


def evaluate(
    lattice: Lattice, starts: Tensor, coefficients: Tensor, weights: Tensor | None, points: Tensor, orders: Orders
) -> Tensor:
    """K derivatives of a level at `points`, (N, D), clamped to the unit cube: (N, K, C).

    `coefficients` is (rows, terms) as `Lattice` describes, and patch p owns the terms `starts[p]:starts[p + 1]`.
    `weights` is (C, terms); without it the result is the terms' own products, (N, K, terms).
    """
    if not lattice.is_global:
        return torch.stack([_local(lattice, starts, coefficients, weights, points, order) for order in orders], dim=1)
    needed = {(d, n) for order in orders for d, n in enumerate(order)}
    s = {(d, n): factor(lattice, coefficients, d, points[:, d], n) for d, n in sorted(needed)}
    products = torch.stack([_product([s[d, n] for d, n in enumerate(order)]) for order in orders], dim=1)
    return products if weights is None else products @ weights.T


def _product(factors: list[Tensor]) -> Tensor:
    return math.prod(factors[1:], start=factors[0])


def _local(
    lattice: Lattice,
    starts: Tensor,
    coefficients: Tensor,
    weights: Tensor | None,
    points: Tensor,
    order: tuple[int, ...],
) -> Tensor:
    """The same sum over the terms of only those patches that a point touches: at most two along each axis."""
    places = table("places", points.device, torch.int64, lattice.text)
    choices = []
    for d, n in enumerate(order):
        m, splines = basis(lattice, d, points[:, d], n)
        patch, row = places[d][m].unbind(-1)
        in_first, splines = patch == patch[:, :1], splines.to(coefficients.dtype)
        both = [(patch[:, 0], row, splines * in_first), (patch[:, -1], row, splines * ~in_first)]
        choices.append(both[: lattice.patches[d]])
    slots = torch.arange(starts.diff().max().item(), device=points.device)
    result = coefficients.new_zeros(points.shape[0], coefficients.shape[1] if weights is None else len(weights))
    for corner in itertools.product(*choices):
        patch = torch.stack([offset for offset, _, _ in corner]).sum(0)
        term = starts[patch][:, None] + slots
        exists = term < starts[patch + 1][:, None]
        term = term * exists
        factors = [(b[:, :, None] * coefficients[row[:, :, None], term[:, None]]).sum(1) for _, row, b in corner]
        products = _product(factors) * exists
        if weights is None:
            result = result.scatter_add(1, term, products)
        else:
            result = result + (products[:, :, None] * weights.T[term]).sum(1)
    return result
