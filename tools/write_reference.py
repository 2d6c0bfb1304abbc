"""Writes docs/reference.md from the signatures and docstrings of the public names."""

from __future__ import annotations

import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from inr.models.queries import Queries

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
MODULES = ("inr", "inr.nn", "inr.training", "inr.datamodules", "inr.zarr")
_WITH_MEMBERS = (
    "Field",
    "Collection",
    "Variables",
    "SplineLevel",
    "SeparableSpline",
    "SplineNetwork",
    "SplineEncoding",
)
"""The other classes are used through the methods of torch, Lightning or Zarr."""
_OF_TORCH = ("forward", "extra_repr", "get_extra_state", "set_extra_state")


def reference() -> str:
    parts = [
        "# Reference",
        "The public names. `python tools/write_reference.py` writes this page from their docstrings.",
    ]
    for name in MODULES:
        parts.append(f"## {name}")
        for member, value in public_names(name).items():
            parts += [f"### {name}.{member}", *_entry(member, value)]
    return "\n\n".join(parts) + "\n"


def public_names(module_name: str) -> dict[str, Any]:
    module = importlib.import_module(module_name)
    return {name: value for name in sorted(module.__all__) if not inspect.ismodule(value := getattr(module, name))}


def public_members(name: str, value: Any) -> dict[str, Any]:
    """The methods and properties of a class that the page describes."""
    if name not in _WITH_MEMBERS:
        return {}
    keys = [*vars(Queries), *vars(value)] if issubclass(value, Queries) else vars(value)
    members = {
        key: getattr(value, key) for key in keys if (key[0] != "_" and key not in _OF_TORCH) or key == "__call__"
    }
    return {key: each for key, each in members.items() if _is_code(each) and inspect.getdoc(each)}


def arguments(value: Any) -> list[inspect.Parameter] | None:
    """None for a property, an exception or a dict."""
    if not callable(value) or (inspect.isclass(value) and issubclass(value, Exception | dict)):
        return None
    return [each for each in inspect.signature(value).parameters.values() if each.name != "self"]


def _entry(name: str, value: Any) -> Iterator[str]:
    yield f"```text\n{_call(name, value)}\n```"
    yield from filter(None, _sections(inspect.getdoc(value) or ""))
    if members := public_members(name, value):
        yield "Members:"
        yield "\n".join(_member(key, each) for key, each in members.items())


def _member(name: str, value: Any) -> str:
    """An item of a list, with the arguments as a list inside it."""
    text, items = _sections(inspect.getdoc(value) or "")
    return f"- `{_call(name, value)}`: {' '.join(text.split())}\n{textwrap.indent(items, '  ')}".rstrip()


def _is_code(value: Any) -> bool:
    return inspect.isroutine(value) or isinstance(value, property)


def _call(name: str, value: Any) -> str:
    """The arguments with their defaults, and without their types."""
    if (given := arguments(value)) is None:
        return name
    plain = [each.replace(annotation=each.empty, default=_shown(each.default)) for each in given]
    return f"{name}{inspect.Signature(plain)}"


def _shown(default: Any) -> Any:
    """A function by its name, and a long value by its type, so that the page holds no addresses."""
    if default is inspect.Parameter.empty or not (inspect.isroutine(default) or len(repr(default)) > 40):
        return default
    text = default.__name__ if inspect.isroutine(default) else f"{type(default).__name__}()"
    return type("Shown", (), {"__repr__": lambda _: text})()


def _sections(docstring: str) -> tuple[str, str]:
    """The text, and the section `Args:` as a Markdown list."""
    text, _, listed = docstring.partition("\nArgs:\n")
    items = re.sub(r"(?m)^    (\S[^:]*):", r"- `\1`:", listed)
    return text.strip(), re.sub(r"(?m)^ {8}", "  ", items)


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
