"""The kinds of section in a container, and the reader of each. A reader is imported when a file needs it."""

from __future__ import annotations

import enum
from collections.abc import Callable

from inr.export.binary import DamagedFile
from inr.field.frame import Frame
from inr.field.model import Model, Overlay
from inr.formats.grid import GridInfo


class Tag(enum.IntEnum):
    GRID = 1
    BOX = 2
    SHAPE = 3
    SPLINE = 8
    PATCHES = 9
    SAMPLES = 10
    NETWORK = 11
    PYRAMID = 12
    REPAIRED = 13
    ANCHORS = 16
    CORRECTIONS = 17
    MARKS = 18
    VERBATIM = 19

    @staticmethod
    def models() -> range:
        return range(Tag.SPLINE, Tag.ANCHORS)


def decode_model(tag: int, payload: bytes, frame: Frame) -> Model:
    model: Model
    if tag == Tag.SPLINE:
        from inr.export.trained import decode_spline

        model = decode_spline(payload, frame)
    elif tag == Tag.PATCHES and frame.grid is not None:
        from inr.export.patches import decode_patches

        model = decode_patches(payload, frame.grid)
    elif tag == Tag.SAMPLES and frame.grid is not None:
        from inr.export.lossless import StoredSamples

        model = StoredSamples(payload, frame)
    elif tag == Tag.NETWORK:
        from inr.export.networks import decode_network

        model = decode_network(payload, frame)
    elif tag == Tag.PYRAMID and frame.is_shape:
        from inr.export.pyramid import decode_pyramid

        model = decode_pyramid(payload)
    elif tag == Tag.REPAIRED:
        from inr.export.repaired import decode_repaired

        model = decode_repaired(payload, frame)
    else:
        raise DamagedFile(f"section {tag} stands where its model should")
    model.section = tag, payload
    return model


def decode_overlay(tag: int, payload: bytes, info: GridInfo) -> Overlay:
    from inr.export import exact

    readers: dict[int, Callable[[bytes, GridInfo], Overlay]]
    readers = {Tag.CORRECTIONS: exact.Corrections, Tag.MARKS: exact.Marks, Tag.VERBATIM: exact.Verbatim}
    return readers[tag](payload, info)
