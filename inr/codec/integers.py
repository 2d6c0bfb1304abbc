"""Codes an array of mostly small integers, each from its neighbours: ranks, corrections, masks, dense weights."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from inr.codec.coder import Coder, Contexts, code_bit, code_count, grade, has_overrun, is_reading, open_coder, sign_of
from inr.runtime.compiling import inline, jit
from inr.runtime.lanes import at

LARGEST = 2**30 - 1
GROUP = 8
"""Samples of a row. In a grouped stream one decision says that all are zero, which makes sparse ones quick to read."""

_LAYOUT = Contexts()
_ROW = _LAYOUT.family(1)
_SIZE = _LAYOUT.family(64)
_NEAR = _LAYOUT.family(256)
_FAR = _LAYOUT.family(256)
_SIGN_NEAR = _LAYOUT.family(81)
_SIGN_FAR = _LAYOUT.family(81)
_GROUP_NEAR = _LAYOUT.family(256)
_GROUP_FAR = _LAYOUT.family(64)
_FIRST = _LAYOUT.family(GROUP * 64)


def encode_integers(values: np.ndarray, is_grouped: bool = False) -> bytes:
    """`values` is (channels, ...), no larger than `LARGEST` in magnitude. All zeros take no bytes."""
    if not values.any():
        return b""
    planes = np.ascontiguousarray(values, np.int32).reshape(_four_axes(values.shape))
    return _LAYOUT.write(_code, planes.size + 64, planes, *_scratch(planes, is_grouped)) or b"\0"


def decode_integers(stream: bytes, shape: Sequence[int], is_grouped: bool = False) -> np.ndarray:
    planes = np.zeros(_four_axes(shape), np.int32)
    if stream:
        _LAYOUT.read(_code, stream, planes, *_scratch(planes, is_grouped))
    return planes.reshape(shape)


def _four_axes(shape: Sequence[int]) -> tuple[int, int, int, int]:
    *sheets, rows, columns = 1, 1, *shape[1:]
    return shape[0], int(np.prod(sheets)), rows, columns


def _scratch(planes: np.ndarray, is_grouped: bool) -> tuple[np.ndarray, np.ndarray, int]:
    """A row of zeros; room to count each group's nonzero samples, with a border of zeros; and a group's length."""
    channels, sheets, rows, columns = planes.shape
    length = GROUP if is_grouped else columns
    counts = np.zeros((channels + 1, sheets + 1, rows + 3, -(-columns // max(length, 1)) + 2), np.uint8)
    return np.zeros(columns, np.int32), counts, GROUP * is_grouped


@inline
def _kind(value: int) -> int:
    return min(max(value, -1), 2) + 1


@inline
def _any(row: np.ndarray) -> bool:
    bits = 0
    for x in range(len(row)):
        bits |= row[x]
    return bits != 0


@inline
def _code_group(coder: Coder, has_any: bool, counts: np.ndarray, c: int, z: int, y: int, n: int) -> bool:
    """Whether the group `counts[c, z, y, n]` has a nonzero sample."""
    left, up, back = counts[c, z, y, n - 1], counts[c, z, y - 1, n], counts[c, z - 1, y, n]
    other = counts[c - 1, z, y, n] if c > 1 else counts[c, z - 1, y + 1, n]
    near = 64 * min(left, 3) + 16 * min(up, 3) + 4 * min(back, 3) + min(other, 3)
    around = np.int64(left) + up + back + other + counts[c, z, y - 1, n - 1] + counts[c, z, y - 1, n + 1]
    around += np.int64(counts[c, z, y - 2, n]) + counts[c, z - 1, y, n + 1] + counts[c, z - 1, y - 1, n]
    return code_bit(coder, has_any, (_GROUP_NEAR + np.int64(near), _GROUP_FAR + min(int(around), 63)), 0)


@jit
def _code(arrays: tuple, planes: np.ndarray, blank: np.ndarray, counts: np.ndarray, group: int) -> bool:
    coder = open_coder(arrays)
    channels, sheets, rows, columns = planes.shape
    length = group if group else max(columns, 1)
    for c in range(channels):
        for z in range(sheets):
            for y in range(rows):
                row, above = planes[c, z, y], planes[c, z, y - 1] if y else blank
                behind = planes[c, z - 1, y] if z else planes[c, z, y - 2] if y > 1 else blank
                other = planes[c - 1, z, y] if c else planes[c, z - 1, y + 1] if z and y + 1 < rows else blank
                if has_overrun(coder):
                    return False
                if not code_bit(coder, _any(row), (_ROW,), _any(above) + 2 * _any(behind) + 4 * _any(other)):
                    continue
                # Through pointers, since an array would check each index for being negative.
                own, ups, backs, others = at(row, 0), at(above, 0), at(behind, 0), at(other, 0)
                left = further = corner = 0
                for n in range(-(-columns // length)):
                    start, stop, found = n * length, min((n + 1) * length, columns), 0
                    if group:
                        has_any = not is_reading(coder) and _any(row[start:stop])
                        if not _code_group(coder, has_any, counts, c + 1, z + 1, y + 2, n + 1):
                            left, further, corner = 0, 0, ups[stop - 1]
                            continue
                    for x in range(start, stop):
                        ahead = min(x + 1, columns - 1)
                        up, back, diagonal, beyond, beside = ups[x], backs[x], ups[ahead], backs[ahead], others[x]
                        expected = 3 * (abs(left) + abs(up)) + 2 * (abs(back) + abs(diagonal) + abs(beside))
                        expected += 2 * abs(further) + abs(corner) + abs(beyond)
                        # Until a group's first nonzero sample, each zero makes the next less likely to be one.
                        size = grade(expected, 63) + (_FIRST + 64 * (stop - 1 - x) if group and not found else _SIZE)
                        near = _NEAR + 64 * _kind(left) + 16 * _kind(up) + 4 * _kind(back) + _kind(diagonal)
                        far = _FAR + 64 * _kind(further) + 16 * _kind(corner) + 4 * _kind(beyond) + _kind(beside)
                        value = code_count(coder, abs(own[x]), expected, (size, near, far))
                        if value:
                            found += 1
                            near = 27 * sign_of(left) + 9 * sign_of(up) + 3 * sign_of(back) + sign_of(corner)
                            far = 27 * sign_of(further) + 9 * sign_of(diagonal) + 3 * sign_of(beyond) + sign_of(beside)
                            if code_bit(coder, own[x] < 0, (_SIGN_NEAR + near, _SIGN_FAR + far), min(value, 3)):
                                value = -value
                            if is_reading(coder):
                                own[x] = value
                        left, further, corner = value, left, up
                    counts[c + 1, z + 1, y + 2, n + 1] = min(found, GROUP)
    return True
