"""Saving and loading a field. The suffix picks the format."""

from __future__ import annotations

from pathlib import Path

from inr.codec import container, variables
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
            from inr.export import tensors

            records = {"": tensors.read(Path(path))}
        else:
            with open(path, "rb") as file:
                start = file.read(len(container.MAGIC))
                records = variables.decode(start + file.read() if start == container.MAGIC else start)
    except (OSError, InrError) as error:
        raise InrError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    if variable is not None and variable not in records:
        raise InrError(f"{path} has no variable {variable}; it holds {', '.join(records) or 'one field'}")
    return records if variable is None else {variable: records[variable]}
