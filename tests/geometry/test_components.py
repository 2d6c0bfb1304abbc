"""Connected components against SciPy's."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from inr.geometry.components import label_components


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(1, 60), st.integers(0, 80), st.integers(0, 1000))
def test_labels_are_scipys(nodes, edges, seed):
    first, second = np.random.default_rng(seed).integers(nodes, size=(2, edges), dtype=np.int32)
    graph = coo_array((np.ones(edges), (first, second)), shape=(nodes, nodes))
    assert label_components(first, second, nodes).tolist() == connected_components(graph, directed=False)[1].tolist()
