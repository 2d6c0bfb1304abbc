"""Codes an array of mostly small integers, each from its neighbours: ranks, corrections, masks, dense weights."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from inr.export.coder import (
    ContextLayout,
    code_bit,
    code_count,
    grade,
    has_overrun,
    is_reading,
    open_coder,
    read_stream,
    sign_of,
    write_stream,
)
from inr.runtime.compiling import inline, jit

LARGEST = 2**30 - 1

_LAYOUT = ContextLayout()
_ROW = _LAYOUT.family(1)
_SIZE = _LAYOUT.family(64)
_NEAR = _LAYOUT.family(256)
_FAR = _LAYOUT.family(256)
_SIGN_NEAR = _LAYOUT.family(81)
_SIGN_FAR = _LAYOUT.family(81)


def encode_integers(values: np.ndarray) -> bytes:
    """`values` is (channels, ...), no larger than `LARGEST` in magnitude. All zeros take no bytes."""
    if not values.any():
        return b""
    planes = np.ascontiguousarray(values, np.int32).reshape(_four_axes(values.shape))
    return write_stream(_code, _LAYOUT.untrained, planes.size + 64, planes, _blank(planes)) or b"\0"


def decode_integers(stream: bytes, shape: Sequence[int]) -> np.ndarray:
    planes = np.zeros(_four_axes(shape), np.int32)
    if stream:
        read_stream(_code, _LAYOUT.untrained(), stream, planes, _blank(planes))
    return planes.reshape(shape)


def _four_axes(shape: Sequence[int]) -> tuple[int, int, int, int]:
    *sheets, rows, columns = 1, 1, *shape[1:]
    return shape[0], int(np.prod(sheets)), rows, columns


def _blank(planes: np.ndarray) -> np.ndarray:
    return np.zeros(planes.shape[-1], np.int32)


@inline
def _kind(value: int) -> int:
    return min(max(value, -1), 2) + 1


@inline
def _any(row: np.ndarray) -> bool:
    bits = 0
    for x in range(len(row)):
        bits |= row[x]
    return bits != 0


@jit
def _code(state: np.ndarray, data: np.ndarray, model: np.ndarray, planes: np.ndarray, blank: np.ndarray) -> bool:
    coder = open_coder(state, data, model)
    channels, sheets, rows, columns = planes.shape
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
                left = further = corner = 0
                for x in range(columns):
                    ahead = min(x + 1, columns - 1)
                    up, back, diagonal, beyond = above[x], behind[x], above[ahead], behind[ahead]
                    expected = 3 * (abs(left) + abs(up)) + 2 * (abs(back) + abs(diagonal) + abs(other[x]))
                    expected += 2 * abs(further) + abs(corner) + abs(beyond)
                    near = _NEAR + 64 * _kind(left) + 16 * _kind(up) + 4 * _kind(back) + _kind(diagonal)
                    far = _FAR + 64 * _kind(further) + 16 * _kind(corner) + 4 * _kind(beyond) + _kind(other[x])
                    value = code_count(coder, abs(row[x]), expected, (_SIZE + grade(expected, 63), near, far))
                    if value:
                        near = _SIGN_NEAR + 27 * sign_of(left) + 9 * sign_of(up) + 3 * sign_of(back) + sign_of(corner)
                        far = _SIGN_FAR + 27 * sign_of(further) + 9 * sign_of(diagonal) + 3 * sign_of(beyond)
                        if code_bit(coder, row[x] < 0, (near, far + sign_of(other[x])), min(value, 3)):
                            value = -value
                        if is_reading(coder):
                            row[x] = value
                    left, further, corner = value, left, up
    return True
