"""Saving and loading a field. The suffix picks the format."""

from __future__ import annotations

import itertools
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from inr.codec import container, variables
from inr.codec.binary import DamagedFile
from inr.codec.networks import ModuleModel, Network, pack_architecture, unpack_architecture
from inr.codec.tags import Tag
from inr.codec.trained import activation_table, check_spline, read_activations, read_lattice
from inr.errors import InrError
from inr.models.record import Record
from inr.models.spline import Spline
from inr.runtime.files import PathLike, atomic, check_replaceable, require_space, suffix
from inr.splines.level import Level
from inr.splines.network import Hashed

SUFFIXES = (".inrz", ".safetensors")
_LEVEL = ("starts", "coefficients", "weights")


def check_suffix(path: PathLike) -> None:
    if suffix(path) not in SUFFIXES:
        raise InrError(f"cannot write {path}: a field's file must end in {' or '.join(SUFFIXES)}")


def encode(field: Record, path: PathLike) -> bytes:
    """The bytes that `save` writes to `path`."""
    check_suffix(path)
    return container.encode(field) if suffix(path) == ".inrz" else _as_tensors(field)


def save(field: Record, path: PathLike, force: bool = False) -> None:
    write(encode(field, path), path, force)


def write(data: bytes, path: PathLike, force: bool) -> None:
    check_replaceable(path, force)
    require_space(path, len(data))
    with atomic(path) as temporary:
        temporary.write_bytes(data)


def load(path: PathLike, variable: str | None = None) -> Record:
    return one_field(load_all(path, variable), path)


def one_field(records: dict[str, Record], path: PathLike) -> Record:
    record, *others = records.values()
    if others:
        raise InrError(f"{path} holds several variables: choose with --variable from {', '.join(records)}")
    if record.encoded and record.encoded.tag == Tag.COLLECTION:
        raise InrError(f"{path} holds a collection; in Python, inr.load(path).field(code) gives a member's field")
    return record


def load_all(path: PathLike, variable: str | None = None) -> dict[str, Record]:
    """The file's variables, or only the one that is named. A file of one field gives it an empty name."""
    try:
        if suffix(path) == ".safetensors":
            records = {"": _read_tensors(Path(path))}
        else:
            with open(path, "rb") as file:
                start = file.read(len(container.MAGIC))
                records = variables.decode(start + file.read() if start == container.MAGIC else start)
    except (OSError, InrError) as error:
        raise InrError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    if variable is not None and variable not in records:
        raise InrError(f"{path} has no variable {variable}; it holds {', '.join(records) or 'one field'}")
    return records if variable is None else {variable: records[variable]}


def _as_tensors(field: Record) -> bytes:
    """The evaluation layout at full precision, which other programs can read too. The tensor `inrz` is a container
    with all that the other tensors do not hold."""
    model, frame = field.model, field.frame
    # Such a model cannot be told from its spline.
    whole = not isinstance(model, Spline | ModuleModel) or bool(field.encoded and field.interpolant)
    tensors = {"inrz": np.frombuffer(container.encode(field, with_model=whole), np.uint8)}
    # The metadata has one entry, because the order of several would vary from run to run.
    if isinstance(model, Network):
        tensors |= {f"network.{n}": array for n, array in enumerate(model.arrays)}
        metadata = {"network": pack_architecture(model.architecture).hex()}
    elif isinstance(model, ModuleModel):
        import torch
        from safetensors.torch import save as save_state

        state = {name: tensor.clone().contiguous() for name, tensor in model.module.state_dict().items()}
        return save_state(state | {"inrz": torch.tensor(tensors["inrz"])}, {"module": "own"})
    else:
        if isinstance(model, Spline) and model.activations:
            spline, tensors["activations"] = model, activation_table(model.activations)
        else:
            spline, frame = field.as_spline() if whole else (model.as_spline(), frame)
        if spline.hashed:
            layout, tensors["hashed.table"] = spline.hashed
            rows = zip(layout.grids, layout.entries)
            tensors["hashed.levels"] = np.array([(layout.degree, *grid, n) for grid, n in rows], np.int64)
        tensors["bias"] = spline.bias
        for n, level in enumerate(spline.levels):
            tensors |= {f"levels.{n}.{name}": getattr(level, name) for name in _LEVEL}
        for n, (matrix, bias) in enumerate(spline.layers):
            tensors |= {f"mlp.{n}.weight": matrix, f"mlp.{n}.bias": bias}
        metadata = {"lattices": "\n".join(level.lattice.text for level in spline.levels)}
    offset, scale, _, gain = frame.value_map
    mixing = np.eye(frame.channels) if frame.mixing is None else frame.mixing
    tensors |= {"bounds": frame.bounds, "offset": offset, "mixing": scale[:, None] * mixing}
    if gain is not None:
        tensors["gain"] = gain
    return safetensors.numpy.save({name: np.ascontiguousarray(each) for name, each in tensors.items()}, metadata)


def _read_tensors(path: Path) -> Record:
    try:
        with safe_open(path, "numpy") as file:
            names, tensor, metadata = set(file.keys()), file.get_tensor, file.metadata() or {}
            if "inrz" not in names:
                raise InrError("it holds no field: only safetensors that inr wrote can be loaded")
            if "module" in metadata:
                raise InrError("it holds your own model's weights; build one, and call inr.nn.load_weights on both")
            rest = tensor("inrz").tobytes()
            if any(tag in Tag.models() for tag, _ in container.split(rest)):
                return container.decode(rest)
            field = container.decode(rest, Spline([], np.zeros(0), []))  # A model can be checked only in its frame.
            frame = field.frame
            if "network" in metadata:
                architecture = unpack_architecture(bytes.fromhex(metadata["network"]), frame.dims, frame.channels)
                arrays = [tensor(f"network.{n}") for n in range(len(architecture.shapes()))]
                return field.with_model(Network(architecture, arrays))
            lattices = map(read_lattice, metadata.get("lattices", "").splitlines())
            levels = [Level(each, *(tensor(f"levels.{n}.{key}") for key in _LEVEL)) for n, each in enumerate(lattices)]
            depth = itertools.takewhile(lambda n: f"mlp.{n}.weight" in names, itertools.count())
            layers = [(tensor(f"mlp.{n}.weight"), tensor(f"mlp.{n}.bias")) for n in depth]
            activations = read_activations(tensor("activations")) if "activations" in names else []
            spline = Spline(levels, tensor("bias"), layers, activations)
            if "hashed.levels" in names:
                degrees, *spans, entries = tensor("hashed.levels").astype(np.int32).T.tolist()
                spline.hashed = Hashed(min(degrees), tuple(zip(*spans)), tuple(entries)), tensor("hashed.table")
        check_spline(spline, frame)
    except InrError:
        raise
    except (SafetensorError, TypeError, ValueError) as error:
        raise DamagedFile(str(error)) from error
    return field.with_model(spline)
