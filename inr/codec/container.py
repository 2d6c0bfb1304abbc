"""The .inrz container: a magic number, a version, tagged sections and a checksum. See docs/format.md."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from inr.codec.binary import DamagedFile, Reader, blobs, little_endian, narrowed, varints
from inr.codec.networks import Network, encode_network, network_version
from inr.codec.packing import pack, unpack
from inr.codec.sections import Encoded, decode_overlay
from inr.codec.tags import Tag
from inr.codec.trained import SplineQuantiser
from inr.errors import InrError
from inr.models.exterior import MAX_ANCHORS
from inr.models.frame import MOST_COLOURS, MOST_MIXED, Frame, channel_groups
from inr.models.model import Model
from inr.models.record import Record
from inr.models.surface import SurfaceSettings
from inr.signals.grid import MAX_CHANNELS, type_limits
from inr.signals.shape import METRES
from inr.splines.lattice import MAX_DIMS

MAGIC = b"INRZ"
VERSION = 4
DEFAULT_ERROR = 1e-5
"""Of a trained model that is saved with no data to measure against, relative to the spread of each output."""

_SMALLEST_CELL = 2.0**-19
"""The cells of an octree are numbered in 20 bits along each axis."""
_FRAMES = (Tag.GRID, Tag.BOX, Tag.SHAPE)
_OVERLAYS = (*range(Tag.UNIFORM_CORRECTIONS, Tag.BACKGROUND_MARKS + 1), Tag.LOCAL_CORRECTIONS)


def encode(field: Record, with_model: bool = True) -> bytes:
    sections = [_frame_section(field.frame)]
    if with_model:
        sections.append(field.encoded.section if field.encoded else _model_section(field.model))
    networks = (network_version(payload) for tag, payload in sections if tag == Tag.NETWORK)
    version = max([_frame_version(field.frame), *networks])
    if (surface := field.surface) is not None:
        lengths = little_endian([surface.thickness, surface.mesh_error, surface.cell, surface.smallest_cell], "f8")
        sections.append((Tag.SURFACE, lengths + varints(surface.pieces, surface.is_room)))
    if field.anchors is not None:
        sections.append((Tag.ANCHORS, field.anchors.tobytes()))
    if field.colours is not None:
        sections.append(field.colours.section)
    return assemble([*sections, *(overlay.section for overlay in field.overlays)], version)


def overhead(field: Record) -> int:
    """The most bytes that a file has beside its model's payload, whose tag and length take five."""
    return len(encode(field, with_model=False)) + 5


def assemble(sections: Sequence[tuple[int, bytes]], least_version: int = 1) -> bytes:
    """A file has the lowest version that knows all of it, so that older releases can read it."""
    version = max([least_version, *(Tag.since(tag) for tag, _ in sections)])
    body = MAGIC + varints(version) + b"".join(varints(tag) + blobs([payload]) for tag, payload in sections)
    return body + zlib.crc32(body).to_bytes(4, "little")


def decode(data: bytes, model: Model | None = None) -> Record:
    """`model` stands in for the model's section if the container has none."""
    sections = split(data)
    if not sections or sections[0][0] not in _FRAMES:
        raise DamagedFile("it does not start with a frame")
    frame = _read_frame(*sections.pop(0))
    if model is None and not sections:
        raise DamagedFile("it holds no model")
    field = Record(model or Encoded(*sections.pop(0), frame), frame)
    _ = field.model  # Decoding checks it, so a damaged file is refused here and not at its first use.
    if len({tag for tag, _ in sections}) < len(sections):
        raise DamagedFile("a section is repeated")
    for tag, payload in sections:
        if tag == Tag.ANCHORS and frame.is_shape and len(payload) in range(4, 4 * MAX_ANCHORS + 1, 4):
            field.anchors = np.frombuffer(payload, np.uint8).reshape(-1, 4)
        elif tag == Tag.SURFACE and frame.is_shape:
            field.surface = _read_surface(payload)
        elif tag == Tag.COLOURS and frame.is_shape:
            field.colours = Encoded(tag, payload, Frame.unit(3, 3))
            _ = field.colours.model
        elif tag in _OVERLAYS and frame.grid is not None:
            field.overlays.append(decode_overlay(tag, payload, frame.grid))
        else:
            raise DamagedFile(f"section {tag} does not belong in it")
    return field


