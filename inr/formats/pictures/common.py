"""PNG, JPEG, WebP and the like. They are read as a viewer shows them, and at the full depth that Pillow drops."""

from __future__ import annotations

import io
import itertools
import struct
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from inr.errors import InrError
from inr.formats.options import ReadOptions
from inr.signals import layout
from inr.signals.grid import COLOURS, Grid, GridInfo, check_size

_GUARD_LOCK = threading.RLock()
# Chosen by content, so a JPEG named .png is read. WebP is last because naming it loads all of Pillow's plugins.
_FORMATS = ("PNG", "JPEG", "GIF", "BMP", "PPM", "WEBP")
_SRGB_GAMMA = 0.45455
_SRGB_CHROMATICITY = (0.3127, 0.329, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
# A palette of more colours is a quantised photograph's, where the indices mean nothing.
_MAX_LABELS = 64
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_DEFAULT_DURATION = 100.0


@contextmanager
def opened(source: Path | BinaryIO, formats: tuple[str, ...]) -> Iterator[Image.Image]:
    """Without Pillow's limit of 89 megapixels; `check_size` stands in for it."""
    with _GUARD_LOCK:  # The limit is the whole process's.
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            with Image.open(source, formats=formats) as image:
                yield image
        except Image.UnidentifiedImageError as error:
            raise InrError("it is not a PNG, a JPEG or another known picture, or it is damaged or cut short") from error
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def read_picture(path: Path, options: ReadOptions) -> Grid:
    with opened(path, _FORMATS) as image:
        # Pillow takes the end of the file for the end of an animation.
        if image.format == "GIF" and "duration" in image.info and b"\0;" not in path.read_bytes()[-1024:]:
            raise InrError("it is cut short: some of its frames may be missing")
        return from_pillow(image, path)


def from_pillow(image: Image.Image, path: Path | None = None) -> Grid:
    """Every frame of `image`, upright. `path`, its file, gives the bits that Pillow would drop."""
    # The further pictures in a JPEG are previews and gain maps.
    count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
    check_size((count, image.height, image.width, max(len(image.getbands()), 4 * (image.mode == "P"))), "u1", copies=3)
    if path and image.format == "PPM" and (deep := _deep_pnm(image, path)):
        return deep
    pixels, details = _png_parts(image, path, count) if path and image.format == "PNG" else (None, {})
    if count > 1:
        shown, durations = animation(image, count)
        pixels = shown if pixels is None else pixels[-len(shown) :]
        # A GIF that does not say how often it loops plays once.
        details.update(durations=durations, plays=image.info.get("loop", 1))
    elif pixels is None:
        pixels = plain_pixels(image)
        details["palette"] = _labels(image)
    turn = exif_orientation(image)
    pixels = upright(pixels, turn, pixels.ndim - 3)
    details.update(_colour_details(image.info, pixels.shape[-1]), dpi=print_resolution(image.info.get("dpi"), turn))
    return picture(pixels, **details)


def picture(pixels: np.ndarray, **details: Any) -> Grid:
    """From (H, W, C) or (T, H, W, C) pixels, which are colours unless `details` say otherwise."""
    channels = pixels.shape[-1]
    axes = "tyx"[1 - pixels.ndim :] + "c" * (channels > 1)
    return Grid.of(pixels if channels > 1 else pixels[..., 0], axes, **{"colour": COLOURS.get(channels)} | details)


def plain_pixels(image: Image.Image) -> np.ndarray:
    """The current frame as (H, W, C) grey or RGB, with alpha if it has any transparency."""
    profile = image.info.get("icc_profile") or b""
    if image.mode in ("CMYK", "LAB") and profile[16:20] == b"CMYK":
        from PIL import ImageCms

        to_srgb = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), image.mode, "RGB")
        image = to_srgb.apply(image)
    elif image.mode in ("1", "L", "LA", "La"):
        image = image.convert("LA") if image.has_transparency_data and image.mode != "LA" else image
    elif image.mode[0] not in "IF":
        mode = "RGBA" if image.has_transparency_data else "RGB"
        image = image if image.mode == mode else image.convert(mode)
    # Pillow's 1-bit pictures arrive as booleans that hold 255.
    pixels = np.asarray(image.convert("L")) > 0 if image.mode == "1" else np.asarray(image)
    return pixels.reshape(image.height, image.width, -1)


