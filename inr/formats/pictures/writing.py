"""Write PNG, JPEG and WebP."""

from __future__ import annotations

import io
import struct
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from PIL import Image

from inr.signals import layout
from inr.signals.grid import GridInfo

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_MAX_CHUNK = 1 << 30
_DEFAULT_DURATION = 100.0


def _frames(info: GridInfo, slabs: layout.Slabs) -> np.ndarray:
    """(T, H, W, C) pixels, over the whole range of their type, with alpha kept apart from the colours."""
    frames = layout.stretched(info, layout.picture_frames(info, slabs))
    if info.premultiplied and frames.dtype != bool:
        top, alpha = np.iinfo(frames.dtype).max, frames[..., -1:]
        colours = np.minimum(frames[..., :-1] * (np.float32(top) / np.maximum(alpha, 1)) + 0.5, top)
        frames = np.concatenate([colours.astype(frames.dtype), alpha], axis=-1)
    return frames


def _note(info: GridInfo) -> str | None:
    """What `_frames` changes."""
    notes = layout.stretch_note(info), "colours are divided by alpha" if info.premultiplied else None
    return " and ".join(filter(None, notes)) or None


def _eight_bit(frames: np.ndarray) -> np.ndarray:
    return frames * np.uint8(255) if frames.dtype == bool else frames


def _pillow(frame: np.ndarray) -> Image.Image:
    return Image.fromarray(frame[..., 0] if frame.shape[-1] == 1 else frame)


def _encoded(image: Image.Image, format_name: str, **settings: Any) -> bytes:
    """Given a file, Pillow would take a short write for a whole one."""
    image.save(buffer := io.BytesIO(), format_name, **settings)
    return buffer.getvalue()


def write_jpeg(info: GridInfo, slabs: layout.Slabs, path: Path) -> str:
    image = _pillow(_eight_bit(_frames(info, slabs))[0])
    dpi = {"dpi": info.dpi} if info.dpi and max(info.dpi) < 2**16 else {}
    path.write_bytes(_encoded(image, "JPEG", quality=95, subsampling=0, icc_profile=info.icc, **dpi))
    return "JPEG is lossy, so it adds to the fit's error"


def write_webp(info: GridInfo, slabs: layout.Slabs, path: Path) -> str | None:
    images = [_pillow(frame) for frame in _eight_bit(_frames(info, slabs))]
    # Lossless, so that the file keeps the fit's own samples. Grey is stored as RGB, which a grey profile does not suit.
    settings: dict[str, Any] = {"lossless": True, "exact": True, "quality": 20, "method": 1}
    if len(images) > 1:
        durations = [max(1, round(ms)) for ms in info.durations or [_DEFAULT_DURATION] * len(images)]
        settings.update(save_all=True, append_images=images[1:], duration=durations, loop=min(info.plays, 2**16 - 1))
    images[0].save(path, "WEBP", icc_profile=info.icc if info.channels >= 3 else None, **settings)
    return _note(info)


def write_png(info: GridInfo, slabs: layout.Slabs, path: Path) -> str | None:
    """Libraries encode the pixels; the chunks round them are ours, as none writes 16 bits with a profile or frames."""
    frames = _frames(info, slabs)
    if len(frames) > 1:
        info, frames = replace(info, palette=None), _eight_bit(frames)
    with open(path, "wb") as file:
        file.write(_PNG_SIGNATURE)
        for kind, body in _png_chunks(info, frames):
            file.writelines([len(body).to_bytes(4), kind, body, zlib.crc32(body, zlib.crc32(kind)).to_bytes(4)])
    return _note(info)


def _png_chunks(info: GridInfo, frames: np.ndarray) -> Iterator[tuple[bytes, bytes]]:
    count, height, width, _ = frames.shape
    sequence = 0
    for index, frame in enumerate(frames):
        head, data = _split_png(_encode_png(info, frame))
        if index == 0:
            yield from (head[0], *_colour_chunks(info), *head[1:])
            if count > 1:
                yield b"acTL", struct.pack(">II", count, info.plays)
        if count > 1:
            ms = info.durations[index] if info.durations else _DEFAULT_DURATION
            delay = (round(ms), 1000) if ms < 2**16 - 1 else (min(round(ms / 1000), 2**16 - 1), 1)
            yield b"fcTL", struct.pack(">5I2H2B", sequence, width, height, 0, 0, *delay, 0, 0)
            sequence += 1
        for start in range(0, len(data), _MAX_CHUNK):
            piece = data[start : start + _MAX_CHUNK]
            yield (b"fdAT", sequence.to_bytes(4) + piece) if index else (b"IDAT", piece)
            sequence += index > 0
    yield b"IEND", b""


def _encode_png(info: GridInfo, frame: np.ndarray) -> bytes:
    image = _pillow(frame) if frame.dtype == bool and info.channels == 1 else _paletted(info, frame)
    if image is not None:
        return _encoded(image, "PNG")
    pixels = np.ascontiguousarray(_eight_bit(frame))
    return bytes(imagecodecs.png_encode(pixels, level=1, filter=imagecodecs.PNG.FILTER.UP))


def _paletted(info: GridInfo, frame: np.ndarray) -> Any:
    """The frame as indices into the input's palette; None unless each of its colours is there."""
    if info.palette is None or frame.dtype != np.uint8 or info.channels < 3:
        return None
    entries = np.array(info.palette)
    entries = entries[np.argsort(entries & 0xFFFFFFFF, kind="stable")]
    known, labels = (entries & 0xFFFFFFFF).astype(np.uint32), (entries >> 32).astype(np.uint8)
    colours = np.asarray(_pillow(frame).convert("RGBA")).view(">u4")
    nearest = np.searchsorted(known, colours).clip(max=len(known) - 1)
    if (known[nearest] != colours).any():
        return None
    table = np.full(int(labels.max()) + 1, 0xFF, ">u4")
    table[labels] = known
    image = _pillow(labels[nearest])
    image.putpalette(table.view(np.uint8).reshape(-1, 4)[:, : info.channels].tobytes(), "RGBA"[: info.channels])
    return image


def _split_png(png: bytes) -> tuple[list[tuple[bytes, bytes]], bytes]:
    """The chunks that describe the pixels, IHDR first, and the compressed pixels."""
    head, data, position = [], [], len(_PNG_SIGNATURE)
    while position < len(png):
        length, kind = struct.unpack_from(">I4s", png, position)
        body = png[position + 8 : position + 8 + length]
        if kind == b"IDAT":
            data.append(body)
        elif kind in (b"IHDR", b"PLTE", b"tRNS"):
            head.append((kind, body))
        position += length + 12
    return head, b"".join(data)


def _colour_chunks(info: GridInfo) -> Iterator[tuple[bytes, bytes]]:
    if info.white and info.white.bit_count() == info.white.bit_length():
        yield b"sBIT", bytes([info.white.bit_length()] * info.channels)
    if info.cicp:
        yield b"cICP", bytes(info.cicp)
    if info.icc:
        yield b"iCCP", b"ICC profile\0\0" + zlib.compress(info.icc)
    if info.gamma:
        yield b"gAMA", round(info.gamma * 1e5).to_bytes(4)
    if info.chromaticity:
        yield b"cHRM", struct.pack(">8i", *(round(xy * 1e5) for xy in info.chromaticity))
    if info.dpi and max(info.dpi) < 1e7:
        yield b"pHYs", struct.pack(">IIB", *(round(dots / 0.0254) for dots in info.dpi), 1)
