"""Built-in networks other than levels with an MLP, in a field and in a file. A file never names code to import.

A bare global layer is evaluated with NumPy. The rest load torch when first queried.
"""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from inr.codec.architectures import KINDS, Architecture
from inr.codec.binary import DamagedFile, Reader, blobs, little_endian, varints
from inr.codec.integers import decode_integers, encode_integers
from inr.codec.tags import Tag
from inr.codec.trained import HEAD, LEVELS, MAX_NUMBERS, Quantiser, decode_head
from inr.errors import InrError
from inr.kernels.orders import up_to
from inr.models.frame import Frame
from inr.models.model import Model, Sink
from inr.models.spline import Spline, sample_by_points
from inr.runtime.memory import require_memory
from inr.splines.lattice import Lattice
from inr.splines.level import Level

if TYPE_CHECKING:
    from torch import nn

_PRECISION = 2.0**-23
_MAX_SIZE = 1 << 30
_MAX_SIZES = 200
_PROBES = 4096


class ModuleModel(Model):
    """Any torch module on the unit cube. Its derivatives come from autograd."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module

    @property
    def parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.module.parameters())

    @functools.cached_property
    def arrays(self) -> list[np.ndarray]:
        """Its parameters in float32, each with at least one axis."""
        return [np.atleast_1d(each.detach().float().numpy()) for each in self.module.parameters() if each.numel()]

    def with_arrays(self, arrays: Sequence[np.ndarray]) -> ModuleModel:
        module = copy.deepcopy(self.module)
        for parameter, array in zip([each for each in module.parameters() if each.numel()], arrays, strict=True):
            parameter.data = parameter.new_tensor(array).view_as(parameter)
        return ModuleModel(module)

    def as_spline(self) -> Spline:
        raise InrError(
            f"a model of kind {self.describe()['model']} is not made of spline levels; "
            "a module of your own can be saved only as .safetensors, since a .inrz never names code to import"
        )

    def describe(self) -> dict[str, object]:
        return {"model": type(self.module).__name__}

    def derivatives(self, frame: Frame, points: np.ndarray, highest: int) -> np.ndarray:
        from inr.nn.derivatives import by_autograd

        per_unit = (frame.extent ** -np.array(up_to(frame.dims, highest))).prod(axis=1).astype(np.float32)
        units = (points - frame.bounds[0]) / frame.extent
        return by_autograd(self.module, units, highest).cpu().numpy() * per_unit[:, None]

    def sample(self, frame: Frame, positions: Sequence[np.ndarray], sink: Sink) -> None:
        sample_by_points(self, frame, positions, sink)


class Network(ModuleModel):
    """A built-in network: its architecture, and float32 arrays of the shapes that follow from that."""

    def __init__(self, architecture: Architecture, arrays: Sequence[np.ndarray]) -> None:
        self.architecture, self.arrays = architecture, list(arrays)
        is_finite = all(array.dtype == np.float32 and np.isfinite(array).all() for array in arrays)
        if [array.shape for array in arrays] != architecture.shapes() or not is_finite:
            raise DamagedFile("its network's arrays do not fit together")

    @functools.cached_property
    def module(self) -> nn.Module:  # type: ignore[override]
        from inr.codec.building import from_arrays

        return from_arrays(self.architecture, self.arrays)

    @property
    def parameters(self) -> int:
        return self.architecture.parameters

    def with_arrays(self, arrays: Sequence[np.ndarray]) -> Network:
        return Network(self.architecture, arrays)

    def describe(self) -> dict[str, object]:
        masked = {} if self.architecture.mask is None else {"boundary_mask": True}
        return {"model": self.architecture.kind, "arrays": [list(array.shape) for array in self.arrays], **masked}

    def as_spline(self) -> Spline:
        if self.spline is None:
            raise InrError(f"this {self.architecture.kind} network is not made of spline levels")
        return self.spline

    def derivatives(self, frame: Frame, points: np.ndarray, highest: int) -> np.ndarray:
        return (self.spline.derivatives if self.spline else super().derivatives)(frame, points, highest)

    def sample(self, frame: Frame, positions: Sequence[np.ndarray], sink: Sink) -> None:
        (self.spline.sample if self.spline else super().sample)(frame, positions, sink)

    @functools.cached_property
    def spline(self) -> Spline | None:
        """The same function as a level, if it is one."""
        if self.architecture.kind != "separable" or self.architecture.mask is not None or self.architecture.sizes[2]:
            return None
        degree, _, _, *grid = self.architecture.sizes
        bias, coefficients, weights = self.arrays
        starts = np.array([0, weights.shape[1]], np.int64)
        return Spline([Level(Lattice.uniform(grid, degree), starts, coefficients, weights)], bias, [])


class NetworkQuantiser(Quantiser):
    """Gives each array the step at which one of its numbers moves the output as much as any other array's does."""

    def __init__(self, network: ModuleModel, frame: Frame) -> None:
        self.network, rng = network, np.random.default_rng(0)
        unit, probes = Frame.unit(frame.dims, frame.channels), rng.random((_PROBES, frame.dims))
        values, own = network.derivatives(unit, probes, 0), network.arrays
        super().__init__(network, values)
        self._gains = []
        for index, array in enumerate(own):
            arrays, nudge = list(own), 1e-3 * float(np.abs(array).mean()) + 1e-7
            arrays[index] = array + nudge * rng.standard_normal(array.shape, np.float32)
            change = network.with_arrays(arrays).derivatives(unit, probes, 0) - values
            self._gains.append(math.sqrt(np.square(change).sum() / (_PROBES * array.size)) / nudge + 1e-9)

    def section(self, step: float) -> tuple[int, bytes]:
        assert isinstance(self.network, Network)
        return Tag.NETWORK, encode_network(self.network, [step / gain for gain in self._gains])

    def rounded(self, step: float) -> tuple[ModuleModel, int]:
        """For a module that no file can hold: what rounding leaves of it, and the bytes that its arrays would take."""
        arrays = self.network.arrays
        data = encode_arrays(arrays, [step / gain for gain in self._gains])
        return self.network.with_arrays(decode_arrays(Reader(data), [array.shape for array in arrays])), len(data)


