"""The kinds of section in a container."""

from __future__ import annotations

import enum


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
    LAPPED = 14
    SURFACE = 15
    ANCHORS = 16
    UNIFORM_CORRECTIONS = 17
    MARKS = 18
    VERBATIM = 19
    CORRECTIONS = 20
    LABELS = 21
    BACKGROUND_MARKS = 22
    CASCADE = 28
    COLOURS = 29
    LOCAL_CORRECTIONS = 34
    VARIABLES = 35
    TUCKER = 40
    COLLECTION = 41

    @staticmethod
    def models() -> tuple[int, ...]:
        return (*range(Tag.SPLINE, Tag.SURFACE), Tag.CASCADE, Tag.TUCKER, Tag.COLLECTION)

    @staticmethod
    def since(tag: int) -> int:
        """The first format version that has a section."""
        if tag > Tag.BACKGROUND_MARKS:
            return 4
        if tag >= Tag.CORRECTIONS or tag in (Tag.LAPPED, Tag.SURFACE):
            return 3
        return 2 if tag in (Tag.PYRAMID, Tag.REPAIRED) else 1
