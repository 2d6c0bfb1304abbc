"""A field as safetensors: the evaluation layout at full precision, which other programs can read too."""

from __future__ import annotations

import itertools
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from inr.errors import InrError
from inr.export import container
from inr.export.binary import DamagedFile
from inr.export.sections import Tag
from inr.export.trained import check_spline, read_lattice
from inr.field.field import Field
from inr.field.spline import Level, Spline

_LEVEL = ("starts", "coefficients", "weights")


def encode(field: Field) -> bytes:
    """The tensor `inrz` is a container with all but the spline, and with any model that is more than its spline."""
    spline, frame = field.model.as_spline(), field.frame
    offset, scale = frame.physical_map()
    mixing = np.eye(frame.channels) if frame.mixing is None else frame.mixing
    rest = container.encode(field, with_model=not isinstance(field.model, Spline))
    tensors = {"bias": spline.bias, "bounds": frame.bounds, "offset": offset, "mixing": scale[:, None] * mixing}
    tensors["inrz"] = np.frombuffer(rest, np.uint8)
    for n, level in enumerate(spline.levels):
        tensors |= {f"levels.{n}.{name}": getattr(level, name) for name in _LEVEL}
    for n, (matrix, bias) in enumerate(spline.layers):
        tensors |= {f"mlp.{n}.weight": matrix, f"mlp.{n}.bias": bias}
    # One entry, because the order of several would vary from run to run.
    lattices = {"lattices": "\n".join(level.lattice.text for level in spline.levels)}
    return save({name: np.ascontiguousarray(array) for name, array in tensors.items()}, lattices)


def read(path: Path) -> Field:
    try:
        with safe_open(path, "numpy") as file:
            names, tensor = set(file.keys()), file.get_tensor
            if "inrz" not in names:
                raise InrError("it holds no field: only safetensors that inr wrote can be loaded")
            rest = tensor("inrz").tobytes()
            if any(tag in Tag.models() for tag, _ in container.split(rest)):
                return container.decode(rest)
            lattices = map(read_lattice, (file.metadata() or {}).get("lattices", "").splitlines())
            levels = [
                Level(each, *(tensor(f"levels.{n}.{name}") for name in _LEVEL)) for n, each in enumerate(lattices)
            ]
            depth = itertools.takewhile(lambda n: f"mlp.{n}.weight" in names, itertools.count())
            spline = Spline(
                levels, tensor("bias"), [(tensor(f"mlp.{n}.weight"), tensor(f"mlp.{n}.bias")) for n in depth]
            )
        field = container.decode(rest, spline)
        check_spline(spline, field.frame)
    except (SafetensorError, TypeError) as error:
        raise DamagedFile(str(error)) from error
    return field
