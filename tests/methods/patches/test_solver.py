"""The solver's parts against independent mathematics, and its invariants."""

import numpy as np
import pytest
from grids import photo, psnr, scan
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import BSpline
from tracing import traced

import inr
from inr.codec import container
from inr.codec.patches.axis import PatchAxis
from inr.codec.patches.section import decode_chunk, encode_chunk
from inr.codec.patches.transforms import DIAGONALS, EXTENTS, RANK
from inr.formats.reading import grid_from_array
from inr.methods.patches import SolverOptions
from inr.methods.patches import grid as solver_grid
from inr.methods.patches.grid import GridSolver, Levels
from inr.models.normalising import frame_for
from inr.models.record import record_of
from inr.signals.boxes import whole_box
from inr.signals.statistics import GridStatistics


def solved(array, step, coarse=0, axes=None, sweeps=3, relaxation=1.8):
    statistics = GridStatistics(grid_from_array(array, axes))
    solver = GridSolver(statistics, frame_for(statistics), Levels(coarse, 4), SolverOptions(relaxation=relaxation))
    for _ in range(sweeps):
        solver.sweep(np.full(statistics.grid.info.channels, step))
    return solver


@given(samples=st.integers(1, 300), per_knot=st.sampled_from([1, 2, 3, 8, 16]), side=st.sampled_from([8, 13, 16]))
def test_each_patch_has_an_orthonormal_basis_of_scipy_splines(samples, per_knot, side):
    axis, x = PatchAxis(samples, per_knot, side), np.arange(samples)
    starts, stops, rows, values = axis.windows
    for patch, (start, stop, row) in enumerate(zip(starts, stops, rows)):
        window, width = values[row : row + stop - start], axis.cuts[patch + 1] - axis.cuts[patch]
        np.testing.assert_allclose(window.T @ window, np.diag(np.arange(16) < width), atol=1e-5)
        coefficients, whole = np.zeros((axis.free + 4, 16)), np.zeros((samples, 16))
        coefficients[axis.edges[patch] : axis.edges[patch + 1]] = axis.synthesis(patch)
        whole[start:stop] = window
        np.testing.assert_allclose(
            whole, BSpline(np.arange(-3, axis.free + 5), coefficients, 3)((x + 0.5) / axis.per_knot + 0.5), atol=1e-5
        )
    assert np.all(stops[:-2] <= starts[2:]), "patches of one colour overlap"


@pytest.mark.parametrize(
    ("array", "axes", "step", "coarse"),
    [
        (photo(), None, 0.05, 16),
        (scan(), None, 0.1, 0),
        (scan(), None, 1e-5, 8),
        (scan((9, 20, 19, 33)), "tzyx", 0.1, 0),
        (scan((5, 700)), "cx", 0.01, 4),
    ],
)
def test_the_decoder_reproduces_the_encoders_integers(array, axes, step, coarse):
    for level in solved(array, step, coarse, axes).levels:
        for n, chunk in enumerate(level.resident):
            decoded = decode_chunk(level.layout, chunk.steps, encode_chunk(level.layout, chunk), level.chunking.box(n))
            np.testing.assert_array_equal(decoded.heads[..., [RANK, DIAGONALS]], chunk.heads[..., [RANK, DIAGONALS]])
            dense, terms = (
                chunk.heads[..., DIAGONALS] > 0,
                np.arange(chunk.terms.shape[2]) < chunk.heads[..., RANK, None],
            )
            assert dense.any() or terms.any()
            np.testing.assert_array_equal(decoded.heads[dense][:, EXTENTS:], chunk.heads[dense][:, EXTENTS:])
            np.testing.assert_array_equal(decoded.blocks[dense], chunk.blocks[dense])
            np.testing.assert_array_equal(decoded.terms[terms][:, :-1], chunk.terms[terms][:, :-1])
            np.testing.assert_array_equal(decoded.terms[terms][:, -1, 0], chunk.terms[terms][:, -1, 0])


