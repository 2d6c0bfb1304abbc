"""Connected components, by union and find."""

from __future__ import annotations

import numpy as np

from inr.runtime.compiling import inline, jit


def label_components(first: np.ndarray, second: np.ndarray, count: int) -> np.ndarray:
    """(count,) component numbers, by their lowest nodes, in the graph with edges `first[i]` - `second[i]`."""
    parents = np.arange(count)
    _label(np.ascontiguousarray(first, np.int64), np.ascontiguousarray(second, np.int64), parents)
    return parents


def label_sides(first: np.ndarray, second: np.ndarray, clash: np.ndarray, count: int) -> np.ndarray:
    """(2, count): the components of each node as it is and turned over. An edge that clashes joins opposite sides."""
    ends = np.concatenate([second + count * clash, second + count * ~clash])
    return label_components(np.concatenate([first, first + count]), ends, 2 * count).reshape(2, count)


def sums_by(labels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """(N, K) -> (labels, K)"""
    return np.column_stack([np.bincount(labels, column) for column in rows.T])


@inline
def root(parents: np.ndarray, label: int) -> int:
    while parents[label] != label:
        parents[label] = parents[parents[label]]
        label = parents[label]
    return label


@jit
def _label(first: np.ndarray, second: np.ndarray, parents: np.ndarray) -> None:
    for i in range(len(first)):
        one, other = root(parents, first[i]), root(parents, second[i])
        parents[max(one, other)] = min(one, other)
    found = 0
    for node in range(len(parents)):  # A parent is below its child, and so already holds its number.
        is_root = parents[node] == node
        parents[node] = found if is_root else parents[parents[node]]
        found += is_root
