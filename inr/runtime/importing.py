"""Modules that are imported only when they are needed."""

from __future__ import annotations

import importlib
from types import ModuleType

from inr.errors import InrError


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional library, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InrError(f"{extra.upper()} files need {module}: run pip install 'inr[{extra}]'") from error