def pack_architecture(architecture: Architecture) -> bytes:
    parts = architecture.sizes, architecture.mask, architecture.faces
    lists = [varints(len(sizes), *sizes) for sizes in parts if sizes is not None]
    return blobs([architecture.kind.encode()]) + b"".join(lists)


def _architecture(data: bytes, dims: int, channels: int) -> Architecture:
    reader = Reader(data)

    def sizes() -> tuple[int, ...]:
        return tuple(reader.number("a size", 0, _MAX_SIZE) for _ in range(reader.number("a count", 0, _MAX_SIZES)))

    kind, own = reader.blob().decode("latin-1"), sizes()
    mask, faces = (sizes() if reader.remaining else None for _ in range(2))
    reader.finish()
    return Architecture(kind, dims, channels, own, mask, faces)


def unpack_architecture(data: bytes, dims: int, channels: int) -> Architecture:
    found = _architecture(data, dims, channels)
    try:
        found.shapes()
    except ValueError as error:
        raise DamagedFile("its network is of no known kind and size") from error
    return found


def encode_network(network: Network, steps: Sequence[float]) -> bytes:
    """Each array as whole multiples of its step or, where that is zero, as it is."""
    if network.parameters > MAX_NUMBERS:
        raise InrError(f"a .inrz holds a network of up to {MAX_NUMBERS:,} parameters; make the model smaller")
    return blobs([pack_architecture(network.architecture)]) + encode_arrays(network.arrays, steps)


def encode_arrays(arrays: Sequence[np.ndarray], steps: Sequence[float]) -> bytes:
    parts = []
    for array, step in zip(arrays, steps):
        unit = np.float32(step and max(step, _PRECISION * float(np.abs(array).max()), 1e-30))
        parts.append(little_endian(unit, "f4"))
        parts.append(blobs([encode_integers(np.rint(_planes(array) / unit))]) if unit else little_endian(array, "f4"))
    return b"".join(parts)


def network_version(payload: bytes) -> int:
    """The first format version that can read the section."""
    if payload.startswith((HEAD, LEVELS)):
        return 3 if payload.startswith(HEAD) else 4
    found = _architecture(Reader(payload).blob(), 0, 0)
    if found.faces is not None:
        return 4
    return 3 if found.kind == "hashgrid" and len(found.sizes) > 2 else KINDS[found.kind].since


def decode_network(payload: bytes, frame: Frame) -> Model:
    if payload.startswith((HEAD, LEVELS)):
        return decode_head(payload, frame)
    reader = Reader(payload)
    architecture = unpack_architecture(reader.blob(), frame.dims, frame.channels)
    if architecture.parameters > MAX_NUMBERS:
        raise DamagedFile("its network is too large")
    require_memory(24 * architecture.parameters, "loading the network")
    arrays = decode_arrays(reader, architecture.shapes())
    reader.finish()
    return Network(architecture, arrays)


def decode_arrays(reader: Reader, shapes: Sequence[tuple[int, ...]]) -> list[np.ndarray]:
    arrays = []
    for shape in shapes:
        if unit := reader.reals("a step", "f4", low=0, high=1e28):
            arrays.append(array := np.empty(shape, np.float32))
            _planes(array)[:] = decode_integers(reader.blob(), _planes(array).shape).astype(np.float32) * unit
        else:
            arrays.append(reader.array("f4", *shape))
    return arrays


def _planes(array: np.ndarray) -> np.ndarray:
    """A view in which neighbours along a spline's axes are neighbours for the coder."""
    return np.moveaxis(array, -1, 0) if array.ndim > 2 else array[None]