def test_a_product_of_three_rough_vectors_takes_one_term():
    a, b, c = np.random.default_rng(0).normal(size=(3, 16))
    product = np.einsum("i,j,k->ijk", a, b, c)
    product -= np.quantile(product, 0.5, method="lower")
    solver = solved(product, 0.02)
    assert solver.levels[0].resident[0].heads[0, 0, [RANK, DIAGONALS]].tolist() == [1, 0]
    assert solver.squared_error() < 4 * 48 * 0.02**2 / 12


def test_the_residual_is_the_samples_less_the_model():
    statistics = GridStatistics(grid_from_array(scan()))
    solver, frame = solved(scan(), 0.05, 8, relaxation=0), frame_for(statistics)
    values = solver.model().values_in(frame, whole_box(scan().shape))
    assert solver.squared_error() == pytest.approx(
        np.sum(((scan() - frame.offset) / frame.scale - values) ** 2), rel=1e-3
    )


@pytest.mark.parametrize("options", [{"psnr": 40}, {"max_error": 9}])
def test_the_file_does_not_depend_on_the_thread_count(options, monkeypatch):
    files = set()
    for threads in ("1", "2", "5"):
        monkeypatch.setenv("INR_THREADS", threads)
        files.add(container.encode(record_of(inr.fit(scan((100, 110, 120)), **options))))
    assert len(files) == 1


def test_memory_order_does_not_change_the_file():
    assert container.encode(record_of(inr.fit(np.asfortranarray(scan())))) == container.encode(
        record_of(inr.fit(scan()))
    )


@pytest.mark.parametrize("coarse", [0, 2])
def test_a_grid_swept_in_slabs_has_no_seams(coarse, monkeypatch, tmp_path):
    volume = scan((96, 40, 48)).astype(np.float32)
    volume[30:35, 5:9] = np.nan
    np.save(tmp_path / "a.npy", volume)
    options = {"psnr": 55, "solver": {"coarse": [coarse]}}
    resident = inr.fit(volume, **options)
    monkeypatch.setattr(solver_grid, "RESIDENT_SAMPLES", 1000)
    monkeypatch.setattr(solver_grid, "SLAB_SAMPLES", 32 * 40 * 48)
    in_slabs = inr.fit(np.load(tmp_path / "a.npy", mmap_mode="r"), **options)
    by_slice, usual = (np.nanmean((field.to_array() - volume) ** 2, axis=(1, 2)) for field in (in_slabs, resident))
    assert 55 <= psnr(volume, in_slabs.to_array()) <= 55.1
    assert in_slabs.report["bytes"] < 1.06 * resident.report["bytes"]
    assert np.all(by_slice < 1.5 * usual)


@pytest.mark.parametrize("shape", [(1 << 16,), (1, 1 << 16)])
def test_a_line_takes_little_more_memory_than_a_square(shape):
    def peak(shape):
        samples = np.sin(np.arange(1 << 16) / 7).reshape(shape).astype(np.float32)
        return traced(lambda: inr.fit(samples, psnr=40, solver={"lossless": False}))[1]

    assert peak(shape) < 1.5 * peak((256, 256))


@pytest.mark.parametrize("target", [{"psnr": 45}, {"params": 6000}])
def test_a_fit_in_slabs_keeps_its_terms(target, monkeypatch):
    array, options = scan((48, 20, 32)).astype(np.float32), target | {"solver": {"coarse": [0]}}
    array[10:15, 5:19] = np.nan
    resident = inr.fit(array, **options)
    monkeypatch.setattr(solver_grid, "RESIDENT_SAMPLES", 1000)
    monkeypatch.setattr(solver_grid, "SLAB_SAMPLES", 16 * 20 * 32)
    assert psnr(array, inr.fit(array, **options).to_array()) > psnr(array, resident.to_array()) - 1
