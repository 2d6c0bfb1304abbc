"""What the decoders of AVIF, JPEG 2000 and JPEG XL do not pass on: their nested boxes, and JPEG XL's header."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from inr.errors import InrError

_HEADER_BYTES = 1 << 12
_RATIOS = (1, 1.2, 4 / 3, 1.5, 16 / 9, 1.25, 2)
_GREY, _D65, _CUSTOM, _SRGB_CURVE = 1, 1, 2, 13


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


class JpegXlHeader:
    """The image header of ISO/IEC 18181-1.

    `curve` and `primaries` are the codes of ITU-T H.273, unless it has a `gamma`, a `chromaticity` or a profile.
    """

    def __init__(self, data: bytes) -> None:
        stream = data if data[0] else first(data, b"jxlc") or first(data, b"jxlp")[4:]
        self._bits = int.from_bytes(stream[2:_HEADER_BYTES], "little")
        self.height, self.width = self._size()
        self.depth, self.has_profile, self.premultiplied = 8, False, False
        self.primaries, self.curve = 1, _SRGB_CURVE
        self.gamma: float | None = None
        self.chromaticity: tuple[float, ...] | None = None
        if not self._take(1):  # Each structure starts with a bit that says that all its fields have their defaults.
            self._read_metadata()

    def _read_metadata(self) -> None:
        if self._take(1):
            self._take(3)  # The orientation, which the decoder applies.
            if self._take(1):
                self._size()
            if self._take(1) or self._take(1):
                raise InrError("it is an animated JPEG XL, or has a preview: convert it to PNG with djxl")
        self.depth = self._depth()
        self._take(1)
        extra = self._choice((0, 0), (1, 0), (2, 4), (1, 12))
        if extra > 1 or (extra and not self._read_alpha()):
            raise InrError("it has channels besides colour and alpha, such as black ink or depth: convert it to TIFF")
        self._take(1)
        if not self._take(1):
            self.has_profile, space = bool(self._take(1)), self._enum()
            if not self.has_profile:
                self._read_colours(space)

    def _read_alpha(self) -> bool:
        if self._take(1):
            return True
        kind, _, _ = self._enum(), self._depth(), self._choice((0, 0), (3, 0), (4, 0), (1, 3))
        self._take(8 * self._choice((0, 0), (0, 4), (16, 5), (48, 10)))  # Its name.
        self.premultiplied = bool(self._take(1))
        return kind == 0

    def _read_colours(self, space: int) -> None:
        white = self._enum()
        points = self._points(2) if white == _CUSTOM else (0.3127, 0.3290)
        primaries = 1 if space == _GREY else self._enum()
        self.chromaticity = (*points, *self._points(6)) if primaries == _CUSTOM else None
        self.primaries = {11: 12}.get(primaries, primaries)  # P3 with a white of D65.
        if self._take(1):
            self.gamma = self._take(24) / 1e7
        else:
            self.curve = self._enum()
        is_named = white == _D65 and primaries != _CUSTOM and (primaries == 1 or not self.gamma)
        if space > _GREY or not (is_named or (self.gamma and self.chromaticity and white <= _CUSTOM)):
            raise InrError("its JPEG XL colour space is an unusual one: convert it to PNG with djxl")

    def _points(self, count: int) -> tuple[float, ...]:
        folded = [self._choice((0, 19), (2**19, 19), (2**20, 20), (2**21, 21)) for _ in range(count)]
        return tuple(((n >> 1) ^ -(n & 1)) / 1e6 for n in folded)

    def _size(self) -> tuple[int, int]:
        def side() -> int:
            return 8 + 8 * self._take(5) if is_small else self._choice((1, 9), (1, 13), (1, 18), (1, 30))

        is_small = self._take(1)
        height, ratio = side(), self._take(3)
        return height, int(height * _RATIOS[ratio - 1]) if ratio else side()

    def _depth(self) -> int:
        if not self._take(1):
            return self._choice((8, 0), (10, 0), (12, 0), (1, 6))
        bits, _exponent = self._choice((32, 0), (16, 0), (24, 0), (1, 6)), self._take(4)
        return bits

    def _enum(self) -> int:
        return self._choice((0, 0), (1, 0), (2, 4), (18, 6))

    def _choice(self, *choices: tuple[int, int]) -> int:
        """Two bits choose an offset, and how many bits are added to it."""
        offset, count = choices[self._take(2)]
        return offset + self._take(count)

    def _take(self, count: int) -> int:
        self._bits, value = divmod(self._bits, 1 << count)
        return value
