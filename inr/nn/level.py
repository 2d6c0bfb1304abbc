"""A level as a torch module: the base of the global layer and of patch levels."""

from __future__ import annotations

import contextlib
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Literal, Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from inr.errors import InrError
from inr.kernels import autograd, reference
from inr.kernels.cpu import FUSED_OUTPUTS
from inr.kernels.internals import is_recording, is_transformed, ordinary_tensors, table, without_autocast
from inr.kernels.orders import Order, Orders
from inr.nn.amplitudes import Computed, to_amplitudes, to_coefficients
from inr.nn.builtin import CheckedSettings
from inr.nn.derivatives import Differentiable, checked_orders, orders_up_to
from inr.splines.basis import span_gram
from inr.splines.lattice import Lattice
from inr.splines.level import Level

_Module = TypeVar("_Module", bound=nn.Module)
_CONVERSIONS = {"amplitudes": to_amplitudes, "coefficients": to_coefficients}
LEAST_CHECKED = 64
"""So many points show whether a caller's coordinates are meant for another box."""
Bounds = tuple[tuple[float, ...], tuple[float, ...]]
"""The lowest and the highest coordinate along each axis."""


class SplineLevel(CheckedSettings, Differentiable):
    """u_c(x) = sum over terms k of `weights[c, k]` * prod over axes d of s[k, d](x_d), on the box `bounds`.

    `coefficients` is (rows, terms), with axis d in the rows `lattice.rows(d)`. It is a parameter or, after
    `store("amplitudes")`, computed from one. Points outside the box are clamped.
    """

    stores_amplitudes = False
    _checks_points = False

    def __init__(
        self, lattice: Lattice, ranks: Sequence[int] | np.ndarray, out_features: int = 1, bounds: Any = (0, 1)
    ) -> None:
        """`ranks` has the number of terms of each patch."""
        super().__init__()
        self.bounds = checked_bounds(bounds, lattice.dims)
        given = np.asarray(ranks)
        fits = given.shape in (lattice.patches, (np.prod(lattice.patches),))
        if not fits or given.min() < 0 or (given != np.floor(given)).any():
            raise InrError(f"give a whole rank of zero or more for each of the {lattice.patches} patches")
        counts = given.astype(np.int64).ravel()
        if out_features < 1:
            raise InrError(f"out_features is {out_features}; it must be at least 1")
        self.lattice, self.dims = lattice, lattice.dims
        self._set_starts(np.append(0, counts.cumsum()))
        # A sum of R products of D such factors has a variance near one, whatever R is.
        spread = torch.tensor(np.repeat(counts, counts) ** (-0.5 / lattice.dims), dtype=torch.get_default_dtype())
        self.coefficients = nn.Parameter(torch.randn(sum(lattice.sides), len(spread)) * spread * self.used_rows())
        weights = torch.randn(out_features, len(spread)) if out_features > 1 else torch.ones(1, len(spread))
        self.weights = nn.Parameter(weights)

    @property
    def starts(self) -> Tensor:
        """Patch p owns the terms `starts[p]:starts[p + 1]`. It is no buffer, since averaging would round it."""
        if torch.compiler.is_compiling():
            return self._starts.to(self.weights.device)
        if self._starts.device != self.weights.device:
            with ordinary_tensors():
                self._starts: Tensor = torch.tensor(self._host_starts, device=self.weights.device)
        return self._starts

    def _set_starts(self, starts: np.ndarray) -> None:
        self._host_starts, self._terms = starts, int(starts[-1])
        self._starts = torch.from_numpy(starts)

    @property
    def out_features(self) -> int:
        return self.weights.shape[0]

    @property
    def stored(self) -> Tensor:
        """The parameter that holds the factors: `coefficients` or `amplitudes`."""
        return self.amplitudes if self.stores_amplitudes else self.coefficients

    def store(self, name: Literal["amplitudes", "coefficients"]) -> Self:
        """Train the factors as DCT amplitudes (see `inr.nn.amplitudes`) or as B-spline coefficients. Returns the layer.

        The function is unchanged, and so is the parameter's identity. Call it before an optimiser's first step.
        """
        if name not in _CONVERSIONS:
            raise InrError(f"a layer stores amplitudes or coefficients, not {name!r}")
        if (name == "amplitudes") != self.stores_amplitudes:
            self.stored.detach().copy_(_CONVERSIONS[name](self.stored.detach(), self.lattice))
            self.stored.grad = None
            parameters = dict(self.named_parameters(recurse=False))
            for key in parameters:  # All are registered anew, to keep their order.
                delattr(self, key)
            self.stores_amplitudes = False
            for key, parameter in parameters.items():
                self.register_parameter(name if key in _CONVERSIONS else key, parameter)
            self.stores_amplitudes = name == "amplitudes"
        return self

    def __getattr__(self, name: str) -> Any:
        if name != "coefficients" or not self.stores_amplitudes:
            return super().__getattr__(name)
        if is_recording() or is_transformed():
            return self._coefficients()
        with torch.inference_mode(False), torch.enable_grad():  # Never a leaf, so that an optimiser refuses it.
            return self._coefficients().as_subclass(Computed)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "lattice":
            _ = value.text, value.sides  # Filled now, as torch.compile cannot trace the filling of a cache.
        if name != "coefficients" or not self.stores_amplitudes:
            return super().__setattr__(name, value)
        if is_transformed() or (value.is_leaf and value.requires_grad):  # It would get no gradient.
            raise InrError('this layer trains `amplitudes`; give those, or call store("coefficients") first')
        self.set_coefficients(value)

    @torch.no_grad()
    def set_coefficients(self, value: Tensor) -> None:
        """Copy these B-spline coefficients into the parameter, whichever kind that is."""
        if value.shape != self.stored.shape:
            raise InrError(f"coefficients have the shape {tuple(self.stored.shape)}, not {tuple(value.shape)}")
        value = value.to(self.stored)
        self.stored.copy_(to_amplitudes(value, self.lattice) if self.stores_amplitudes else value)

    def forward(self, points: Tensor) -> Tensor:
        """(..., D) -> (..., C)"""
        return self._derivatives(points, orders_up_to(self.dims, 0)).squeeze(-2)

    def products(self, points: Tensor) -> Tensor:
        """The terms before their weights: (..., D) -> (..., terms)"""
        orders = orders_up_to(self.dims, 0)
        return self._through_unit_cube(points, orders, lambda units: self._at_units(units, None, orders)).squeeze(-2)

    def on_grid(self, axes: Sequence[Tensor], order: Sequence[int] | None = None) -> Tensor:
        """The level, or one derivative of it, on the tensor grid of D vectors of coordinates: (n_1, ..., n_D, C)."""
        if len(axes) != self.dims or not all(isinstance(x, Tensor) and x.ndim == 1 for x in axes):
            raise InrError(f"give a tensor with a vector of coordinates for each of the {self.dims} axes")
        orders = orders_up_to(self.dims, 0) if order is None else checked_orders([order], self.dims)
        if not self.lattice.is_global:
            return self._derivatives(tensor_grid(axes), orders).squeeze(-2)
        if not is_unit(self.bounds):
            axes = [(x - low) / (high - low) for x, low, high in zip(axes, *self.bounds)]
        with without_autocast(self.weights):
            c, units = self._coefficients(), [x.to(self._point_dtype) for x in axes]
            *leading, last = (reference.factor(self.lattice, c, d, x, orders[0][d]) for d, x in enumerate(units))
            last = last * self._per_unit(orders[0])
            # The weights join the last factor, so that no (n_1, ..., n_D, terms) array is ever formed.
            result = last.new_ones(last.shape[1])
            for factor in leading:
                result = result[..., None, :] * factor
            result = result @ (last[:, None] * self.weights).flatten(0, 1).T
        return result.unflatten(-1, (len(last), self.out_features))

    def factor(self, axis: int) -> Tensor:
        """A view of the coefficients of every term's factor along one axis: (side, terms)."""
        return self.coefficients[self.lattice.rows(axis)]

    def used_rows(self, device: torch.device | None = None) -> Tensor:
        """(rows, terms), false where a patch at the end of an axis is narrower than its rows."""
        widths = self.lattice.term_widths(self._host_starts)
        used = [np.arange(side)[:, None] < width for side, width in zip(self.lattice.sides, widths)]
        return torch.tensor(np.concatenate(used), device=device)

    def factor_rms(self) -> Tensor:
        """(D, terms): the root mean square of each factor over [0, 1], or over its patch's share of that."""
        c = self._coefficients().to(self._point_dtype)
        diagonals = _mean_squares(c.device, c.dtype, self.lattice.text)
        with without_autocast(c):
            squares = diagonals[0] @ c.square()
            for lag in range(1, len(diagonals)):
                squares = torch.addmm(squares, diagonals[lag, :, :-lag], c[:-lag] * c[lag:])
        return squares.clamp_min(0).sqrt()

    def to_arrays(self) -> Level:
        coefficients = as_array(self._coefficients() * self.used_rows(self.weights.device))
        return Level(self.lattice, self._host_starts.copy(), coefficients, as_array(self.weights))

    @staticmethod
    def from_arrays(level: Level) -> SplineLevel:
        with torch.random.fork_rng(devices=[]):
            module = SplineLevel(level.lattice, np.diff(level.starts), len(level.weights))
        module.coefficients.data, module.weights.data = torch.tensor(level.coefficients), torch.tensor(level.weights)
        return module

    def extra_repr(self) -> str:
        patches = "" if self.lattice.is_global else f", patches={self.lattice.patches}"
        shape = f"grid={self.lattice.spans}, degree={self.lattice.degree}{patches}"
        shape += "" if is_unit(self.bounds) else f", bounds={self.bounds}"
        return f"{shape}, terms={self.weights.shape[1]}, out_features={self.out_features}"

    def _settings(self) -> dict[str, Any]:
        lattice, bounds = self.lattice, None if is_unit(self.bounds) else self.bounds
        knots = {"degree": lattice.degree, "grid": lattice.spans, "patch_edges": lattice.edges}
        places = {"scale": lattice.scale, "shift": lattice.shift, "bounds": bounds}
        return knots | places | {"ranks": np.diff(self._host_starts).tolist()}

    def _prepare_to_load(self, state: dict[str, Any], prefix: str, saved: dict[str, str]) -> list[str]:
        """The factors are converted to what this layer stores."""
        if wrong := super()._prepare_to_load(state, prefix, saved):
            return wrong
        own, other = _CONVERSIONS if self.stores_amplitudes else reversed(_CONVERSIONS)
        if prefix + other in state and state[prefix + other].shape == self.stored.shape:
            state[prefix + own] = _CONVERSIONS[own](state.pop(prefix + other).detach(), self.lattice)
        starts = state.pop(prefix + "starts", None)  # Earlier releases kept the ranks in a tensor.
        if starts is not None and len(starts) == len(self._host_starts) and round(float(starts[-1])) == self._terms:
            self._set_starts(np.rint(starts.tolist()).astype(np.int64))
        return []

    @property
    def _point_dtype(self) -> torch.dtype:
        """Half precision could not even number the spans of a fine grid."""
        return torch.float64 if self.weights.dtype == torch.float64 else torch.float32

    def _coefficients(self) -> Tensor:
        return to_coefficients(self.stored, self.lattice) if self.stores_amplitudes else self.stored

    def _per_unit(self, order: Order) -> float:
        """A derivative in the layer's coordinates, over that in the unit cube."""
        return math.prod([(high - low) ** -n for n, low, high in zip(order, *self.bounds)])

    def _derivatives(self, points: Tensor, orders: Orders) -> Tensor:
        return self._through_unit_cube(points, orders, lambda units: self._at_units(units, self.weights, orders))

    def _at_units(self, units: Tensor, weights: Tensor | None, orders: Orders) -> Tensor:
        """The derivatives at (N, D) points of the unit cube, with these `weights` in place of the level's own."""
        if weights is not None and self.lattice.is_global and len(weights) > FUSED_OUTPUTS:
            return self._at_units(units, None, orders) @ weights.T
        return autograd.evaluate(self.lattice, self.starts, self._checked_coefficients(), weights, units, orders)

    def _checked_coefficients(self) -> Tensor:
        """For a kernel, which checks no bounds."""
        shape = sum(self.lattice.sides), self._terms
        if self.stored.shape != shape or self.weights.shape[1:] != shape[1:]:
            found = f"coefficients and weights have shapes {tuple(self.stored.shape)} and {tuple(self.weights.shape)}"
            raise InrError(f"{found}; this layer has {shape[0]} rows and {shape[1]} terms, so make a new one")
        return self._coefficients()

    def _through_unit_cube(self, points: Tensor, orders: Orders, evaluate: Callable[[Tensor], Tensor]) -> Tensor:
        """Derivatives at (..., D) points of the level's box, from those that `evaluate` gives on the unit cube."""
        if not isinstance(points, Tensor):
            raise InrError(f"points are a {type(points).__name__}; give a layer a tensor, or make it an inr.Field")
        if points.ndim == 0 or points.shape[-1] != self.dims:
            raise InrError(f"points have shape {tuple(points.shape)}; the last axis must be {self.dims} coordinates")
        flat = to_unit(points.reshape(-1, self.dims), self.bounds).to(self._point_dtype)
        if not is_recording() and self._checks_points:
            self._check_points(flat)
        with without_autocast(flat):
            result = evaluate(flat)
        if not is_unit(self.bounds) and any(map(any, orders)):
            result = torch.stack([each * self._per_unit(order) for each, order in zip(result.unbind(1), orders)], 1)
        return result.reshape(*points.shape[:-1], *result.shape[1:])

    def _is_compiled(self, points: Tensor, orders: Orders) -> bool:
        """Whether a kernel would serve these points."""
        return autograd.is_compiled(self.lattice, self.stored, self.weights, points, orders)

    def _check_points(self, units: Tensor) -> None:
        """Only the first large batch is looked at, since that makes the host wait for the device."""
        is_captured = units.is_cuda and torch.cuda.is_current_stream_capturing()
        if len(units) < LEAST_CHECKED or units.is_meta or is_transformed() or is_captured:
            return
        self._checks_points = False
        if (share := ((units < -0.01) | (units > 1.01)).any(1).float().mean().item()) > 0.4:
            problem = f"{share:.0%} of the points lie outside the layer's bounds {self.bounds}, and are clamped to them"
            warnings.warn(f"{problem}; give the layer their box, as in bounds=(-1, 1)", stacklevel=2)


