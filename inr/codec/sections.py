"""The reader of each kind of section. A reader is imported when a file needs it."""

from __future__ import annotations

import functools
from typing import Any

from inr.codec.binary import DamagedFile
from inr.codec.tags import Tag
from inr.models.frame import Frame
from inr.models.model import Model, Overlay, Stored
from inr.signals.grid import FEW_AXES, GridInfo


class Encoded(Stored):
    """It is decoded on first use."""

    @functools.cached_property
    def model(self) -> Model:
        return _decode_model(self.tag, self.payload, self.frame)

    def __reduce__(self) -> tuple[type[Encoded], tuple[int, bytes, Frame]]:
        """Without the arrays, caches and locks of the decoded form."""
        return Encoded, (self.tag, self.payload, self.frame)


def _decode_model(tag: int, payload: bytes, frame: Frame) -> Model:
    if tag == Tag.SPLINE:
        from inr.codec.trained import decode_spline

        return decode_spline(payload, frame)
    if tag in (Tag.PATCHES, Tag.LAPPED) and frame.grid is not None and frame.dims <= FEW_AXES:
        from inr.codec.patches.section import decode_patches

        return decode_patches(payload, frame.grid, tag == Tag.LAPPED)
    if tag == Tag.SAMPLES and frame.grid is not None:
        from inr.codec.lossless import StoredSamples

        return StoredSamples(payload, frame)
    if tag == Tag.NETWORK:
        from inr.codec.networks import decode_network

        return decode_network(payload, frame)
    if tag == Tag.PYRAMID and frame.is_shape:
        from inr.codec.pyramid.section import decode_pyramid

        return decode_pyramid(payload)
    if tag in (Tag.CASCADE, Tag.COLOURS) and frame.is_shape == (tag == Tag.CASCADE) and frame.dims == 3:
        from inr.codec.cascade import decode_colours, decode_shape

        return decode_shape(payload, frame) if frame.is_shape else decode_colours(payload, frame)
    if tag == Tag.REPAIRED:
        from inr.codec.repaired import decode_repaired

        return decode_repaired(payload, frame, _decode_model)
    if tag == Tag.TUCKER:
        from inr.codec.tucker import decode_tucker

        return decode_tucker(payload, frame)
    if tag == Tag.COLLECTION:
        from inr.codec.collection import decode_collection

        return decode_collection(payload, frame)
    raise DamagedFile(f"section {tag} stands where its model should")


def decode_overlay(tag: int, payload: bytes, info: GridInfo) -> Overlay:
    from inr.codec.corrections import Corrections, LocalCorrections
    from inr.codec.exact import Labels, Marks, Verbatim

    readers: dict[int, Any] = {Tag.MARKS: Marks, Tag.BACKGROUND_MARKS: Marks, Tag.VERBATIM: Verbatim}
    readers |= {Tag.LABELS: Labels, Tag.LOCAL_CORRECTIONS: LocalCorrections}
    return readers.get(tag, Corrections)(tag, payload, info)
