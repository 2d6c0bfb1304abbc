"""The Zarr codec keeps its target through any writes, on threads and in processes."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import dask.array
import distributed
import numpy as np
import pytest
import xarray as xr
import zarr
from fuzzing import GOLDEN
from grids import psnr
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import inr
from inr.zarr import InrCodec

pytestmark = pytest.mark.filterwarnings("ignore:.*Consolidated metadata", "ignore:Combining a")


def waves(shape=(40, 33, 27), seed=0):
    noise = np.random.default_rng(seed).normal(0, 0.05, shape)
    return (5 + np.sin(sum((d + 1) * n / 9 for d, n in enumerate(np.indices(shape))) + seed) + noise).astype("f4")


def create(like, chunks, codec, store=None, **more):
    store = {} if store is None else store
    return zarr.create_array(store, shape=like.shape, dtype=like.dtype, chunks=chunks, serializer=codec, **more)


@pytest.mark.parametrize("target", [{"max_error": np.float32(0.125)}, {"relative_error": 0.02}, {"psnr": 30}])
def test_each_target_is_met_in_edge_chunks_too(target):
    values = waves()
    (array := create(values, (32, 32, 16), InrCodec(**target)))[...] = values
    back = zarr.open_array(array.store)[...]
    errors = abs(back.astype(float) - values)
    assert errors.max() <= target.get("max_error", 9) and (errors / values).max() <= target.get("relative_error", 9)
    assert target.get("psnr", 0) <= psnr(values, back) < 50 and array.nbytes_stored() < values.nbytes / 8


@pytest.mark.parametrize("shape", [(), (300,), (1, 40, 1, 30), (2, 3, 4, 9, 10)])
@pytest.mark.parametrize("dtype", ["?", "u1", ">i2", "u8", "f2", "f8"])
def test_every_type_and_shape_is_lossless_at_zero(shape, dtype):
    values = (waves(shape) > 5 if dtype == "?" else waves(shape) * 30).astype(dtype)
    values = ~values if dtype == "u8" else values
    (array := create(values, shape, InrCodec(max_error=0)))[...] = values
    np.testing.assert_array_equal(array[...], values)


@pytest.mark.parametrize("fill", [0, np.nan, -9999, 5])
def test_the_fill_value_and_missing_values_come_back_exactly(fill):
    values = waves()
    values[3:9, 4:9], values[20, 20, 20], values[9, 9, :2] = fill or np.nan, -np.inf, 4.5
    array = create(values, (32, 32, 32), InrCodec(max_error=0.3, nodata=4.5), fill_value=fill)
    array[2:35, :30] = values[2:35, :30]
    expected = np.full_like(values, fill)
    expected[2:35, :30] = values[2:35, :30]
    back = array[...]
    np.testing.assert_allclose(back, expected, rtol=0, atol=0.3)
    assert ((back == fill) == (expected == fill)).all() and ((back == 4.5) == (expected == 4.5)).all()


@pytest.mark.parametrize(
    ("dtype", "code", "target"),
    [
        ("f4", -9999, {"max_error": 0.1}),
        ("f4", 1e20, {"relative_error": 0.1}),
        ("f8", 19.5, {"psnr": 20}),
        ("u1", 81, {"max_error": 4}),
        ("u2", 19, {"relative_error": 0.2}),
        ("i2", 50, {"psnr": 25}),
    ],
)
def test_any_fill_value_of_xarrays_survives(dtype, code, target):
    values = np.clip(np.rint(30 * waves((64, 64)) - 100), 20, 80)
    values[values == code] += 1
    values[:32][np.random.default_rng(0).random((32, 64)) < 0.1] = values[40, 40] = np.nan
    if 20 < code < 80:  # Inside the data's range, which CF forbids, only a value that is common in a chunk is known.
        values[::3, ::2] = np.nan
    encoding = {"v": {"serializer": InrCodec(**target), "_FillValue": code, "dtype": dtype, "chunks": (32, 32)}}
    xr.Dataset({"v": (("y", "x"), values)}).to_zarr(store := {}, encoding=encoding)
    np.testing.assert_array_equal(xr.open_zarr(store).v.isnull(), np.isnan(values))


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2"])
@pytest.mark.parametrize("target", [{"max_error": 9}, {"relative_error": 0.02}, {"psnr": 35}])
def test_a_store_that_is_cropped_and_saved_again_loses_nothing_more(dtype, target):
    values = (300 * waves((60, 70)) - 1300).astype(dtype)
    encoding = {"v": {"serializer": InrCodec(**target), "chunks": (40, 40)}}
    xr.Dataset({"v": (("y", "x"), values)}).to_zarr(store := {}, encoding=encoding)
    for _ in range(3):
        cropped, values = xr.open_zarr(store, chunks=None).isel(x=slice(7, None)), values[:, 7:]
        cropped.to_zarr(store := {})
        errors, before = (abs(each.v.values - values.astype(float)) for each in (xr.open_zarr(store), cropped))
        # A sample that was exact may now take its first error.
        assert np.all((errors == before) | (before == 0))
        assert errors.max() <= target.get("max_error", np.inf)
        assert (errors <= target.get("relative_error", np.inf) * np.maximum(abs(values), 1e-9)).all()
    assert zarr.open(store)["v"].nbytes_stored() < values.nbytes * (1.5 if "psnr" in target else 1)


def test_a_psnr_holds_after_a_rewrite_or_the_rewrite_is_refused():
    values = waves((64, 64))
    (array := create(values, (64, 64), InrCodec(psnr=40)))[:32] = values[:32]
    array[32:] = values[32:] * 1000
    with pytest.raises(inr.InrError, match="narrows the range"):
        array[32:] = values[32:]
    assert psnr(values[:32], array[:32]) >= 40


_SIDE = st.lists(st.integers(0, 30), min_size=2, max_size=2, unique=True).map(sorted)
_KEYS = st.tuples(*[st.builds(lambda ends, step: slice(*ends, step), _SIDE, st.sampled_from([1, 1, 2]))] * 2)
_LAYOUTS = [
    {},
    {"compressors": None},
    {"shards": (40, 40)},
    {"filters": [zarr.codecs.TransposeCodec(order=(1, 0))]},
    {"around": 1},
]


@settings(phases=[Phase.generate], max_examples=16, deadline=None)
@given(st.lists(_KEYS, min_size=2, max_size=6), st.sampled_from(_LAYOUTS), st.sampled_from(["f4", "i2"]))
def test_errors_never_add_up_over_writes(keys, layout, dtype):
    expected = (30 * waves((30, 30))).astype(dtype)
    codec = InrCodec(max_error=3)
    if "around" in layout:  # Zarr's default compressor then hides from the shard which of its samples are new.
        codec, layout = zarr.codecs.ShardingCodec(chunk_shape=(20, 20), codecs=[codec]), {}
    (array := create(expected, (20, 20), codec, **layout))[:25] = expected[:25]
    expected[25:] = 0
    for seed, key in enumerate(keys, 1):
        array[key] = expected[key] = (30 * waves((30, 30), seed)).astype(dtype)[key]
        assert abs(array[...] - expected).max() <= 3


def test_coarse_floats_that_are_on_the_lattice_by_chance_cost_little():
    values = (290 + waves((64, 64)) / np.ptp(waves((64, 64)))).astype("f4")
    arrays = [create(each, (64, 64), InrCodec(max_error=0.002)) for each in (values, values - 290)]
    for array, each in zip(arrays, (values, values - 290)):
        array[...] = each
        assert abs(array[...] - each).max() <= 0.002
    assert 8 * (arrays[0].nbytes_stored() - arrays[1].nbytes_stored()) < 1.3 * values.size


def test_a_relative_bound_is_used_nearly_whole():
    values = np.exp(np.random.default_rng(0).normal(size=(40, 40)))
    (array := create(values, (40, 40), InrCodec(relative_error=0.01)))[...] = values
    assert 0.008 < abs(array[...] / values - 1).max() <= 0.01


def test_threads_write_the_same_bytes():
    values, stores = waves(), [{} for _ in range(4)]

    def write(store):
        create(values, (16, 33, 27), InrCodec(max_error=0.1), store)[...] = values
        return {key: data.to_bytes() for key, data in store.items()}

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(write, stores[1:])) == [write(stores[0])] * 3


def test_bad_settings_types_and_chunks_are_refused():
    for keys, message in [
        ({}, "exactly one"),
        ({"psnr": 9, "max_error": 1}, "exactly one"),
        ({"max_error": -1}, "max_error is -1"),
    ]:
        with pytest.raises(inr.InrError, match=message):
            InrCodec(**keys)
    with pytest.raises(inr.InrError, match="complex64"):
        create(np.zeros(9, "c8"), (9,), InrCodec(psnr=40))
    (array := create(waves(), (40, 33, 27), InrCodec(psnr=30), store := {}, compressors=None))[...] = waves()
    store["c/0/0/0"] = store["c/0/0/0"][:-9]
    with pytest.raises(inr.InrError, match=r"cannot read a chunk: .* checksum"):
        array[...]


@pytest.mark.parametrize("path", sorted(GOLDEN.glob("*.zarr")), ids=lambda path: path.stem)
def test_a_golden_array_decodes_as_it_did_when_written(path):
    np.testing.assert_array_equal(zarr.open(path, mode="r")[...], np.load(path.with_suffix(".npy")))


def test_plain_zarr_reads_and_writes_it_and_no_torch_is_imported(tmp_path):
    create(waves(), (40, 33, 27), InrCodec(max_error=0.1), tmp_path)[...] = waves()
    script = (
        "import sys, zarr\narray = zarr.open(sys.argv[1])\nvalues = array[...]\n"
        "import inr.methods.patches\ninr.methods.patches._SHORT = 0\n"  # As if the chunk were huge.
        "array[...] = values + 1\nassert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    assert abs(zarr.open(tmp_path)[...] - waves() - 1).max() <= 0.2


def test_a_cluster_loses_nothing_when_a_worker_is_killed(tmp_path, tmp_path_factory):
    values = waves((24 * 8, 30, 30))
    killed = tmp_path_factory.mktemp("signals") / "killed"

    def held_back(block):
        while len(list(tmp_path.glob("v/c/*/0/0"))) >= 4 and not killed.exists():
            time.sleep(0.02)
        return block

    lazy = dask.array.from_array(values, (8, 30, 30)).map_blocks(held_back, dtype="f4")
    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0", "dashboard": False},
    }
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        victim = min(client.run(os.getpid).values())
        encoding = {"v": {"serializer": InrCodec(max_error=0.1)}}
        job = client.compute(xr.Dataset({"v": (list("zyx"), lazy)}).to_zarr(tmp_path, encoding=encoding, compute=False))
        while len(list(tmp_path.glob("v/c/*/0/0"))) < 4 and not job.done():
            time.sleep(0.02)
        os.kill(victim, signal.SIGKILL)
        assert len(list(tmp_path.glob("v/c/*/0/0"))) < 24
        killed.touch()
        job.result(timeout=120)
    assert abs(xr.open_zarr(tmp_path, chunks=None).v - values).max(skipna=False) <= 0.1
