"""Between a `Field` and a torch module."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn

from inr.errors import InrError
from inr.field.field import Field
from inr.field.frame import Frame
from inr.field.spline import Spline
from inr.nn.level import SplineLevel
from inr.nn.network import SplineNetwork


class Framed(nn.Module):
    """`network`, which works on the unit cube, in a signal's own coordinates and physical values.

    The result has the points' dtype: use float64 for a signal far from its origin.
    """

    def __init__(self, network: nn.Module, frame: Frame) -> None:
        super().__init__()
        self.network, self.frame = network, frame

    def forward(self, points: Tensor) -> Tensor:
        """(..., D) -> (..., C)"""
        x = points if points.is_floating_point() else points.to(torch.get_default_dtype())
        values = self.network((x - x.new_tensor(self.frame.bounds[0])) / x.new_tensor(self.frame.extent)).to(x.dtype)
        if self.frame.mixing is not None:
            values = values @ x.new_tensor(self.frame.mixing).T
        offset, scale = self.frame.physical_map()
        return x.new_tensor(offset) + x.new_tensor(scale) * values


def query_tensor(field: Field, points: Tensor, order: int) -> Tensor:
    """A field's value, gradient or Hessian at a tensor of points, differentiable in them up to the Hessian."""
    dtype = points.dtype if points.is_floating_point() else torch.get_default_dtype()
    tracked = points.requires_grad and torch.is_grad_enabled()
    arrays = field.derivatives(points.detach().cpu().double().numpy(), 2 if tracked else order)[order:]
    terms = [torch.from_numpy(array).to(points.device, dtype) for array in arrays]
    # A Taylor series in an offset of zero has the field's value, and hands autograd the field's derivatives.
    result, offset = terms.pop(), (points - points.detach()).to(dtype)
    while terms:
        spread = offset.reshape(*offset.shape[:-1], *[1] * (result.ndim - offset.ndim), field.dims)
        result = terms[-1] + (result * spread).sum(-1) / len(terms)
        terms.pop()
    return result


def to_module(field: Field) -> Framed:
    return Framed(SplineNetwork.from_arrays(field.model.as_spline()), field.frame)


def to_field(module: nn.Module, frame: Frame | None = None) -> Field:
    """A field of a copy of the module's numbers. Without a frame of its own or given, it is on the unit cube."""
    module = getattr(module, "_orig_mod", module)  # Looks through torch.compile.
    if isinstance(module, Framed):
        return to_field(module.network, module.frame)
    if isinstance(module, SplineLevel):
        spline = Spline([module.to_arrays()], np.zeros(module.out_features, np.float32), [])
    elif isinstance(module, SplineNetwork):
        spline = module.to_arrays()
    else:
        raise InrError(f"a {type(module).__name__} cannot become a field; give a SeparableSpline or a SplineNetwork")
    if not all(parameter.isfinite().all() for parameter in module.parameters()):
        raise InrError("the model holds NaN or infinity, so its fit diverged; lower the learning rate")
    frame = frame or Frame.unit(module.dims, spline.channels)
    if (frame.dims, frame.channels) != (module.dims, spline.channels):
        raise InrError(
            f"the module maps {module.dims} coordinates to {spline.channels} values, "
            f"but the signal has {frame.dims} and {frame.channels}"
        )
    return Field(spline, frame)
