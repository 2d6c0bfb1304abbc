import numpy as np
import pytest

from inr.codec.cascade import cubic_lattice, decode_cascade, encode_cascade, level_of_terms
from inr.methods.shapes import LevelOptions
from inr.methods.shapes.decomposition import Decomposition
from inr.methods.shapes.samples import field_of

POINTS = np.random.default_rng(0).random((20_000, 3), np.float32)


@pytest.mark.parametrize("degree", [2, 3, 5])
@pytest.mark.parametrize("source", ["block", "samples"])
def test_only_the_terms_that_the_data_needs_are_kept_and_stored(degree, source):
    """One patch of the eight holds a term, and the rest hold nothing."""
    lattice, factors = cubic_lattice(16 - degree, 8, degree), np.sin(np.arange(24, dtype=np.float32) / 3)
    true = field_of([level_of_terms(lattice, np.array([5]), factors[:, None], np.array([0.02]))])(POINTS, 0)[:, 0]
    wanted, count = np.zeros((8, 8, 8, 8), np.float32), len(POINTS) * (source == "samples")
    wanted[5] = 0.02 * np.einsum("i,j,k", *factors.reshape(3, 8)) * (source == "block")
    blocks = wanted, np.full_like(wanted, 1 if count else 1e7)
    samples = POINTS[:count], true[:count].copy(), np.full(count, 1e6, np.float32)
    fit = Decomposition(lattice, np.arange(8), blocks, samples, LevelOptions(ridge=1e-3))
    for _ in range(8):
        fit.sweep(100)
        fit.keep(1)
    fit.sweep(100, 0.01)
    [terms] = decode_cascade(encode_cascade([fit.terms()]))
    assert terms.heads[:, 0].tolist() == [5]
    found = field_of([terms.level])(POINTS, 0)[:, 0]
    assert np.abs(found - true).max() < 5e-4
    np.testing.assert_allclose(fit.residuals, (true - found)[:count], atol=1e-5)
