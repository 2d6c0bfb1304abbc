"""`inr.fit`. Everything that can be refused is checked here, before torch is even imported."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import Any

from inr.errors import InrError
from inr.export.files import check_suffix
from inr.field.field import Field
from inr.formats.equations import Poisson
from inr.formats.grid import Grid
from inr.formats.reading import source_files
from inr.formats.shape import Shape
from inr.formats.signals import Scattered, Signal, read_signal, signal_kind
from inr.methods.poisson.problems import manufactured
from inr.recipes.library import DEFAULTS, RecipeSource, resolve
from inr.recipes.schema import Recipe
from inr.runtime.files import PathLike, check_output, suffix


def fit(
    source: Any = None,
    recipe: RecipeSource | None = None,
    *,
    psnr: float | None = None,
    max_error: float | None = None,
    bytes: int | None = None,
    params: int | None = None,
    points: Any = None,
    values: Any = None,
    mask: Any = None,
    axes: str | None = None,
    output: PathLike | None = None,
    resume: bool = False,
    progress: bool = True,
    **keys: Any,
) -> Field:
    """Fit an image, a volume or a shape (a path, an array or a trimesh object), or `values` at scattered `points`;
    or solve a `Poisson` problem.

    `psnr`, `max_error`, `bytes` and `params` are promises about the file that the field saves to; give at most one.
    `mask` is true where a grid's sample is to be left out, and `axes` names an array's axes, as in "zyx" or "yxc".
    Any other keyword overrides the recipe: `seed=1`, `train={"steps": 500}`.

    With `output` the file is written too, and an interrupted fit leaves a checkpoint beside it for `resume`.
    `field.report` has the figures measured on the file's bytes.
    """
    started = time.perf_counter()
    named = {"psnr": psnr, "max_error": max_error, "bytes": bytes, "params": params, "input.axes": axes}
    overrides = keys | {key: value for key, value in named.items() if value is not None}
    options = resolve(recipe, overrides)
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    if output is not None:
        check_suffix(output)
        check_output(output, source_files(path) if path else ())
    elif resume:
        raise InrError("resume needs the output of the interrupted fit, beside which its checkpoint lies")

    signal: Signal | Poisson
    if points is not None or values is not None:
        if source is not None:
            raise InrError("give either a source or points= and values=, not both")
        signal = Scattered.of(points, values)
    elif isinstance(source, Poisson):
        signal = source
    elif options.method == "pde" and source is None:
        signal = manufactured(options.pde.problem, options.pde.dims)
    elif source is None:
        raise InrError("give something to fit: a path, an array, a mesh, a Poisson problem, or points= and values=")
    else:
        signal = read_signal(source, options.input)
    if recipe is None:
        options = resolve(default_recipe(signal, options), overrides)
    full_precision = output is not None and suffix(output) == ".safetensors"
    if options.model.is_imported and options.method != "solver":
        if (output is not None and not full_precision) or options.bytes is not None:
            raise InrError(
                f"a .inrz never names code to import, so it cannot hold {options.model.kind}; "
                "write its weights to a .safetensors output, and give no bytes"
            )
        full_precision = True
    _check_suited(signal, options, mask, full_precision)

    from inr.recipes.plan import Job
    from inr.recipes.runner import run

    title = (path.name if path else _kind(signal)) if progress else None
    return run(
        Job(signal, options, mask, full_precision), None if output is None else Path(output), title, resume, started
    )


def default_recipe(signal: Signal | Poisson, given: Recipe) -> str:
    """The solver has no model to choose, so a grid for which one is `given` is trained."""
    if isinstance(signal, Poisson):
        return "poisson"
    kind = signal_kind(signal)
    return f"{kind}-global" if isinstance(signal, Grid) and given.model.model_fields_set else DEFAULTS[kind]


def _kind(signal: Signal | Poisson) -> str:
    return "equation" if isinstance(signal, Poisson) else signal_kind(signal)


def _check_suited(signal: Signal | Poisson, recipe: Recipe, mask: Any, full_precision: bool) -> None:
    kind = _kind(signal)
    if isinstance(signal, Poisson) and recipe.method != "pde":
        raise InrError(f"the method {recipe.method} fits samples; use the recipe poisson for an equation")
    if recipe.method == "pde" and not isinstance(signal, Poisson):
        raise InrError("this recipe solves an equation; give it no input or, in Python, a Poisson problem")
    if recipe.method == "solver" and recipe.model.kind != "separable":
        raise InrError(f"the solver fits no {recipe.model.kind} model; use the recipe {kind}-global")
    if not isinstance(signal, Grid):
        if recipe.method == "solver":
            raise InrError(f"the solver fits images and volumes; use the recipe {DEFAULTS[kind]}")
        if recipe.max_error is not None or mask is not None:
            raise InrError(f"{'max_error' if mask is None else 'mask'} is for images and volumes")
    if isinstance(signal, Shape | Poisson) and recipe.psnr is not None:
        raise InrError("psnr is for images and volumes; give a shape or an equation bytes or params")
    if recipe.max_error is not None and recipe.method != "solver":
        raise InrError(f"max_error needs a model that decodes to the same bits everywhere; use the recipe {kind}")
    if recipe.bytes is not None and full_precision:
        raise InrError("safetensors are not compressed, so bytes needs a .inrz output")
