"""`inr fit`"""

from __future__ import annotations

import argparse
from pathlib import Path

from inr.cli.keys import add_keys, given_keys
from inr.cli.output import summary, to_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "inr fit INPUT [-o OUT] [--recipe R] [--psnr DB | --max-error E | --bytes N | --params N] [options]"
    parser.add_argument("input", type=Path, metavar="INPUT", help="a picture, a volume, a mesh or a point cloud")
    parser.add_argument("-o", "--output", type=Path, metavar="OUT", help=".inrz or .safetensors; by default INPUT.inrz")
    parser.add_argument("--recipe", metavar="R", help="a name from `inr recipes`, or a YAML file")
    parser.add_argument("--resume", action="store_true", help="go on from an interrupted fit's checkpoint")
    parser.add_argument("--json", action="store_true", help="print the figures as one JSON object")
    add_keys(parser, "recipe keys, which override the recipe")


def run(arguments: argparse.Namespace) -> None:
    from inr.recipes.api import fit

    output = arguments.output or default_output(arguments.input)
    field = fit(arguments.input, arguments.recipe, output=output, resume=arguments.resume, **given_keys(arguments))
    print(to_json({"output": str(output), **field.report}) if arguments.json else summary(output, field.report))


def default_output(source: Path) -> Path:
    """Beside the input and with its whole name, so that no two inputs share one."""
    named = source.resolve() if source.name in ("", "..") else source
    return named.parent / f"{named.name}.inrz"
