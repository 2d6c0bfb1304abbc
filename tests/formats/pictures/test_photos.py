"""AVIF, HEIC, JPEG XL and JPEG 2000: depth, orientation and colours."""

import io
import struct
import sys

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageCms
from samples import SRGB, save_bytes, waves, with_alpha

from inr.errors import InrError
from inr.formats.pictures.photos import JpegXlHeader
from inr.formats.reading import read_grid
from inr.formats.writing import write_grid

PHOTO = waves((24, 32, 3), low=40, high=220)
WIDE = imagecodecs.cms_profile(
    "rgb", whitepoint=[0.3, 0.3, 1], primaries=[0.7, 0.3, 1, 0.2, 0.7, 1, 0.1, 0.1, 1], gamma=1.3
)


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags.tobytes()


def saved(image, **settings):
    buffer = io.BytesIO()
    image.save(buffer, **settings)
    return buffer.getvalue()


def box(kind, body):
    return struct.pack(">I4s", 8 + len(body), kind) + body


def ten_bit_heic(pixels):
    image = pillow_heif.from_bytes("RGB;16", pixels.shape[1::-1], (pixels << 6).tobytes())
    return saved(image, quality=-1, chroma=444, matrix_coefficients=0)


def turned_jpegxl(**settings):
    """A recompressed JPEG keeps its profile, and its EXIF orientation moves into the header."""
    jpeg = saved(Image.fromarray(PHOTO), format="JPEG", quality=100, subsampling=0, **settings)
    return imagecodecs.jpegxl_encode_jpeg(jpeg)


TEN_BITS = {
    ".avif": lambda pixels: imagecodecs.avif_encode(pixels, level=100, bitspersample=10, speed=10),
    ".heic": ten_bit_heic,
    ".jxl": lambda pixels: imagecodecs.jpegxl_encode(pixels, lossless=True, bitspersample=10),
    ".jp2": lambda pixels: imagecodecs.jpeg2k_encode(pixels, bitspersample=10),
    ".j2k": lambda pixels: imagecodecs.jpeg2k_encode(pixels, bitspersample=10, codecformat="j2k"),
}
TURNED = {
    ".avif": lambda **settings: saved(
        Image.fromarray(PHOTO), format="AVIF", quality=100, subsampling="4:4:4", **settings
    ),
    ".heic": lambda **settings: saved(
        pillow_heif.from_pillow(Image.fromarray(PHOTO)), quality=-1, chroma=444, **settings
    ),
    ".jxl": turned_jpegxl,
}


