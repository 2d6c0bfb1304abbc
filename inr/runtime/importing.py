"""Modules that are imported only when they are needed."""

from __future__ import annotations

import importlib
import sys
from types import ModuleType

from inr.errors import InrError


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional library, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InrError(f"{extra.upper()} files need {module}: run pip install 'inr[{extra}]'") from error


def is_instance(value: object, module: str, name: str) -> bool:
    """Of a library's class, without importing it: a library that has not been imported has made no values."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))
