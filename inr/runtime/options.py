"""What recipe keys are made of. Imports neither NumPy nor torch, so that `inr fit --help` is quick."""

from __future__ import annotations

import re
from typing import Annotated, Any

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


def split_list(value: Any) -> Any:
    """Lets the command line say 64,64 or [64, 64], and anyone say 64 for a list of one."""
    if isinstance(value, str):
        return [part for part in value.strip("[]()").split(",") if part.strip()]
    return [value] if isinstance(value, int) else value


Count = Annotated[int, Field(ge=1, le=2**40)]
Counts = Annotated[tuple[Annotated[int, Field(ge=1, le=2**20)], ...], BeforeValidator(split_list), Field(min_length=1)]
Positive = Annotated[float, Field(gt=0)]


class Options(BaseModel):
    """A group of recipe keys. Each field's description is its line in `inr fit --help`."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )


def parse_yaml(text: str | bytes) -> Any:
    """By the core schema of YAML 1.2. PyYAML's own is that of 1.1, in which 030 is 24 and 1:30 is 90."""
    return yaml.load(text, _CoreLoader)


class _CoreLoader(yaml.SafeLoader):
    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?[0-9]+",
    "float": r"[-+]?((\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?|\.inf)|\.nan",
    "merge": r"<<",
}.items():
    _CoreLoader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(rf"(?:{_pattern})\Z"), None)
_CoreLoader.add_constructor("tag:yaml.org,2002:int", lambda _, node: int(node.value))
