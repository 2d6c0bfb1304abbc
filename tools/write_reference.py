"""Writes docs/reference.md from the signatures and docstrings of the public names."""

from __future__ import annotations

import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
MODULES = ("inr", "inr.nn", "inr.training", "inr.datamodules", "inr.zarr")
_WITH_MEMBERS = ("Field", "SplineLevel", "SeparableSpline", "SplineNetwork", "SplineEncoding")
"""The other classes are used through the methods of torch, Lightning or Zarr."""
_OF_TORCH = ("forward", "extra_repr", "get_extra_state", "set_extra_state")


def reference() -> str:
    parts = [
        "# Reference",
        "The public names. `python tools/write_reference.py` writes this page from their docstrings.",
    ]
    for name in MODULES:
        module = importlib.import_module(name)
        parts.append(f"## {name}")
        for member in sorted(module.__all__):
            if not inspect.ismodule(value := getattr(module, member)):
                parts += [f"### {name}.{member}", *_entry(member, value)]
    return "\n\n".join(parts) + "\n"


def _entry(name: str, value: Any) -> Iterator[str]:
    yield f"```text\n{_call(name, value)}\n```"
    yield _markdown(inspect.getdoc(value) or "")
    if name in _WITH_MEMBERS:
        members = {key: getattr(value, key) for key in vars(value) if key[0] != "_" and key not in _OF_TORCH}
        documented = {key: text for key, each in members.items() if _is_code(each) and (text := inspect.getdoc(each))}
        yield "\n".join(f"- `{_call(key, members[key])}`: {' '.join(text.split())}" for key, text in documented.items())


def _is_code(value: Any) -> bool:
    return inspect.isroutine(value) or isinstance(value, property)


def _call(name: str, value: Any) -> str:
    """The arguments with their defaults, and without their types."""
    if not callable(value) or (inspect.isclass(value) and issubclass(value, Exception)):
        return name
    given = [each for each in inspect.signature(value).parameters.values() if each.name != "self"]
    plain = [each.replace(annotation=each.empty, default=_shown(each.default)) for each in given]
    return f"{name}{inspect.Signature(plain)}"


def _shown(default: Any) -> Any:
    """A function by its name, and a long value by its type, so that the page holds no addresses."""
    if default is inspect.Parameter.empty or not (inspect.isroutine(default) or len(repr(default)) > 40):
        return default
    text = default.__name__ if inspect.isroutine(default) else f"{type(default).__name__}()"
    return type("Shown", (), {"__repr__": lambda _: text})()


def _markdown(docstring: str) -> str:
    """The section `Args:` becomes a list."""
    text, _, arguments = docstring.partition("\nArgs:\n")
    items = re.sub(r"(?m)^    (\S[^:]*):", r"- `\1`:", arguments)
    return "\n\n".join(filter(None, [text.strip(), re.sub(r"(?m)^ {8}", "  ", items)]))


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
