"""An adaptive binary range coder, in integers alone.

A decision's log-odds are the sum of one weight from each of a few contexts. After each decision those weights take a
Newton step, so a context that is seldom seen learns fast and a well-known one stays steady.

Every `code_*` function both writes and reads: it takes the value to write and returns it, or ignores that argument and
returns the value read. The two directions therefore cannot disagree.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from inr.codec.binary import DamagedFile
from inr.runtime.compiling import inline, leading_zeros, routine
from inr.runtime.lanes import at

Coder = Any
"""Pointers to the state, the bytes and the model, from `open_coder`."""

_LOW, _HIGH, _CODE, _POSITION, _SIZE, _READING = range(6)
_WORD = 0xFFFFFFFF

BINS = 8
"""A context has this many pairs of (weight, information) for small numbers, and as many for shifted ones."""
LEAST_INFORMATION = 1 << 15
_MOST_INFORMATION = 1 << 22
_RATE = 20000
_UNARY = 14
_MOST_BITS = 30
_REACH = 1408


def _logistic() -> np.ndarray:
    """65536 / (1 + exp(-i / 128)) for i from -_REACH to _REACH, by a recurrence in whole numbers."""
    one, decay, falling, upper = 1 << 40, 1090955160405, 1 << 40, []
    for _ in range(_REACH + 1):
        upper.append(min(65535, (one << 16) // (one + falling)))
        falling = falling * decay >> 40
    return np.array([65536 - p for p in upper[:0:-1]] + upper, np.uint16)


_LOGISTIC = _logistic()


class Contexts:
    """Hands out the numbers of a model's contexts, a family at a time, and runs a compiled coder with that model.

    The coder is `code(arrays, *arguments)`. It returns false if it meets a number out of range.
    """

    def __init__(self, after: Contexts | None = None) -> None:
        self.size: int = after.size if after else 0

    def family(self, count: int) -> int:
        self.size += count
        return self.size - count

    def untrained(self) -> np.ndarray:
        return np.tile(np.array([0, LEAST_INFORMATION], np.int32), (self.size, 2 * BINS, 1))

    @staticmethod
    @functools.cache
    def stored(path: Path, name: str) -> np.ndarray:
        """A trained model that is part of the format. Copy it before use."""
        with np.load(path) as priors:
            weights, information = (priors[f"{name}_{part}"].astype(np.int32) for part in ("weights", "information"))
        return np.stack([weights << 10, 1 << information], -1)

    def write(self, code: Callable[..., Any], guess: int, *arguments: Any, start: Any = None) -> bytes:
        """`guess` is a likely bound on the bytes. `start()` gives the model, which is otherwise untrained."""
        data, state = np.empty(guess + 4, np.uint8), np.array([0, _WORD, 0, 0, guess, 0])
        code((state, data, (start or self.untrained)()), *arguments)
        low, high, _, size = map(int, state[:4])
        if size > guess:
            return self.write(code, size, *arguments, start=start)
        # A reader supplies zeros past the end, so the shortest number in the interval will do.
        count, last = next((n, last) for n in range(5) if (last := -(-low >> 32 - 8 * n) << 32 - 8 * n) <= high)
        return data[:size].tobytes() + last.to_bytes(4, "big")[:count]

    def read(self, code: Callable[..., Any], stream: bytes, *arguments: Any, start: Any = None) -> None:
        state = np.array([0, _WORD, int.from_bytes(stream[:4].ljust(4, b"\0"), "big"), 4, len(stream), 1])
        valid = code((state, np.frombuffer(bytearray(stream), np.uint8), (start or self.untrained)()), *arguments)
        if not valid or not len(stream) <= state[_POSITION] <= len(stream) + 4:
            raise DamagedFile("its coded numbers do not decode")


@inline
def open_coder(arrays: tuple[np.ndarray, ...]) -> Coder:
    return at(arrays[0], 0), at(arrays[1], 0), at(arrays[2], 0)


@inline
def is_reading(coder: Coder) -> bool:
    return coder[0][_READING] != 0


@inline
def has_overrun(coder: Coder) -> bool:
    """Whether a reader has run out of bytes, so that long loops can give up."""
    return is_reading(coder) and coder[0][_POSITION] > coder[0][_SIZE] + 4


@inline
def log2(x: int) -> int:
    """Rounded down, for x > 0."""
    return 63 ^ leading_zeros(np.int64(x))


@inline
def grade(x: int, top: int) -> int:
    """0, 1, 2, 3, then two grades to each doubling, up to `top`."""
    power = log2(x | 2)
    return min(top, 2 * power - 2 + (x >> power - 1))


@inline
def _code_with(coder: Coder, bit: bool, chance: int) -> bool:
    """One decision, which is true with probability `chance / 65536`."""
    state, data, _ = coder
    low, high = state[_LOW], state[_HIGH]
    middle = low + ((high - low) * chance >> 16)
    bit = state[_CODE] <= middle if is_reading(coder) else bit
    # Masks in place of a branch, which would be mispredicted as often as the bit is a surprise.
    mask = -np.int64(bit)
    low, high = low + (middle + 1 - low & ~mask), high + (middle - high & mask)
    while (low ^ high) >> 24 == 0:
        position = state[_POSITION]
        if is_reading(coder):
            state[_CODE] = (state[_CODE] << 8 & _WORD) | (np.int64(data[position]) if position < state[_SIZE] else 0)
        elif position < state[_SIZE]:
            data[position] = low >> 24
        state[_POSITION] = position + 1
        low, high = low << 8 & _WORD, (high << 8 & _WORD) | 255
    state[_LOW], state[_HIGH] = low, high
    return bit


@inline
def code_raw(coder: Coder, value: int, bits: int) -> int:
    result = 0
    for place in range(bits - 1, -1, -1):
        result = 2 * result + _code_with(coder, value >> place & 1 != 0, np.int64(32768))
    return result


@inline
def code_bit(coder: Coder, bit: bool, contexts: tuple[int, ...], slot: int) -> bool:
    model, odds = coder[2], 0
    for context in contexts:
        odds += model[(context * 2 * BINS + slot) * 2]
    chance = np.int64(_LOGISTIC[np.uint64(min(max(odds >> 9, -_REACH), _REACH) + _REACH)])
    bit = _code_with(coder, bit, chance)
    push, certainty = ((np.int64(bit) << 16) - chance) * _RATE, (chance * (65536 - chance) >> 16) + 1
    for context in contexts:
        place = (context * 2 * BINS + slot) * 2
        information = min(model[place + 1] + certainty, _MOST_INFORMATION)
        model[place] += push >> log2(information)
        model[place + 1] = information
    return bit


@inline
def code_count(coder: Coder, value: int, expected: int, contexts: tuple[int, ...]) -> int:
    """A number of zero or more, below 2^30, thought to be near `expected / 16`.

    Its low bits are raw if it is expected to be large; the rest is unary, with an Elias gamma escape.
    """
    shift = min(log2(expected) - 4, _MOST_BITS) if expected >= 32 else 0
    first, whole, count = BINS if shift else 0, value >> shift, 0
    while count < _UNARY and code_bit(coder, whole > count, contexts, first + min(count, BINS - 1)):
        count += 1
    if count == _UNARY:
        count += _code_escape(coder, whole - _UNARY)
    if shift:
        count = count << shift | code_raw(coder, value, shift)
    return min(count, (1 << _MOST_BITS) - 1)


@routine
def _code_escape(coder: Coder, value: int) -> int:
    bits, wanted = np.int64(0), log2(max(value, 0) + 1)
    while bits < _MOST_BITS and code_raw(coder, np.int64(wanted > bits), np.int64(1)):
        bits += 1
    return (1 << bits | code_raw(coder, value + 1, bits)) - 1


@routine
def code_header(coder: Coder, value: int, expected: int, first: int, second: int) -> int:
    """`code_count` with two contexts, out of line, for numbers that are too few to matter to the speed."""
    return code_count(coder, value, expected, (first, second))


@inline
def sign_of(value: Any) -> int:
    """0, 1 or 2 for zero, positive or negative: a sign as a part of a context."""
    return (value > 0) + 2 * (value < 0)