@table
def _mean_squares(text: str) -> np.ndarray:
    """M, (degree + 1, D, rows): a factor along axis d has the mean square `sum M[lag, d, m] c[m] c[m + lag]`."""
    lattice = Lattice.parse(text)
    degree, gram = lattice.degree, span_gram(lattice.degree)
    bands = np.zeros((degree + 1, lattice.dims, sum(lattice.sides)))
    for axis, side in enumerate(lattice.sides):
        for lag in range(min(degree + 1, side)):
            band = bands[lag, axis, lattice.rows(axis)][: side - lag]
            if lattice.patches[axis] == 1:  # The B-splines at the ends of the cube are cut off by it.
                band[:] = np.convolve(np.full(side - degree, 1 / (side - degree)), np.diagonal(gram, lag))
            else:
                band[:] = np.trace(gram, lag) / side
    bands[1:] *= 2
    return bands


def with_coefficients(module: _Module) -> _Module:
    """`module` itself, after each of its levels has been made to store its coefficients."""
    for level in module.modules():
        if isinstance(level, SplineLevel):
            level.store("coefficients")
    return module


def tensor_grid(axes: Sequence[Tensor]) -> Tensor:
    """Every combination of D vectors of coordinates: (n_1, ..., n_D, D)."""
    return torch.stack(torch.meshgrid([x.to(axes[0].dtype) for x in axes], indexing="ij"), dim=-1)


