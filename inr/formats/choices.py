"""Pick one grid from a file or folder that holds several, or list them and name the option that picks."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from inr.errors import InrError

_SHOWN = 20


class SeveralVariables(InrError):
    """No key says which variable of a dataset is meant. `inr.fit` then takes all their `names`."""

    def __init__(self, message: str, names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.names = names


def choose_key(shapes: Mapping[str, tuple[int, ...]], key: str | None, noun: str = "array") -> str:
    """The array that `key` names, or the only one that holds more than one number."""
    candidates = [name for name, shape in shapes.items() if math.prod(shape) > 1] or list(shapes)
    if key is None and len(candidates) == 1:
        return candidates[0]
    for name in (key, (key or "").strip("/")):
        if name and name in shapes:
            return name
    if not shapes:
        raise InrError(f"it holds no {noun} of numbers")
    listing = _listing([f"{name} {shapes[name]}" for name in candidates])
    cause = f"it holds {len(candidates)} {noun}s" if key is None else f"it has no {noun} named {key!r}"
    message = f"{cause}: choose with --input.key from {listing}"
    raise SeveralVariables(message, candidates) if key is None and noun == "variable" else InrError(message)


def choose_series(descriptions: Sequence[str], choice: int | None) -> int:
    """The index of the series that was asked for, or of the only one."""
    if choice is None and len(descriptions) == 1:
        return 0
    if choice is not None and 0 <= choice < len(descriptions):
        return choice
    cause = f"it holds {len(descriptions)} series" if choice is None else f"it has no series {choice}"
    listing = _listing([f"{index}: {text}" for index, text in enumerate(descriptions)])
    raise InrError(f"{cause}: choose with --input.series from {listing}")


def _listing(entries: list[str]) -> str:
    text = "; ".join(entries[:_SHOWN]) + (" ..." if entries[_SHOWN:] else "")
    return "".join(filter(str.isprintable, text))
