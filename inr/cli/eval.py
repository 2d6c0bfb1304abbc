"""`inr eval`"""

from __future__ import annotations

import argparse
from pathlib import Path

from inr.cli.keys import add_keys, given_keys
from inr.cli.output import print_figures
from inr.recipes.library import resolve


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a .inrz or .safetensors file")
    parser.add_argument("input", type=Path, metavar="INPUT", help="what it was fitted to")
    parser.add_argument("--json", action="store_true", help="print the figures as one JSON object")
    add_keys(parser, "how to read the input", "input.")


def run(arguments: argparse.Namespace) -> None:
    from inr.export.files import load
    from inr.measures.fields import evaluate

    field = load(arguments.file)
    measures = evaluate(field, arguments.input, resolve(None, given_keys(arguments)).input)
    print_figures({"bytes": arguments.file.stat().st_size, "parameters": field.parameters, **measures}, arguments.json)
