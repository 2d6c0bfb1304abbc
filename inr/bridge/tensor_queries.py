"""A field's queries at tensors of points: on their device, and differentiable in them."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from inr.bridge.modules import result_type, to_module, widest_float
from inr.errors import InrError
from inr.export.texels import unit_balls
from inr.kernels.internals import is_transformed, without_autocast
from inr.kernels.orders import hessian_positions, up_to
from inr.models.record import Record
from inr.nn.derivatives import by_autograd
from inr.nn.network import SplineNetwork

_NUMBERS_AT_ONCE = 1 << 27
_PAIRS_AT_ONCE = 1 << 24
_RESIDENT: weakref.WeakKeyDictionary[Record, dict[torch.device, ResidentField]] = weakref.WeakKeyDictionary()
"""Not on the field itself, so that pickling or copying one takes nothing from a device."""


def query_tensor(field: Record, points: Tensor, order: int) -> Tensor:
    """A field's value, gradient or Hessian at a tensor of points, differentiable in them up to the Hessian."""
    if is_transformed():
        found = _Derivatives.apply(field, points.detach(), 2)
    else:
        is_tracked = points.requires_grad and torch.is_grad_enabled()
        found = _Derivatives.forward(field, points.detach(), 2 if is_tracked else order)
    dtype = result_type(points)
    *terms, result = [term.to(dtype) for term in found[order:]]
    if not terms:
        return result
    # A Taylor series in an offset of zero has the field's value, and hands autograd the field's derivatives.
    offset = (points - points.detach()).to(dtype).nan_to_num()
    for n in range(len(terms), 0, -1):
        spread = offset.reshape(*offset.shape[:-1], *[1] * (result.ndim - offset.ndim), field.dims)
        result = terms[n - 1] + (result * spread).sum(-1) / n
    return result


class _Derivatives(torch.autograd.Function):
    """`Field.derivatives` as constants. A Function is handed plain tensors under the transforms of torch.func."""

    @staticmethod
    def forward(field: Record, points: Tensor, highest: int) -> tuple[Tensor, ...]:
        return tuple((_on_host if points.is_cpu else _on_device)(field, points, highest))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def vmap(info: Any, in_dims: Any, field: Record, points: Tensor, highest: int) -> Any:
        if points.ndim == 1:  # Else the batch would be taken for the coordinates of one point.
            raise InrError(f"each point under vmap is a single number; give points of shape (N, {field.dims})")
        return _Derivatives.apply(field, points.movedim(in_dims[1], 0), highest), 0


def _on_host(field: Record, points: Tensor, highest: int) -> list[Tensor]:
    return [torch.from_numpy(array) for array in field.derivatives(points.double().numpy(), highest)]


def _on_device(field: Record, points: Tensor, highest: int) -> list[Tensor]:
    if points.shape[-1:] != (field.dims,) or points.is_complex():
        given = f"{points.dtype} of shape {tuple(points.shape)}"
        raise InrError(f"points are {given}; give real numbers of shape (N, {field.dims})")
    copies = _RESIDENT.setdefault(field, {})
    if points.device not in copies:
        with torch.inference_mode(False), torch.device("cpu"):  # The copy outlives the caller's modes.
            copies[points.device] = ResidentField(field, points.device)
    results = copies[points.device].derivatives(points.reshape(-1, field.dims), highest)
    return [result.reshape(*points.shape[:-1], *result.shape[1:]).contiguous() for result in results]


