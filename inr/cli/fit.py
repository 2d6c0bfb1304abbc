"""`inr fit`"""

from __future__ import annotations

import argparse
import contextlib
import os
from pathlib import Path

from inr.cli.keys import add_keys, given_keys
from inr.cli.output import summary, to_json
from inr.errors import InrError
from inr.recipes.library import resolve
from inr.recipes.wandb_runs import client


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "inr fit INPUT... [-o OUT] [--recipe R] [--psnr DB | --max-error E | --bytes N | --params N] [options]"
    )
    parser.add_argument(
        "inputs", nargs="*", action="extend", metavar="INPUT", help="pictures, volumes, shapes, or folders of them"
    )
    parser.add_argument("-o", "--output", metavar="OUT", help=".inrz, .safetensors or a folder; by default INPUT.inrz")
    parser.add_argument("--recipe", metavar="R", help="a name from `inr recipes`, or a YAML file")
    parser.add_argument("--resume", action="store_true", help="go on from an interrupted fit's checkpoint")
    parser.add_argument("--force", action="store_true", help="with many inputs, fit those that are up to date too")
    parser.add_argument("--json", action="store_true", help="print the figures as one JSON object")
    add_keys(parser, "recipe keys, which override the recipe")
    parser.set_defaults(refuse=parser.error)


def run(arguments: argparse.Namespace) -> int:
    keys, inputs = given_keys(arguments), [Path(name) for name in arguments.inputs or ()]
    recipe = resolve(arguments.recipe, keys)
    if not inputs and recipe.method != "pde":
        arguments.refuse("the following arguments are required: INPUT")
    if "" in (arguments.inputs or ()):  # An unset shell variable, which must not mean this whole folder.
        raise InrError("an input's name is empty; for this folder, give a dot")

    from inr.cli import many
    from inr.recipes import batch
    from inr.recipes.api import fit

    # W&B starts once for all inputs, and a missing login is told before any is read.
    is_first = recipe.nodes == 1 or os.environ.get("NODE_RANK") == "0"
    with client(recipe.tracking) if recipe.wandb and is_first else contextlib.nullcontext():
        if batch.are_many(inputs, recipe.input):
            return many.run(arguments, inputs, recipe, keys)
        source = inputs[0] if inputs else None
        output = batch.single_output(source or Path(Path(arguments.recipe or "pde").stem), arguments.output)
        field = fit(source, arguments.recipe, output=output, resume=arguments.resume, **keys)
        if is_first:
            print(to_json({"output": str(output), **field.report}) if arguments.json else summary(output, field.report))
    return 0
