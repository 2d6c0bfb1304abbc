"""A field's queries at tensors of points: on their device, and differentiable in them."""

from __future__ import annotations

import weakref
from typing import Any

import torch
from torch import Tensor

from inr.bridge.framed import result_type
from inr.bridge.modules import to_module
from inr.bridge.resident import ResidentField
from inr.errors import InrError
from inr.kernels.internals import is_transformed
from inr.models.record import Record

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
    terms = [term.to(dtype) for term in found[order:]]
    if len(terms) == 1:
        return terms[0]
    # A Taylor series in an offset of zero has the field's value, and hands autograd the field's derivatives.
    result, offset = terms.pop(), (points - points.detach()).to(dtype).nan_to_num()
    while terms:
        spread = offset.reshape(*offset.shape[:-1], *[1] * (result.ndim - offset.ndim), field.dims)
        result = terms[-1] + (result * spread).sum(-1) / len(terms)
        terms.pop()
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
        raise InrError(
            f"points are {points.dtype} of shape {tuple(points.shape)}; give real numbers of shape (N, {field.dims})"
        )
    copies = _RESIDENT.setdefault(field, {})
    if points.device not in copies:
        with torch.inference_mode(False), torch.device("cpu"):  # The copy outlives the caller's modes.
            module = to_module(field)
            copies[points.device] = ResidentField(module.network, module.frame, field.anchors, points.device)
    results = copies[points.device].derivatives(points.reshape(-1, field.dims), highest)
    return [result.reshape(*points.shape[:-1], *result.shape[1:]).contiguous() for result in results]
