"""What the sections of a recipe are made of."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


def split_list(value: Any) -> Any:
    """Lets the command line say 64,64 or [64, 64], and anyone say 64 for a list of one."""
    if isinstance(value, str):
        return [part for part in value.strip("[]()").split(",") if part.strip()]
    return [value] if isinstance(value, int) else value


Count = Annotated[int, Field(ge=1, le=2**40)]
Counts = Annotated[tuple[Annotated[int, Field(ge=1, le=2**20)], ...], BeforeValidator(split_list), Field(min_length=1)]
Positive = Annotated[float, Field(gt=0)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)
