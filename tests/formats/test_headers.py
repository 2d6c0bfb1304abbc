"""What a header says of its samples is read as the format's specification has it, and comes back in that format."""

import mrcfile
import nibabel
import nrrd
import numpy as np
import OpenEXR
import pytest
import tifffile
from PIL import Image
from samples import PATIENT, save_bytes, save_dicom, save_tiff, waves

from inr.codec.packing import pack, unpack
from inr.errors import InrError
from inr.formats.reading import read_grid
from inr.formats.writing import write_grid
from inr.signals.grid import Grid, GridInfo

UTM = (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32632)
UTM_POINTS = (1, 1, 0, 2, 1025, 0, 1, 2, 3072, 0, 1, 32632)


def rewritten(path, ending=None, region=None, repeat=1):
    """The file after its description was packed, and its samples were cropped and repeated along each axis."""
    grid = read_grid(path)
    region = region or [(0, n) for n in grid.info.shape]
    samples = grid.samples[tuple(slice(*run) for run in region)]
    for axis in range(len(region)):
        samples = samples.repeat(repeat, axis)
    info = unpack(pack(grid.info)).resampled(region, samples.shape[:-1])
    out = path.with_name(f"out{ending or path.suffix}")
    write_grid(Grid(samples, info), out)
    assert PATIENT not in repr(info) and PATIENT.encode() not in out.read_bytes()
    return out


def values(path):
    grid = read_grid(path)
    return grid.info.to_user(grid.info.physical(grid.samples))


# TIFF


def save_map(path, array, tags, **settings):
    kinds = {34735: "H", 34737: "s", 42112: "s", 42113: "s"}
    extra = [(code, kinds.get(code, "d"), len(value), value, True) for code, value in tags.items()]
    return save_tiff(path, array, extratags=extra, **settings)


def tags_of(path):
    with tifffile.TiffFile(path) as file:
        return {tag.code: tag.value for tag in file.pages[0].tags}


def test_a_geotiff_keeps_its_tags_and_its_bands(tmp_path):
    tags = {33550: (1 / 3600, 1 / 3600, 0), 33922: (0, 0, 0, 8.1, 47.3, 0), 34735: UTM, 34737: "WGS 84|"}
    tags |= {34736: (6378137.0, 298.25), 42113: "-9999"}
    items = f'<Item name="AUTHOR">{PATIENT}</Item><Item name="UNITTYPE" sample="0" role="unittype">m&lt;</Item>'
    bands = waves((2, 8, 9), "i2")
    settings = {"planarconfig": "separate", "photometric": "minisblack"}
    path = save_map(tmp_path / "a.tif", bands, tags | {42112: f"<GDALMetadata>{items}</GDALMetadata>"}, **settings)
    assert (read_grid(path).info.nodata, read_grid(path).info.value_unit) == ((-9999,), "m<")
    out = rewritten(path)
    back = tags_of(out)
    assert {code: back[code] for code in tags} == tags and back[277] == 2
    assert read_grid(out).info == read_grid(path).info
    np.testing.assert_array_equal(tifffile.imread(out), bands)


@pytest.mark.parametrize(
    ("keys", "centre", "tie"), [(UTM, (515, 885), (560, 870)), (UTM_POINTS, (500, 900), (552.5, 877.5))]
)
def test_a_scaled_region_of_a_geotiff_stays_in_place(keys, centre, tie, tmp_path):
    path = save_map(tmp_path / "a.tif", waves((8, 9)), {33550: (30, 30, 0), 33922: (1, 2, 0, 530, 840, 0), 34735: keys})
    np.testing.assert_array_equal(read_grid(path).info.affine @ [0, 0, 1], [*centre[::-1], 1])
    back = tags_of(rewritten(path, region=[(1, 5), (2, 6)], repeat=2))
    assert (back[33550], back[33922]) == ((15, 15, 0), (0, 0, 0, *tie, 0))


def test_a_rotated_geotiff_stays_in_place(tmp_path):
    matrix = np.array([[3.0, 4, 0, 100], [4, -3, 0, 200], [0, 0, 0, 0], [0, 0, 0, 1]])
    path = save_map(tmp_path / "a.tif", waves((8, 9)), {34264: tuple(matrix.ravel()), 34735: UTM})
    matrix[:2, 3] = (matrix @ [2, 1, 0, 1])[:2]
    np.testing.assert_allclose(tags_of(rewritten(path, region=[(1, 5), (2, 6)]))[34264], matrix.ravel())


