"""A sum of levels, with a residual path if wanted. Where it can, one kernel stands in for their modules."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from inr.errors import InrError
from inr.kernels import autograd
from inr.kernels.internals import has_hooks
from inr.kernels.orders import Orders
from inr.nn.baselines import ResidualKAN
from inr.nn.builtin import BuiltIn, PerAxis, Request, Sizes
from inr.nn.derivatives import Differentiable, orders_up_to
from inr.nn.level import SplineLevel, tensor_grid
from inr.nn.separable import SeparableSpline, refinable_layers
from inr.splines.network import IDENTITY, Activation, Network

_PATHS = ("none", "mlp", "kan")
_HIDDEN_GAIN = 10
"""The inputs of a residual path start so many times larger than the outputs, to reach where its activations bend."""
_PLAIN = {nn.Identity: "identity", nn.SiLU: "silu", nn.ReLU: "relu", nn.Sigmoid: "sigmoid", nn.Tanh: "tanh"}
_TUNABLE = {nn.LeakyReLU: ("relu", "negative_slope"), nn.ELU: ("elu", "alpha"), nn.Softplus: ("softplus", "beta")}
_LINEAR_FROM = 15
"""torch's softplus is x past a threshold. From here on, that differs by less than float32 can show."""


class Head(NamedTuple):
    """What follows the levels in a `Network`."""

    layers: Sequence[tuple[Tensor, Tensor]] = ()
    """Each matrix and its bias."""
    activations: Sequence[Activation] = (IDENTITY,)
    bias: Tensor | None = None
    direct: int = 0


class ResidualMLP(nn.Sequential):
    """The layers of an MLP after its first: each is a SiLU, which is smooth, and a linear map. It starts at zero."""

    def __init__(self, widths: Sequence[int], out_features: int) -> None:
        linears = [nn.Linear(*sizes) for sizes in itertools.pairwise([*widths, out_features])]
        nn.init.zeros_(linears[-1].weight)
        nn.init.zeros_(linears[-1].bias)
        super().__init__(*(module for linear in linears for module in (nn.SiLU(), linear)))
        self.in_features = widths[0]

    @property
    def linears(self) -> list[nn.Linear]:
        return [module for module in self if isinstance(module, nn.Linear)]


class SplineNetwork(BuiltIn, Differentiable):
    """With z = bias + the sum of the levels, the result is `z[:C] + residual(z[C:])`.

    The residual path is fed by the rank products: its first linear layer is the terms' weights beyond the first C, so
    it works for local terms too. Each level has `C + residual.in_features` outputs.
    """

    def __init__(self, levels: Sequence[SplineLevel], residual: nn.Module | None = None) -> None:
        super().__init__()
        if len({(level.dims, level.out_features, level.bounds) for level in levels}) != 1:
            raise InrError("a network needs at least one level, and all with the same dims, out_features and bounds")
        self.levels = nn.ModuleList(levels)
        self.residual = residual
        self.bias = nn.Parameter(torch.zeros(levels[0].out_features))
        self.dims, self.bounds = levels[0].dims, levels[0].bounds
        self.out_features = len(self.bias) - (0 if residual is None else cast(int, residual.in_features))

    @staticmethod
    def separable(
        dims: int,
        rank: int,
        grid: PerAxis,
        degree: int = 3,
        out_features: int = 1,
        hidden: Sequence[int] = (),
        path: str = "mlp",
        bounds: Any = (0, 1),
    ) -> SplineNetwork:
        """One global layer, with a residual `path`, mlp or kan, of the `hidden` widths if there are any."""
        layer = SeparableSpline(dims, rank, grid, degree, out_features + sum(hidden[:1]), bounds)
        if not hidden:
            return SplineNetwork([layer])
        layer.weights.data[out_features:] *= _HIDDEN_GAIN
        layer.mark_fresh()
        residual = ResidualKAN(hidden, out_features, degree) if path == "kan" else ResidualMLP(hidden, out_features)
        return SplineNetwork([layer], residual)

    @property
    def sizes(self) -> Sizes | None:  # type: ignore[override]
        """The argument of `from_sizes` that builds a model like this one, or None if there is none."""
        (level, *others), residual = self.splines, self.residual
        lattice, path, hidden = level.lattice, "none", []
        if type(residual) is ResidualKAN and residual.degree == lattice.degree:
            path, hidden = "kan", [residual.in_features, *residual.hidden]
        elif type(residual) is ResidualMLP:
            path, hidden = "mlp", [linear.in_features for linear in residual.linears]
        if others or lattice != lattice.uniform(lattice.spans, lattice.degree) or (residual is not None and not hidden):
            return None
        return lattice.degree, level.weights.shape[1], _PATHS.index(path), *lattice.spans, *hidden

    @classmethod
    def from_sizes(cls, dims: int, out_features: int, sizes: Sizes) -> SplineNetwork:
        degree, rank, path, *rest = sizes
        return cls.separable(dims, rank, rest[:dims], degree, out_features, rest[dims:], _PATHS[path])

    @staticmethod
    def sizes_for(request: Request, n: int) -> Sizes:
        hidden = request.hidden[: request.layers or 1] if request.path == "kan" else request.hidden
        path = _PATHS.index(request.path if hidden else "none")
        return request.degree, request.rank or min(n, request.most_terms), path, *request.spans, *hidden

    @property
    def splines(self) -> list[SplineLevel]:
        return cast(list[SplineLevel], list(self.levels))

    def refine(self, factor: PerAxis = 2) -> SplineNetwork:
        """`SeparableSpline.refine` for each global layer. Patch levels stay as they are. Returns the network."""
        for layer in refinable_layers(self):
            layer.refine(factor)
        return self

    def forward(self, points: Tensor) -> Tensor:
        """(..., D) -> (..., C)"""
        if head := self._fusable(points, orders := orders_up_to(self.dims, 0)):
            return self._fused(head, points, orders).squeeze(-2)
        return self._finish([level(points) for level in self.splines])

    def on_grid(self, axes: Sequence[Tensor]) -> Tensor:
        """The network on a tensor grid: (n_1, ..., n_D, C)."""
        is_grid = len(axes) == self.dims and all(isinstance(x, Tensor) and x.ndim == 1 for x in axes)
        # Beside an MLP, the levels cost little even point by point.
        if is_grid and all(self._fusable(x, orders_up_to(self.dims, 0)) for x in axes):
            return self(tensor_grid(axes))
        return self._finish([level.on_grid(axes) for level in self.splines])

    def _derivatives(self, points: Tensor, orders: Orders) -> Tensor:
        if head := self._fusable(points, orders):
            return self._fused(head, points, orders)
        if self.residual is not None:
            return super()._derivatives(points, orders)
        first, *others = (level.derivatives(points, orders) for level in self.splines)
        return sum(others, start=first) + torch.stack([self.bias * (not any(order)) for order in orders])

    def _fusable(self, points: Tensor, orders: Orders) -> Head | None:
        head = None if self.residual is None else fusable(self.residual, points, orders)
        plain = (type(level).forward is SplineLevel.forward and not has_hooks(level) for level in self.splines)
        return head if head and all(plain) and self.splines[0]._is_compiled(points, orders) else None

    def _fused(self, head: Head, points: Tensor, orders: Orders) -> Tensor:
        """Levels with patches or of another degree have their own kernel, and enter as the addend."""
        first = self.splines[0]
        alike = [level for level in self.splines if level.lattice.degree == first.lattice.degree]
        inside = [level for level in alike if level.lattice.is_global]
        head = Head(head.layers, head.activations, self.bias, self.out_features)

        def evaluate(units: Tensor) -> Tensor:
            others = [level._at_units(units, level.weights, orders) for level in self.splines if level not in inside]
            addend = sum(others[1:], start=others[0]) if others else None
            return fused(inside, [0] * len(inside) + [len(self.bias)], units, orders, head, addend)

        return first._through_unit_cube(points, orders, evaluate)

    def _finish(self, parts: list[Tensor]) -> Tensor:
        z = sum(parts, start=self.bias)
        if self.residual is None:
            return z
        direct, hidden = z.split([self.out_features, len(self.bias) - self.out_features], dim=-1)
        return direct + self.residual(hidden)


