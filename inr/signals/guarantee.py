"""What a grid's file guarantees, in words and in the data's own units."""

from __future__ import annotations

from typing import Any

import numpy as np

from inr.signals.bounds import Bound
from inr.signals.statistics import GridStatistics

_LISTED = 3


def with_guarantee(metrics: dict[str, float], statistics: GridStatistics, bound: Bound | None = None) -> dict[str, Any]:
    """`metrics` of the written file, with a `guarantee` such as "within 2 HU, no-data -9999 kept" if there is one."""
    info, parts = statistics.grid.info, []
    if metrics["max_error"] == 0:
        parts.append("lossless: labels" if len(statistics.labels) == info.channels else "lossless")
    else:
        if bound is not None:
            parts.append(f"within {_bound_text(statistics, bound)}")
        if statistics.labels:
            parts.append("labels exact")
        if exact := [*statistics.codes, *statistics.common]:
            parts.append(f"{_listed(statistics, exact) if len(exact) <= _LISTED else 'common values'} exact")
    if info.nodata:
        parts.append(f"no-data {_listed(statistics, list(info.nodata))} kept")
    return {**metrics, "guarantee": ", ".join(parts)} if parts else metrics


def _bound_text(statistics: GridStatistics, bound: Bound) -> str:
    """Of the channels that vary and are no labels."""
    info = statistics.grid.info
    fitted = (statistics.peaks_apart > 0) & ~np.isin(range(info.channels), statistics.labels)
    unit = f" {info.value_unit}" if info.value_unit else ""
    absolute = _span(abs(info.slope) * bound.absolute[fitted]) + unit
    if not (relative := bound.relative[fitted & (bound.relative > 0)]).any():
        return absolute
    return _span(100 * relative) + "%" + f" or {absolute}" * bool(bound.absolute[fitted].any())


def _span(values: np.ndarray) -> str:
    return " to ".join(dict.fromkeys(f"{value:g}" for value in (values.min(), values.max())))


def _listed(statistics: GridStatistics, stored: list[float]) -> str:
    info = statistics.grid.info
    values = np.array(sorted(stored), info.dtype)
    # The owner of a packed variable knows its code, and not what that unpacks to.
    values = info.physical(values) if float(info.slope).is_integer() else values
    words = [str(value) if values.dtype.kind != "f" else f"{value:.7g}" for value in values]
    return " and ".join(words) if len(words) <= _LISTED else f"{words[0]} to {words[-1]}"
