"""`inr.compare`: several models on one signal, with the same samples, budget and measures."""

from __future__ import annotations

import functools
import math
import timeit
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from inr.codec import container
from inr.codec.architectures import KINDS
from inr.codec.networks import ModuleModel, NetworkQuantiser
from inr.errors import InrError
from inr.export.quantising import FINEST, SHARE, Roundings
from inr.field.field import Field
from inr.field.fitting import fit
from inr.formats.signals import read_signal
from inr.measures.fields import evaluate, measure_scattered
from inr.methods.base import Job
from inr.models.record import Record, record_of
from inr.recipes.library import resolve, unread_keys
from inr.recipes.schema import SIGNALS
from inr.runtime.surroundings import import_torch
from inr.signals.grid import Grid
from inr.signals.kinds import Signal, raw_bytes, signal_kind
from inr.signals.scattered import Scattered
from inr.signals.shape import Shape

MODELS: dict[str, dict[str, Any]] = {
    "patches": {},
    "separable": {"model.residual": False},
    "separable+mlp": {"model.residual": True, "model.path": "mlp"},
    "separable+kan": {"model.residual": True, "model.path": "kan"},
    "tensorf": {"model.residual": True, "model.degree": 1, "train.optimiser": "adam"},
    **{kind: {"model.kind": kind} for kind in KINDS if kind != "separable"},
}
_TRAINING = {"train.steps": 1000, "train.batch": 8192, "train.lr": None}
_QUERIES = 1 << 16


@dataclass(frozen=True)
class Entry:
    model: str
    field: Field | None
    """Its `report` has the metrics, measured on its file's bytes."""
    refusal: str = ""
    """Why there is no field."""

    @property
    def figures(self) -> dict[str, Any]:
        return {"model": self.model, **(self.field.report if self.field else {"refused": self.refusal})}


def compare(
    source: Any = None,
    *,
    params: int,
    models: Sequence[str] | None = None,
    points: Any = None,
    values: Any = None,
    progress: bool = True,
    on_entry: Callable[[Entry], object] | None = None,
    **keys: Any,
) -> list[Entry]:
    """Fit several models of the same size to one signal, and return an entry with the results of each.

    Trained models get the same batches for the same number of steps, each with its own optimiser.

    Args:
        source: An image, a volume, a shape or a table, as for `inr.fit`.
        params: The most parameters that a model may have.
        models: Names that `inr compare --help` lists, or import paths such as "my_nets:Fourier".
        points, values: Scattered samples, (N, D) and (N, C), in place of a source. They are measured on a tenth of
            them that no model sees.
        progress: Show progress bars, on a terminal or in a notebook.
        on_entry: A function that gets each entry as soon as it is ready.
        keys: Recipe keys for all the models, as for `inr.fit`.
    """
    given = resolve(None, {**keys, "params": params})
    if (source is None) == (points is None and values is None):
        raise InrError("give either a source or points= and values= to compare the models on")
    signal = Scattered.of(points, values) if source is None else read_signal(source, given.input)
    kind, is_grid = signal_kind(signal), isinstance(signal, Grid)
    usual = [name for name in MODELS if name != "separable+kan" and (is_grid or name != "patches")]
    chosen = {name: _keys_of(name, is_grid) for name in ([models] if isinstance(models, str) else models or usual)}
    unlabelled = {"labels": False} if is_grid else {}  # Labels that are stored beside a model would hide its errors.
    shared = _TRAINING | unlabelled | given.dotted(exclude_unset=True)
    held = None
    if isinstance(signal, Scattered):
        if len(signal.points) < 20:
            raise InrError(f"{len(signal.points)} samples are too few to hold some out; give at least 20")
        is_held = np.random.default_rng(given.seed).permutation(len(signal.points)) % 10 == 0
        signal, held = (Scattered(signal.points[rows], signal.values[rows]) for rows in (~is_held, is_held))

    import_torch()
    import inr.recipes.training  # noqa: F401  (Or the first model's time would include torch's import.)

    job, fits = Job(signal, kind, given.target), {}
    for name, own in chosen.items():
        recipe = kind if name == "patches" else f"{kind}-global" if is_grid else SIGNALS[kind].recipes[0]
        overrides: dict[str, Any] = shared | own | {"tracking.name": name}
        unread = unread_keys(resolve(recipe, overrides), job)
        fits[name] = recipe, {key: value for key, value in overrides.items() if key not in unread}
    for key in given.dotted(exclude_unset=True):
        if not any(key in overrides for _, overrides in fits.values()):
            raise InrError(f"{key} would change nothing, as none of these models reads it; drop it")

    entries = []
    for name, (recipe, overrides) in fits.items():
        try:
            field = record_of(fit(signal, recipe, progress=progress, **overrides))
        except InrError as error:
            entries.append(Entry(name, None, str(error)))
        else:
            field = field if name in MODELS else _rounded(field, signal)
            field.report |= measure_scattered(field, held) if held else {}
            probes = np.random.default_rng(0).uniform(field.bounds[0], field.bounds[1], (_QUERIES, field.dims))
            seconds = min(timeit.repeat(functools.partial(field, probes), number=1, repeat=3))
            field.report["queries_per_second"] = _QUERIES / seconds
            entries.append(Entry(name, Field(field)))
        if on_entry:
            on_entry(entries[-1])
    if not any(entry.field for entry in entries):
        raise InrError(f"no model could be fitted; for {entries[0].model}, {entries[0].refusal}")
    return entries


def _keys_of(name: str, is_grid: bool) -> dict[str, Any]:
    if name == "patches" and not is_grid:
        raise InrError("the model patches is for images and volumes; leave it out")
    if name not in MODELS and "." not in name and ":" not in name:
        raise InrError(f"there is no model {name!r}: give {', '.join(MODELS)}, or a path such as package.module:Class")
    return MODELS.get(name, {"model.kind": name})


def _rounded(field: Record, signal: Signal) -> Record:
    """A caller's model by the rule of the others. Its bytes are those of its coded parameters and the frame."""
    if isinstance(signal, Shape):
        own = math.sqrt(np.square(field(signal.vertices)).mean()) / field.frame.scale[0]
    else:
        own = 10 ** (-field.report["psnr"] / 20)
    error = max(SHARE * own, FINEST)
    if type(field.model) is ModuleModel:
        quantiser = NetworkQuantiser(field.model, field.frame)
        model, size = quantiser.rounded(quantiser.step_for(error))
        rounded, size = field.with_model(model), size + container.overhead(field)
    else:
        size = len(container.encode(rounded := Roundings(field).at(error)))
    metrics = {name: value for name, value in evaluate(rounded, signal).items() if name in field.report}
    rounded.report = field.report | metrics | {"bytes": size, "ratio": raw_bytes(signal) / size}
    return rounded
