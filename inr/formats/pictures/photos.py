"""Read AVIF, HEIC, JPEG XL and JPEG 2000: upright, at their own depth, and with what describes their colours.

Their decoders do not pass all of that on, so their nested boxes and JPEG XL's header are parsed here.
"""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile

from inr.errors import InrError
from inr.formats.arrays.bare import PICTURE_DTYPES
from inr.formats.choices import choose_series
from inr.formats.options import ReadOptions
from inr.formats.pictures import common, geotiff
from inr.runtime.surroundings import import_extra
from inr.signals.colours import to_linear
from inr.signals.grid import Grid, check_size

# The code points of ITU-T H.273.
_BT709 = 1
_UNSPECIFIED = 2
_SRGB_CURVE = 13
_SHOWN_AS_SRGB = (1, 6, 13, 14, 15)
_PRIMARIES = {9: (0.708, 0.292, 0.170, 0.797, 0.131, 0.046), 12: (0.680, 0.320, 0.265, 0.690, 0.150, 0.060)}
"""x and y of red, green and blue in BT.2020 and Display P3."""
_D65 = (0.3127, 0.3290)

_JP2_GREY = 17
_JP2_SPACES = (16, _JP2_GREY, 18)
"""sRGB, grey and sYCC."""
_GEOJP2 = bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03")

# Of JPEG XL's header.
_HEADER_BYTES = 1 << 12
_RATIOS = (1, 1.2, 4 / 3, 1.5, 16 / 9, 1.25, 2)
_GREY, _WHITE_D65, _CUSTOM = 1, 1, 2


def read_avif(path: Path, options: ReadOptions) -> Grid:
    data = path.read_bytes()
    properties = _primary_properties(data)
    # A picture made of tiles, or a sequence, has the codec's settings elsewhere.
    settings = dict(properties).get(b"av1C") or data.partition(b"av1C")[2][:4]
    bits = 8 if not settings[2] & 0x40 else 12 if settings[2] & 0x20 else 10
    details: dict[str, Any] = {}
    with common.opened(io.BytesIO(data), ("AVIF",)) as image:
        count = getattr(image, "n_frames", 1)
        check_size((count, image.height, image.width, len(image.getbands())), "u2", copies=3)
        if count > 1:
            pixels, details["durations"] = common.animation(image, count)
        if bits > 8:  # Pillow gives 8 bits.
            pixels = imagecodecs.avif_decode(data).reshape(count, image.height, image.width, -1)
        elif count == 1:
            pixels = common.plain_pixels(image)[None]
        pixels = common.upright(_cropped(pixels, dict(properties).get(b"clap")), common.exif_orientation(image), 1)
        icc = image.info.get("icc_profile")
    codes = next((struct.unpack(">2H", body[4:8]) for kind, body in properties if body[:4] == b"nclx"), None)
    details |= _colour_details(icc, codes, pixels.shape[-1])
    return _picture(pixels if count > 1 else pixels[0], bits, **details)


def _cropped(pixels: np.ndarray, aperture: bytes | None) -> np.ndarray:
    """The part of (T, H, W, C) pixels that is shown: a width, a height and the offsets of its centre, as fractions."""
    if aperture is None:
        return pixels
    width, height, right, down = (top / bottom for top, bottom in struct.iter_unpack(">iI", aperture))
    x = max(0, round((pixels.shape[2] - width) / 2 + right))
    y = max(0, round((pixels.shape[1] - height) / 2 + down))
    return pixels[:, y : y + round(height), x : x + round(width)]


def read_heic(path: Path, options: ReadOptions) -> Grid:
    file = import_extra("pillow_heif", "heic").open_heif(path, convert_hdr_to_8bit=False, hdr_to_16bit=False)
    image = file[choose_series([f"{each.size[0]} x {each.size[1]}" for each in file], options.series)]
    check_size((*image.size, 4), "u2", copies=2)
    pixels = np.atleast_3d(np.array(image))  # libheif has cropped and turned it.
    nclx = image.info.get("nclx_profile")
    codes = nclx and (nclx["color_primaries"], nclx["transfer_characteristics"])
    details = _colour_details(image.info.get("icc_profile"), codes, pixels.shape[-1])
    return _picture(pixels, image.info["bit_depth"], premultiplied=bool(image.premultiplied_alpha), **details)


def read_jpegxl(path: Path, options: ReadOptions) -> Grid:
    data = path.read_bytes()
    header, icc = JpegXlHeader(data), None
    check_size((header.height, header.width, 4), "f4" if header.depth > 16 else "u2", copies=3)
    if header.has_profile:  # It is entropy-coded, and the decoder gives it only inside a JPEG that it can restore.
        if not (data[0] == 0 and first(data, b"jbrd")):
            raise InrError("it is a JPEG XL with an ICC profile, which is not read: convert it to PNG with djxl")
        with common.opened(io.BytesIO(imagecodecs.jpegxl_decode_jpeg(data, numthreads=1)), ("JPEG",)) as image:
            icc = image.info.get("icc_profile")
    pixels = np.atleast_3d(imagecodecs.jpegxl_decode(data))
    details = {name: getattr(header, name) for name in ("gamma", "chromaticity", "premultiplied")}
    if not header.gamma:
        details |= _colour_details(icc, (header.primaries, header.curve), pixels.shape[-1])
    details["straight_alpha"] = pixels.dtype.kind == "f" and pixels.shape[-1] in (2, 4) and not header.premultiplied
    return _picture(pixels, header.depth, **details)


