"""Small files of each kind that people bring, and what they hold.

`SAMPLES[name](folder)` makes one and returns a `Sample`. `REFUSED[name](folder)` makes one that must be refused, and
returns a `Refusal`. The files are written by other libraries or by hand, never by `inr`.
"""

import struct
import zlib
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms


@dataclass
class Sample:
    path: Path
    expected: np.ndarray
    """The physical values, with the axes that a user sees."""
    axes: str
    options: dict = field(default_factory=dict)
    """Keywords of ReadOptions."""
    affine: np.ndarray | None = None
    """None for the identity."""
    info: dict = field(default_factory=dict)
    """Other fields of GridInfo."""


@dataclass
class Refusal:
    path: Path
    message: str
    """A regular expression."""
    options: dict = field(default_factory=dict)


SAMPLES = {}
REFUSED = {}
PATIENT = "Doe^Josephine"
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
TURNED = np.array([[0.0, -1.5, 0.0, 10.0], [0.4, 0.0, -1.8, -20.0], [0.3, 0.0, 2.4, 30.0], [0.0, 0.0, 0.0, 1.0]])


def register(table, **variants):
    """Enter a maker under its own name, or once for each variant's arguments."""

    def enter(maker):
        for name, arguments in (variants or {maker.__name__: ()}).items():
            table[name] = partial(maker, *arguments)
        return maker

    return enter


sample, refused = partial(register, SAMPLES), partial(register, REFUSED)


def waves(shape, dtype="uint8", low=0, high=255):
    """Smooth values from `low` to `high` with no symmetry, so that any flip or swap of axes shows."""
    index = np.indices(shape)
    values = sum(np.sin((0.23 + 0.09 * axis) * at + axis) for axis, at in enumerate(index))
    values = values + np.cos(0.11 * index.sum(axis=0))
    unit = (values - values.min()) / np.ptp(values) if values.size > 1 else np.full(shape, 0.5)
    scaled = low + (high - low) * unit
    return (scaled if np.dtype(dtype).kind == "f" else scaled.round()).astype(dtype)


def labels(shape):
    return np.array([0, 3, 7, 200], np.uint8)[waves(shape, high=3)]


def with_alpha(colours):
    """Add an alpha channel that is fully clear on the left and fully opaque on the right."""
    height, width = colours.shape[:2]
    alpha = np.linspace(-1, 2, width).clip(0, 1) * np.iinfo(colours.dtype).max
    return np.dstack([colours, np.tile(alpha.astype(colours.dtype), (height, 1))])


def save_picture(path, pixels, **settings):
    Image.fromarray(pixels).save(path, **settings)
    return path


def picture_axes(pixels):
    return "yxc"[: pixels.ndim]


def png_bytes(width, height, depth, colour_type, rows, interlaced=False, **chunks):
    """A PNG of unfiltered `rows`, put together by hand."""
    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, interlaced)
    parts = {"IHDR": header, **chunks, "IDAT": zlib.compress(b"".join(b"\0" + row for row in rows)), "IEND": b""}
    bodies = [kind.encode() + body for kind, body in parts.items()]
    return b"\x89PNG\r\n\x1a\n" + b"".join((len(b) - 4).to_bytes(4) + b + zlib.crc32(b).to_bytes(4) for b in bodies)


def save_bytes(path, data):
    path.write_bytes(data)
    return path


def save_array(path, array):
    np.save(path, array)
    return path


def save_tiff(path, array, **settings):
    import tifffile

    tifffile.imwrite(path, array, **settings)
    return path


def save_nifti(path, array, affine=TURNED, scaling=None, seconds=None):
    import nibabel

    image = nibabel.Nifti1Image(array, affine)
    image.header.set_xyzt_units("mm", "sec")
    image.header["descrip"] = PATIENT
    image.header["pixdim"][4] = seconds or 1
    if scaling:
        image.header.set_slope_inter(*scaling)
    image.to_filename(path)
    return path


# Pictures


