"""A user's own module, given in Python or named in a recipe by its import path."""

from __future__ import annotations

import inspect
import os
import pkgutil
import runpy
import sys
from typing import Any

from torch import nn

from inr.bridge.framed import Framed
from inr.errors import InrError
from inr.methods.options import ModelOptions
from inr.nn.bounds import check_unit_bounds
from inr.nn.queries import outputs_of


def import_model(options: ModelOptions, params: int | None, dims: int, channels: int) -> nn.Module:
    """Calls the class or function with `model.args`, and with whichever of the signal's sizes it has a name for."""
    name, budget = options.kind, params or options.budget
    sizes = {"dims": dims, "in_features": dims, "out_features": channels, "channels": channels, "params": budget}
    try:
        maker = _resolve(name)
        wanted = inspect.signature(maker).parameters
        model = maker(**{key: size for key, size in sizes.items() if key in wanted} | options.args)
    except Exception as error:
        raise InrError(
            f"cannot build the model {name}: {type(error).__name__}: {' '.join(str(error).split())}"
        ) from error
    if not isinstance(model, nn.Module):
        raise InrError(f"{name} gives a {type(model).__name__}; it must give a torch.nn.Module")
    return checked(model, name, params, dims, channels)


def checked(model: nn.Module, name: str, params: int | None, dims: int, channels: int) -> nn.Module:
    """`model` itself, if it suits the signal and has at most `params` parameters."""
    if isinstance(model, Framed):
        raise InrError("a fit's model works on the unit cube; of a module from to_torch, give its .network")
    check_unit_bounds(model)
    if (outputs := outputs_of(model, dims)) != channels:
        raise InrError(f"{name} has {outputs} outputs, but the signal has {channels}; let it take out_features")
    count = sum(parameter.numel() for parameter in model.parameters())
    if params is not None and count > params:
        raise InrError(f"params is {params}, but {name} has {count}; raise it, or make the model smaller")
    return model


def _resolve(name: str) -> Any:
    home, _, attribute = name.rpartition(":")
    sys.path.append(os.getcwd())  # A console script, unlike `python -m`, does not look in the working folder.
    try:
        return runpy.run_path(home)[attribute] if home.endswith(".py") else pkgutil.resolve_name(name)
    finally:
        sys.path.remove(os.getcwd())
