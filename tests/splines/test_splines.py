import numpy as np
import pytest
import scipy.fft
from hypothesis import given, settings
from hypothesis import strategies as st
from levels import scipy_spline
from scipy.integrate import quad

from inr.errors import InrError
from inr.splines.basis import dct, design_matrix, from_frequencies, gauss_rule, refine, span_gram, to_frequencies
from inr.splines.lattice import Lattice
from inr.splines.products import cp_als, expand

each_degree = pytest.mark.parametrize("degree", range(1, 6))


@each_degree
@pytest.mark.parametrize("spans", [1, 7])
def test_bases_and_their_derivatives_match_scipy(degree, spans):
    t = np.concatenate([np.arange(spans + 1), np.random.default_rng(0).random(50) * spans])
    for order in range(degree + 2):
        expected = scipy_spline(np.eye(spans + degree), degree)(t, order)
        np.testing.assert_allclose(design_matrix(t, spans, degree, order), expected, atol=1e-12)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(degree=st.integers(1, 5), spans=st.integers(1, 9), factor=st.integers(1, 5))
def test_refinement_keeps_the_function(degree, spans, factor):
    coarse, t = np.random.default_rng(0).normal(size=(spans + degree, 2)), np.linspace(0, spans, 101)
    fine = refine(coarse, degree, factor)
    assert len(fine) == spans * factor + degree
    np.testing.assert_allclose(scipy_spline(fine, degree)(t * factor), scipy_spline(coarse, degree)(t), atol=1e-12)


@pytest.mark.parametrize("size", [1, 5, 16])
def test_the_dct_matches_scipy(size):
    np.testing.assert_allclose(dct(size).T, scipy.fft.dct(np.eye(size), axis=0, norm="ortho"), atol=1e-9)


@each_degree
def test_frequencies_are_a_scaled_dct_that_nearly_keeps_the_l2_norm(degree):
    coefficients = np.random.default_rng(0).normal(size=(2, 401))
    frequencies = to_frequencies(coefficients, degree)
    np.testing.assert_allclose(from_frequencies(frequencies, degree), coefficients, atol=1e-10)
    gains = frequencies / scipy.fft.dct(coefficients, norm="ortho")
    np.testing.assert_allclose(gains[0], gains[1], rtol=1e-7)
    spans = 401 - degree
    values = scipy_spline(coefficients[0], degree)(np.linspace(0, spans, 20_000))
    assert np.square(frequencies[0]).sum() == pytest.approx(np.square(values).mean() * spans, rel=0.03)


@each_degree
@pytest.mark.parametrize("order", [0, 1])
def test_a_spans_gram_matrix_matches_adaptive_quadrature(degree, order):
    a, b = np.random.default_rng(0).normal(size=(2, degree + 1))
    integral = quad(lambda t: scipy_spline(a, degree)(t, order) * scipy_spline(b, degree)(t, order), 0, 1)[0]
    assert a @ span_gram(degree, order) @ b == pytest.approx(integral)


def test_the_gauss_rule_is_exact_for_piecewise_polynomials():
    nodes, weights = gauss_rule(4, 3)
    assert weights @ np.abs(nodes - 0.25) ** 5 == pytest.approx((0.25**6 + 0.75**6) / 6, rel=1e-13)


def test_a_lattice_places_its_coefficients():
    lattice = Lattice.uniform([5, 3], degree=2, patch=3)
    assert (lattice.edges, lattice.patches, lattice.sides) == (((0, 3, 6, 7), (0, 3, 5)), (3, 2), (3, 3))
    assert lattice.places[0].T.tolist() == [[0, 0, 0, 2, 2, 2, 4], [0, 1, 2, 0, 1, 2, 0]]
    assert lattice.places[1, :5].T.tolist() == [[0, 0, 0, 1, 1], [3, 4, 5, 3, 4]]
    assert lattice.term_widths(np.array([0, 1, 1, 1, 1, 1, 3])).tolist() == [[3, 1, 1], [3, 2, 2]]
    assert Lattice.parse(lattice.text) == lattice


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(([4], 0), "degree is 0"), (([4], 6), "degree is 6"), (([0], 3), "one span"), (([9], 3, 2), "at least 3")],
)
def test_impossible_lattices_are_refused(arguments, message):
    with pytest.raises(InrError, match=message):
        Lattice.uniform(*arguments)


@pytest.mark.parametrize("shape", [(9, 7), (5, 8, 6), (4, 5, 6, 3)])
def test_alternating_least_squares_recovers_a_low_rank_tensor(shape):
    rng = np.random.default_rng(0)
    true, start = ([rng.standard_normal((n, 2)) for n in shape] for _ in range(2))
    np.testing.assert_allclose(expand(cp_als(expand(true), start, 200, 1e-12)), expand(true), atol=1e-6)