def test_control_points_and_a_camera_model_follow_their_pixels(tmp_path):
    points, rpc = (2, 1, 0, 10, 20, 0, 6, 5, 0, 11, 19, 0), np.arange(92.0)
    path = save_map(tmp_path / "a.tif", waves((8, 9)), {33922: points, 34735: UTM, 50844: tuple(rpc)})
    info = read_grid(rewritten(path, region=[(1, 5), (2, 6)], repeat=2)).info
    rpc[[2, 3, 7, 8]] = 2.5, 2.5, 14, 16
    assert info.kept("tiff")["control points"] == (0, 0, 0, 10, 20, 0, 8, 8, 0, 11, 19, 0)
    assert info.kept("tiff")["camera"] == tuple(rpc)


def test_a_land_cover_map_keeps_its_classes_and_their_colours(tmp_path):
    classes, table = waves((8, 9), high=5), waves((3, 256), "u2", 0, 65535)
    path = save_map(tmp_path / "a.tif", classes, {34735: UTM, 42113: "0"}, colormap=table)
    assert read_grid(path).info.labels == (0,)
    np.testing.assert_array_equal(tifffile.imread(rewritten(path)), classes)
    np.testing.assert_array_equal(tags_of(rewritten(path))[320], table)


@pytest.mark.parametrize("text", ["nan", "-3.4028234663852886e+38"])
def test_float_nodata_comes_back(text, tmp_path):
    assert tags_of(rewritten(save_map(tmp_path / "a.tif", waves((8, 9), "f4"), {42113: text})))[42113] == text


def test_imagejs_calibration_is_applied_or_refused(tmp_path):
    stored = waves((5, 8, 9), "u2", 31000, 34000)
    path = save_tiff(
        tmp_path / "a.tif", stored, imagej=True, metadata={"cf": 0, "c0": -16384, "c1": 0.5, "vunit": "HU"}
    )
    np.testing.assert_array_equal(values(path), stored / 2 - 16384)
    assert read_grid(rewritten(path)).info.value_unit == "HU"
    with pytest.raises(InrError, match="curve"):
        read_grid(save_tiff(path, stored, imagej=True, metadata={"cf": 1, "c0": 0, "c1": 1, "c2": 1}))


@pytest.mark.parametrize(
    ("shape", "dpi", "micrometres"), [((5, 8, 9), 25400, 1), ((8, 9), 12700, 2), ((5, 8, 9), 254, 100)]
)
def test_pixels_per_inch_give_a_scans_spacing(shape, dpi, micrometres, tmp_path):
    path = save_tiff(tmp_path / "a.tif", waves(shape), resolution=(dpi, dpi), resolutionunit="inch")
    header = nibabel.load(rewritten(path, ".nii")).header
    assert (header.get_zooms()[:2], header.get_xyzt_units()[0]) == ((micrometres, micrometres), "micron")


@pytest.mark.parametrize("shape", [(8, 9), (5, 8, 9)])
def test_floats_whose_low_values_are_white_keep_their_polarity(shape, tmp_path):
    path = save_tiff(tmp_path / "a.tif", waves(shape, "f4"), photometric="miniswhite")
    assert tags_of(rewritten(path))[262] == tifffile.PHOTOMETRIC.MINISWHITE
    assert read_grid(rewritten(path)).info.inverted
    np.testing.assert_array_equal(tifffile.imread(rewritten(path)), waves(shape, "f4"))
    with pytest.raises(InrError, match="cannot hold"):
        rewritten(path, ".exr")


def test_floats_that_do_not_give_their_polarity_are_not_inverted(tmp_path):
    path = save_tiff(tmp_path / "a.tif", waves((8, 9), "f4"), byteorder="<")
    # PhotometricInterpretation becomes the next tag, Threshholding.
    save_bytes(path, path.read_bytes().replace(b"\6\1\3\0\1\0\0\0", b"\7\1\3\0\1\0\0\0", 1))
    assert 262 not in tags_of(path) and not read_grid(path).info.inverted


# EXR, Radiance and PNM


def test_straight_alpha_is_multiplied_in_for_exr(tmp_path):
    pixels = np.full((4, 4, 4), (1, 0.5, 2, 0.25), "f4")
    path = save_tiff(tmp_path / "a.tif", pixels, photometric="rgb", extrasamples=["unassalpha"])
    assert write_grid(read_grid(path), tmp_path / "a.exr") == "colours are multiplied by alpha"
    assert values(tmp_path / "a.exr")[0, 0].tolist() == [0.25, 0.125, 0.5, 0.25]


