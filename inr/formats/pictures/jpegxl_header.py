"""A JPEG XL file's size, depth, colours and timing.

imagecodecs gives only the pixels, and the profile is entropy-coded, so this asks the libjxl that it has loaded.
The structures and codes are those of libjxl's decode.h, codestream_header.h and color_encoding.h, from version 0.9.
"""

from __future__ import annotations

import ctypes
import importlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from inr.errors import InrError

_SUCCESS = 0
_COLOUR_ENCODING = 0x100
_FRAME = 0x400
_OF_THE_PIXELS = 1
_OLDEST_VERSION = 9000
_ROOM = 128
"""32-bit words, more than any of the structures takes."""
_BASIC_INFO = {
    "width": 1,
    "height": 2,
    "bits": 3,
    "colours": 13,
    "extra_channels": 14,
    "alpha_bits": 15,
    "premultiplied": 17,
    "ticks": 20,
    "seconds": 21,
    "plays": 22,
}
"""The word of JxlBasicInfo that holds each."""
_ENCODING = {"white": 1, "primaries": 6, "curve": 20}
"""The word of JxlColorEncoding that holds each. Their codes are those of ITU-T H.273, and 1 for a white of D65."""
_HDR_CURVES = (16, 18)
_HDR_PRIMARIES = {1: 1, 9: 9, 11: 12}
"""libjxl gives P3 one code for any white."""


@dataclass(frozen=True)
class Header:
    width: int
    height: int
    """Of the upright picture."""
    channels: int
    has_other_channels: bool
    bits: int
    premultiplied: bool
    icc: bytes | None
    """None for sRGB."""
    cicp: tuple[int, ...] | None
    durations: tuple[float, ...]
    """Milliseconds of each frame."""
    plays: int


def read(data: bytes) -> Header:
    library = ctypes.CDLL(importlib.import_module("imagecodecs._jpegxl").__file__)
    if not hasattr(library, "JxlDecoderVersion") or library.JxlDecoderVersion() < _OLDEST_VERSION:
        raise InrError("this build of imagecodecs cannot tell a JPEG XL file's colours: convert it to PNG with djxl")
    library.JxlDecoderCreate.restype = ctypes.c_void_p
    decoder = ctypes.c_void_p(library.JxlDecoderCreate(None))
    try:
        library.JxlDecoderSubscribeEvents(decoder, _COLOUR_ENCODING | _FRAME)
        library.JxlDecoderSetInput(decoder, data, ctypes.c_size_t(len(data)))
        library.JxlDecoderCloseInput(decoder)
        return _decode(library, decoder)
    finally:
        library.JxlDecoderDestroy(decoder)


def _decode(library: Any, decoder: ctypes.c_void_p) -> Header:
    if library.JxlDecoderProcessInput(decoder) != _COLOUR_ENCODING:
        raise InrError("its JPEG XL header is damaged or cut short")
    basic = _fields(_BASIC_INFO, library.JxlDecoderGetBasicInfo, decoder)
    white, primaries, curve = _fields(
        _ENCODING, library.JxlDecoderGetColorAsEncodedProfile, decoder, _OF_THE_PIXELS
    ).values()
    is_srgb = (white, curve) == (1, 13) and (primaries == 1 or basic["colours"] == 1)
    is_hdr = white == 1 and curve in _HDR_CURVES
    icc = None if is_srgb else _profile(library, decoder)
    ticks = []
    while (status := library.JxlDecoderProcessInput(decoder)) == _FRAME:
        ticks.append(_fields({"duration": 0}, library.JxlDecoderGetFrameHeader, decoder)["duration"])
    if status != _SUCCESS:
        raise InrError("it is damaged or cut short")
    has_alpha = basic["alpha_bits"] > 0
    return Header(
        width=basic["width"],
        height=basic["height"],
        channels=basic["colours"] + has_alpha,
        has_other_channels=basic["extra_channels"] > has_alpha,
        bits=basic["bits"],
        premultiplied=has_alpha and basic["premultiplied"] > 0,
        icc=icc,
        cicp=(_HDR_PRIMARIES[primaries], curve, 0, 1) if is_hdr and primaries in _HDR_PRIMARIES else None,
        durations=tuple(1000 * n * basic["seconds"] / max(basic["ticks"], 1) for n in ticks),
        plays=basic["plays"],
    )


def _fields(places: dict[str, int], getter: Any, *arguments: Any) -> dict[str, int]:
    """Some words of the structure that `getter` fills; zeros if it has nothing to give."""
    words = np.zeros(_ROOM, np.uint32)
    getter(*arguments, ctypes.c_void_p(words.ctypes.data))
    return {name: int(words[place]) for name, place in places.items()}


def _profile(library: Any, decoder: ctypes.c_void_p) -> bytes:
    size = ctypes.c_size_t()
    library.JxlDecoderGetICCProfileSize(decoder, _OF_THE_PIXELS, ctypes.byref(size))
    profile = ctypes.create_string_buffer(size.value)
    library.JxlDecoderGetColorAsICCProfile(decoder, _OF_THE_PIXELS, profile, size)
    return profile.raw
