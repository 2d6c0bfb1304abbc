"""Several variables of one dataset in one file. A coordinate is stored only in the first that has it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from inr.codec import container
from inr.codec.binary import DamagedFile, Reader, blobs, varints
from inr.codec.packing import invalid_field
from inr.codec.sections import Encoded
from inr.codec.tags import Tag
from inr.models.record import Record
from inr.signals.coordinates import Coordinate


def encode(fields: Mapping[str, Record]) -> bytes:
    stored: list[Coordinate] = []
    payload = b""
    for name, field in fields.items():
        shared = [stored.index(each) for each in _coordinates(field) if each in stored]
        stored += (own := [each for each in _coordinates(field) if each not in stored])
        payload += blobs([name.encode(), container.encode(with_coordinates(field, own))])
        payload += varints(len(shared), *shared)
    return container.assemble([(Tag.VARIABLES, payload)])


def decode(data: bytes) -> dict[str, Record]:
    """The field of any other file has an empty name."""
    sections, stored, fields = container.split(data), list[Coordinate](), dict[str, Record]()
    if [tag for tag, _ in sections] != [Tag.VARIABLES]:
        return {"": container.decode(data)}
    reader = Reader(sections[0][1])
    while reader.remaining or not fields:
        name, field = reader.blob().decode(errors="replace"), container.decode(reader.blob())
        count = reader.number("the number of shared coordinates", 0, len(stored))
        shared = [stored[reader.number("a shared coordinate", 0, len(stored) - 1)] for _ in range(count)]
        stored += _coordinates(field)
        fields[name] = with_coordinates(field, [*_coordinates(field), *shared])
    return fields


def with_coordinates(field: Record, coordinates: Iterable[Coordinate]) -> Record:
    ordered = tuple(sorted(coordinates, key=lambda each: each.name))
    info = field.frame.grid and replace(field.frame.grid, coordinate_variables=ordered or None)
    if not info or not field.encoded or invalid_field(info):
        raise DamagedFile("a variable does not suit its coordinates")
    frame = replace(field.frame, grid=info)
    changed = Record(Encoded(*field.encoded.section, frame), frame)
    changed.overlays, changed.report = field.overlays, field.report
    return changed


def _coordinates(field: Record) -> tuple[Coordinate, ...]:
    return (field.frame.grid and field.frame.grid.coordinate_variables) or ()
