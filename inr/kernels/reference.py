"""A level in plain torch, for any device and dtype. The compiled kernels are tested against this.

u_c(x) = sum over terms k of  w[c, k] * prod over axes d of  s[k, d](x_d)
s[k, d](t) = sum over m of  coefficients[m, k] * B_m(t)
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from inr.kernels.internals import once, table
from inr.kernels.orders import Order, Orders
from inr.splines.basis import span_polynomials
from inr.splines.lattice import Lattice
from inr.splines.network import Hashed, Network

MODULES: dict[str, Callable[[float], nn.Module]] = {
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
"""The module of each activation, from its parameter."""
_polynomials = table(span_polynomials)
_places = table(lambda text: Lattice.parse(text).places)
_is_value = table(lambda orders: [[not any(order)] for order in orders])


def clamped(x: Tensor) -> Tensor:
    """To [0, 1]. Its derivative is one at both ends, where that of `clamp` is zero from torch 2.14 on."""
    return torch.where((x < 0) | (x > 1), x.detach().clamp(0, 1), x)


def basis(lattice: Lattice, axis: int, x: Tensor, order: int = 0) -> tuple[Tensor, Tensor]:
    """The B-splines that are not zero at `x`, (N,): their numbers m, and B_m or a derivative: (N, degree + 1)."""
    return _basis(x, order, lattice.degree, lattice.spans[axis], lattice.scale[axis], lattice.shift[axis])


def _basis(x: Tensor, order: int, degree: int, spans: int, scale: float, shift: float) -> tuple[Tensor, Tensor]:
    t = clamped(x) * scale + shift
    span = t.detach().nan_to_num().floor().clamp(0, spans - 1)
    values = x.new_zeros(())
    for row in reversed(_polynomials(x.device, x.dtype, degree, order).unbind()):
        values = values * (t - span)[:, None] + row
    if order:
        values = values * ~((x < 0) | (x > 1))[:, None] * scale**order
    return span.long()[:, None] + torch.arange(degree + 1, device=x.device), values


def factor(lattice: Lattice, coefficients: Tensor, axis: int, x: Tensor, order: int = 0) -> Tensor:
    """s[k, axis](x) for every term of a global level: (N, terms)."""
    m, splines = basis(lattice, axis, x, order)
    rows = coefficients[lattice.rows(axis)].index_select(0, m.flatten()).unflatten(0, m.shape)
    return (splines[:, :, None].to(rows.dtype) * rows).sum(1)


def evaluate(
    lattice: Lattice, starts: Any, coefficients: Tensor, weights: Tensor | None, points: Tensor, orders: Orders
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


def network(layout: Network, parameters: Tensor, addend: Any, points: Tensor, orders: Orders) -> Tensor:
    """K derivatives of a `Network`: (N, K, C). Through an activation, `orders` are `up_to` 0 or 1."""
    count, width, shapes = len(layout.levels), layout.widths[0], layout.shapes
    arrays = [part.view(shape) for part, shape in zip(parameters.split(list(map(math.prod, shapes))), shapes)]
    is_value = _is_value(points.device, parameters.dtype, orders)
    if layout.hashed:
        addend = hashed(Hashed(*layout.hashed), addend, points, orders)
    z = parameters.new_zeros(len(points), len(orders), width) + (is_value * arrays[2 * count] if layout.has_bias else 0)
    z = z if addend is None else z + functional.pad(addend, (width - layout.added, 0))
    for lattice, (*_, start, stop), factors, weights in zip(layout.lattices, layout.levels, arrays, arrays[count:]):
        z = z + functional.pad(evaluate(lattice, None, factors, weights, points, orders), (start, width - stop))
    x, layers = z[..., layout.direct :], arrays[2 * count + 1 :]
    for n, (name, parameter) in enumerate(layout.activations):
        x = x @ layers[2 * n - 2].T + is_value * layers[2 * n - 1] if n else x
        value, pull_back, *_ = torch.func.vjp(MODULES[name](parameter), x[:, :1])
        x = torch.cat([value, pull_back(torch.ones_like(value))[0] * x[:, 1:]], 1)
    return x + z[..., : layout.direct] if layout.direct else x


def hashed(layout: Hashed, entries: Tensor, points: Tensor, orders: Orders) -> Tensor:
    """K derivatives of `Hashed` levels whose table is `entries`: (N, K, width)."""
    levels = []
    for grid, (*multipliers, size, first) in zip(layout.grids, _addressing(*layout)):
        m, splines = [], []
        for d, spans in enumerate(grid):
            bases = [_basis(points[:, d], order[d], layout.degree, spans, spans - 1, 0.5) for order in orders]
            m.append(bases[0][0])
            splines.append(torch.stack([values for _, values in bases], 1).to(entries.dtype))
        phase, weights = torch.zeros_like(m[0][:, :1]), splines[-1]
        for d in reversed(range(len(grid) - 1)):
            phase = (m[d][:, :, None] * multipliers[d] + phase[:, None]).flatten(1)
            weights = (splines[d][..., None] * weights[:, :, None]).flatten(2)
        rows = (first + (phase % 2**32 * size >> 32))[:, :, None] + m[-1][:, None]
        near = entries.index_select(0, rows.flatten()).unflatten(0, rows.flatten(1).shape)
        levels.append((weights[..., None] * near[:, None]).sum(2))
    return torch.cat(levels, -1)


_addressing = once(lambda *fields: tuple(map(tuple, Hashed(*fields).addressing.tolist())))


def _product(factors: list[Tensor]) -> Tensor:
    return math.prod(factors[1:], start=factors[0])


def _local(
    lattice: Lattice, starts: Tensor, coefficients: Tensor, weights: Tensor | None, points: Tensor, order: Order
) -> Tensor:
    """The same sum over the terms of only those patches that a point touches: at most two along each axis."""
    places = _places(points.device, torch.int64, lattice.text)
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
