"""Between a `Field` and a torch module."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from inr.bridge.stored import from_spline, to_network, to_spline
from inr.codec import container
from inr.codec.networks import ModuleModel
from inr.errors import InrError
from inr.export.files import load
from inr.kernels.internals import uncompiled, without_autocast
from inr.models.frame import Frame, ValueMap
from inr.models.queries import Queries
from inr.models.record import Record, record_of
from inr.models.spline import Spline
from inr.nn.derivatives import outputs_of
from inr.nn.level import LEAST_CHECKED, bounds_of, is_unit
from inr.runtime.files import PathLike
from inr.signals.grid import GridInfo, type_limits

_PROBES = 250
_NUDGE = 1e-6
"""Of the box."""
_TOLERANCE = 1e-3
"""Of an output's range."""
_GEOMETRY = "spacing", "origin", "placement", "space", "unit", "time_unit", "dpi"
_OWN_CODE = (
    "a .inrz holds the models of inr.nn, and a Sequential of one with Linear layers and usual activations. Any other "
    "module can be saved only as .safetensors, with its signal as like= and without bounds="
)


class Framed(nn.Module):
    """`network`, which works on the unit cube, in a signal's own coordinates and physical values.

    The result has the points' dtype: use float64 for a signal far from its origin.
    """

    _wide: Tensor
    _narrow: Tensor

    def __init__(self, network: nn.Module, frame: Frame) -> None:
        super().__init__()
        self.network, self.frame = network, frame
        parts = frame.bounds[0], frame.extent, *(np.ravel(() if part is None else part) for part in frame.value_map)
        self._sizes, numbers = [len(part) for part in parts], torch.from_numpy(np.concatenate(parts, dtype=np.float64))
        device = next(network.parameters(), numbers).device
        # As the bits of integers, these follow the module to any device and are spared by `.float()` and `.half()`.
        self.register_buffer("_wide", numbers.view(torch.int64).to(device), persistent=False)
        self.register_buffer("_narrow", numbers.float().view(torch.int32).to(device), persistent=False)

    def forward(self, points: Tensor) -> Tensor:
        """(..., D) -> (..., C)"""
        x = points.to(result_type(points))
        numbers = self._wide.view(torch.float64) if x.dtype == torch.float64 else self._narrow.view(torch.float32)
        low, extent, offset, scale, mixing, gain = numbers.to(x).split(self._sizes)
        matrix = mixing.view(len(scale), -1) if len(mixing) else None
        value_map = ValueMap(offset, scale, matrix, gain if len(gain) else None)
        return value_map(self.network((x - low) / extent).to(x.dtype))


def result_type(points: Tensor) -> torch.dtype:
    return points.dtype if points.is_floating_point() else torch.get_default_dtype()


def to_module(field: Record) -> Framed:
    if isinstance(field.model, ModuleModel):
        return Framed(copy.deepcopy(field.model.module), field.frame)
    if isinstance(field.model, Spline) and field.model.activations:
        return Framed(from_spline(field.model), field.frame)
    spline, frame = field.as_spline()
    return Framed(from_spline(spline), frame)


def to_record(module: nn.Module, like: Any = None) -> Record:
    """See `inr.Field.from_torch`."""
    like = record_of(like) if isinstance(like, Queries) else like
    if not all(parameter.isfinite().all() for parameter in module.parameters()):
        raise InrError("the model holds NaN or infinity, so its fit diverged; lower the learning rate")
    with _evaluating(module):
        record = _record_in(module, None if like is None else like.frame)
    if like is not None and like.frame.channels == record.channels:
        record.anchors = getattr(like, "anchors", None)
        record.surface = like.surface if isinstance(like, Record) else getattr(like, "surface_settings", None)
        record.overlays = [overlay for overlay in getattr(like, "overlays", ()) if not overlay.rests_on_model]
    return record


def is_storable(module: nn.Module) -> bool:
    """Whether a .inrz can hold it, so that it loads without its code."""
    with contextlib.suppress(InrError), _evaluating(module):
        return bool(_stored(module))
    return False


@contextlib.contextmanager
def _evaluating(module: nn.Module) -> Iterator[None]:
    """In evaluation mode and at full precision, with no gradients and no compiler."""
    modes = {each: each.training for each in module.modules()}
    is_compiled = any(uncompiled(each) is not each for each in modes)
    eager = torch.compiler.set_stance("force_eager") if is_compiled else contextlib.nullcontext()
    try:
        with eager, torch.no_grad(), without_autocast(next(module.parameters(), torch.empty(0))):
            module.eval()
            yield
    finally:
        for each, mode in modes.items():
            each.training = mode