def read_jpeg2000(path: Path, options: ReadOptions) -> Grid:
    data = path.read_bytes()
    is_boxed = data[4:8] == b"jP  "
    stream, description = (first(data, b"jp2c"), first(data, b"jp2h")) if is_boxed else (data, b"")
    right, bottom, left, top, channels, depth = struct.unpack_from(">4I16xHB", stream, 8)
    check_size((bottom - top, right - left, channels), "i4", copies=2)
    method = first(description, b"colr")
    space = int.from_bytes(method[3:7]) if method[:1] == b"\1" else None
    if space and space not in _JP2_SPACES and channels > 2:
        raise InrError(f"its colour space has the code {space}, and is not grey, RGB or YCC: convert it to RGB")
    icc = method[3:] if method[:1] in (b"\2", b"\3") else None
    if icc:
        # The decoder would convert the colours to sRGB, and clip those outside it.
        data = data.replace(b"colr" + method, b"free" + method, 1)
    pixels = imagecodecs.jpeg2k_decode(data, planar=False).reshape(bottom - top, right - left, -1)
    palette = first(description, b"pclr")
    bits = 1 + ((palette[3] if palette else depth) & 0x7F)
    channels = pixels.shape[-1]
    details: dict[str, Any] = {}
    maps = (body for kind, body in boxes(data) if kind == b"uuid" and body.startswith(_GEOJP2))
    if is_boxed and (body := next(maps, None)):  # GeoJP2 keeps its georeference as a GeoTIFF of one pixel.
        with tifffile.TiffFile(io.BytesIO(body.removeprefix(_GEOJP2))) as file:
            details = geotiff.read_tags(file.pages.first, "yxc" if channels > 1 else "yx", pixels.dtype)
    # The type of each channel: 0 for colour, 1 for alpha and 2 for premultiplied alpha.
    kinds = [kind for _, kind, _ in struct.iter_unpack(">3H", first(description, b"cdef")[2:])]
    colours = channels - (channels in (2, 4) and (not kinds or 1 in kinds or 2 in kinds))
    if pixels.dtype.name not in PICTURE_DTYPES or colours not in ((1,) if space == _JP2_GREY else (1, 3)):
        return common.picture(pixels, colour=None, **details)
    details.update(icc=common.fitting_profile(icc, channels), premultiplied=2 in kinds and colours < channels)
    return _picture(pixels, bits, **details)


def _picture(pixels: np.ndarray, bits: int, **details: Any) -> Grid:
    """Of pixels that use `bits` bits of their type."""
    white = 2**bits - 1 if pixels.dtype.kind == "u" and bits < 8 * pixels.itemsize else None
    return common.picture(pixels, white=white, **details)


def _colour_details(icc: bytes | None, codes: tuple[int, ...] | None, channels: int) -> dict[str, Any]:
    """`icc` and `cicp`, from a profile or else from the code points of the primaries and the transfer curve."""
    if icc or not codes:
        return {"icc": common.fitting_profile(icc, channels)}
    primaries = _BT709 if codes[0] == _UNSPECIFIED else codes[0]
    curve = _SRGB_CURVE if codes[1] == _UNSPECIFIED else codes[1]
    if primaries == _BT709 and curve in _SHOWN_AS_SRGB:
        return {}
    details: dict[str, Any] = {"cicp": (primaries, curve, 0, 1)}
    if primaries in _PRIMARIES and curve in _SHOWN_AS_SRGB and channels >= 3:
        details["icc"] = _wide_profile(_PRIMARIES[primaries])  # For the outputs that have no code points.
    return details


def _wide_profile(primaries: tuple[float, ...]) -> bytes:
    """An ICC profile with these primaries and sRGB's curve."""
    with_luminance = np.column_stack([np.reshape(primaries, (3, 2)), np.ones(3)]).ravel().tolist()
    table = np.rint(to_linear(np.linspace(0, 1, 256)) * 65535).astype(np.uint16)
    profile = imagecodecs.cms_profile("rgb", whitepoint=[*_D65, 1.0], primaries=with_luminance, transferfunction=table)
    # A fixed date in place of today's, so that equal data gives equal files.
    return profile[:24] + struct.pack(">6H", 2000, 1, 1, 0, 0, 0) + profile[36:]


def boxes(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The type and the body of each box."""
    start = 0
    while start + 8 <= len(data):
        size, kind = struct.unpack_from(">I4s", data, start)
        size, head = (int.from_bytes(data[start + 8 : start + 16]), 16) if size == 1 else (size, 8)
        stop = start + size if size >= head else len(data)  # A size of 0 means "to the end".
        yield kind, data[start + head : stop]
        start = stop


def first(data: bytes, kind: bytes) -> bytes:
    """The body of the first box of this type; empty if there is none."""
    return next((body for found, body in boxes(data) if found == kind), b"")


def _primary_properties(data: bytes) -> list[tuple[bytes, bytes]]:
    """The property boxes of an AVIF file's main picture. Some boxes start with a version and 3 bytes of flags."""
    meta = first(data, b"meta")[4:]
    primary = int.from_bytes(first(meta, b"pitm")[4:])
    properties = list(boxes(first(first(meta, b"iprp"), b"ipco")))
    table = first(first(meta, b"iprp"), b"ipma") or bytes(8)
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
        if self._take(1):  # Each structure starts with a bit that says that all its fields have their defaults.
            return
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
        points = self._points(2) if white == _CUSTOM else _D65
        primaries = 1 if space == _GREY else self._enum()
        self.chromaticity = (*points, *self._points(6)) if primaries == _CUSTOM else None
        self.primaries = {11: 12}.get(primaries, primaries)  # P3 with a white of D65.
        if self._take(1):
            self.gamma = self._take(24) / 1e7
        else:
            self.curve = self._enum()
        is_named = white == _WHITE_D65 and primaries != _CUSTOM and (primaries == _BT709 or not self.gamma)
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