class ResidentField:
    """A field's copy on a torch device.

    As on the host, the model is float32, and coordinates and physical values are float64 if the device has that.
    """

    def __init__(self, field: Record, device: torch.device) -> None:
        module = to_module(field)
        network, frame = module.network, module.frame
        self._dims, self._dtype = frame.dims, widest_float(device)
        levels = network.splines if isinstance(network, SplineNetwork) else []
        self._deepest = max((int(level.starts.diff().max()) for level in levels), default=0)
        # Levels alone give their derivatives in one pass, and any term carries a NaN from a point to its results.
        self._is_sum = type(network) is SplineNetwork and network.residual is None and self._deepest > 0
        self._network: Any = network.requires_grad_(False).to(device)

        def sent(array: Any, dtype: torch.dtype = self._dtype) -> Tensor:
            return torch.tensor(array, dtype=dtype, device=device)

        extent = np.where(frame.bounds[1] > frame.bounds[0], frame.extent, np.inf)  # Nothing varies along a flat axis.
        self._low, self._extent = sent(frame.bounds[0]), sent(extent)
        self._gains = sent((extent ** -np.array(up_to(frame.dims, 2))).prod(axis=1)[:, None])
        self._value_map = frame.value_map.converted(sent)
        self._hessian = sent(hessian_positions(frame.dims), torch.int64)
        self._exterior = None if field.anchors is None else DeviceExterior(field, device, self._dtype)

    def derivatives(self, points: Tensor, highest: int) -> list[Tensor]:
        """`Field.derivatives` for (N, D) points on the device."""
        units = (points.to(self._dtype) - self._low) / self._extent
        with without_autocast(units):
            if self._is_sum:
                raw = self._levels(units, highest)
            else:
                raw = by_autograd(self._network, units, highest)
                raw = raw.masked_fill(units.isnan().any(1)[:, None, None], torch.nan)
        results = self._value_map.derivatives(raw * self._gains[: raw.shape[1]], highest, self._hessian)
        if self._exterior is not None:
            results = [result[:, None] for result in self._exterior.extend(units, [result[:, 0] for result in results])]
        return results

    def _levels(self, units: Tensor, highest: int) -> Tensor:
        """(N, K, C)"""
        network, orders = self._network, up_to(self._dims, highest)
        z = network.bias.new_zeros(len(units), len(orders), len(network.bias))
        z[:, 0] = network.bias
        for level in network.splines:
            # The reference holds every coefficient that a point touches.
            held = self._deepest * (len(network.bias) + len(orders) + self._dims * (level.lattice.degree + 1))
            count = max(1, len(units) if level._is_compiled(units, orders) else _NUMBERS_AT_ONCE // held)
            for part, out in zip(units.split(count), z.split(count)):
                out += level._at_units(part, level.weights, orders)
        return z


class DeviceExterior:
    """A shape's distances outside its box: the twin of `models.exterior`, which has the formula.

    Every point is worked on, as picking out those outside would make the host wait. Lengths are in the longest side of
    the box, from its low corner, so that float32 is enough.
    """

    def __init__(self, field: Record, device: torch.device, dtype: torch.dtype) -> None:
        self._side = float(field.frame.extent.max())
        self._balls = torch.tensor(unit_balls(field), dtype=torch.float32, device=device)
        self._sides = torch.tensor(field.frame.extent / self._side, dtype=dtype, device=device)

    def extend(self, units: Tensor, derivatives: Sequence[Tensor]) -> list[Tensor]:
        """From f, (N,), and perhaps its gradient and Hessian, at (N, 3) points of the unit cube: the same for d."""
        clamped = units.clamp(0, 1)
        free = units == clamped
        outside = ~free.all(1)
        pair = [(each * self._sides).float() for each in (units, clamped)]
        (u, from_x, bend_x), (v, from_p, bend_p) = (self._from_nearest(point) for point in pair)
        f = derivatives[0] / self._side
        square = f * f.abs() + (from_x - from_p) * (from_x + from_p)
        d = square.abs().sqrt()
        results = [d.copysign(square) * self._side]
        if len(derivatives) > 1:
            of_f = derivatives[1]
            on_box = free * (f.abs()[:, None] * of_f - from_p[:, None] * v)
            results.append(gradient := (from_x[:, None] * u + on_box) / d[:, None])
        if len(derivatives) > 2:
            curved = f.abs()[:, None, None] * derivatives[2] * self._side
            on_box = _square(of_f, f.sign()) + curved - _of_ball(v, bend_p)
            total = _of_ball(u, bend_x) + free[:, None] * free[..., None] * on_box - _square(gradient, square.sign())
            results.append(total / (d * self._side)[:, None, None])
        return [new.where(outside.view(-1, *[1] * n), old) for n, (new, old) in enumerate(zip(results, derivatives))]

    def _from_nearest(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Of the nearest ball: the offset from its centre as a unit vector, the distance A, and its radius over that to
        its centre."""
        balls, parts = self._balls, points.split(max(1, _PAIRS_AT_ONCE // len(self._balls)))
        nearest = [((part[:, None] - balls[:, :3]).norm(dim=2) - balls[:, 3]).argmin(1) for part in parts]
        ball = balls[torch.cat(nearest)]
        offset = points - ball[:, :3]
        length = offset.square().sum(1).sqrt().clamp(min=1e-30)
        return offset / length[:, None], length - ball[:, 3], ball[:, 3] / length


def _square(vectors: Tensor, gains: Tensor) -> Tensor:
    return gains[:, None, None] * vectors[:, None] * vectors[..., None]


def _of_ball(direction: Tensor, bend: Tensor) -> Tensor:
    """The Hessian of A² / 2."""
    return torch.diag_embed((1 - bend)[:, None].expand(-1, 3)) + _square(direction, bend)
