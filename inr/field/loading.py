"""`inr.load`."""

from typing import Any

from inr.codec.tags import Tag
from inr.export import files
from inr.field.field import Field
from inr.runtime.files import PathLike


def load(path: PathLike) -> Any:
    """Read a fitted file, and return its `Field` or `Collection`. A large grid's chunks are decoded when first needed.

    Args:
        path: A .inrz or .safetensors file.
    """
    record = files.load_any(path)
    if record.encoded and record.encoded.tag == Tag.COLLECTION:
        from inr.field.collection import Collection

        return Collection(record)
    return Field(record)
