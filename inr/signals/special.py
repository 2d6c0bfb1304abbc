"""Values that are no amounts: fill codes, values that many samples share, labels and running totals."""

from __future__ import annotations

import functools
import itertools
import re

import numpy as np

from inr.signals.grid import GridInfo, stored_zero, type_limits

_STANDS_OUT = 8
"""A value is special if it occurs this many times as often as the values beside it."""
_BESIDE = 4
"""Distinct values on each side with which a value's count is compared."""
_LEAST_COUNT = 16
_MOST_CODES = 4
"""At each end of a channel's range."""
_CODE_GAP, _GAP = 0.05, 0.5
"""The least gap to the other values, over their range: of a customary code such as -9999, and of any other."""
_LEAST_DISTINCT = 16
"""With fewer other values, a repeated one is just one of a few levels."""
_CUSTOMARY = re.compile(r"-?([89])\1{2,}0*")
_COMMON_SHARE, _LARGE_SHARE = 0.005, 0.25
"""Of the samples: the least of a value that stands out, and that of a value that need not."""
_MOST_COMMON = 4
_EQUAL_NEIGHBOURS = 0.6
"""The least share of neighbours that have the same label. Cells 5 samples wide have 0.75, and noisy data under 0.5."""
_FEW_LEVELS = 32
_SMALL_STEPS = 0.75
"""A smooth signal of many levels also has equal neighbours, but over this share of its changes are by 1 or 2 levels."""
_ONE_WAY = {False: 8, True: 1.5}
"""Along a running total, steps go one way this many times as often as the other, which leaves room for resets. Less
will do if its values are also held, as on dry days."""
_HELD, _HELD_SHARE = 16, 0.02
"""Values are held along an axis if they repeat this many times as often as along another, in that share of steps."""


class Histogram:
    """The distinct values among a channel's sorted samples."""

    def __init__(self, ordered: np.ndarray) -> None:
        starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)])
        self.values, self.counts = ordered[starts], np.diff(starts, append=len(ordered))

    def count(self, value: float) -> int:
        return int(self.counts[self.values == value].sum())

    def stands_out(self, value: float) -> bool:
        at, count = np.searchsorted(self.values, value), self.count(value)
        if count < _LEAST_COUNT:
            return False
        beside = np.append(self.counts[max(at - _BESIDE, 0) : at], self.counts[at + 1 : at + 1 + _BESIDE])
        return not len(beside) or bool(count >= _STANDS_OUT * np.median(beside))

    def common(self, limits: np.ndarray, zero: float) -> list[float]:
        """The values that fill a large share of the channel; and zero, if it stands out or is an extreme."""
        total, found = self.counts.sum(), []
        for at in np.argsort(-self.counts, kind="stable")[:_MOST_COMMON]:
            value, share = float(self.values[at]) + 0.0, self.counts[at] / total
            if share >= _LARGE_SHARE or (share >= _COMMON_SHARE and self.stands_out(value)):
                found.append(value)
        is_special = self.stands_out(zero) or zero in limits
        found += [zero] * (is_special and zero not in found)
        return [value for value in found if limits[0] <= value <= limits[1] and limits[0] < limits[1]]


def fill_codes(info: GridInfo, limits: np.ndarray, histograms: list[Histogram]) -> list[float]:
    """The stored values that look like no-data: beyond a gap from all the rest, and customary or often repeated.

    `limits`, (2, C), are the channels' ranges. Zero is never one, since it is a true value more often than not.
    """
    found, kept = set(), limits.copy()
    for c, histogram in enumerate(histograms):
        values = np.union1d(histogram.values, limits[:, c]).tolist()
        for side, ordered in enumerate((values, values[::-1]) if len(values) > _LEAST_DISTINCT else ()):
            suspects = itertools.takewhile(functools.partial(_is_suspect, info, histogram), ordered[:_MOST_CODES])
            for n, value in enumerate(suspects, 1):
                # In halves, so that differences cannot overflow.
                gap, rest = abs(value / 2 - ordered[n] / 2), abs(ordered[n] / 2 - ordered[-_MOST_CODES - 1] / 2)
                if gap >= _least_gap(info, value, is_lowest=not side) * rest:
                    found.update(ordered[:n])
                    kept[side, c] = ordered[n]
    # A code holds for all channels, so it must be an ordinary value of none.
    return sorted(value for value in found if not np.any((kept[0] <= value) & (value <= kept[1])))


def _is_suspect(info: GridInfo, histogram: Histogram, value: float) -> bool:
    is_exact = np.dtype(info.dtype).kind == "f" or abs(value) < 2**53
    return is_exact and value not in (0, stored_zero(info)) and (_is_customary(value) or histogram.stands_out(value))


def _is_customary(value: float) -> bool:
    """-9999, 999.9, -8888000 and the like, or an end of a 16-bit or wider integer type."""
    ends = (-(2**31), 1 - 2**31, -32768, -32767, 32767, 65535, 2**31 - 1, 2**32 - 1)
    return value in ends or (abs(value) >= 99 and bool(_CUSTOMARY.fullmatch(f"{value:.7g}".replace(".", ""))))


def _least_gap(info: GridInfo, value: float, is_lowest: bool) -> float:
    if value in type_limits(info.dtype):  # It may also be where a sensor saturates.
        return _GAP if value > 0 else _CODE_GAP
    if _is_customary(value):
        return _CODE_GAP
    # A repeated positive value is a material or a plateau more often than a code, unless it is absurdly far.
    return _GAP if is_lowest and value * info.slope + info.intercept < 0 else 256.0


def is_label_map(pairs: list[np.ndarray]) -> bool:
    """`pairs` has, for each axis, (2, N) valid samples of a channel and their next neighbours along that axis."""
    values, counts = np.unique(np.concatenate([pair.ravel() for pair in pairs]), return_counts=True)
    if len(values) < 2:
        return False
    background = values[counts.argmax()]
    pairs = [pair[:, (pair != background).any(axis=0)] for pair in pairs]
    # Two axes must agree, as a repeated frame is equal along one, and thick slices differ along one.
    shares = sorted(np.mean(pair[0] == pair[1]) if pair.size else 0 for pair in pairs)
    if shares[-2:][0] < _EQUAL_NEIGHBOURS:
        return False
    steps = np.abs(np.diff(np.searchsorted(values, np.hstack(pairs)), axis=0))
    return len(values) <= _FEW_LEVELS or bool(np.sum(steps > 2) >= (1 - _SMALL_STEPS) * np.count_nonzero(steps))


def ordered_axes(pairs: dict[int, np.ndarray], common: list[float]) -> list[int]:
    """The axes whose steps have a meaning in their signs. `pairs` has (2, N) neighbours along each, or NaN."""
    shares = {}
    for axis, (first, second) in pairs.items():
        is_tie = (first == second) & ~np.isin(first, common)
        counts = np.array([np.sum(first < second), np.sum(first > second), is_tie.sum()])
        shares[axis] = counts / max(counts.sum(), 1)
    fewest = min((ties for *_, ties in shares.values()), default=0)
    ratios = {axis: _ONE_WAY[ties > max(_HELD * fewest, _HELD_SHARE)] for axis, (*_, ties) in shares.items()}
    return [axis for axis, (*ways, _) in shares.items() if max(ways) > ratios[axis] * min(ways)]
