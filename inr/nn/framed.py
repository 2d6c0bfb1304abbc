"""Between a `Field` and a torch module."""

from __future__ import annotations

import copy
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from inr.errors import InrError
from inr.export import container
from inr.export.networks import ModuleModel
from inr.field.field import Field
from inr.field.frame import Frame
from inr.field.model import Model
from inr.field.spline import Spline
from inr.formats.files import PathLike
from inr.nn.level import SplineLevel
from inr.nn.network import ResidualMLP, SplineNetwork
from inr.nn.queries import outputs_of
from inr.nn.stored import to_network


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
    model = field.model
    own = (
        copy.deepcopy(model.module) if isinstance(model, ModuleModel) else SplineNetwork.from_arrays(model.as_spline())
    )
    return Framed(own, field.frame)


def to_field(module: nn.Module, frame: Frame | None = None) -> Field:
    """A field of a copy of the module's numbers. Without a frame of its own or given, it is on the unit cube."""
    module = getattr(module, "_orig_mod", module)  # Looks through torch.compile.
    if isinstance(module, Framed):
        return to_field(module.network, module.frame)
    if not all(parameter.isfinite().all() for parameter in module.parameters()):
        raise InrError("the model holds NaN or infinity, so its fit diverged; lower the learning rate")
    model: Model
    if isinstance(module, SplineLevel):
        sizes = module.dims, module.out_features
        model = Spline([module.to_arrays()], np.zeros(module.out_features, np.float32), [])
    elif isinstance(module, SplineNetwork) and isinstance(module.residual, ResidualMLP | None):
        model, sizes = module.to_arrays(), (module.dims, module.out_features)
    elif (network := to_network(module)) is not None:
        model, sizes = network, (network.architecture.dims, network.architecture.channels)
    elif frame is not None:
        model = ModuleModel(copy.deepcopy(module).cpu().eval())
        sizes = frame.dims, outputs_of(model.module, frame.dims)
    else:
        raise InrError(f"the coordinates of a {type(module).__name__} are not known; give its signal as like=")
    frame = frame or Frame.unit(*sizes)
    if (frame.dims, frame.channels) != sizes:
        raise InrError(
            f"the module maps {sizes[0]} coordinates to {sizes[1]} values, "
            f"but the signal has {frame.dims} and {frame.channels}"
        )
    return Field(model, frame)


def load_weights(path: PathLike, module: nn.Module) -> Field:
    """The field in the .safetensors file of a fit of your own model. `module` is a new one, built in the same way."""
    return own_field(Path(path).read_bytes(), module)


def own_field(data: bytes, module: nn.Module) -> Field:
    """`load_weights`, from the file's bytes."""
    module = copy.deepcopy(module).cpu().eval()
    try:
        state = safetensors.torch.load(data)
        rest = state.pop("inrz").numpy().tobytes()
        module.load_state_dict(state)
    except (safetensors.SafetensorError, KeyError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        raise InrError(f"the file does not hold a fit of this {type(module).__name__}: {cause}") from error
    return container.decode(rest, ModuleModel(module))
