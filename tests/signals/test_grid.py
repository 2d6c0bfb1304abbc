from dataclasses import fields, replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import SRGB, TURNED

from inr.codec.packing import MAX_PACKED, pack, unpack
from inr.errors import InrError
from inr.signals.grid import GridInfo, stored_values
from inr.signals.headers import keep

PHOTO = GridInfo((512, 768), 3, "uint8", "yxc", "rgb")
ALIGNED = GridInfo((9, 10, 11), 2, "float32", "zcyx", spacing=(2.0, 0.5, 0.25), origin=(1.0, -2.0, 3.0), unit="um")
PLACED = GridInfo(
    (4, 9, 10, 11), 1, "int16", "tzyx", None, 2.0, -1024.0, (2.5, 1, 1, 1), None, (*TURNED[:3].flat,), "LPS"
)
SLICE = replace(PLACED, shape=(10, 11), axes="yx", spacing=None)
ANIMATION = GridInfo((3, 8, 8), 4, "uint8", "tyxc", "rgba", durations=(10.0, 20.0, 60.0), icc=SRGB, dpi=(300.0, 300.0))
DECLARED = replace(
    PLACED,
    nodata=(-2000, 7),
    labels=(0,),
    value_unit="HU",
    header=keep("nrrd", {"Segment0_Name": "côte", "Segment0_Extent": "0 3 0 3 0 3", "measurement frame": np.eye(3)}),
)
INFOS = [PHOTO, ALIGNED, PLACED, SLICE, ANIMATION, DECLARED]
seeded = settings(derandomize=True, deadline=None, max_examples=300, database=None)


def test_a_photo_packs_into_a_few_bytes_that_keep_their_meaning():
    assert len(pack(PHOTO)) < 20
    assert unpack(bytes.fromhex("8b8e363534d23137b3c0a30600")) == PHOTO


@pytest.mark.parametrize("info", INFOS)
def test_pack_is_exact(info):
    assert unpack(pack(info)) == info


@seeded
@given(st.sampled_from(INFOS), st.data())
def test_a_resampled_region_covers_the_same_part_of_the_world(info, data):
    region = [sorted(data.draw(st.sets(st.integers(0, n), min_size=2, max_size=2))) for n in info.shape]
    shape = [data.draw(st.integers(1, 20)) for _ in info.shape]
    new = info.resampled(region, shape)
    for corner in np.ndindex((2,) * len(shape)):
        before = [bounds[side] - 0.5 for bounds, side in zip(region, corner)]
        after = np.multiply(shape, corner) - 0.5
        np.testing.assert_allclose(new.affine @ [*after, 1], info.affine @ [*before, 1], atol=1e-9)
    assert unpack(pack(new)) == new


@pytest.mark.parametrize("info", INFOS)
def test_resampling_to_the_same_grid_keeps_the_affine(info):
    np.testing.assert_array_equal(info.resampled([(0, n) for n in info.shape], info.shape).affine, info.affine)


def test_resampling_keeps_running_time_and_print_size():
    new = ANIMATION.resampled([(1, 3), (0, 8), (0, 8)], (4, 4, 16))
    assert (new.durations, new.dpi) == ((10, 10, 30, 30), (600, 150))


def test_physical_values_are_exact():
    stored = np.int16([-32768, 0, 32767])
    assert PHOTO.physical(stored) is stored
    np.testing.assert_array_equal(PLACED.physical(stored), [-66560, -1024, 64510])
    np.testing.assert_array_equal(replace(PLACED, slope=1e-3, intercept=1e9).physical(stored), stored * 1e-3 + 1e9)


def assert_refused_or_usable(data):
    try:
        info = unpack(data)
    except InrError:
        return
    assert np.isfinite(info.affine).all() and info.nbytes > 0
    assert info.resampled([(0, 1)] * len(info.shape), (2,) * len(info.shape)).affine.shape == info.affine.shape
    assert unpack(pack(info)) == info


@seeded
@given(st.sampled_from(INFOS), st.integers(0, 999), st.integers(0, 3), st.binary(max_size=3))
def test_damaged_bytes_are_refused_or_usable(info, at, removed, added):
    data = pack(info)
    at %= len(data)
    assert_refused_or_usable(data[:at] + added + data[at + removed :])


def test_wrong_values_are_refused_or_usable():
    scalars = [None, True, 0, -1, 3, 2**70, 10**400, 0.5, 1e308, np.nan, "", "yx", "\n", {}, {"a": 1}]
    values = [*scalars, *([scalar] * n for scalar in scalars for n in (0, 2, 3, 4, 12))]
    for info in (DECLARED, replace(ANIMATION, icc=None)):
        for name in (field.name for field in fields(info) if field.name != "icc"):
            for value in values:
                assert_refused_or_usable(pack(replace(info, **{name: value})))


def test_a_profiles_tone_curve_packs_small():
    curve = (np.linspace(0, 1, 1024) ** 2.2 * 65535).astype(">u2").tobytes()
    info = replace(PHOTO, icc=b"header" + b"curv\0\0\0\0\0\0\4\0" + curve)
    assert len(pack(info)) < 500 and unpack(pack(info)) == info


@seeded
@given(st.lists(st.sampled_from([b"curv\0\0\0\0", b"\0\0\0\0", b"\0\0\0\3", b"cu"]) | st.binary(max_size=7)))
def test_any_profile_packs_exactly(pieces):
    info = replace(PHOTO, icc=b"".join(pieces) or None)
    assert unpack(pack(info)) == info


def test_a_bomb_is_not_inflated():
    with pytest.raises(InrError, match="damaged"):
        unpack(pack(replace(PHOTO, icc=bytes(MAX_PACKED))))


def test_only_what_is_new_needs_version_3():
    assert [info.version for info in INFOS] == [1, 1, 1, 1, 1, 3]


def test_a_header_keeps_only_allowed_keys_with_values_of_the_right_form():
    found = {"content": "Doe", "modality": b"DWMRI", "measurement frame": [np.nan], "Segment0_Name\n": "a"}
    assert keep("nrrd", found) == (("nrrd:modality", "DWMRI"),)
    for header in ((("nrrd:data file", "other.raw"),), (("nifti:qform_code", (9,)),), (("nrrd:modality", (1,)),)):
        with pytest.raises(InrError, match="bad header"):
            unpack(pack(replace(PLACED, header=header)))


def test_keys_that_count_samples_go_when_their_axes_are_cropped():
    whole = [(0, n) for n in DECLARED.shape]
    assert DECLARED.resampled([(1, 2), *whole[1:]], (1, 9, 10, 11)).header == DECLARED.header
    cropped = DECLARED.resampled([*whole[:3], (0, 5)], (4, 9, 10, 5))
    assert set(cropped.kept("nrrd")) == {"Segment0_Name", "measurement frame"}


def test_nodata_values_are_those_that_the_type_can_have():
    assert stored_values([-9999.0, 255, 0.5, np.nan], "uint8") == (255,)
    assert stored_values([np.uint64(2**64 - 1)], "uint64") == (2**64 - 1,)
    assert stored_values([1e20, 1e300, np.nan], "float32") == (float(np.float32(1e20)),)
