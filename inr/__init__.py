"""Images, shapes and volumes as small files of separable splines that can be queried anywhere.

Each name is imported when it is first used, so that reading a file never loads torch.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from inr.errors import InrError
from inr.runtime.importing import on_first_use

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
} | dict.fromkeys(["datamodules", "nn", "training", "zarr"], "")
__getattr__ = on_first_use(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__