def split(data: bytes) -> list[tuple[int, bytes]]:
    if not data.startswith(MAGIC):
        raise InrError("it is empty" if not data else "it is not a .inrz file")
    if len(data) > len(MAGIC) and data[len(MAGIC)] > VERSION:
        raise InrError(f"it has format version {data[len(MAGIC)]}, and this release reads up to {VERSION}; upgrade inr")
    if zlib.crc32(memoryview(data)[:-4]) != int.from_bytes(data[-4:], "little"):
        raise DamagedFile("its checksum is wrong, so it was cut short or changed")
    reader, sections = Reader(data[len(MAGIC) : -4]), []
    reader.number("its version", 1, VERSION)
    while reader.remaining:
        sections.append((reader.number("a section's tag"), reader.blob()))
    return sections


def _model_section(model: Model) -> tuple[int, bytes]:
    if isinstance(model, Network):  # With no data to measure against, nothing is rounded.
        return Tag.NETWORK, encode_network(model, [0.0] * len(model.arrays))
    quantiser = SplineQuantiser(model, own_scales=True)
    return quantiser.section(quantiser.step_for(DEFAULT_ERROR * quantiser.spread))


def _frame_version(frame: Frame) -> int:
    if frame.mixing is not None and frame.channels > MOST_COLOURS:
        return 3
    if frame.grid is not None:
        return frame.grid.version if frame.knee is None else 3
    return 1 if frame.length_unit is None and frame.names is None else 3


def _frame_section(frame: Frame) -> tuple[int, bytes]:
    if frame.grid is None:
        numbers = little_endian([*frame.bounds.ravel(), *frame.offset, *frame.scale], "f8")
        words = blobs(word.encode() for word in (*(frame.names or ()), frame.length_unit) if word is not None)
        return Tag.SHAPE if frame.is_shape else Tag.BOX, varints(frame.dims, frame.channels) + numbers + words
    assert frame.limits is not None
    out = blobs([pack(frame.grid)]) + varints((frame.mixing is not None) + 2 * (frame.knee is not None))
    groups = [] if frame.mixing is None else [frame.mixing[group, group] for group in channel_groups(frame.channels)]
    arrays = frame.limits, frame.offset, frame.scale, *groups, frame.knee
    return Tag.GRID, out + b"".join(narrowed(array) for array in arrays if array is not None)


def _read_frame(tag: int, payload: bytes) -> Frame:
    reader = Reader(payload)
    if tag == Tag.GRID:
        info = unpack(reader.blob())
        channels = info.channels
        has_knee, is_mixed = divmod(reader.number("the frame's flags", 0, 3), 2)
        if is_mixed and channels > MOST_MIXED:
            raise DamagedFile("its frame mixes too many channels")
        limits, offset, scale = (reader.narrowed(*shape) for shape in ((2, channels), (channels,), (channels,)))
        mixing: Any = np.zeros((channels, channels)) if is_mixed else None
        for group in channel_groups(channels) if is_mixed else []:
            mixing[group, group] = reader.narrowed(*mixing[group, group].shape)
        frame = Frame.of_grid(info, limits, offset, scale, mixing, reader.narrowed(channels) if has_knee else None)
        lowest, highest = type_limits(info.dtype)
        valid = np.all((lowest <= limits[0]) & (limits[0] <= limits[1]) & (limits[1] <= highest))
    else:
        dims, channels = reader.number("the axis count", 1, MAX_DIMS), reader.number("the channels", 1, MAX_CHANNELS)
        bounds = reader.reals("the box", "f8", 2, dims, low=-1e150, high=1e150)
        offset, scale = reader.reals("the frame", "f8", 2, channels)
        unit = reader.blob().decode("latin-1") if tag == Tag.SHAPE and reader.remaining else None
        count = dims + channels if tag == Tag.BOX and reader.remaining else 0
        names = tuple(reader.blob().decode(errors="replace") for _ in range(count)) or None
        frame = Frame(bounds, offset, scale, is_shape=tag == Tag.SHAPE, length_unit=unit, names=names)
        valid = np.all(bounds[0] <= bounds[1]) & (unit is None or unit in METRES)
        valid &= not frame.is_shape or ((dims, channels) == (3, 1) and np.all(bounds[0] < bounds[1]))
    reader.finish()
    if not valid:
        raise DamagedFile("its frame is out of range")
    return frame


def _read_surface(payload: bytes) -> SurfaceSettings:
    reader = Reader(payload)
    thickness, error, cell, smallest = reader.reals("a length of the surface", "f8", 4, low=0, high=1).tolist()
    pieces = reader.number("the number of pieces")
    is_room = bool(reader.number("the room flag", 0, 1))
    reader.finish()
    if cell and min(error, cell, smallest) < _SMALLEST_CELL:
        raise DamagedFile("its mesh's cells are out of range")
    return SurfaceSettings(thickness, error, cell, smallest, pieces, is_room)
