"""Between a `Field` and a torch module."""

from __future__ import annotations

import copy
import weakref
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from inr.errors import InrError
from inr.export import container
from inr.export.networks import ModuleModel
from inr.export.stored import to_network
from inr.field.field import Field
from inr.field.frame import Frame, ValueMap
from inr.field.model import Model
from inr.field.resident import ResidentField
from inr.field.spline import Spline
from inr.kernels.autograd import is_transformed
from inr.nn.level import SplineLevel
from inr.nn.network import ResidualMLP, SplineNetwork
from inr.nn.queries import outputs_of

_RESIDENT: weakref.WeakKeyDictionary[Field, dict[torch.device, ResidentField]] = weakref.WeakKeyDictionary()
"""Not on the field itself, so that pickling or copying one takes nothing from a device."""


class Framed(nn.Module):
    """`network`, which works on the unit cube, in a signal's own coordinates and physical values.

    The result has the points' dtype: use float64 for a signal far from its origin.
    """

    _wide: Tensor
    _narrow: Tensor

    def __init__(self, network: nn.Module, frame: Frame) -> None:
        super().__init__()
        self.network, self.frame = network, frame
        parts = (
            frame.bounds[0],
            frame.extent,
            *(np.zeros(0) if part is None else part.ravel() for part in frame.value_map),
        )
        self._sizes, numbers = [len(part) for part in parts], torch.from_numpy(np.concatenate(parts, dtype=np.float64))
        device = next(network.parameters(), numbers).device
        # As the bits of integers, these follow the module to any device and are spared by `.float()` and `.half()`.
        self.register_buffer("_wide", numbers.view(torch.int64).to(device), persistent=False)
        self.register_buffer("_narrow", numbers.float().view(torch.int32).to(device), persistent=False)

    def forward(self, points: Tensor) -> Tensor:
        """(..., D) -> (..., C)"""
        x = points.to(_result_type(points))
        numbers = self._wide.view(torch.float64) if x.dtype == torch.float64 else self._narrow.view(torch.float32)
        low, extent, offset, scale, mixing, gain = numbers.to(x).split(self._sizes)
        value_map = ValueMap(
            offset, scale, mixing.view(len(scale), -1) if len(mixing) else None, gain if len(gain) else None
        )
        return value_map(self.network((x - low) / extent).to(x.dtype))


def query_tensor(field: Field, points: Tensor, order: int) -> Tensor:
    """A field's value, gradient or Hessian at a tensor of points, differentiable in them up to the Hessian."""
    if is_transformed():
        found = _Derivatives.apply(field, points.detach(), 2)
    else:
        is_tracked = points.requires_grad and torch.is_grad_enabled()
        found = _Derivatives.forward(field, points.detach(), 2 if is_tracked else order)
    dtype = _result_type(points)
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
    def forward(field: Field, points: Tensor, highest: int) -> tuple[Tensor, ...]:
        return tuple((_on_host if points.is_cpu else _on_device)(field, points, highest))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def vmap(info: Any, in_dims: Any, field: Field, points: Tensor, highest: int) -> Any:  # type: ignore[override]
        if points.ndim == 1:  # Else the batch would be taken for the coordinates of one point.
            raise InrError(f"each point under vmap is a single number; give points of shape (N, {field.dims})")
        return _Derivatives.apply(field, points.movedim(in_dims[1], 0), highest), 0


def _result_type(points: Tensor) -> torch.dtype:
    return points.dtype if points.is_floating_point() else torch.get_default_dtype()


def _on_host(field: Field, points: Tensor, highest: int) -> list[Tensor]:
    return [torch.from_numpy(array) for array in field.derivatives(points.double().numpy(), highest)]


def _on_device(field: Field, points: Tensor, highest: int) -> list[Tensor]:
    if points.shape[-1:] != (field.dims,) or points.is_complex():
        raise InrError(
            f"points are {points.dtype} of shape {tuple(points.shape)}; give real numbers of shape (N, {field.dims})"
        )
    copies = _RESIDENT.setdefault(field, {})
    if points.device not in copies:
        with torch.inference_mode(False), torch.device("cpu"):  # The copy outlives the caller's modes.
            copies[points.device] = ResidentField(to_module(field).network, field.frame, field.anchors, points.device)
    results = copies[points.device].derivatives(points.reshape(-1, field.dims), highest)
    return [result.reshape(*points.shape[:-1], *result.shape[1:]).contiguous() for result in results]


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


def is_storable(module: nn.Module) -> bool:
    """Whether a .inrz can hold it, so that it loads without its code."""
    module = getattr(module, "_orig_mod", module)
    is_spline = isinstance(module, SplineNetwork) and isinstance(module.residual, ResidualMLP | None)
    return is_spline or isinstance(module, SplineLevel) or to_network(module) is not None


def own_field(data: bytes, module: nn.Module) -> Field:
    """`inr.nn.load_weights`, from the file's bytes."""
    module = copy.deepcopy(module).cpu().eval()
    try:
        state = safetensors.torch.load(data)
        rest = state.pop("inrz").numpy().tobytes()
        module.load_state_dict(state)
    except (safetensors.SafetensorError, KeyError, RuntimeError) as error:
        cause = " ".join(str(error).split())
        raise InrError(f"the file does not hold a fit of this {type(module).__name__}: {cause}") from error
    return container.decode(rest, ModuleModel(module))
