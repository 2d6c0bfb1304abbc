"""The bilateral filter against its formula, and what it is for."""

import numpy as np
import pytest
from grids import photo, psnr, scan
from hypothesis import given
from hypothesis import strategies as st

import inr
from inr.codec.patches.bilateral import QUANTUM, WIDTH_UNIT, Bilateral, halos, offsets
from inr.codec.patches.model import PatchModel
from inr.models.record import record_of
from inr.signals.boxes import whole_box

CASES = [
    (photo(37, 50), "yxc"),
    (scan((19, 21, 35)), "zyx"),
    (scan((9, 40, 3)), "zyx"),
    (scan((2, 90)), "cx"),
    (scan((8, 9, 10, 17)), "tzyx"),
]


def with_random_weights(array, axes):
    field = inr.fit(array, axes=axes, psnr=35, solver={"lossless": False, "sweeps": 1, "coarse": [0]})
    model, shape = record_of(field).model, record_of(field).model.levels[-1].layout.shape
    integers = np.random.default_rng(0).integers(-20, 21, (model.channels, 2, len(offsets(shape))))
    return field.frame, PatchModel(model.levels, model.shape, model.channels, Bilateral(shape, 30, integers))


def by_formula(frame, model):
    plain = PatchModel(model.levels, model.shape, model.channels).values_in(frame, whole_box(model.shape))
    u, shape = plain.transpose(0, *np.add(model.order, 1)).astype(float), model.bilateral.shape
    column = (-1, *[1] * len(shape))
    padded = np.pad(u, [(0, 0), *((n, n) for n in halos(shape))], "reflect", reflect_type="odd")
    if frame.mixing is None:
        padded = padded.clip(*(limit.reshape(column) for limit in (frame.limits - frame.offset) / frame.scale))

    def shifted(offset):
        return padded[:, *(slice(start, start + n) for start, n in zip(halos(shape) + offset, shape))]

    change, varies = 0, False
    t = (model.levels[-1].steps * model.bilateral.width * WIDTH_UNIT).reshape(column)
    for offset, (a, b) in zip(offsets(shape), QUANTUM * model.bilateral.integers.T):
        for d in (shifted(offset) - shifted(0 * offset), shifted(-offset) - shifted(0 * offset)):
            squares = (d / t) ** 2 if frame.mixing is None else ((d / t) ** 2).sum(axis=0)
            change += d * (a.reshape(column) / (1 + squares) + b.reshape(column))
            varies |= (abs(offset).sum() == 1) & ((d if frame.mixing is None else d[:1]) != 0)
    return (u + change * varies).transpose(0, *np.argsort(model.order) + 1)


@pytest.mark.parametrize(("array", "axes"), CASES)
def test_the_kernel_follows_the_formula(array, axes):
    frame, model = with_random_weights(array, axes)
    np.testing.assert_allclose(model.values_in(frame, whole_box(model.shape)), by_formula(frame, model), atol=1e-5)


@pytest.mark.parametrize(("array", "axes"), CASES)
def test_any_region_has_the_same_bits_as_the_whole(array, axes):
    frame, model = with_random_weights(array, axes)
    whole = model.values_in(frame, whole_box(model.shape))

    @given(st.tuples(*(st.lists(st.integers(0, n), min_size=2, max_size=2, unique=True) for n in model.shape)))
    def check(ends):
        box = tuple(slice(*sorted(pair)) for pair in ends)
        np.testing.assert_array_equal(model.values_in(frame, box), whole[:, *box])

    check()


@pytest.mark.parametrize(("array", "peak"), [(photo(256, 256), 255), (scan((64, 64, 64)), None)])
def test_it_saves_bytes_at_the_same_psnr(array, peak):
    filtered, plain = (inr.fit(array, psnr=36, solver={"bilateral": is_on}) for is_on in (True, False))
    assert psnr(array, filtered.to_array(), peak) >= 36
    assert filtered.report["bytes"] < 0.97 * plain.report["bytes"]


def test_noise_gets_no_filter():
    noise = np.random.default_rng(0).normal(size=(40, 40)).astype(np.float32)
    assert record_of(inr.fit(noise, psnr=50)).model.bilateral is None