def _record_in(module: nn.Module, frame: Frame | None) -> Record:
    """A field of a copy of the module's numbers. Without a frame of its own or given, it is on the module's bounds."""
    if isinstance(framed := uncompiled(module), Framed):
        record = _record_in(framed.network, framed.frame)
        _check(module, Record(record.model, record.frame), torch.float64)
        return record
    try:
        record = _stored(module)
    except InrError:
        if frame is None or not is_unit(bounds_of(uncompiled(module))):
            raise
        channels = outputs_of(module, frame.dims)
        record = Record(ModuleModel(copy.deepcopy(uncompiled(module)).cpu()), Frame.unit(frame.dims, channels))
    if frame is not None and frame.dims != record.dims:
        raise InrError(f"the module takes {record.dims} coordinates, but the signal has {frame.dims}")
    return record if frame is None else Record(record.model, _with_channels(frame, record.channels))


def _stored(module: nn.Module) -> Record:
    """The module as a .inrz holds it, on its own bounds."""
    inner = uncompiled(module)
    if (model := to_spline(inner) or to_network(inner)) is None:
        raise InrError(f"a .inrz cannot hold a {type(inner).__name__} of this form; {_OWN_CODE}")
    dims = model.levels[0].lattice.dims if isinstance(model, Spline) else model.architecture.dims
    frame = Frame.unit(dims, model.channels if isinstance(model, Spline) else model.architecture.channels)
    frame = dataclasses.replace(frame, bounds=np.array(bounds_of(inner) or frame.bounds))
    # The older reparametrisations, such as pruning, bring a weight up to date only when their module is called.
    outputs_of(module, dims)
    model = to_spline(inner) or to_network(inner) or model
    _check(module, Record(model, frame), next(module.parameters()).dtype)
    return Record(model, frame)


def _check(module: nn.Module, record: Record, dtype: torch.dtype) -> None:
    """Compare a field with the module's own `forward`, each output on its own scale."""
    device, rng = next(module.parameters()).device, np.random.default_rng(0)
    dtype = widest_float(device) if dtype == torch.float64 else dtype
    drawn = rng.uniform(record.bounds[0], record.bounds[1], (_PROBES, record.dims))
    points = torch.tensor(np.concatenate([drawn, drawn + _NUDGE * record.frame.extent]), dtype=dtype, device=device)
    # In small batches, so that a layer still checks its caller's first large one against its bounds.
    found = torch.cat([module(batch.clone()) for batch in points.split(LEAST_CHECKED - 1)])
    own, values = found.cpu().double().numpy(), record(points.cpu().double().numpy())
    problem = f"this {type(uncompiled(module)).__name__} computes something other than the layers that it holds"
    cause = f"as with a hook or a `forward` of your own; {_OWN_CODE}"
    if own.shape != values.shape:
        raise InrError(f"{problem}: its result has the shape {own.shape} and not {values.shape}, {cause}")
    # Where terms cancel, rounding errors are large beside the output. They show as a change over a tiny distance.
    rounding = np.abs(values[:_PROBES] - values[_PROBES:]).max(0) + np.abs(own[:_PROBES] - own[_PROBES:]).mean(0)
    precision = max(torch.finfo(next(module.parameters()).dtype).eps, np.finfo(np.float32).eps)
    allowed = _TOLERANCE * np.ptp(values, axis=0) + 8 * (rounding + precision * np.abs(values).max(axis=0))
    errors = np.abs(own - values).max(axis=0)
    for c in np.flatnonzero(~(errors <= allowed))[:1]:
        difference = f"output {c} differs by {errors[c]:.2g} in a range of {np.ptp(own[:, c]):.2g}"
        raise InrError(f"{problem}: {difference}, {cause}")


def _with_channels(frame: Frame, channels: int) -> Frame:
    """For another quantity in the same place: a frame with these coordinates, whose values are the model's own."""
    if channels == frame.channels:
        return frame
    plain = dataclasses.replace(Frame.unit(frame.dims, channels), bounds=frame.bounds)
    if (grid := frame.grid) is None:
        return plain
    geometry = {name: getattr(grid, name) for name in _GEOMETRY}
    info = GridInfo(grid.shape, channels, "float32", grid.coordinates + "c" * (channels > 1), **geometry)
    return dataclasses.replace(plain, grid=info, limits=np.outer(type_limits("float32"), np.ones(channels)))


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


def widest_float(device: torch.device) -> torch.dtype:
    with contextlib.suppress(TypeError, RuntimeError):
        return torch.ones(1, dtype=torch.float64, device=device).neg().dtype
    return torch.float32