@pytest.mark.parametrize("largest", [63, 2**32 - 1])
def test_exr_channels_keep_their_types_and_ids_are_labels(largest, tmp_path):
    channels = {name: waves((8, 9), "f2") for name in "RGB"} | {"mask": waves((8, 9), "u4", 0, largest)}
    channels |= {f"Mattes00.{name}": waves((8, 9), "f4") for name in "RGBA"}
    header = {"cryptomatte/0a1b2c3/name": "Mattes", "cryptomatte/0a1b2c3/manifest": '{"tréé":"3f800000"}'}
    OpenEXR.File({**header, "owner": PATIENT}, dict(channels)).write(str(tmp_path / "a.exr"))
    info = read_grid(tmp_path / "a.exr").info
    assert {info.channel_names[c] for c in info.labels} == {"mask", "Mattes00.R", "Mattes00.B"}
    back = OpenEXR.File(str(rewritten(tmp_path / "a.exr")), separate_channels=True)
    assert header.items() <= back.header().items()
    for name, pixels in channels.items():
        np.testing.assert_array_equal(back.channels()[name].pixels, pixels, strict=True)


@pytest.mark.parametrize(
    ("settings", "data", "display"),
    [
        ({}, [40, 10, 48, 17], [0, 0, 159, 89]),
        ({"region": [(1, 5), (2, 6)], "repeat": 2}, [84, 22, 91, 29], [0, 0, 319, 179]),
    ],
)
def test_exr_windows_keep_the_picture_in_its_frame(settings, data, display, tmp_path):
    header = {
        "dataWindow": tuple(np.int32([[40, 10], [48, 17]])),
        "displayWindow": tuple(np.int32([[0, 0], [159, 89]])),
    }
    header |= {"pixelAspectRatio": 2.0, "screenWindowCenter": np.float32([1, 2]), "envmap": OpenEXR.ENVMAP_LATLONG}
    OpenEXR.File(header, {"Y": waves((8, 9), "f2")}).write(str(tmp_path / "a.exr"))
    back = OpenEXR.File(str(rewritten(tmp_path / "a.exr", **settings)))
    back = dict(back.header())
    assert [np.ravel(back[key]).tolist() for key in ("dataWindow", "displayWindow")] == [data, display]
    assert (back["pixelAspectRatio"], *back["screenWindowCenter"], "envmap" in back) == (2, 1, 2, not settings)


def test_radiance_keeps_its_exposure_and_primaries(tmp_path):
    primaries = b"PRIMARIES=0.7 0.3 0.2 0.8 0.1 0.05 0.31 0.33\n"
    header = b"#?RADIANCE\nEXPOSURE=0.5\nEXPOSURE= 2.5e-1\n%bFORMAT=32-bit_rle_rgbe\n\n-Y 8 +X 9\n" % primaries
    path = save_bytes(tmp_path / "a.hdr", header + bytes([128, 64, 32, 129]) * 72)
    assert b"\nEXPOSURE=0.125\n" + primaries in rewritten(path).read_bytes()
    assert values(rewritten(path))[0, 0].tolist() == [1, 0.5, 0.25]


def test_a_pnms_maxval_is_white_in_a_png(tmp_path):
    path = save_bytes(tmp_path / "a.pgm", b"P5 1024 1 1023\n" + np.arange(1024, dtype=">u2").tobytes())
    shown = np.asarray(Image.open(rewritten(path, ".png")))[0]
    assert shown[-1] == 65535
    np.testing.assert_array_equal(shown >> 6, values(path)[0])


# NIfTI, NRRD and MRC


def test_a_nifti_with_no_orientation_gains_none(tmp_path):
    image = nibabel.Nifti1Image(waves((5, 6, 7)), None)
    image.header.set_zooms((2, 3, 4))
    image.to_filename(tmp_path / "a.nii")
    np.testing.assert_array_equal(read_grid(tmp_path / "a.nii").info.affine, np.diag([2, 3, 4, 1]))
    header = nibabel.load(rewritten(tmp_path / "a.nii")).header
    assert (header["qform_code"], header["sform_code"], header.get_zooms()) == (0, 0, (2, 3, 4))


def test_both_worlds_of_a_nifti_follow_a_region(tmp_path):
    scanner = np.array([[0, -2, 0, 5], [2, 0, 0, 6], [0, 0, -2, 7], [0, 0, 0, 1]])
    mni = np.array([[2.1, 0.1, 0, 30], [0, 1.9, 0, 40], [0, 0, 2, 50], [0, 0, 0, 1]])
    image = nibabel.Nifti1Image(waves((5, 6, 7), "f4"), None)
    image.header.set_qform(scanner, "scanner")
    image.header.set_sform(mni, "mni")
    image.header.set_intent("f test", (3, 18), name=PATIENT)
    image.to_filename(tmp_path / "a.nii")
    header = nibabel.load(rewritten(tmp_path / "a.nii", region=[(1, 5), (2, 6), (3, 7)])).header
    shift = nibabel.affines.from_matvec(np.eye(3), [1, 2, 3])
    np.testing.assert_allclose([header.get_qform(), header.get_sform()], [scanner @ shift, mni @ shift], atol=1e-5)
    assert (header["qform_code"], header["sform_code"], header.get_intent()[:2]) == (1, 4, ("f test", (3, 18)))


