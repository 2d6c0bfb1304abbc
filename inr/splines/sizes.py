"""Sizes of grids and models. Imports no NumPy, so that `inr fit --help` is quick."""

from __future__ import annotations

MAX_DEGREE = 5
KAN_INNER_GRID = 8
"""The spans of a KAN's layer whose inputs are hidden units."""


def geometric_grids(coarsest: int, finest: int, levels: int) -> list[int]:
    """The spans of each level: floor(coarsest · (finest / coarsest)^(level / (levels - 1))). One alone is `finest`."""
    if levels == 1:
        return [finest]
    return [int(coarsest * (finest / coarsest) ** (level / (levels - 1)) + 1e-6) for level in range(levels)]