@pytest.mark.parametrize("ending", TEN_BITS)
def test_ten_bits_are_kept_and_are_as_bright_in_other_formats(ending, tmp_path):
    pixels = waves((24, 32, 3), "u2", 0, 1023)
    data = TEN_BITS[ending](pixels)
    grid = read_grid(save_bytes(tmp_path / f"a{ending}", data))
    np.testing.assert_array_equal(grid.samples, pixels, strict=True)
    assert read_grid(save_bytes(tmp_path / "misnamed.jpg", data)).info == grid.info
    for name in ("out.png", "out.tif"):
        assert "0-1023 to 0-65535" in write_grid(grid, tmp_path / name)
        np.testing.assert_array_equal(read_grid(tmp_path / name).samples, np.rint(pixels / 1023 * 65535))
    with pytest.raises(InrError, match="cut short"):
        read_grid(save_bytes(tmp_path / f"a{ending}", data[: len(data) * 7 // 10]))


@pytest.mark.parametrize("ending", TURNED)
@pytest.mark.parametrize(
    ("orientation", "upright"), [(2, PHOTO[:, ::-1]), (5, PHOTO.swapaxes(0, 1)), (6, np.rot90(PHOTO, -1))]
)
def test_a_photo_is_upright_and_keeps_its_profile(ending, orientation, upright, tmp_path):
    grid = read_grid(save_bytes(tmp_path / f"a{ending}", TURNED[ending](exif=exif(orientation), icc_profile=WIDE)))
    np.testing.assert_allclose(grid.samples, upright, atol=4)
    assert grid.info.icc == WIDE


@pytest.mark.parametrize("codec", ["avif", "jpegxl", "jpeg2k"])
@pytest.mark.parametrize("pixels", [PHOTO[..., 0], with_alpha(PHOTO)], ids=["grey", "rgba"])
def test_an_srgb_picture_needs_no_profile(codec, pixels, tmp_path):
    settings = {"avif": {"level": 100, "speed": 10}, "jpegxl": {"lossless": True}, "jpeg2k": {}}[codec]
    data = getattr(imagecodecs, f"{codec}_encode")(np.ascontiguousarray(pixels), **settings)
    grid = read_grid(save_bytes(tmp_path / "a.avif", data))
    np.testing.assert_array_equal(grid.samples.squeeze(), pixels)
    assert (grid.info.is_picture, grid.info.icc, grid.info.cicp, grid.info.version) == (True, None, None, 1)


def test_every_frame_is_kept_or_the_file_is_refused(tmp_path):
    frames = waves((3, 24, 32, 3))
    with pytest.raises(InrError, match="animated JPEG XL"):
        read_grid(save_bytes(tmp_path / "a.jxl", imagecodecs.jpegxl_encode(frames, lossless=True)))
    grid = read_grid(save_bytes(tmp_path / "a.avif", imagecodecs.avif_encode(frames, level=100, speed=10)))
    np.testing.assert_array_equal(grid.samples, frames)
    assert len(grid.info.durations) == 3 and min(grid.info.durations) > 0


@pytest.mark.parametrize("shape", [(16, 24, 3), (30, 36, 2), (9, 700, 4), (600, 1, 1)])
@pytest.mark.parametrize("dtype", ["u2", "f2", "f4"])
def test_a_jpeg_xl_header_is_read_without_the_library(shape, dtype):
    header = JpegXlHeader(
        imagecodecs.jpegxl_encode(np.ones(shape, dtype), lossless=True, effort=1, usecontainer=dtype == "u2")
    )
    assert (header.height, header.width, header.depth) == (*shape[:2], 8 * np.dtype(dtype).itemsize)
    assert (header.primaries, header.curve, header.has_profile) == (1, 8, False)  # Linear sRGB.


def test_code_points_describe_the_colours_in_any_output(tmp_path):
    hdr = imagecodecs.avif_encode(PHOTO.astype("u2"), bitspersample=10, primaries=9, transfer=16, speed=10)
    assert read_grid(save_bytes(tmp_path / "a.avif", hdr)).info.cicp == (9, 16, 0, 1)
    display_p3 = imagecodecs.avif_encode(PHOTO, primaries=12, transfer=13, speed=10)
    icc = read_grid(save_bytes(tmp_path / "a.avif", display_p3)).info.icc
    # sRGB's red, as CSS Color 4 gives it in Display P3.
    red = ImageCms.profileToProfile(Image.new("RGB", (1, 1), (255, 0, 0)), io.BytesIO(SRGB), io.BytesIO(icc))
    np.testing.assert_allclose(red.getpixel((0, 0)), np.multiply([0.9175, 0.2003, 0.1386], 255), atol=1)


def test_an_avifs_clean_aperture_is_applied(tmp_path):
    # The aperture takes the place of a profile of the same length, so that no offset moves.
    data = saved(Image.fromarray(PHOTO), format="AVIF", icc_profile=bytes(28))
    whole = read_grid(save_bytes(tmp_path / "a.avif", data)).samples
    data = data.replace(b"colrprof" + bytes(28), b"clap" + struct.pack(">8i", 20, 1, 10, 1, -4, 1, 1, 1))
    indices = data.index(b"ipma") + 15
    essential = bytes(index | 0x80 * (index == 4) for index in data[indices : indices + 5])
    data = data[:indices] + essential + data[indices + 5 :]
    np.testing.assert_array_equal(read_grid(save_bytes(tmp_path / "a.avif", data)).samples, whole[8:18, 2:22])


def jp2(pixels, colour, *others):
    height, width, channels = pixels.shape
    description = box(b"ihdr", struct.pack(">IIH4B", height, width, channels, 7, 7, 0, 0)) + box(b"colr", colour)
    stream = imagecodecs.jpeg2k_encode(pixels, codecformat="j2k")
    start = box(b"jP  ", b"\r\n\x87\n") + box(b"ftyp", b"jp2 \0\0\0\0jp2 ")
    return b"".join([start, box(b"jp2h", description), *others, box(b"jp2c", bytes(stream))])


def test_jpeg_2000_keeps_its_colours_and_their_profile(tmp_path):
    grid = read_grid(save_bytes(tmp_path / "a.jp2", jp2(PHOTO, b"\2\0\0" + WIDE)))
    np.testing.assert_array_equal(grid.samples, PHOTO)
    assert grid.info.icc == WIDE
    with pytest.raises(InrError, match="colour space"):
        read_grid(save_bytes(tmp_path / "a.jp2", jp2(with_alpha(PHOTO), b"\1\0\0\0\0\0\x0c")))


def test_a_georeferenced_jpeg_2000_is_in_its_place(tmp_path):
    pixel = io.BytesIO()
    tags = [(33550, "d", 3, (10, 10, 0)), (33922, "d", 6, (0, 0, 0, 500, 900, 0))]
    tifffile.imwrite(pixel, np.zeros((1, 1), "u1"), extratags=tags)
    uuid = box(b"uuid", bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03") + pixel.getvalue())
    info = read_grid(save_bytes(tmp_path / "a.jp2", jp2(PHOTO, b"\1\0\0\0\0\0\x10", uuid))).info
    assert (info.spacing, info.origin) == ((-10, 10), (895, 505))


def test_heic_names_its_extra(tmp_path, monkeypatch):
    path = save_bytes(tmp_path / "a.HEIC", TURNED[".heic"]())
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(InrError, match=r"pip install 'inr\[heic\]'"):
        read_grid(path)
