"""The plain bytes around the entropy-coded ones. A reader checks each number as it reads it."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from inr.errors import InrError

_NUMBER_TYPES = ("u1", "f2", "u2", "f4", "f8")


class DamagedFile(InrError):
    """Bytes that no writer of this format would have made."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"the file is damaged: {cause}")


def varints(*numbers: int) -> bytes:
    """Seven bits to a byte, lowest first, with the top bit set on all but the last."""
    out = bytearray()
    for number in map(int, numbers):
        while number > 127:
            out.append(number & 127 | 128)
            number >>= 7
        out.append(number)
    return bytes(out)


def blobs(parts: Iterable[bytes]) -> bytes:
    """Each part after its length."""
    return b"".join(piece for part in parts for piece in (varints(len(part)), part))


def little_endian(values: Any, dtype: Any) -> bytes:
    return np.asarray(values).astype(np.dtype(dtype).newbyteorder("<")).tobytes()


def narrowed(values: np.ndarray) -> bytes:
    """In the first type that holds them exactly, and once if all are equal: a constant picture is mostly header."""
    same = bool(np.all(values == values.flat[0]))
    with np.errstate(all="ignore"):
        kind = next(n for n, dtype in enumerate(_NUMBER_TYPES) if np.array_equal(values.astype(dtype), values))
    return varints(2 * kind + same) + little_endian(values.flat[0] if same else values, _NUMBER_TYPES[kind])


class Reader:
    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    @property
    def remaining(self) -> int:
        return len(self._data) - self._at

    def take(self, count: int) -> bytes:
        if count > self.remaining:
            raise DamagedFile("a part of it ends early")
        self._at += count
        return self._data[self._at - count : self._at]

    def number(self, what: str, low: int = 0, high: int = 2**62) -> int:
        number = 0
        for shift in range(0, 63, 7):
            byte = self.take(1)[0]
            number |= (byte & 127) << shift
            if byte < 128:
                if low <= number <= high:
                    return number
                break
        raise DamagedFile(f"{what} is out of range")

    def blob(self) -> bytes:
        return self.take(self.number("a length"))

    def rest(self) -> bytes:
        return self.take(self.remaining)

    def inflated(self, what: str, most: int) -> Reader:
        """A blob of raw deflate, as far as `most` bytes."""
        try:
            return Reader(zlib.decompressobj(wbits=-15).decompress(self.blob(), most))
        except zlib.error as error:
            raise DamagedFile(f"{what} does not decode") from error

    def array(self, dtype: Any, *shape: int) -> np.ndarray:
        stored = np.dtype("uint8" if np.dtype(dtype) == bool else dtype).newbyteorder("<")
        return np.frombuffer(self.take(math.prod(shape) * stored.itemsize), stored).astype(dtype).reshape(shape)

    def reals(self, what: str, dtype: Any, *shape: int, low: float = -math.inf, high: float = math.inf) -> np.ndarray:
        values = self.array(dtype, *shape)
        if not (np.isfinite(values).all() and np.all((values >= low) & (values <= high))):
            raise DamagedFile(f"{what} is out of range")
        return values

    def narrowed(self, *shape: int) -> np.ndarray:
        """What `narrowed` wrote, as float64."""
        kind, same = divmod(self.number("a number's type", 0, 2 * len(_NUMBER_TYPES) - 1), 2)
        return np.full(shape, self.reals("a number", _NUMBER_TYPES[kind], *(() if same else shape)), np.float64)

    def finish(self) -> None:
        if self.remaining:
            raise DamagedFile("a part of it is too long")
