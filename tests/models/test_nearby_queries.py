"""Queries in one corner of a grid decode only that corner, and agree with those of the whole."""

import numpy as np
import pytest
from grids import photo, scan

import inr
from inr.codec import container
from inr.codec.patches import section
from inr.methods.patches import grid
from inr.models.record import record_of


@pytest.mark.parametrize(
    "samples", [lambda: np.tile(photo(300, 300), (3, 3, 1))[..., 0], lambda: scan((500, 5, 600))], ids=["photo", "thin"]
)
def test_nearby_queries_match_the_whole_field_and_decode_little(samples, monkeypatch):
    monkeypatch.setattr(grid, "_CHUNK_PATCHES", 6)
    data, decoded, decode = (
        container.encode(record_of(inr.fit(samples(), psnr=30, solver={"lossless": False}))),
        [],
        section.decode_chunk,
    )
    monkeypatch.setattr(section, "decode_chunk", lambda *arguments: decoded.append(1) or decode(*arguments))
    whole, rng = container.decode(data), np.random.default_rng(0)
    low, high = whole.bounds
    points = np.vstack([rng.uniform(low - 3, high + 3, (8, whole.dims)), low, high, np.minimum(high, 255.5)])
    expected, chunks = whole.derivatives(points, 2), len(decoded)

    lasting = container.decode(data)
    for n, point in enumerate(points):
        decoded.clear()
        fresh = container.decode(data).derivatives(point, 2)
        assert 0 < len(decoded) < chunks / 3
        for results in (fresh, lasting.derivatives(point, 2)):
            for result, true in zip(results, expected):
                np.testing.assert_allclose(result, true[n], rtol=1e-5, atol=1e-4)
    assert np.isnan(container.decode(data)(np.full(whole.dims, np.nan))).all()
    assert container.decode(data)(np.empty((0, whole.dims))).shape == (0, whole.channels)
