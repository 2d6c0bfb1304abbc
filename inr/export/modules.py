"""Between a `Field` and a torch module."""

from __future__ import annotations

import copy

import numpy as np
import safetensors.torch
from torch import nn

from inr.errors import InrError
from inr.export import container
from inr.export.networks import ModuleModel
from inr.export.stored import to_network
from inr.field.field import Field
from inr.field.frame import Frame
from inr.field.framed import Framed
from inr.field.model import Model
from inr.field.spline import Spline
from inr.nn.level import SplineLevel
from inr.nn.network import ResidualMLP, SplineNetwork
from inr.nn.queries import outputs_of


def to_module(field: Field) -> Framed:
    if isinstance(field.model, ModuleModel):
        return Framed(copy.deepcopy(field.model.module), field.frame)
    spline, frame = field.as_spline()
    return Framed(SplineNetwork.from_arrays(spline), frame)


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
        model, sizes = Spline.of(module.to_arrays()), (module.dims, module.out_features)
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
