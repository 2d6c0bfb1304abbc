"""Finding a recipe, overriding its keys and checking the result."""

from __future__ import annotations

import dataclasses
import difflib
import functools
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from inr.errors import InrError
from inr.recipes.schema import TARGETS, Recipe

DEFAULTS = {"image": "image", "volume": "volume", "shape": "sdf", "scattered": "scattered"}
RecipeSource = str | os.PathLike[str] | Mapping[str, Any]


@functools.cache
def built_in() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"), key=lambda path: path.stem)}


def recipe_path(name: str | os.PathLike[str]) -> Path:
    path = built_in().get(str(name), Path(name))
    if not path.is_file():
        raise InrError(f"there is no recipe {name}: give a YAML file, or one of {', '.join(built_in())}")
    return path


def resolve(source: RecipeSource | None, overrides: Mapping[str, Any]) -> Recipe:
    """A built-in name, a YAML file or a mapping, with `overrides`, whose keys may be dotted or nested."""
    changes = dict(_flatten(overrides))
    keys = dict(_flatten(source if isinstance(source, Mapping) else _read(source) if source else {}))
    if any(changes.get(target) is not None for target in TARGETS):  # A new target replaces the recipe's own.
        keys = {key: value for key, value in keys.items() if key not in TARGETS}
    nested: dict[str, Any] = {}
    for key, value in (keys | changes).items():
        if key not in recipe_keys():
            close = difflib.get_close_matches(key, recipe_keys(), 1)
            hint = f"did you mean {close[0]}?" if close else "`inr fit --help` lists them"
            raise InrError(f"{key} is not a recipe key; {hint}")
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    try:
        recipe = Recipe.model_validate(nested)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(part for part in first["loc"][:2] if isinstance(part, str))
        raise InrError(f"{key} is {first['input']!r}: {first['msg'][0].lower()}{first['msg'][1:]}") from error
    if len(given := [target for target in TARGETS if getattr(recipe, target) is not None]) > 1:
        raise InrError(f"give one target, not both {given[0]} and {given[1]}")
    return recipe


@functools.cache
def recipe_keys() -> dict[str, tuple[str, bool]]:
    """Each dotted key, with its line of help and whether it is a switch."""
    keys = {}
    for name, field in Recipe.model_fields.items():
        if dataclasses.is_dataclass(field.default):
            for each in dataclasses.fields(field.default):
                keys[f"{name}.{each.name}"] = each.metadata["description"], str(each.type).startswith("bool")
            continue
        section = {f"{name}.{key}": each for key, each in getattr(field.annotation, "model_fields", {}).items()}
        for key, entry in (section or {name: field}).items():
            keys[key] = entry.description or "", entry.annotation is bool
    return keys


def _read(name: str | os.PathLike[str]) -> Mapping[str, Any]:
    path = recipe_path(name)
    try:
        content = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise InrError(f"cannot read the recipe {path}: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict):
        raise InrError(f"the recipe {path} must hold keys and values; `inr recipes image` prints one to edit")
    return content


def _flatten(nested: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in nested.items():
        key = prefix + str(name).replace("-", "_")
        if isinstance(value, Mapping) and not prefix and key not in recipe_keys():
            yield from _flatten(value, f"{key}.")
        else:
            yield key, value
