"""The section with a shape's `SurfaceSettings`."""

from __future__ import annotations

from inr.codec.binary import DamagedFile, Reader, little_endian, varints
from inr.models.surface import SurfaceSettings

_SMALLEST_CELL = 2.0**-19
"""The cells of an octree are numbered in 20 bits along each axis."""


def encode_surface(settings: SurfaceSettings) -> bytes:
    lengths = settings.thickness, settings.mesh_error, settings.cell, settings.smallest_cell
    return little_endian(lengths, "f8") + varints(settings.pieces, settings.is_room)


def decode_surface(payload: bytes) -> SurfaceSettings:
    reader = Reader(payload)
    thickness, error, cell, smallest = reader.reals("a length of the surface", "f8", 4, low=0, high=1).tolist()
    pieces = reader.number("the number of pieces")
    is_room = bool(reader.number("the room flag", 0, 1))
    reader.finish()
    if cell and min(error, cell, smallest) < _SMALLEST_CELL:
        raise DamagedFile("its mesh's cells are out of range")
    return SurfaceSettings(thickness, error, cell, smallest, pieces, is_room)