def test_a_segmentation_keeps_its_names_and_is_labels_in_nifti(tmp_path):
    header = "NRRD0004\ntype: uint8\ndimension: 3\nsizes: 2 2 2\nencoding: raw\n"
    pairs = "Segment0_Name:=côte: 1\nSegment0_LabelValue:=1\n"
    path = save_bytes(tmp_path / "a.nrrd", f"{header}{pairs}Patient:={PATIENT}\n\n".encode() + bytes(8))
    assert pairs.encode() in rewritten(path).read_bytes()
    assert nibabel.load(rewritten(path, ".nii")).header.get_intent()[0] == "label"
    assert read_grid(path).info.labels == read_grid(rewritten(path, ".nii")).info.labels == (0,)


def test_diffusion_gradients_keep_their_frame(tmp_path):
    needed = {"modality": "DWMRI", "DWMRI_b-value": "1000", "DWMRI_gradient_0001": "1 0 0", "sample units": "a.u."}
    needed |= {"kinds": ["domain"] * 3 + ["list"], "space": "left-posterior-superior"}
    needed |= {"measurement frame": np.array([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]])}
    needed |= {"space directions": np.vstack([np.eye(3), [np.nan] * 3])}
    nrrd.write(str(tmp_path / "a.nrrd"), waves((5, 6, 7, 2), "i2"), dict(needed))
    back = nrrd.read_header(str(rewritten(tmp_path / "a.nrrd")))
    np.testing.assert_equal({key: back[key] for key in needed}, needed)


def test_text_cannot_add_a_field_to_a_nrrd(tmp_path):
    info = GridInfo((2,), 1, "uint8", "x", header=(("nrrd:Segment0_Name", "a\ndata file: other"),))
    write_grid(Grid(np.zeros((2, 1), "u1"), info), tmp_path / "a.nrrd")
    assert nrrd.read_header(str(tmp_path / "a.nrrd"))["Segment0_Name"] == "a\\ndata file: other"


@pytest.mark.parametrize(
    ("fields", "step", "origin"),
    [
        ("spacings: 10\naxis mins: 0\ncenters: node", 10, 0),
        ("spacings: 10\naxismins: 100", 10, 105),
        ("axis mins: 0\naxis maxs: 12\ncenterings: cell", 3, 1.5),
        ("axis mins: 0\nAxisMaxs: 12\ncenterings: NODE", 4, 0),
        ("spacings: 2\naxis maxs: 12", 2, 5),
        ("Space Dimension: 1\nSpace Directions: ( 2 )\nspace origin: ( 7)", 2, 7),
    ],
)
def test_each_way_to_write_a_nrrds_geometry(fields, step, origin, tmp_path):
    header = f"NRRD0005\r\nType: UChar\ndimension: 1\nsizes: 4\n{fields}\nencoding: RAW\n\n"
    assert read_grid(save_bytes(tmp_path / "a.nrrd", header.encode() + bytes(4))).info.affine[0].tolist() == [
        step,
        origin,
    ]


def test_a_crystal_map_keeps_its_start_cell_and_symmetry(tmp_path):
    symmetry = b"x,y,z".ljust(80) + b"-x,y+1/2,-z".ljust(80)
    with mrcfile.new(tmp_path / "a.map", waves((5, 6, 7), "f4")) as file:
        file.set_extended_header(np.frombuffer(symmetry, "V1"))
        header = file.header
        header.mx, header.my, header.mz, header.ispg, header.label[0] = 24, 30, 36, 4, PATIENT
        header.cella, header.cellb = (48, 50, 52), (90, 105, 90)
        header.nxstart, header.nystart, header.nzstart = 6, -7, 8
    with mrcfile.open(rewritten(tmp_path / "a.map", region=[(1, 5), (2, 6), (3, 7)])) as file:
        header = file.header
        assert (header.nxstart, header.nystart, header.nzstart, header.mx, header.my, header.mz) == (
            9,
            -5,
            9,
            24,
            30,
            36,
        )
        assert (header.cella.tolist(), header.cellb.tolist()) == ((48, 50, 52), (90, 105, 90))
        assert (header.ispg, header.origin.tolist(), file.extended_header.tobytes()) == (4, (0, 0, 0), symmetry)
    before = read_grid(tmp_path / "a.map").info.resampled([(0, 5), (0, 6), (0, 7)], (10, 12, 14))
    np.testing.assert_allclose(read_grid(rewritten(tmp_path / "a.map", repeat=2)).info.affine, before.affine, atol=1e-5)


