"""Trellis-coded blocks, and the choices that a bounded fit makes, against the rates that theory gives for noise."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

import inr
from inr.codec.patches.transforms import TRELLIS, state_after
from inr.methods.patches import fitting
from inr.methods.patches.candidates import _state_before
from inr.models.record import record_of

ENTROPY = 0.5 * np.log2(2 * np.pi * np.e)
"""Bits of a unit Gaussian at a unit step."""


def noise(shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def test_the_encoder_walks_the_decoders_trellis_backward():
    for state, parity in np.ndindex(16, 2):
        assert _state_before.py_func(state_after.py_func(state, parity), parity) == state


@pytest.mark.parametrize("shape", [(256, 256), (32, 48, 48)])
def test_white_noise_takes_fewer_bits_than_any_scalar_quantiser_needs(shape):
    samples = noise(shape)
    field = inr.fit(samples, psnr=45, solver={"overlap": 0, "coarse": 0})
    shannon = -0.5 * np.log2(np.mean((field.to_array() - samples) ** 2))
    scalar = ENTROPY - 0.5 * np.log2(12)
    assert 0 < 8 * field.report["bytes"] / samples.size - shannon < scalar - 0.05


@settings(max_examples=12)
@given(shape=st.lists(st.integers(5, 21), min_size=2, max_size=4), psnr=st.integers(25, 110), seed=st.integers(0, 99))
def test_trellis_coded_blocks_of_any_shape_decode_to_the_fitted_quality(shape, psnr, seed):
    samples = noise(shape, seed)
    field = inr.fit(samples, psnr=psnr, input={"axes": "tzyx"[-len(shape) :]}, solver={"lossless": False})
    assert np.mean((field.to_array() - samples) ** 2, dtype=float) <= 1.001 * np.ptp(samples) ** 2 * 10 ** (-psnr / 10)
    if samples.size > 400:
        assert any(chunk.heads[..., TRELLIS].any() for chunk in record_of(field).model.levels[-1].each_chunk())


def test_a_bound_far_below_the_noise_costs_little_more_than_its_entropy():
    samples = noise((64, 64, 64)) + np.linspace(0, 30, 64, dtype=np.float32)
    bits = 8 * inr.fit(samples, max_error=0.05).report["bytes"] / samples.size
    assert bits < 1.04 * (ENTROPY - np.log2(0.1))


def test_reweighing_makes_a_bounded_file_smaller(monkeypatch):
    samples = gaussian_filter(noise((48, 64, 64)), 1.5)
    samples = samples / samples.std() + 0.02 * noise(samples.shape, 1)
    reweighed = inr.fit(samples, max_error=0.08).report["bytes"]
    monkeypatch.setattr(fitting, "_FEW_OUTLIERS", 0)
    assert reweighed < inr.fit(samples, max_error=0.08).report["bytes"]