@sample(
    prime_sides=("a.png", waves((37, 53, 3))),
    one_row=("a.png", waves((1, 41, 3))),
    one_column=("a.png", waves((41, 1))),
    one_pixel=("a.png", waves((1, 1, 3))),
    grey=("a.png", waves((24, 31))),
    grey_alpha=("a.png", with_alpha(waves((24, 31)))),
    rgba=("a.png", with_alpha(waves((24, 31, 3)))),
    one_bit=("a.png", waves((24, 31)) > 128),
    constant_picture=("a.png", np.full((40, 50, 3), (10, 200, 30), np.uint8)),
    line_art=("a.png", np.where((np.indices((64, 96)) % [[[13]], [[17]]] == 0).any(axis=0), 0, 255).astype("u1")),
    label_picture=("a.png", labels((48, 64))),
    bmp=("a.bmp", waves((24, 31, 3))),
    ppm=("a.ppm", waves((24, 31, 3))),
    awkward_path=("Zoë's phötos 写真.PNG", waves((24, 31, 3))),
)
def lossless_picture(name, pixels, folder):
    return Sample(save_picture(folder / name, pixels), pixels, picture_axes(pixels))


@sample()
def webp_alpha(folder):
    pixels = with_alpha(waves((24, 31, 3)))
    return Sample(save_picture(folder / "a.webp", pixels, lossless=True, exact=True), pixels, "yxc")


@sample(jpeg=("a.jpg",), jpeg_named_png=("a.png",))
def jpeg(name, folder):
    path = save_picture(folder / name, waves((24, 31, 3)), format="JPEG")
    return Sample(path, np.asarray(Image.open(path)), "yxc")


@sample(palette=("a.png", None), palette_trns=("a.png", b"\0\x80"), gif=("a.gif", None))
def paletted(name, alphas, folder):
    indices, table = waves((24, 31), high=3), np.array([[0, 0, 0], [128, 0, 0], [0, 128, 0], [9, 9, 250]], np.uint8)
    image = Image.fromarray(indices)
    image.putpalette(table.tobytes())
    image.save(folder / name, **({"transparency": alphas} if alphas else {}))
    table = np.column_stack([table, np.uint8([0, 128, 255, 255])]) if alphas else table
    return Sample(folder / name, table[indices], "yxc")


@sample()
def rgb_trns(folder):
    pixels = waves((24, 31, 3))
    pixels[5:12, 4:20] = (255, 0, 255)
    alpha = np.where((pixels == (255, 0, 255)).all(axis=-1), 0, 255).astype(np.uint8)
    return Sample(save_picture(folder / "a.png", pixels, transparency=(255, 0, 255)), np.dstack([pixels, alpha]), "yxc")


@sample()
def four_bit_trns(folder):
    greys = waves((24, 30), high=15)
    rows = [(row[::2] << 4 | row[1::2]).tobytes() for row in greys]
    path = save_bytes(folder / "a.png", png_bytes(30, 24, 4, 0, rows, tRNS=b"\0\7"))
    return Sample(path, np.dstack([greys * 17, (greys != 7) * np.uint8(255)]), "yxc")


@sample()
def interlaced(folder):
    pixels = waves((24, 31, 3))
    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
    rows = [row.tobytes() for y, x, dy, dx in passes for row in pixels[y::dy, x::dx]]
    return Sample(save_bytes(folder / "a.png", png_bytes(31, 24, 8, 2, rows, interlaced=True)), pixels, "yxc")


@sample(**{f"exif_{n}": ("a.jpg", n) for n in range(2, 9)}, exif_png=("a.png", 6), exif_tiff=("a.tif", 8))
def turned_photo(name, orientation, folder):
    exif = Image.Exif()
    exif[0x0112] = orientation
    pixels = waves((24, 31, 3))
    if name == "a.jpg":
        exif.get_ifd(0x8825)[2] = (51.0, 30.0, 26.0)  # A GPS latitude.
    path = save_picture(folder / name, pixels, exif=exif)
    stored = np.asarray(Image.open(path)) if name == "a.jpg" else pixels
    mirrored = stored[:, ::-1] if orientation in (2, 4, 5, 7) else stored
    return Sample(path, np.rot90(mirrored, {2: 0, 3: 2, 4: 2, 5: 1, 6: 3, 7: 3, 8: 1}[orientation]), "yxc")


