"""Recipe keys as command-line options."""

from __future__ import annotations

import argparse
from typing import Any

from inr.recipes.library import recipe_keys

_PREFIX = "key:"


def add_keys(parser: argparse.ArgumentParser, title: str, section: str = "") -> None:
    """An option for each key that starts with `section`. A switch with no value means true."""
    group = parser.add_argument_group(title)
    for key, (text, is_switch) in recipe_keys().items():
        if key.startswith(section) and key != "description":
            names = dict.fromkeys([f"--{key.replace('_', '-')}", f"--{key}"])
            switch: dict[str, Any] = {"nargs": "?", "const": "true"} if is_switch else {}
            help_ = text.replace("%", "%%")
            group.add_argument(*names, dest=_PREFIX + key, metavar="X", default=argparse.SUPPRESS, help=help_, **switch)


def given_keys(arguments: argparse.Namespace) -> dict[str, Any]:
    given = {name.removeprefix(_PREFIX): value for name, value in vars(arguments).items() if name.startswith(_PREFIX)}
    return {key: None if value in ("null", "None") else value for key, value in given.items()}
