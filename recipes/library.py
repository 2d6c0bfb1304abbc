"""Finding a recipe, overriding its keys, and choosing the method that they describe."""

from __future__ import annotations

import dataclasses
import difflib
import functools
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from pydantic import ValidationError

from inr.errors import InrError
from inr.methods.base import Job, Method, Target
from inr.recipes.schema import METHODS, SIGNALS, Recipe, recipe_type
from inr.runtime.options import parse_yaml

RecipeSource = str | os.PathLike[str] | Mapping[str, Any]


class Key(NamedTuple):
    help: str
    is_switch: bool


@functools.cache
def built_in() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"), key=lambda path: path.stem)}


@functools.cache
def recipe_keys() -> dict[str, Key]:
    """By their dotted names."""
    keys = {}
    for name, field in recipe_type().model_fields.items():
        if dataclasses.is_dataclass(field.default):
            for each in dataclasses.fields(field.default):
                is_switch = str(each.type).startswith("bool")
                keys[f"{name}.{each.name}"] = Key(each.metadata["description"], is_switch)
            continue
        section = {f"{name}.{key}": each for key, each in getattr(field.annotation, "model_fields", {}).items()}
        for key, entry in (section or {name: field}).items():
            keys[key] = Key(entry.description or "", entry.annotation in (bool, bool | None))
    return keys


def resolve(source: RecipeSource | None, overrides: Mapping[str, Any]) -> Recipe:
    """A built-in name, a YAML file or a mapping, with `overrides`, whose keys may be dotted or nested."""
    changes = dict(_flatten(overrides))
    keys = dict(_flatten(source if isinstance(source, Mapping) else _read(source) if source else {}))
    if any(changes.get(target) is not None for target in Target.model_fields):  # It replaces the recipe's own.
        keys = {key: value for key, value in keys.items() if key not in Target.model_fields}
    nested: dict[str, Any] = {}
    for key, value in (keys | changes).items():
        if key not in recipe_keys():
            close = difflib.get_close_matches(key, recipe_keys(), 1)
            hint = f"did you mean {close[0]}?" if close else "`inr fit --help` lists them"
            raise InrError(f"{key} is not a recipe key; {hint}")
        if isinstance(value, bool) and not recipe_keys()[key].is_switch:
            raise InrError(f"{key} is {value}, but it is not a switch; give it a value, or null")
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    try:
        return recipe_type().model_validate(nested)
    except ValidationError as error:
        first = error.errors()[0]
        if not first["loc"]:
            raise first["ctx"]["error"] from None
        key = ".".join(part for part in first["loc"][:2] if isinstance(part, str))
        raise InrError(f"{key} is {first['input']!r}: {first['msg'][0].lower()}{first['msg'][1:]}") from error


def choose_method(recipe: Recipe, job: Job) -> tuple[str, Method]:
    """The method that runs the job, with its name."""
    names = [name for name in SIGNALS[job.kind].methods if recipe.method in (name, "auto")]
    for name in names:
        method = METHODS[name](**{key: getattr(recipe, key) for key in METHODS[name].model_fields})
        if method.suits(job):
            return name, method
    if names:
        raise InrError(f"the method {recipe.method} cannot fit this model; set method to auto")
    if not recipe.needs_input:
        raise InrError("this recipe solves an equation; give it no input or, in Python, a Poisson problem")
    instead = next((f"the recipe {name}" for name in SIGNALS[job.kind].recipes), "the method regression")
    raise InrError(f"the method {recipe.method} does not fit this {job.kind} input; use {instead}")


def default_recipe(given: Recipe, job: Job) -> str | None:
    """The signal's first recipe whose method is the one that was asked for, and has a model if one was given."""
    needs_model = job.model is not None or job.loss is not None or "model" in given.model_fields_set
    recipes = SIGNALS[job.kind].recipes
    for name in recipes:
        method = METHODS.get(_read(name)["method"])
        is_asked = given.method == "auto" or method is METHODS[given.method]
        if method is None or (is_asked and (not needs_model or "model" in method.model_fields)):
            return name
    return next(iter(recipes), None)


def unread_keys(recipe: Recipe, job: Job) -> dict[str, str]:
    """The keys that would change nothing in this job, each with the reason."""
    name, method = choose_method(recipe, job)
    read = {*Recipe.model_fields, *type(method).model_fields}
    keys = {key: "" for key in recipe_keys() if key.partition(".")[0] not in read} | method.unread(job)
    return {key: reason or f"the method {name} does not read it" for key, reason in keys.items()}


def refuse_unread(source: RecipeSource | None, overrides: Mapping[str, Any], job: Job) -> None:
    """A key of the recipe itself may stand unread if it has its default value, or if the overrides made it so."""
    unread = unread_keys(resolve(source, overrides), job)
    given = [key for key, _ in _flatten(overrides)]
    if source not in list(built_in()):
        own = resolve(source, {"method": resolve(source, overrides).method})
        always = unread_keys(own, dataclasses.replace(job, target=own.target, model=None, loss=None))
        given += [key for key in own.dotted(exclude_defaults=True) if key in always]
    if key := next((key for key in given if key in unread), None):
        raise InrError(f"{key} would change nothing, as {unread[key]}; drop it{_recipes_reading(key, job)}")


def _recipes_reading(key: str, job: Job) -> str:
    """The end of a message. Recipes for this kind of signal are named, or else those for any kind."""
    readers: dict[bool, list[str]] = {True: [], False: []}
    for name in built_in():
        recipe = resolve(name, {})
        kinds = [kind for kind, row in SIGNALS.items() if name in row.recipes]
        suits = job.kind in kinds
        if key not in unread_keys(recipe, Job(None, job.kind if suits else kinds[0], Target())):
            readers[suits].append(name)
    if readers[True]:
        return f", or use a recipe that reads it: {', '.join(readers[True])}"
    return f" (only recipes for other inputs read it: {', '.join(readers[False])})" if readers[False] else ""


def _read(name: str | os.PathLike[str]) -> Mapping[str, Any]:
    path = built_in().get(str(name), Path(name))
    if not path.is_file():
        raise InrError(f"there is no recipe {name}: give a YAML file, or one of {', '.join(built_in())}")
    try:
        content = parse_yaml(path.read_bytes())
    except (OSError, ValueError, yaml.YAMLError) as error:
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