def animation(image: Image.Image, count: int) -> tuple[np.ndarray, tuple[float, ...]]:
    """The (T, H, W, C) frames as they are shown, and the milliseconds of each."""
    first = 1 if image.info.get("default_image") else 0  # A still that stands in for an APNG is none of its frames.
    frames, durations = [], []
    for index in range(first, count):
        image.seek(index)
        # A GIF's frames can change mode and gain transparency at any point.
        frames.append(np.asarray(image.convert("RGBA")) if image.format == "GIF" else plain_pixels(image))
        durations.append(float(image.info.get("duration", 0)))
    image.seek(0)
    pixels = np.stack(frames)
    opaque = image.format in ("GIF", "WEBP") and pixels.shape[-1] == 4 and pixels[..., 3].min() == 255
    return pixels[..., :3] if opaque else pixels, tuple(durations)


def _png_parts(image: Image.Image, path: Path, count: int) -> tuple[np.ndarray | None, dict[str, Any]]:
    """The pixels if Pillow would cut them to 8 bits or get them wrong, and the chunk that it skips."""
    with open(path, "rb") as file:
        chunks = dict(itertools.takewhile(lambda chunk: chunk[0] != b"IDAT", _png_chunks(file)))
    details = {"cicp": tuple(chunks[b"cICP"]) if len(chunks.get(b"cICP", b"")) == 4 else None}
    depth, colour_type = chunks[b"IHDR"][8:10]
    # Below 8 bits Pillow scales the greys but not the one that is transparent.
    if depth < 16 and not (depth < 8 and colour_type == 0 and "transparency" in image.info and count == 1):
        return None, details
    import imagecodecs

    pixels = (imagecodecs.apng_decode if count > 1 else imagecodecs.png_decode)(path.read_bytes())
    return pixels.reshape(*pixels.shape[: count > 1], image.height, image.width, -1), details


def _deep_pnm(image: Any, path: Path) -> Grid | None:
    """None unless it has over 8 bits. Pillow passes its white to the decoder, unless that is the top of a type."""
    codec, _, offset, arguments = image.tile[0]
    white = arguments[-1] if codec.startswith("ppm") else 2**16 - 1 if image.mode == "I" else 255
    if image.mode not in ("I", "RGB") or white <= 255:
        return None
    shape = (image.height, image.width, len(image.getbands()))
    data = path.read_bytes()[offset:]
    values = np.array(data.split(), np.uint16) if codec == "ppm_plain" else np.frombuffer(data, ">u2", np.prod(shape))
    return picture(values.reshape(shape), white=white if white < 2**16 - 1 else None)


def _labels(image: Image.Image) -> tuple[int, ...] | None:
    used = image.getcolors(_MAX_LABELS) if image.mode == "P" else None
    if not used:
        return None
    indices = sorted(int(index) for _, index in used)  # type: ignore[arg-type]
    swatch = image.crop((0, 0, len(indices), 1))
    swatch.putdata(indices)
    colours = np.asarray(swatch.convert("RGBA")).view(">u4").ravel()
    return tuple(index << 32 | int(colour) for index, colour in zip(indices, colours))


def exif_orientation(image: Image.Image) -> int:
    try:
        # PNG's own method would decode the pixels again.
        return Image.Image.getexif(image).get(0x0112, 1)
    except (SyntaxError, ValueError, struct.error):
        return 1  # Viewers ignore EXIF that they cannot parse.


