"""Every key of a recipe, and the table of which recipe and which method fit each kind of signal.

Imports neither NumPy nor torch, so that `inr fit --help` is quick.
"""

from __future__ import annotations

import functools
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field, create_model

from inr.formats.options import ReadOptions
from inr.methods.base import Devices, Method, Target
from inr.methods.collection import AutoDecoder
from inr.methods.function import Interpolation
from inr.methods.patches import Patches
from inr.methods.poisson import Poisson
from inr.methods.pyramid import Pyramid
from inr.methods.regression import Regression
from inr.methods.scattered import Scattered
from inr.methods.shapes import Sdf
from inr.runtime.options import split_list
from inr.training.wandb_runs import TrackingOptions


class Row(NamedTuple):
    recipes: tuple[str, ...]
    """The built-in ones. The default is the first whose method takes what the caller gave."""
    methods: tuple[str, ...]
    """A recipe whose `method` is auto gets the first that suits its keys."""


_METHODS: list[type[Method]] = [AutoDecoder, Interpolation, Patches, Poisson, Pyramid, Regression, Scattered, Sdf]
METHODS = {method.__name__.lower(): method for method in _METHODS}
SIGNALS = {
    "image": Row(("image", "image-best", "image-global"), ("regression", "patches")),
    "volume": Row(("volume", "volume-best", "volume-global"), ("regression", "patches")),
    "shape": Row(("sdf", "sdf-compact"), ("sdf", "pyramid")),
    "scattered": Row(("scattered",), ("scattered", "regression")),
    "function": Row(("function", "sdf", "sdf-compact"), ("interpolation", "sdf", "pyramid")),
    "collection": Row(("collection",), ("autodecoder",)),
    "equation": Row(("poisson",), ("poisson",)),
    "datamodule": Row((), ("regression",)),
}


def _numbers(value: Any) -> Any:
    """One number or several, from the command line, Python or NumPy. NaN and infinity are no-data in any case."""
    value = split_list(value.tolist() if hasattr(value, "tolist") else value)
    values = [value] if isinstance(value, float | int) else value
    if not isinstance(values, list | tuple | set):
        return values
    values = [each.item() if hasattr(each, "item") else each for each in values]
    return [each for each in values if str(each).strip().lower().lstrip("+-") not in ("nan", "inf")]


_Numbers = Annotated[tuple[int | float, ...], BeforeValidator(_numbers)]


def _known(name: str) -> str:
    if name not in ("auto", *METHODS):
        raise ValueError(f"give auto, or one of {', '.join(METHODS)}")
    return name


class Recipe(Devices, Target):
    """The keys that every fit has. `recipe_type` adds those of the methods."""

    description: str = Field("", description="One line for `inr recipes`.")
    method: Annotated[str, AfterValidator(_known)] = Field(
        "auto", description=f"{', '.join(METHODS)}; or auto, for the one that suits the input."
    )
    seed: int = Field(0, ge=0, lt=2**63, description="The same input, options and seed give the same file.")
    nodata: _Numbers | None = Field(None, description="Values that mean no data: not fitted, and given back exactly.")
    labels: bool | None = Field(None, description="Whether a grid's values are labels; by default, judged from them.")
    share_cores: bool = Field(False, description="If torch is already imported, keep it quick on crowded cores.")
    wandb: bool = Field(False, description="Track the fit with Weights & Biases.")
    input: ReadOptions = ReadOptions()
    tracking: TrackingOptions = TrackingOptions()

    @property
    def target(self) -> Target:
        return Target(**{name: getattr(self, name) for name in Target.model_fields})

    @property
    def needs_input(self) -> bool:
        return self.method != "poisson"

    def dotted(self, **options: Any) -> dict[str, Any]:
        """The values under their dotted keys. The options are those of `model_dump`."""
        keys: dict[str, Any] = {}
        for name, value in self.model_dump(mode="json", **options).items():
            if name == "input" and (options.get("exclude_unset") or options.get("exclude_defaults")):
                value = {key: each for key, each in value.items() if each != getattr(ReadOptions, key)}
            keys |= {f"{name}.{key}": each for key, each in value.items()} if isinstance(value, dict) else {name: value}
        return keys


@functools.cache
def recipe_type() -> type[Recipe]:
    fields = {name: field for method in METHODS.values() for name, field in method.model_fields.items()}
    own: dict[str, Any] = {name: (field.annotation, field) for name, field in fields.items()}
    return create_model("Recipe", __base__=Recipe, **own)
