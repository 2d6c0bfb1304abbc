"""Which recipe and which method fit each kind of signal. Imports neither NumPy nor torch."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import NamedTuple

from inr.methods.base import Fit, Job, Method, Prelude
from inr.methods.collection import AutoDecoder
from inr.methods.function import Interpolation
from inr.methods.patches import Patches
from inr.methods.poisson import Poisson
from inr.methods.pyramid import Pyramid
from inr.methods.regression import Regression
from inr.methods.scattered import Scattered
from inr.methods.shapes import Sdf
from inr.training.solver import Solver


class Row(NamedTuple):
    recipes: tuple[str, ...]
    """The built-in ones. The default is the first whose method takes what the caller gave."""
    methods: tuple[str, ...]
    """A recipe whose `method` is auto gets the first that suits its keys."""


METHODS: dict[str, type[Method]] = {
    "autodecoder": AutoDecoder,
    "interpolation": Interpolation,
    "patches": Patches,
    "poisson": Poisson,
    "pyramid": Pyramid,
    "regression": Regression,
    "scattered": Scattered,
    "sdf": Sdf,
}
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


def prepare(method: Method, job: Job, run: Callable[[Solver], None] | None = None) -> Fit:
    """Loads the method's numerical code, which is the module `fit` of its package. Its keys need none of that.

    `run` may take the steps of a prelude, if the fit has one.
    """
    fit = importlib.import_module(f"{type(method).__module__}.fit").prepare(method, job)
    if not isinstance(fit, Prelude):
        return fit
    if run is not None and not fit.solver.done:
        run(fit.solver)
    while not fit.solver.done:
        fit.solver.step()
    return fit.then()