@sample(cmyk_jpeg=("a.jpg",), cmyk_tiff=("a.tif",))
def cmyk(name, folder):
    Image.fromarray(waves((24, 31, 3))).convert("CMYK").save(folder / name, quality=100 if name == "a.jpg" else None)
    inks = np.asarray(Image.open(folder / name)).astype(int)
    return Sample(folder / name, ((255 - inks[..., :3]) * (255 - inks[..., 3:]) / 255).round().astype("u1"), "yxc")


@sample()
def cmyk_with_profile(folder):
    """A press on which every ink is black, so that ignoring the profile gives colours where greys belong."""
    ramp, identity = bytes(range(256)), struct.pack(">9i", *(np.eye(3, dtype=int).ravel() << 16))
    corners = b"\xff\x80\x80" + b"\0\x80\x80" * 15
    table = b"mft1\0\0\0\0\4\3\2\0" + identity + ramp * 4 + corners + ramp * 3
    header = struct.pack(">I4x4s12s12x4s", 144 + len(table), b"\2\x10\0\0", b"prtrCMYKLab ", b"acsp").ljust(128, b"\0")
    profile = header + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table
    inked = np.kron([[0, 1], [1, 0]], np.ones((8, 16), int)).astype(np.uint8) * 255
    image = Image.frombytes("CMYK", (32, 16), np.dstack([inked, *[0 * inked] * 3]).tobytes())
    image.save(folder / "a.jpg", icc_profile=profile, quality=100)
    return Sample(folder / "a.jpg", np.dstack([255 - inked] * 3), "yxc", info={"icc": None})


@sample()
def icc_profile(folder):
    pixels = waves((24, 31, 3))
    return Sample(save_picture(folder / "a.png", pixels, icc_profile=SRGB), pixels, "yxc", info={"icc": SRGB})


@sample(
    png_16_grey=(0, waves((24, 31), "u2", 0, 65535)),
    png_16_rgb=(2, waves((24, 31, 3), "u2", 0, 65535)),
    png_16_rgba=(6, with_alpha(waves((24, 31, 3), "u2", 0, 65535))),
    twelve_bits_in_16=(0, waves((24, 31), "u2", 0, 4095)),
)
def deep_png(colour_type, pixels, folder):
    data = png_bytes(31, 24, 16, colour_type, [row.astype(">u2").tobytes() for row in pixels])
    return Sample(save_bytes(folder / "a.png", data), pixels, picture_axes(pixels))


@sample(pgm_12=(b"P5", (24, 31), 4095), ppm_16=(b"P6", (24, 31, 3), 65535), ppm_16_text=(b"P3", (24, 31, 3), 65535))
def deep_pnm(magic, shape, top, folder):
    pixels = waves(shape, "u2", 0, top)
    body = " ".join(map(str, pixels.ravel())).encode() if magic == b"P3" else pixels.astype(">u2").tobytes()
    path = save_bytes(folder / "a.pnm", b"%b\n# a comment\n31 24\n%d\n%b" % (magic, top, body))
    return Sample(path, pixels, picture_axes(pixels))


@sample(
    tiff_16_grey_big_endian=(waves((24, 31), "u2", 0, 65535), {"byteorder": ">"}),
    tiff_16_rgb=(waves((24, 31, 3), "u2", 0, 65535), {"compression": "lzw"}),
    tiff_rgba=(with_alpha(waves((24, 31, 3))), {"extrasamples": ["unassalpha"]}),
    tiff_float=(waves((24, 31, 3), "f4", -2, 900), {"photometric": "rgb"}),
)
def tiff_picture(pixels, settings, folder):
    return Sample(save_tiff(folder / "a.tif", pixels, **settings), pixels, picture_axes(pixels))