# HDF5 and DICOM


def test_fill_values_and_units_follow_a_packed_variable(tmp_path):
    import h5py

    packed = waves((8, 9), "i2")
    packed[0, :2] = -32767, -1
    with h5py.File(tmp_path / "a.h5", "w") as file:
        attributes = file.create_dataset("sst", data=packed).attrs
        attributes.update(scale_factor=0.001, add_offset=288.0, _FillValue=np.int16([-32767]), missing_value=-1.0)
        attributes.update(units=np.bytes_("K"), standard_name="sea_surface_temperature", history=PATIENT)
    assert read_grid(tmp_path / "a.h5").info.nodata == (-32767, -1)
    with h5py.File(rewritten(tmp_path / "a.h5")) as file:
        data = file["data"]
        assert (data.attrs["_FillValue"], *data.attrs["missing_value"]) == tuple(data[0, :2])
        assert (data.attrs["units"], data.attrs["standard_name"]) == ("K", "sea_surface_temperature")


def test_dicom_padding_is_nodata(tmp_path):
    stored = waves((8, 9), "i2", 0, 100)
    stored[0, :3] = -2000, -1990, -1000
    path = save_dicom(tmp_path / "a.dcm", stored, PixelPaddingValue=-2000)
    assert (read_grid(path).info.nodata, read_grid(path).info.value_unit) == ((-2000,), "HU")
    assert tags_of(rewritten(path, ".tif"))[42113] == "-5024.0"
    path = save_dicom(path, stored, PixelPaddingValue=-1500, PixelPaddingRangeLimit=-2000)
    assert read_grid(path).info.nodata == (-2000, -1990)


def test_dicom_aspect_ratio_is_the_ratio_of_the_spacing(tmp_path):
    tags = {"PixelSpacing": None, "ImageOrientationPatient": None, "PixelAspectRatio": [4, 2]}
    info = read_grid(save_dicom(tmp_path / "a.dcm", waves((8, 9), "u2"), **tags)).info
    assert (info.spacing, info.unit) == ((2, 1), None)


def test_monochrome1_is_not_shown_as_its_negative(tmp_path):
    stored = waves((8, 9), "u2", 0, 1023)
    tags = {"PhotometricInterpretation": "MONOCHROME1", "BitsStored": 10, "HighBit": 9, "PixelPaddingValue": 0}
    path = save_dicom(tmp_path / "a.dcm", stored, RescaleSlope=1, RescaleIntercept=0, **tags)
    np.testing.assert_array_equal(Image.open(rewritten(path, ".png")), 1023 - stored)
    assert read_grid(path).info.nodata == (1023,)
    out = rewritten(save_dicom(path, stored, **tags), ".tif")
    np.testing.assert_array_equal(tifffile.imread(out), 2.0 * stored - 1024)
    assert tags_of(out)[262] == tifffile.PHOTOMETRIC.MINISWHITE


def test_a_dicom_segmentation_has_a_channel_of_labels_for_each_segment(tmp_path):
    from pydicom import Dataset

    places, masks = [(1, 0), (1, 1), (2, 1), (2, 4)], waves((4, 8, 9), "u2", high=1)
    groups, expected = [Dataset() for _ in places], np.zeros((2, 5, 8, 9), "u1")
    for group, (segment, z), mask in zip(groups, places, masks):
        group.PlanePositionSequence, group.SegmentIdentificationSequence = [Dataset()], [Dataset()]
        group.PlanePositionSequence[0].ImagePositionPatient = [0, 0, 5 * z]
        group.SegmentIdentificationSequence[0].ReferencedSegmentNumber = segment
        expected[segment - 1, z] = mask
    tags = {"Modality": "SEG", "SegmentationType": "BINARY", "RescaleSlope": 1, "RescaleIntercept": 0}
    path = save_dicom(tmp_path / "a.dcm", masks, PerFrameFunctionalGroupsSequence=groups, **tags)
    info = read_grid(path).info
    assert (info.axes, info.labels, info.affine[2, 0]) == ("czyx", (0, 1), 5)
    np.testing.assert_array_equal(values(path), expected)