def as_array(tensor: Tensor) -> np.ndarray:
    """A C-contiguous float32 copy."""
    return np.array(tensor.detach().to("cpu", torch.float32).numpy(), order="C")


def checked_bounds(bounds: Any, dims: int) -> Bounds:
    """From (low, high), where each is one number or one for each axis."""
    with contextlib.suppress(TypeError, ValueError):
        low, high = (np.broadcast_to(np.asarray(end, np.float64), dims) for end in bounds)
        if np.isfinite(high - low).all() and (low < high).all():
            return tuple(low.tolist()), tuple(high.tolist())
    raise InrError(f"bounds are {bounds}; give (low, high) with low < high, each one number or {dims} numbers")


def is_unit(bounds: Bounds | None) -> bool:
    return bounds is None or all(low == 0 and high == 1 for low, high in zip(*bounds))


def to_unit(points: Tensor, bounds: Bounds | None) -> Tensor:
    """(..., D) points of the box, in the unit cube."""
    if bounds is None or is_unit(bounds):
        return points
    # With Python's numbers, nothing is copied to the device, and float64 points keep their precision.
    return torch.stack([(x - low) / (high - low) for x, low, high in zip(points.unbind(-1), *bounds)], -1)


def bounds_of(module: nn.Module) -> Bounds | None:
    """Those of a layer, or of the layer that a `Sequential` starts with. None if the module does not say."""
    if isinstance(module, nn.Sequential) and len(module):
        return bounds_of(module[0])
    return getattr(module, "bounds", None) if isinstance(module, Differentiable) else None


def check_unit_bounds(module: nn.Module) -> None:
    if not is_unit(bounds := bounds_of(module)):
        raise InrError(f"the model's bounds are {bounds}, but inr's samples lie in the unit cube; drop bounds=")
