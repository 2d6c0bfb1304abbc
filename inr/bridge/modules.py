"""Between a `Field` and a torch module."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
from typing import Any

import numpy as np
import safetensors.torch
from torch import nn

from inr.bridge.framed import Framed
from inr.bridge.sequential import to_sequential, to_spline
from inr.bridge.stored import to_network
from inr.codec import container
from inr.codec.networks import ModuleModel, Network
from inr.errors import InrError
from inr.export.files import load
from inr.models.frame import Frame
from inr.models.model import Model
from inr.models.queries import Queries
from inr.models.record import Record, record_of
from inr.models.spline import HeadedSpline, Spline
from inr.nn.bounds import bounds_of, is_unit
from inr.nn.level import SplineLevel
from inr.nn.network import ResidualMLP, SplineNetwork
from inr.nn.queries import outputs_of
from inr.runtime.files import PathLike


def to_module(field: Record) -> Framed:
    if isinstance(field.model, ModuleModel):
        return Framed(copy.deepcopy(field.model.module), field.frame)
    if isinstance(field.model, HeadedSpline):
        return Framed(to_sequential(field.model), field.frame)
    spline, frame = field.as_spline()
    return Framed(SplineNetwork.from_arrays(spline), frame)


def to_record(module: nn.Module, like: Any = None) -> Record:
    """See `inr.Field.from_torch`."""
    like = record_of(like) if isinstance(like, Queries) else like
    record = _record_in(module, None if like is None else like.frame)
    record.anchors = getattr(like, "anchors", None)
    record.surface = like.surface if isinstance(like, Record) else getattr(like, "surface_settings", None)
    record.overlays = [overlay for overlay in getattr(like, "overlays", ()) if not overlay.rests_on_model]
    return record


def _record_in(module: nn.Module, frame: Frame | None = None) -> Record:
    """A field of a copy of the module's numbers. Without a frame of its own or given, it is on the module's bounds."""
    module = getattr(module, "_orig_mod", module)  # Looks through torch.compile.
    if isinstance(module, Framed):
        return _record_in(module.network, module.frame)
    if not all(parameter.isfinite().all() for parameter in module.parameters()):
        raise InrError("the model holds NaN or infinity, so its fit diverged; lower the learning rate")
    model: Model | None = _storable(module)
    bounds = bounds_of(module)
    if isinstance(model, Spline):
        sizes = model.levels[0].lattice.dims, model.channels
    elif isinstance(model, Network):
        sizes = model.architecture.dims, model.architecture.channels
    elif not is_unit(bounds):
        raise InrError(f"a field can hold this {type(module).__name__} only on the unit cube; drop bounds=")
    elif frame is not None:
        model = ModuleModel(copy.deepcopy(module).cpu().eval())
        sizes = frame.dims, outputs_of(model.module, frame.dims)
    else:
        raise InrError(
            f"a {type(module).__name__} of this form can be saved only as .safetensors, with its signal as like=; "
            "a .inrz holds the models of inr.nn, and a Sequential of one with Linear layers and usual activations"
        )
    if frame is None:
        frame = Frame.unit(*sizes)
        frame = frame if bounds is None else dataclasses.replace(frame, bounds=np.array(bounds))
    if (frame.dims, frame.channels) != sizes:
        raise InrError(
            f"the module maps {sizes[0]} coordinates to {sizes[1]} values, "
            f"but the signal has {frame.dims} and {frame.channels}"
        )
    return Record(model, frame)


def is_storable(module: nn.Module) -> bool:
    """Whether a .inrz can hold it, so that it loads without its code."""
    return _storable(getattr(module, "_orig_mod", module)) is not None


def _storable(module: nn.Module) -> Spline | Network | None:
    if isinstance(module, SplineLevel):
        return Spline([module.to_arrays()], np.zeros(module.out_features, np.float32), [])
    if isinstance(module, SplineNetwork) and isinstance(module.residual, ResidualMLP | None):
        return Spline.of(module.to_arrays())
    return to_spline(module) or to_network(module)


def own_field(data: bytes, module: nn.Module) -> Record:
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


def load_own(path: PathLike, module: nn.Module) -> Record:
    """`inr.nn.load_weights`. A module that a .inrz can hold was saved without its code, and loads without it."""
    if is_storable(module):
        with contextlib.suppress(InrError):
            return load(path)
    with open(path, "rb") as file:
        return own_field(file.read(), module)
