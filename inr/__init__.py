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
    from inr.field.comparing import compare
    from inr.field.field import Field
    from inr.field.fitting import fit
    from inr.measures.fields import evaluate
    from inr.signals.equations import Poisson, SumOfProducts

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
    "Poisson": "signals.equations",
    "SumOfProducts": "signals.equations",
    "compare": "field.comparing",
    "evaluate": "measures.fields",
    "fit": "field.fitting",
    "load": "export.files",
} | dict.fromkeys(["datamodules", "nn", "training", "zarr"], "")
__getattr__ = on_first_use(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__
