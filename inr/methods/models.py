"""A fit's model: the recipe's, sized for a signal, or a user's own; and how it is stored once it is trained."""

from __future__ import annotations

import inspect
import math
import os
import pkgutil
import runpy
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import pytorch_lightning as pl
from torch import nn

from inr.bridge.modules import Framed
from inr.codec.architectures import KINDS, Architecture
from inr.codec.building import build, nth_architecture, sized
from inr.codec.networks import ModuleModel
from inr.errors import InrError
from inr.export.quantising import FINEST, SHARE, Roundings
from inr.methods.base import Job
from inr.methods.options import ModelMethod, ModelOptions, TrainOptions
from inr.models.record import Record
from inr.nn.builtin import Request
from inr.nn.derivatives import outputs_of
from inr.nn.level import check_unit_bounds
from inr.nn.separable import per_axis
from inr.runtime.memory import require_memory
from inr.runtime.messages import one_line
from inr.training import ClipFactors, NormaliseFactors


def build_model(method: ModelMethod, job: Job, finest: Sequence[int], channels: int, **sizing: Any) -> nn.Module:
    """The caller's model, or else the recipe's, on [0, 1]^D. The other arguments are as for `choose_architecture`."""
    if job.model is None and not method.model.is_imported:
        return build(choose_architecture(method, job, finest, channels, **sizing))
    name, model, params = "the model", job.model, job.target.params
    if model is None:
        name, model = method.model.kind, _imported(method.model, params, len(finest), channels)
    if isinstance(model, Framed):
        raise InrError("a fit's model works on the unit cube; of a module from to_torch, give its .network")
    check_unit_bounds(model)
    if (outputs := outputs_of(model, len(finest))) != channels:
        raise InrError(f"{name} has {outputs} outputs, but the signal has {channels}; let it take out_features")
    count = sum(parameter.numel() for parameter in model.parameters())
    if params is not None and count > params:
        raise InrError(f"params is {params}, but {name} has {count}; raise it, or make the model smaller")
    return model


def factor_callbacks(train: TrainOptions, tolerance: float = 1) -> list[pl.Callback]:
    """The optimisers of the recipes' own models are tuned for factors of unit RMS."""
    callbacks: list[pl.Callback] = [NormaliseFactors(tolerance=tolerance)] if train.normalise else []
    return callbacks if train.clip is None else [*callbacks, ClipFactors(train.clip)]


def given_grid(options: ModelOptions, dims: int) -> list[int] | None:
    given = options.grid
    return None if given is None else per_axis(given[0] if len(given) == 1 else given, dims, "model.grid")


def choose_architecture(
    method: ModelMethod,
    job: Job,
    finest: Sequence[int],
    channels: int,
    useful: int = 0,
    spans_per_term: float = 10,
    most_terms: int = 1 << 30,
) -> Architecture:
    """The sizes of a built-in model. `finest` is the signal's resolution along each axis.

    Unless the recipe gives `params`, the budget is lowered to the `useful` number of parameters. It goes furthest when
    all axes together have about `spans_per_term` times the rank. What `most_terms` leaves goes to a finer grid.
    """
    options, grid = method.model, given_grid(method.model, len(finest))
    hidden = options.hidden if options.residual else ()
    request = Request(finest, grid, (), options.rank, most_terms, options.degree, options.layers, options.path, hidden)

    def count(spans: Sequence[int], n: int) -> int:
        return nth_architecture(options.kind, replace(request, spans=spans), channels, n).parameters

    coarsest = request.scaled(0)
    fixed = count(coarsest, 1)
    budget = job.target.params or max(fixed, min(options.budget, (useful or options.budget) + fixed))
    free = max(budget - fixed, 0)
    terms = options.rank or min(most_terms, math.sqrt(free / spans_per_term) + 1)
    spans = request.scaled(free / terms / sum(finest))
    if not job.target.params and (grid or options.rank):  # Sizes that are spelt out are not held to the default budget.
        budget = max(budget, count(spans, 1))
    while count(spans, most_terms if terms == most_terms else 1) > budget and spans != coarsest:
        spans = [max(1, n * 49 // 50) for n in spans]
    architecture = sized(options.kind, replace(request, spans=spans), channels, budget)
    widest = KINDS[options.kind].width or max(shape[-1] for shape in architecture.shapes())
    require_memory(48 * architecture.parameters + 32 * method.train.batch * widest, "training this model")
    return architecture


def _imported(options: ModelOptions, params: int | None, dims: int, channels: int) -> nn.Module:
    """Calls the class or function with `model.args`, and with whichever of the signal's sizes it has a name for."""
    name, budget = options.kind, params or options.budget
    sizes = {"dims": dims, "in_features": dims, "out_features": channels, "channels": channels, "params": budget}
    try:
        maker = _resolve(name)
        wanted = inspect.signature(maker).parameters
        model = maker(**{key: size for key, size in sizes.items() if key in wanted} | options.args)
    except Exception as error:
        raise InrError(f"cannot build the model {name}: {type(error).__name__}: {one_line(error)}") from error
    if not isinstance(model, nn.Module):
        raise InrError(f"{name} gives a {type(model).__name__}; it must give a torch.nn.Module")
    return model


def _resolve(name: str) -> Any:
    home, _, attribute = name.rpartition(":")
    sys.path.append(os.getcwd())  # A console script, unlike `python -m`, does not look in the working folder.
    try:
        return runpy.run_path(home)[attribute] if home.endswith(".py") else pkgutil.resolve_name(name)
    finally:
        sys.path.remove(os.getcwd())


def quantised(field: Record, job: Job, error: Callable[[Record], float], is_loss: bool = False) -> Record:
    """`field` as it will be stored. `error` is a field's root mean square error, in the frame's normalised values;
    or, if `is_loss`, a loss of any scale.

    If no step meets the job's target this gives the nearest, and the runner reports what that reaches.
    """
    if job.full_precision or type(field.model) is ModuleModel:
        return field
    roundings = Roundings(field)
    if job.target.bytes is not None:
        return roundings.within_bytes(job.target.bytes)
    own = error(field)
    if is_loss:
        return roundings.coarsest(lambda stored: error(stored) <= own + SHARE**2 * abs(own))
    if job.target.psnr is None:
        return roundings.at(max(SHARE * own, FINEST))
    allowed = 10 ** (-job.target.psnr / 20)
    return roundings.coarsest(lambda stored: error(stored) <= allowed) if own <= allowed else roundings.at(FINEST)