def upright(pixels: np.ndarray, orientation: int, y: int) -> np.ndarray:
    """Undo an EXIF orientation on an array whose rows and columns are axes `y` and `y + 1`."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(y, y + 1)
    flips = {2: (y + 1,), 3: (y, y + 1), 4: (y,), 6: (y + 1,), 7: (y, y + 1), 8: (y,)}
    return np.flip(pixels, flips.get(orientation, ()))


def print_resolution(dpi: Any, orientation: int) -> tuple[float, ...] | None:
    """Dots per inch along the upright x and y, unless they are the 72 that programs write for want of any."""
    dots = tuple(round(float(value), 1) for value in dpi or ())
    if len(dots) != 2 or not all(1 < value < 1e7 for value in dots) or dots == (72, 72):
        return None
    return dots[::-1] if orientation in (5, 6, 7, 8) else dots


def fitting_profile(icc: bytes | None, channels: int) -> bytes | None:
    """`icc` if it describes pixels of this many channels; a CMYK profile no longer does once they are RGB."""
    return bytes(icc) if icc and icc[16:20] == (b"RGB " if channels >= 3 else b"GRAY") else None


def _colour_details(found: dict[Any, Any], channels: int) -> dict[str, Any]:
    if (icc := fitting_profile(found.get("icc_profile"), channels)) or "srgb" in found:
        return {"icc": icc}  # Either overrides gamma and chromaticity.
    gamma, xy = found.get("gamma", 0), tuple(found.get("chromaticity", ()))
    has_gamma = 0 < gamma < 100 and abs(gamma - _SRGB_GAMMA) > 1e-4
    has_xy = len(xy) == 8 and max(xy) < 100 and not np.allclose(xy, _SRGB_CHROMATICITY, atol=1e-4)
    return {"gamma": gamma if has_gamma else None, "chromaticity": xy if has_xy else None}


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


def write_jpeg(info: GridInfo, slabs: layout.Slabs, path: Path) -> str:
    from imageio.v3 import imwrite

    frame = _eight_bit(_frames(info, slabs))[0]
    dpi = {"dpi": info.dpi} if info.dpi and max(info.dpi) < 2**16 else {}
    settings: dict[str, Any] = {"quality": 95, "subsampling": 0, "icc_profile": info.icc, **dpi}
    pixels = frame[..., 0] if info.channels == 1 else frame
    # Given a file, Pillow takes a short write for a whole one.
    path.write_bytes(imwrite("<bytes>", pixels, plugin="pillow", extension=".jpg", is_batch=False, **settings))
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
    """Libraries encode the pixels. None writes 16 bits with a profile or timing, so those chunks are put in here."""
    frames, durations = _frames(info, slabs), iter(info.durations or itertools.repeat(_DEFAULT_DURATION))
    with open(path, "wb") as file:
        file.write(_PNG_SIGNATURE)
        for kind, body in _png_chunks(io.BytesIO(_encode_png(info, frames))):
            if kind == b"acTL":
                body = struct.pack(">II", len(frames), info.plays)
            elif kind == b"fcTL":
                per_second = 1000 if (ms := next(durations)) < 2**16 - 1 else 1
                delay = min(round(ms * per_second / 1000), 2**16 - 1), per_second
                body = body[:20] + struct.pack(">2H", *delay) + body[24:]
            for name, data in ((kind, body), *(_colour_chunks(info) if kind == b"IHDR" else ())):
                file.writelines([len(data).to_bytes(4), name, data, zlib.crc32(data, zlib.crc32(name)).to_bytes(4)])
    return _note(info)


def _png_chunks(file: BinaryIO) -> Iterator[tuple[bytes, bytes]]:
    file.seek(len(_PNG_SIGNATURE))
    while len(head := file.read(8)) == 8:
        yield head[4:], file.read(int.from_bytes(head[:4]))
        file.read(4)


def _encode_png(info: GridInfo, frames: np.ndarray) -> Any:
    import imagecodecs

    if len(frames) == 1:
        image = _pillow(frames[0]) if frames.dtype == bool and info.channels == 1 else _paletted(info, frames[0])
        if image is not None:
            image.save(buffer := io.BytesIO(), "PNG")
            return buffer.getvalue()
    encode, pixels = (imagecodecs.apng_encode, frames) if len(frames) > 1 else (imagecodecs.png_encode, frames[0])
    return encode(np.ascontiguousarray(_eight_bit(pixels)), level=1, filter=imagecodecs.PNG.FILTER.UP)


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