@sample()
def tiff_white_is_zero(folder):
    pixels = waves((24, 31))
    return Sample(save_tiff(folder / "a.tif", pixels, photometric="miniswhite"), 255 - pixels, "yx")


@sample()
def tiff_palette(folder):
    indices, tables = waves((24, 31)), waves((2, 256, 3))
    for table in tables:
        save_tiff(folder / "a.tif", indices, colormap=table.T * np.uint16(257), append=True, metadata=None)
    return Sample(folder / "a.tif", tables[:, indices], "zyxc")


@sample(radiance=(b"-Y",), radiance_bottom_up=(b"+Y",))
def radiance(rows, folder):
    mantissas, exponents = waves((24, 31, 3), low=128), waves((24, 31, 1), low=128, high=134)
    body = np.dstack([mantissas, exponents])[:: 1 if rows == b"-Y" else -1].tobytes()
    path = save_bytes(folder / "a.hdr", b"#?RADIANCE\nFORMAT=32-bit_rle_rgbe\n\n%b 24 +X 31\n%b" % (rows, body))
    return Sample(path, (mantissas * 2.0 ** (exponents - 136.0)).astype("f4"), "yxc")


@sample(exr_half=("f2", "RGB"), exr_float_alpha=("f4", "RGBA"), exr_depth=("f4", "RGBZ"))
def exr(dtype, names, folder):
    import OpenEXR

    pixels = waves((24, 31, len(names)), dtype, 0, 500)
    if "A" in names:
        pixels[..., 3] = np.linspace(-1, 2, 31).clip(0, 1)
    OpenEXR.File({}, {name: pixels[..., n].copy() for n, name in enumerate(names)}).write(str(folder / "a.exr"))
    return Sample(folder / "a.exr", pixels, "yxc", info={"colour": None if "Z" in names else names.lower()})


@sample(animated_gif=("a.gif",), animated_png=("a.png",), animated_webp=("a.webp",))
def animation(name, folder):
    frames = waves((5, 24, 31, 3), high=4) * np.uint8(60)
    first, *rest = map(Image.fromarray, frames)
    first.save(folder / name, save_all=True, append_images=rest, duration=[20, 40, 60, 80, 100], loop=0, lossless=True)
    return Sample(folder / name, frames, "tyxc", info={"durations": (20, 40, 60, 80, 100), "plays": 0})


# Arrays


def changed(array, changes):
    for index, value in changes.items():
        array[index] = value
    return array


@sample(
    tiny_values=(waves((24, 31), "f4", -1e-4, 2e-4), "yx"),
    huge_values=(waves((24, 31), "f8", 1e11, 1e12), "yx"),
    large_offset=(waves((24, 31), "f8", 1e9, 1e9 + 1), "yx"),
    hot_pixels=(changed(waves((48, 64), "u2", 100, 400), {(3, 4): 65535, (30, 50): 60000}), "yx"),
    fill_value=(changed(waves((48, 64), "f4", 270, 300), {(n, 9): 1e36 for n in range(20)}), "yx"),
    not_finite=(changed(waves((24, 31), "f4", 0, 1), {(0, 0): np.nan, (5, 6): np.inf, (9, 30): -np.inf}), "yx"),
    npy_signal=(waves((200,), "f8", -1, 1), "x"),
    npy_picture=(waves((24, 31, 3)), "yxc"),
    npy_volume=(waves((12, 17, 19), "i2", -1000, 3000), "ijk"),
    npy_fortran_big_endian=(np.asfortranarray(waves((12, 17, 19), ">f4")), "ijk"),
    three_slices=(waves((3, 24, 31), "f4", 0, 1), "ijk"),
    constant_volume=(np.full((9, 10, 11), -7.25, "f4"), "ijk"),
)
def npy(array, axes, folder):
    return Sample(save_array(folder / "a.npy", array), array.astype(array.dtype.name), axes)


@sample()
def npy_vector_field(folder):
    array = waves((9, 10, 11, 3), "f4", -1, 1)
    return Sample(save_array(folder / "a.npy", array), array, "zyxc", {"axes": "zyxc"}, info={"colour": None})


