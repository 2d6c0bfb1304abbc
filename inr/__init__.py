"""Images, shapes and volumes as small files of separable splines that can be queried anywhere.

Each name is imported when it is first used, so that reading a file never loads torch.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from inr.errors import InrError

if TYPE_CHECKING:
    from inr import datamodules, nn, training
    from inr.export.files import load
    from inr.field.field import Field
    from inr.formats.equations import Poisson, SumOfProducts
    from inr.measures.fields import evaluate
    from inr.recipes.api import fit
    from inr.recipes.comparing import compare

__all__ = [
    "Field",
    "InrError",
    "Poisson",
    "SumOfProducts",
    "compare",
    "datamodules",
    "evaluate",
    "fit",
    "load",
    "nn",
    "training",
]

_HOMES = {
    "Field": "field.field",
    "Poisson": "formats.equations",
    "SumOfProducts": "formats.equations",
    "compare": "recipes.comparing",
    "evaluate": "measures.fields",
    "fit": "recipes.api",
    "load": "export.files",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"inr.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"inr.{name}")
    raise AttributeError(f"module 'inr' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
