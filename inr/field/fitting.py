"""`inr.fit`. Everything that can be refused is checked here, before torch is even imported."""

from __future__ import annotations

import dataclasses
import functools
import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inr.codec.variables import with_coordinates
from inr.errors import InrError
from inr.export.files import check_suffix
from inr.field.field import Field, Variables
from inr.formats.choices import SeveralVariables
from inr.formats.members import Members
from inr.formats.reading import source_files
from inr.formats.signals import declared, read_mask, read_signal
from inr.methods.base import Job, Method
from inr.models.record import record_of
from inr.recipes.library import RecipeSource, choose_method, default_recipe, refuse_unread, resolve
from inr.recipes.runner import Run, deliver, solve
from inr.recipes.schema import METHODS, SIGNALS, Recipe
from inr.runtime.files import PathLike, check_output, check_replaceable, suffix
from inr.runtime.surroundings import import_torch
from inr.signals.equations import Poisson
from inr.signals.function import Function
from inr.signals.grid import Grid
from inr.signals.kinds import signal_kind
from inr.signals.scattered import Scattered

if TYPE_CHECKING:
    import pytorch_lightning as pl
    from torch import nn

    from inr.training.losses import Loss


def fit(
    source: Any = None,
    recipe: RecipeSource | None = None,
    *,
    psnr: float | None = None,
    max_error: float | None = None,
    relative_error: float | None = None,
    bytes: int | None = None,
    params: int | None = None,
    bounds: Any = None,
    points: Any = None,
    values: Any = None,
    mask: Any = None,
    nodata: float | Sequence[float] | None = None,
    labels: bool | None = None,
    axes: str | None = None,
    model: nn.Module | Mapping[str, Any] | None = None,
    loss: Loss | None = None,
    callbacks: Sequence[pl.Callback] = (),
    output: PathLike | None = None,
    force: bool = False,
    resume: bool = False,
    progress: bool = True,
    **keys: Any,
) -> Any:
    """Fit a signal, and return its field. `field.report` has the metrics, measured on the file's bytes.

    A dataset of several variables gives `Variables`, in which each has its own field, unless `input.key` names one.

    Args:
        source: An image, a volume or a shape (a path, an array or a trimesh object), a `Poisson` problem, a
            LightningDataModule of your own, or a function (N, D) -> (N,) or (N, C), such as a torch module or a field.
        recipe: A name, a YAML file or a mapping. By default, the recipe for the kind of signal.
        psnr, max_error, relative_error, bytes, params: The target that the file must meet. Give at most one.
        bounds: (low, high), the corners of the box in which a function is fitted.
        points, values: Scattered samples, (N, D) and (N, C), in place of a source.
        mask: True where a grid's sample is left out: an array, or the path of a file that is not zero there.
        nodata: Physical values that mean no data. They are not fitted, and come back exactly.
        labels: Whether a grid's values are labels, which stay exact. By default that is judged from the grid.
        axes: Names an array's axes, as in "zyx" or "yxc".
        model: A torch module from [0, 1]^D to C values, which is trained in place; or the recipe's `model` keys.
        loss: (model, batch) -> a scalar, in place of the recipe's loss.
        callbacks: More Lightning callbacks.
        output: Where to write the file. An interrupted fit leaves a checkpoint beside it.
        force: Replace an existing output that is no fitted file, and existing curves.
        resume: Go on from that checkpoint, if there is one.
        progress: Show a progress bar, on a terminal or in a notebook.
        keys: Any other key of the recipe: `seed=1`, `train={"steps": 500}`.
    """
    started = time.perf_counter()
    if isinstance(model, Mapping):
        keys["model"], model = model, None
    named: dict[str, Any] = {"psnr": psnr, "max_error": max_error, "bytes": bytes, "params": params, "input.axes": axes}
    named |= {"relative_error": relative_error, "nodata": nodata, "labels": labels}
    overrides = keys | {key: value for key, value in named.items() if value is not None}
    options = resolve(recipe, overrides)
    path, mask_path = (Path(each) if isinstance(each, str | os.PathLike) else None for each in (source, mask))
    inputs = [file for each in (path, mask_path) if each for file in source_files(each)]
    checkpoint = None if output is None else Path(f"{Path(output)}.ckpt")
    if output is not None and checkpoint:
        check_suffix(output)
        check_output(output, inputs, force)
        check_replaceable(checkpoint, force or resume)  # Resuming refuses all but its own checkpoint.
    elif resume:
        raise InrError("resume needs the output of the interrupted fit, beside which its checkpoint lies")

    try:
        signal, kind = _signal(source, bounds, points, values, options)
    except SeveralVariables as several:
        is_for_one = options.target.name in ("bytes", "params") or model is not None or options.tracking.csv
        if is_for_one or (output and suffix(output) != ".inrz"):
            raise InrError(f"{several}. A budget, a model, curves and .safetensors are for one variable") from several
        shared: dict[str, Any] = {"loss": loss, "callbacks": callbacks, "progress": progress, "force": force}
        one = functools.partial(fit, recipe=recipe, **shared, **overrides)
        fields = _fit_variables(source, several.names, options, mask, one)
        if output is not None:
            fields.save(output, force)
        return fields
    if recipe is None:
        recipe = default_recipe(options, Job(signal, kind, options.target, model=model, loss=loss))
        options = resolve(recipe, overrides)
    if isinstance(signal, Grid):
        signal = declared(signal, options.nodata, options.labels)
        mask = read_mask(mask, signal.info)
    elif options.labels is not None:
        raise InrError("labels is for images and volumes")
    elif options.nodata is not None:
        if not isinstance(signal, Scattered):
            raise InrError("nodata is for images and volumes, and for scattered samples")
        signal = signal.without(options.nodata)
    job = Job(signal, kind, options.target, options.seed, mask, model, loss, options.labels is None)
    name, method = choose_method(options, job)
    _check_suited(name, method, job)
    refuse_unread(recipe, overrides, job)
    job = dataclasses.replace(job, full_precision=_is_full_precision(method, job, output))
    title = (path.name if path else kind) if progress else None
    output = None if output is None else Path(output)
    run = Run(method, job, options, callbacks, output, checkpoint, force, resume, inputs, title, started)
    is_watched = options.wandb or options.tracking.csv is not None or resume or callbacks
    if method.is_short(job) and not is_watched:  # It runs in a plain loop, and any other fit under a Trainer.
        return Field(deliver(run, solve(method, job, title))[0])
    import_torch()
    from inr.recipes.training import train

    return Field(train(run))


