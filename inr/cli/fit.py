"""`inr fit`"""

from __future__ import annotations

import argparse
import contextlib
import io
import os
import re
from pathlib import Path
from typing import Any

from inr.cli.keys import add_keys, given_keys
from inr.cli.output import summary, to_json
from inr.errors import InrError, Interrupted
from inr.recipes.library import resolve
from inr.recipes.schema import Recipe
from inr.runtime.surroundings import is_first_process
from inr.training.wandb_runs import client


def add_arguments(parser: argparse.ArgumentParser) -> None:
    targets = "--psnr DB | --max-error E | --relative-error R | --bytes N | --params N"
    parser.usage = f"inr fit INPUT... [-o OUT] [--recipe R] [{targets}] [options]"
    # argparse takes -9999 for a value, but -1e30 and -9999,-8888 for options.
    parser._negative_number_matcher = re.compile(r"-\.?\d")
    parser.add_argument(
        "inputs", nargs="*", action="extend", metavar="INPUT", help="pictures, volumes, shapes, or folders of them"
    )
    parser.add_argument("-o", "--output", metavar="OUT", help=".inrz, .safetensors or a folder; by default INPUT.inrz")
    parser.add_argument("--recipe", metavar="R", help="a name from `inr recipes`, or a YAML file")
    parser.add_argument(
        "--mask", type=Path, metavar="FILE", help="leave out the samples at which this grid is not zero"
    )
    parser.add_argument(
        "--collection", action="store_true", help="fit one shared model to all inputs, with a code for each"
    )
    parser.add_argument("--resume", action="store_true", help="go on from an interrupted fit's checkpoint")
    parser.add_argument("--force", action="store_true", help="replace existing files; refit those that are up to date")
    parser.add_argument("--json", action="store_true", help="print the metrics as one JSON object")
    add_keys(parser, "recipe keys, which override the recipe")
    parser.set_defaults(refuse=parser.error)


def run(arguments: argparse.Namespace) -> int:
    keys, inputs = given_keys(arguments), [Path(name) for name in arguments.inputs or ()]
    if "TORCHELASTIC_RUN_ID" in os.environ:  # Each process has this same command, so they can only share the fit.
        devices = int(os.environ["LOCAL_WORLD_SIZE"])
        keys = {"devices": devices, "nodes": int(os.environ["WORLD_SIZE"]) // devices} | keys
    recipe = resolve(arguments.recipe, keys)
    if not inputs and recipe.needs_input:
        arguments.refuse("the following arguments are required: INPUT")
    if "" in (arguments.inputs or ()):  # An unset shell variable, which must not mean this whole folder.
        raise InrError("an input's name is empty; for this folder, give a dot")

    if is_first_process(recipe.processes):
        # W&B starts once for all inputs, and a missing login is told before any is read.
        with client(recipe.tracking) if recipe.wandb else contextlib.nullcontext():
            return _fit(arguments, inputs, recipe, keys)
    # The first process speaks for all. Lightning would kill it if another ended with an error status before it.
    with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(Interrupted):
        _fit(arguments, inputs, recipe, keys)
    return 0


def _fit(arguments: argparse.Namespace, inputs: list[Path], recipe: Recipe, keys: dict[str, Any]) -> int:
    from inr.cli.fitting import fit_input, fit_many
    from inr.cli.inputs import are_many, single_output

    if are_many(inputs, recipe.input) and not arguments.collection:
        return fit_many(arguments, inputs, recipe, keys)
    source = inputs[0] if inputs else None
    name = Path("collection") if len(inputs) > 1 else source or Path(Path(arguments.recipe or "pde").stem)
    output = single_output(name, arguments.output)
    if arguments.collection:
        from inr.field.collection import fit_collection

        options = {key: vars(arguments)[key] for key in ("recipe", "mask", "force", "resume")}
        report = fit_collection(inputs if len(inputs) > 1 else source, output=output, **options, **keys).report
    else:
        report = fit_input(arguments, source, output, keys)
    print(to_json({"output": str(output), **report}) if arguments.json else summary(output, report))
    return 0
