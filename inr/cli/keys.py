"""Recipe keys as command-line options."""

from __future__ import annotations

import argparse
from typing import Any

from inr.recipes.library import recipe_keys

_PREFIX = "key:"
_TRUTHS = {"true", "false", "yes", "no", "on", "off", "1", "0"}


class _Switch(argparse.Action):
    """True if it has no value. In `--wandb photo.png` the second word is an input."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, option: str | None = None) -> None:
        if value.lower() not in _TRUTHS and hasattr(namespace, "inputs"):
            namespace.inputs, value = [*(namespace.inputs or ()), value], "true"
        setattr(namespace, self.dest, value)


def add_keys(parser: argparse.ArgumentParser, title: str, section: str = "") -> None:
    """An option for each key that starts with `section`."""
    group = parser.add_argument_group(title)
    for key, facts in recipe_keys().items():
        if key.startswith(section) and key != "description":
            names = dict.fromkeys([f"--{key.replace('_', '-')}", f"--{key}"])
            switch: dict[str, Any] = {"nargs": "?", "const": "true", "action": _Switch} if facts.is_switch else {}
            help_ = facts.help.replace("%", "%%")
            group.add_argument(*names, dest=_PREFIX + key, metavar="X", default=argparse.SUPPRESS, help=help_, **switch)


def given_keys(arguments: argparse.Namespace) -> dict[str, Any]:
    given = {name.removeprefix(_PREFIX): value for name, value in vars(arguments).items() if name.startswith(_PREFIX)}
    return {key: None if value in ("null", "None") else value for key, value in given.items()}