def _signal(source: Any, bounds: Any, points: Any, values: Any, recipe: Recipe) -> tuple[Any, str]:
    if callable(source) and points is None and values is None:
        return Function(source, bounds, 3 if recipe.method in SIGNALS["shape"].methods else 1), "function"
    if bounds is not None:
        raise InrError("bounds is for a function; other inputs have their own box")
    if points is not None or values is not None:
        if source is not None:
            raise InrError("give either a source or points= and values=, not both")
        return Scattered.of(points, values), "scattered"
    if isinstance(source, Members):
        source.options = recipe.input
        return source, "collection"
    if isinstance(source, Poisson):
        return source, "equation"
    if hasattr(source, "train_dataloader"):
        return source, "datamodule"
    if source is not None:
        return (signal := read_signal(source, recipe.input)), signal_kind(signal)
    if recipe.needs_input:
        raise InrError("give something to fit: a path, an array, a mesh, a Poisson problem, or points= and values=")
    from inr.methods.poisson.problems import manufactured

    problem = vars(recipe)["pde"]
    return manufactured(problem.problem, problem.dims), "equation"


def _fit_variables(source: Any, names: Sequence[str], keys: Recipe, mask: Any, fit: Callable[..., Field]) -> Variables:
    """`fit` takes one grid and its mask. It is not given the coordinates, whose bytes are not the variable's own."""
    fields = Variables()
    for name in names:
        try:
            grid = read_signal(source, dataclasses.replace(keys.input, key=name, others=True))
            assert isinstance(grid, Grid)
            field = fit(grid.with_info(coordinate_variables=None), mask=read_mask(mask, grid.info))
        except InrError as error:
            raise InrError(f"variable {name}: {error}; to fit one variable, give --input.key") from error
        fields[name] = Field(with_coordinates(record_of(field), grid.info.coordinate_variables or ()))
    return fields


def _check_suited(name: str, method: Method, job: Job) -> None:
    is_grid = job.kind in ("image", "volume")
    if job.mask is not None and not is_grid:
        raise InrError("mask is for images and volumes")
    if job.target.name not in (None, *method.targets):
        methods = {each: METHODS.get(resolve(each, {}).method) for each in SIGNALS[job.kind].recipes}
        others = [f"use the recipe {each}" for each, own in methods.items() if own and job.target.name in own.targets]
        instead = ", or ".join([f"give {' or '.join(method.targets) or 'no target'}", *others[:1]])
        raise InrError(f"the method {name} cannot meet {job.target.name} on this {job.kind} input; {instead}")
    for own in ("model", "loss"):
        if getattr(job, own) is not None and own not in method.takes_own:
            instead = f"use the recipe {job.kind}-global" if is_grid else "drop it"
            raise InrError(f"the method {name} takes no {own} of your own; {instead}")
    if job.model is not None and not hasattr(job.model, "state_dict"):
        raise InrError(f"model is a {type(job.model).__name__}; give a torch.nn.Module, or a mapping of recipe keys")
    if job.loss is not None and not callable(job.loss):
        raise InrError(f"loss is a {type(job.loss).__name__}; give a function of the model and a batch")
    if method.device not in ("auto", "cpu") and not method.takes_device:
        raise InrError(f"device is {method.device}, but the method {name} runs only on the CPU; drop it")
    if method.processes > 1 and not method.is_gradient:
        raise InrError(f"devices and nodes are for gradient recipes; the method {name} runs in one process: drop them")


def _is_full_precision(method: Method, job: Job, output: PathLike | None) -> bool:
    """A model that only its own code can build is saved as its weights, which only safetensors hold."""
    is_wanted = output is not None and suffix(output) == ".safetensors"
    foreign = None
    if job.model is not None:
        from inr.bridge.modules import is_storable

        foreign = None if is_storable(job.model) else f"a {type(job.model).__name__}"
    elif (options := getattr(method, "model", None)) and options.is_imported:
        foreign = options.kind
    if foreign and ((output is not None and not is_wanted) or job.target.bytes is not None):
        instead = "write its weights to a .safetensors output, and give no bytes"
        raise InrError(f"a .inrz never names code to import, so it cannot hold {foreign}; {instead}")
    if is_wanted and job.target.bytes is not None:
        raise InrError("safetensors are not compressed, so bytes needs a .inrz output")
    return is_wanted or foreign is not None
