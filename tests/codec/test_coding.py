"""What is written is what is read."""

import numpy as np
import pytest
import torch
from grids import photo, scan
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from safetensors.numpy import load_file
from scipy.stats import entropy

import inr
from inr.codec.chunks import Chunking
from inr.codec.integers import LARGEST, decode_integers, encode_integers
from inr.codec.lossless import StoredSamples, encode_samples
from inr.models.frame import Frame
from inr.nn import PatchSpline, SeparableSpline, SplineNetwork
from inr.signals.boxes import whole_box
from inr.signals.grid import DTYPES, Grid


@given(
    arrays(np.int32, array_shapes(min_dims=2, max_dims=5), elements=st.integers(-LARGEST, LARGEST) | st.integers(-2, 2))
)
def test_integers_round_trip(values):
    for is_grouped in (False, True):
        stream = encode_integers(values, is_grouped)
        np.testing.assert_array_equal(decode_integers(stream, values.shape, is_grouped), values)


@pytest.mark.parametrize("spread", [0.2, 1, 300])
def test_integers_cost_little_more_than_their_entropy(spread):
    values = np.random.default_rng(0).laplace(0, spread, (1, 400, 500)).round().astype(np.int32)
    least = entropy(np.unique(values, return_counts=True)[1], base=2) * values.size / 8
    assert len(encode_integers(values)) < 1.04 * least


@given(st.sampled_from(DTYPES).flatmap(lambda dtype: arrays(dtype, array_shapes(min_dims=2, max_dims=4, max_side=12))))
def test_lossless_samples_keep_every_bit(samples):
    grid = Grid.of(samples, "zyx"[1 - samples.ndim :] + "c")
    frame = Frame.of_grid(grid.info, np.zeros((2, grid.info.channels)), *np.ones((2, grid.info.channels)))
    assert (
        StoredSamples(encode_samples(grid, np.inf), frame).read(frame, whole_box(grid.info.shape)).tobytes()
        == samples.tobytes()
    )


@given(shape=array_shapes(max_dims=3, max_side=40), most=st.integers(1, 500), data=st.data())
def test_chunks_cover_an_array_once_and_know_which_a_box_touches(shape, most, data):
    chunking, owner = Chunking.of(shape, most), np.zeros(shape, int)
    for chunk in range(len(chunking)):
        assert 0 < owner[chunking.box(chunk)].size <= most
        owner[chunking.box(chunk)] += 1 + chunk
    box = tuple(slice(*sorted(data.draw(st.sets(st.integers(0, n), min_size=2, max_size=2)))) for n in shape)
    assert chunking.touching(box) == (np.unique(owner[box]) - 1).tolist()


def with_mlp():
    network = SplineNetwork.separable(2, 7, (9, 30), out_features=3, hidden=(8, 5))
    torch.nn.init.normal_(network.residual[-1].weight)
    return network


@pytest.mark.parametrize(("suffix", "tolerance"), [(".inrz", 1e-3), (".safetensors", 1e-5)])
@pytest.mark.parametrize(
    "make",
    [
        lambda: SeparableSpline(3, 5, (4, 17, 8)),
        lambda: PatchSpline(2, np.arange(12).reshape(3, 4) % 3, (19, 23), 8, out_features=2),
        with_mlp,
    ],
)
def test_a_trained_model_survives_its_file(make, suffix, tolerance, tmp_path):
    torch.manual_seed(0)
    module = make()
    inr.Field.from_torch(module).save(tmp_path / f"a{suffix}")
    points = torch.rand(500, module.dims)
    torch.testing.assert_close(inr.load(tmp_path / f"a{suffix}")(points), module(points), atol=tolerance, rtol=0)


def test_saving_a_loaded_file_again_changes_nothing_through_either_format(tmp_path):
    holed = scan().astype(np.float32)
    holed[5:15] = np.nan
    inr.fit(holed, max_error=30, output=tmp_path / "a.inrz")
    inr.load(tmp_path / "a.inrz").save(tmp_path / "b.safetensors")
    inr.load(tmp_path / "b.safetensors").save(tmp_path / "c.inrz")
    assert (tmp_path / "c.inrz").read_bytes() == (tmp_path / "a.inrz").read_bytes()


def test_safetensors_hold_the_factors_for_other_programs(tmp_path):
    inr.fit(
        photo(), "image-global", train={"steps": 5}, model={"rank": 4, "grid": 20}, output=tmp_path / "a.safetensors"
    )
    tensors = load_file(tmp_path / "a.safetensors")
    assert tensors["levels.0.coefficients"].shape == (46, 4) and tensors["mixing"].shape == (3, 3)
