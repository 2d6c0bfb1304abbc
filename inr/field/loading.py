"""`inr.load`."""

from typing import Any

from inr.codec.tags import Tag
from inr.export import files
from inr.field.field import Field, Variables
from inr.runtime.files import PathLike


def load(path: PathLike) -> Any:
    """Read a fitted file, and return its `Field`, `Variables` or `Collection`. Chunks are decoded when first needed.

    Args:
        path: A .inrz or .safetensors file.
    """
    records = files.load_all(path)
    if (record := records.get("")) is None:
        return Variables({name: Field(each) for name, each in records.items()})
    if record.encoded and record.encoded.tag == Tag.COLLECTION:
        from inr.field.collection import Collection

        return Collection(record)
    return Field(record)
