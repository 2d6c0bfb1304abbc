"""The nested boxes of AVIF and JPEG 2000 files, for what their decoders do not pass on."""

from __future__ import annotations

import struct
from collections.abc import Iterator


def boxes(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The type and the body of each box."""
    start = 0
    while start + 8 <= len(data):
        size, kind = struct.unpack_from(">I4s", data, start)
        head = 8
        if size == 1:
            size, head = int.from_bytes(data[start + 8 : start + 16]), 16
        stop = start + size if size >= head else len(data)  # A size of 0 means "to the end".
        yield kind, data[start + head : stop]
        start = stop


def first(data: bytes, kind: bytes) -> bytes:
    """The body of the first box of this type; empty if there is none."""
    return next((body for found, body in boxes(data) if found == kind), b"")


def primary_properties(data: bytes) -> list[tuple[bytes, bytes]]:
    """The property boxes of an AVIF file's main picture. Some boxes start with a version and 3 bytes of flags."""
    meta = first(data, b"meta")[4:]
    primary = int.from_bytes(first(meta, b"pitm")[4:])
    properties = list(boxes(first(first(meta, b"iprp"), b"ipco")))
    table = first(first(meta, b"iprp"), b"ipma")
    if not table:
        return []
    item_bytes = 4 if table[0] else 2
    index_type, index_mask = ("H", 0x7FFF) if table[3] & 1 else ("B", 0x7F)
    at = 8
    for _ in range(int.from_bytes(table[4:8])):
        layout = struct.Struct(f">{item_bytes}sB{table[at + item_bytes]}{index_type}")
        item, _, *entries = layout.unpack_from(table, at)
        if int.from_bytes(item) == primary:
            return [properties[(entry & index_mask) - 1] for entry in entries if entry & index_mask]
        at += layout.size
    return []