def activation_of(module: nn.Module) -> Activation | None:
    if type(module) in _TUNABLE and getattr(module, "threshold", _LINEAR_FROM) >= _LINEAR_FROM:
        name, attribute = _TUNABLE[type(module)]
        return Activation(name, getattr(module, attribute))
    if type(module) is nn.GELU:
        return Activation("gelu" if module.approximate == "none" else "gelu_tanh")
    return Activation(_PLAIN[type(module)]) if type(module) in _PLAIN else None


def fusable(head: nn.Module, points: Tensor, orders: Orders) -> Head | None:
    """The layers of a `Sequential`, if the kernel computes all that calling it would.

    For second derivatives, and for points that autograd follows, torch's own layers take fewer passes.
    """
    if not (isinstance(points, Tensor) and points.is_cpu) or (points.requires_grad and torch.is_grad_enabled()):
        return None
    is_plain = type(head).forward is nn.Sequential.forward and not any(has_hooks(each) for each in head.modules())
    if not is_plain or orders not in (orders_up_to(len(orders[0]), 0), orders_up_to(len(orders[0]), 1)):
        return None
    layers: list[tuple[Tensor, Tensor]] = []
    activations = [IDENTITY]
    for module in head:  # type: ignore[attr-defined]
        if type(module) is nn.Linear and module.bias is not None and module.weight.dtype == torch.float32:
            layers.append((module.weight, module.bias))
            activations.append(IDENTITY)
        elif (activation := activation_of(module)) is not None and activations[-1] == IDENTITY:
            activations[-1] = activation
        else:
            return None
    return Head(layers, activations)


def fused(
    levels: Sequence[SplineLevel], starts: Sequence[int], units: Tensor, orders: Orders, head: Head, addend: Any
) -> Tensor:
    """The `Network` of these parts at (N, D) points of the unit cube: (N, K, C). Each level adds to z from its entry of
    `starts` on, and the last of those is the width of z. The `addend` is None, a tensor, or `HashedLevels`."""
    (layers, activations, bias, direct), weights = head, [level.weights for level in levels]
    spans = zip(levels, weights, starts)
    ranges = tuple((level.lattice.text, own.shape[1], start, start + own.shape[0]) for level, own, start in spans)
    widths = starts[-1], *(matrix.shape[0] for matrix, _ in layers)
    functions: Any = tuple((each.name, each.parameter) for each in activations)
    if hashed := getattr(addend, "fields", ()):
        added, addend = addend.layout.width, addend.checked_table()
    else:
        added = 0 if addend is None else addend.shape[2]
    network = Network(units.shape[1], ranges, widths, functions, direct, added, bias is not None, hashed)
    tensors = [*(level._checked_coefficients() for level in levels), *weights, *([] if bias is None else [bias])]
    parameters = torch.cat([each.flatten() for each in (*tensors, *(each for layer in layers for each in layer))])
    return autograd.evaluate(network, None, parameters, addend, units, orders)
