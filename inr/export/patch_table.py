"""A small table of a level's patches, for shaders and ONNX.

A fine level of a shape has millions of patches, and only those at its surface have terms. So the patches are cut into
blocks of 2^bits consecutive ones, and all the empty blocks share one row of the table.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from inr.splines.level import Level

_BITS = range(3, 11)


def patch_table(level: Level, bits: int) -> tuple[np.ndarray, np.ndarray]:
    """The row of each block, and the rows, (1 + blocks with terms, 2^bits + 1).

    The terms of patch p start at `rows[row[p >> bits], p % 2^bits]`, and end at the next entry. Row 0 is all zeros.
    """
    is_used = _has_terms(level, bits)
    patches = (np.flatnonzero(is_used)[:, None] << bits) + np.arange(2**bits + 1)
    rows = level.starts[np.minimum(patches, len(level.starts) - 1)]
    return np.cumsum(is_used) * is_used, np.pad(rows, ((1, 0), (0, 0)))


def block_bits(levels: Sequence[Level]) -> int:
    """The `bits` that give the smallest tables."""

    def entries(bits: int) -> int:
        blocks = [_has_terms(level, bits) for level in levels]
        return sum(len(is_used) + (int(np.count_nonzero(is_used)) << bits) for is_used in blocks)

    return min(_BITS, key=entries)


def _has_terms(level: Level, bits: int) -> np.ndarray:
    return np.diff(level.starts[: -1 : 2**bits], append=level.starts[-1]) > 0