@sample(npz_one=("a.npz", None), npz_key=("a.npz", "density"), hdf5_one=("a.h5", None), hdf5_key=("a.h5", "density"))
def container(name, key, folder):
    arrays = {
        "density": waves((9, 10, 11), "f4"),
        "version": np.array(3),
        **({"other": np.ones((5, 6))} if key else {}),
    }
    if name == "a.npz":
        np.savez_compressed(folder / name, **arrays)
    else:
        import h5py

        with h5py.File(folder / name, "w") as file:
            file.update(arrays)
    return Sample(folder / name, arrays["density"], "ijk", {"key": key} if key else {})


@sample(
    raw_named=("flow_11x10x9_float32.raw", "<f4", {}),
    raw_described=("a.raw", ">u2", {"shape": "11x10x9", "dtype": ">u2", "offset": 16}),
)
def raw(name, dtype, options, folder):
    array = waves((9, 10, 11), dtype)
    path = save_bytes(folder / name, bytes(options.get("offset", 0)) + array.tobytes())
    return Sample(path, array.astype(array.dtype.name), "zyx", options)


# Stacks and volumes


@sample()
def multipage_tiff(folder):
    pages = waves((5, 24, 31))
    first, *rest = map(Image.fromarray, pages)
    first.save(folder / "a.tif", save_all=True, append_images=rest)
    return Sample(folder / "a.tif", pages, "zyx")


@sample()
def tiff_saved_page_by_page(folder):
    pages = waves((5, 24, 31), "u2", 0, 4000)
    for page in pages:
        save_tiff(folder / "a.tif", page, append=True)
    return Sample(folder / "a.tif", pages, "zyx")


@sample()
def fluorescence(folder):
    array = np.stack([waves((24, 31), "u2", 0, top) for top in (60000, 40, 900)])
    path = save_tiff(folder / "a.tif", array, imagej=True, metadata={"axes": "CYX", "mode": "composite"})
    return Sample(path, array, "cyx", info={"colour": None})


@sample()
def imagej_hyperstack(folder):
    array = waves((3, 5, 2, 12, 13), "u2", 0, 4000)
    metadata = {"axes": "TZCYX", "spacing": 2.0, "unit": "micron", "finterval": 30.0}
    path = save_tiff(folder / "a.tif", array, imagej=True, resolution=(4, 2), metadata=metadata)
    info = {"unit": "um", "time_unit": "s", "colour": None}
    return Sample(path, array, "tzcyx", affine=np.diag([30, 2, 0.5, 0.25, 1]), info=info)


