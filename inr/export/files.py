"""Saving and loading a field. The suffix picks the format."""

from __future__ import annotations

from pathlib import Path

from inr.codec import container
from inr.codec.tags import Tag
from inr.errors import InrError
from inr.models.record import Record
from inr.runtime.files import PathLike, atomic, check_replaceable, require_space, suffix

SUFFIXES = (".inrz", ".safetensors")


def check_suffix(path: PathLike) -> None:
    if suffix(path) not in SUFFIXES:
        raise InrError(f"cannot write {path}: a field's file must end in {' or '.join(SUFFIXES)}")


def encode(field: Record, path: PathLike) -> bytes:
    """The bytes that `save` writes to `path`."""
    check_suffix(path)
    if suffix(path) == ".inrz":
        return container.encode(field)
    from inr.export import tensors

    return tensors.encode(field)


def save(field: Record, path: PathLike, force: bool = False) -> None:
    check_replaceable(path, force)
    data = encode(field, path)
    require_space(path, len(data))
    with atomic(path) as temporary:
        temporary.write_bytes(data)


def load(path: PathLike) -> Record:
    """The record of one field."""
    record = load_any(path)
    if record.encoded and record.encoded.tag == Tag.COLLECTION:
        raise InrError(f"{path} holds a collection; in Python, inr.load(path).field(code) gives a member's field")
    return record


def load_any(path: PathLike) -> Record:
    try:
        if suffix(path) == ".safetensors":
            from inr.export import tensors

            return tensors.read(Path(path))
        with open(path, "rb") as file:
            start = file.read(len(container.MAGIC))
            return container.decode(start + file.read() if start == container.MAGIC else start)
    except OSError as error:
        raise InrError(f"cannot read {path}: {error.strerror or error}") from error
    except InrError as error:
        raise InrError(f"cannot read {path}: {error}") from error