@sample()
def ome_tiff(folder):
    array = waves((3, 2, 5, 12, 13), "u2", 0, 4000)
    metadata = {"axes": "TCZYX", "PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5, "Channel": {"Name": ["DAPI", "GFP"]}}
    metadata.update(PhysicalSizeZ=2000, PhysicalSizeZUnit="nm", TimeIncrement=30)
    path = save_tiff(folder / "a.ome.tif", array, metadata=metadata)
    info = {"unit": "um", "time_unit": "s", "colour": None, "channel_names": ("DAPI", "GFP")}
    return Sample(path, array, "tczyx", affine=np.diag([30, 2, 0.5, 0.25, 1]), info=info)


@sample(nifti_scaled=("a.nii.gz",), nifti_upper_case=("A SCAN.NII",))
def nifti_scaled(name, folder):
    stored = waves((12, 17, 19), "i2", -3000, 3000)
    path = save_nifti(folder / name, stored, scaling=(0.25, -100))
    return Sample(
        path, stored * 0.25 - 100, "xyz", affine=TURNED, info={"dtype": "int16", "space": "RAS", "unit": "mm"}
    )


@sample()
def nifti_pair(folder):
    import nibabel

    array = waves((9, 10, 11), "i2")
    nibabel.Nifti1Pair(array, TURNED).to_filename(folder / "a.img")
    return Sample(folder / "a.hdr", array, "xyz", affine=TURNED)


@sample()
def nifti_mask(folder):
    return Sample(save_nifti(folder / "a.nii.gz", labels((20, 24, 28))), labels((20, 24, 28)), "xyz", affine=TURNED)


@sample()
def nifti_4d(folder):
    array, affine = waves((9, 10, 11, 3), "f4"), np.diag([0, 0, 0, 2.5, 1])
    affine[:3, [0, 1, 2, 4]] = TURNED[:3]
    return Sample(
        save_nifti(folder / "a.nii", array, seconds=2.5), array, "xyzt", affine=affine, info={"time_unit": "s"}
    )


@sample(nrrd=("a.nrrd", False), nrrd_detached=("a.nhdr", False), nrrd_vectors=("a.nrrd", True))
def nrrd_volume(name, vectors, folder):
    import nrrd

    array = waves((3, 9, 10, 11)[1 - vectors :], "i2", -1000, 3000)
    header = {
        "space": "left-posterior-superior",
        "space directions": np.vstack([np.full((int(vectors), 3), np.nan), TURNED[:3, :3].T]),
        "space origin": TURNED[:3, 3],
        "kinds": ["vector"] * vectors + ["domain"] * 3,
        "content": PATIENT,
    }
    nrrd.write(str(folder / name), array, header)
    return Sample(folder / name, array, "c" * vectors + "xyz", affine=TURNED, info={"space": "LPS", "colour": None})


@sample(mrc=("a.mrc", "<f4", None), mrc_big_endian=("a.mrc", ">f4", None), mrc_gzip=("a.map.gz", "<f4", "gzip"))
def mrc(name, dtype, compression, folder):
    import mrcfile

    array = waves((9, 10, 11), "f4", -0.1, 0.3)
    with mrcfile.new(folder / name, array.astype(dtype), compression=compression) as file:
        file.voxel_size, file.header.origin = (1.5, 2.0, 2.5), (10, 20, 30)
    affine = np.array([[2.5, 0, 0, 30], [0, 2, 0, 20], [0, 0, 1.5, 10], [0, 0, 0, 1]])
    return Sample(folder / name, array, "zyx", affine=affine, info={"unit": "angstrom"})


@sample()
def numbered_slices(folder):
    volume = waves((11, 24, 31))
    (folder / "slices").mkdir()
    for number, pixels in enumerate(volume, 1):
        save_picture(folder / "slices" / f"slice{number}.png", pixels)
    save_bytes(folder / "slices" / "._slice1.png", b"a resource fork")
    save_bytes(folder / "slices" / "notes.txt", b"scanned on Monday")
    return Sample(folder / "slices", volume, "zyx", {"stack": True})


# DICOM

CT = waves((6, 16, 20), "i2", 0, 3000)
CT_AFFINE = np.array([[0, 0, 0.75, -10], [0, 0.5, 0, -20], [2.5, 0, 0, 30], [0, 0, 0, 1]])


def save_dicom(path, pixels, position=(-10, -20, 30), series=1, **tags):
    from pydicom import Dataset, FileMetaDataset, uid

    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.SOPClassUID, dataset.SeriesInstanceUID, dataset.SeriesNumber = uid.CTImageStorage, f"1.2.3.{series}", series
    dataset.set_pixel_data(pixels, "MONOCHROME2", 16)
    dataset.update({"PatientName": PATIENT, "Modality": "CT", "PixelSpacing": [0.5, 0.75], "SliceThickness": 5})
    dataset.update({"ImagePositionPatient": list(position), "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]})
    dataset.update({"RescaleSlope": 2, "RescaleIntercept": -1024, **tags})
    path.parent.mkdir(exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def save_ct(folder, series=1, shear=0.0, skip=None, slopes=(2,) * 6, **tags):
    """Slices whose names and instance numbers are both out of order."""
    for index, name in enumerate([4, 0, 5, 2, 1, 3]):
        if index != skip:
            position = (-10, -20 + shear * index, 30 + 2.5 * index)
            tags.update(InstanceNumber=name, RescaleSlope=slopes[index])
            file = f"IM{series}{tags.get('TemporalPositionIdentifier', 0)}{name}"
            save_dicom(
                folder / "ct" / file, CT[index] + tags.get("TemporalPositionIdentifier", 0), position, series, **tags
            )
    return folder / "ct"


def ct_sample(path, affine=CT_AFFINE, **options):
    return Sample(path, (2 * CT - 1024).astype("f4"), "zyx", options, affine, {"space": "LPS", "dtype": "int16"})


@sample()
def dicom_series(folder):
    return ct_sample(save_ct(folder))


@sample()
def dicom_with_scout(folder):
    scout = {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"], "ImageOrientationPatient": [1, 0, 0, 0, 0, -1]}
    save_dicom(folder / "ct" / "IM0", CT[0], **scout)
    return ct_sample(save_ct(folder))


@sample()
def dicom_second_series(folder):
    save_ct(folder, series=1, slopes=(1,) * 6)
    return ct_sample(save_ct(folder, series=2), series=1)


@sample()
def dicom_tilted(folder):
    return ct_sample(save_ct(folder, shear=0.9), changed(CT_AFFINE.copy(), {(1, 0): 0.9}))


@sample()
def dicom_slope_per_slice(folder):
    slopes = np.array([1, 0.5, 2, 0.25, 4, 8])
    expected = (CT * slopes[:, None, None] - 1024).astype("f4")
    return Sample(save_ct(folder, slopes=slopes.tolist()), expected, "zyx", affine=CT_AFFINE)


@sample()
def dicom_in_time(folder):
    for time in (1, 2):
        path = save_ct(folder, TemporalPositionIdentifier=time)
    affine = np.zeros((5, 5))
    affine[[0, 1, 2, 4], 1:], affine[3, 0] = CT_AFFINE, 1
    return Sample(path, np.stack([2 * (CT + time) - 1024 for time in (1, 2)]).astype("f4"), "tzyx", affine=affine)


@sample()
def dicom_one_slice(folder):
    return Sample(save_dicom(folder / "a.dcm", CT[0]), (2 * CT[0] - 1024).astype("f4"), "yx", affine=CT_AFFINE[:, 1:])


@sample()
def dicom_enhanced(folder):
    from pydicom import Dataset

    groups = [Dataset() for _ in CT]
    for index, group in enumerate(groups):
        group.PlanePositionSequence = [Dataset()]
        group.PlanePositionSequence[0].ImagePositionPatient = [-10, -20, 42.5 - 2.5 * index]
    return ct_sample(save_dicom(folder / "a.dcm", CT[::-1], PerFrameFunctionalGroupsSequence=groups))


# Inputs to refuse


@refused()
def dicom_missing_slice(folder):
    return Refusal(save_ct(folder, skip=3), r"slice is missing.* 5 mm apart, and most are 2\.5 mm")


@refused()
def dicom_two_series(folder):
    return Refusal(dicom_second_series(folder).path, r"2 series.*--input\.series")


@refused()
def folder_not_asked_to_stack(folder):
    return Refusal(numbered_slices(folder).path, r"--input\.stack")


@refused(odd_slice=("slice12.png", (5, 5), "must be alike"), stray_picture=("preview.png", (24, 31), "not named like"))
def bad_stack(name, shape, message, folder):
    save_picture(numbered_slices(folder).path / name, waves(shape))
    return Refusal(folder / "slices", f"{name}.*{message}", {"stack": True})


@refused()
def slices_of_two_channels(folder):
    (folder / "slices").mkdir()
    for z, channel in np.ndindex(3, 2):
        save_picture(folder / "slices" / f"z{z}_ch{channel}.png", waves((8, 9)))
    return Refusal(folder / "slices", "count along 2 axes", {"stack": True})


@refused(
    slices_with_gaps=("z{:03}.png", [0, 1, 2, 4, 5, 9], "missing: 3, 6 to 8;"),
    every_fifth_slice_but_one=("scan2_{}.png", [5, 10, 20], "missing: 15;"),
    slices_named_by_depth=("{}mm.png", [0.5, 1.0, 1.5, 2.5], r"missing: 2\.0;"),
)
def gaps(pattern, numbers, message, folder):
    (folder / "slices").mkdir()
    for number in numbers:
        save_picture(folder / "slices" / pattern.format(number), waves((8, 9)))
    return Refusal(folder / "slices", message, {"stack": True})


@refused()
def gif_cut_between_frames(folder):
    data = SAMPLES["animated_gif"](folder).path.read_bytes()
    return Refusal(save_bytes(folder / "a.gif", data[: data.rindex(b"\x21\xf9\x04")]), "cut short")


@refused()
def ome_tiff_cut_in_its_description(folder):
    path = ome_tiff(folder).path
    return Refusal(save_bytes(path, path.read_bytes()[:-100]), "cut short")


@refused()
def tiff_pages_of_two_sizes(folder):
    for shape in ((10, 10), (20, 20)):
        save_tiff(folder / "a.tif", waves(shape), append=True)
    return Refusal(folder / "a.tif", r"--input\.series")


@refused(
    image_or_volume=(np.zeros((20, 20, 3), "i4"), r"--input\.axes"),
    frames_or_vectors=(np.zeros((9, 9, 9, 3), "f4"), r"--input\.axes"),
    complex_numbers=(np.zeros((9, 9), "c8"), "complex64"),
    pickled_objects=(np.array([{}, None]), "type object"),
    no_samples=(np.zeros((0, 9)), "no samples"),
)
def bad_array(array, message, folder):
    return Refusal(save_array(folder / "a.npy", array), message)


@refused(npz_without_key=("a.npz",), hdf5_without_key=("a.h5",))
def no_key(name, folder):
    return Refusal(container(name, "density", folder).path, r"--input\.key from density \(9, 10, 11\); other")


@refused(
    raw_undescribed=("a.raw", bytes(64), r"--input\.shape.*--input\.dtype"),
    raw_wrong_size=("a_4x4x4_uint16.raw", bytes(64), "take 128 bytes and it holds 64"),
    empty=("a.png", b"", "empty"),
    unrelated=("a.png", b"<html>Not found</html>", "not a PNG"),
    unknown_suffix=("a.docx", b"PK", r"\.docx is not a known"),
    metaimage=("a.mha", b"ObjectType = Image", "MetaImage.*SimpleITK.*inr.fit"),
    envi=("a.hdr", b"ENVI\nsamples = 12", "ENVI.*inr.fit"),
    hdf4=("a.hdf", b"\x0e\x03\x13\x01", "HDF4.*inr.fit"),
    iges=("a.IGS", b"S      1", "CAD model: export it as STL"),
    nrrd_in_hex=("a.nrrd", b"NRRD0004\ntype: uint8\ndimension: 1\nsizes: 1\nencoding: hex\n\nff", "encoding, 'hex'"),
    nrrd_of_many_files=("a.nhdr", b"NRRD0004\ndata file: z%03d.raw 1 9 1\n", "several data files"),
    past_the_limit=("a.png", png_bytes(2**20, 2**20, 8, 0, []), "over the limit"),
)
def bad_file(name, data, message, folder):
    return Refusal(save_bytes(folder / name, data), message)


_TO_CUT = """prime_sides png_16_rgb jpeg webp_alpha animated_gif bmp ppm_16 radiance exr_half tiff_16_rgb multipage_tiff
    imagej_hyperstack ome_tiff tiff_saved_page_by_page npy_volume npz_one hdf5_one nifti_scaled nifti_4d nrrd mrc
    mrc_gzip dicom_one_slice"""


@refused(**{f"truncated_{name}": (name,) for name in _TO_CUT.split()})
def truncated(name, folder):
    path = SAMPLES[name](folder).path
    return Refusal(save_bytes(path, path.read_bytes()[: path.stat().st_size * 7 // 10]), "cut short|damaged")
