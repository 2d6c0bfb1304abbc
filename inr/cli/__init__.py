"""The `inr` command. A command's module is imported only when it is run, so that `--help` is instant."""

from __future__ import annotations

import argparse
import pkgutil
import re
import signal
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from inr.cli.output import print_error
from inr.codec.architectures import KINDS
from inr.errors import InrError, Interrupted

_TRUTHS = {"true", "false", "yes", "no", "on", "off", "1", "0"}
_TARGETS = "--psnr DB | --max-error E | --relative-error R | --bytes N | --params N"
_SHARED: dict[str, dict[str, Any]] = {
    "file": {"type": Path, "metavar": "FILE", "help": "a .inrz or .safetensors file"},
    "--variable": {"metavar": "NAME", "help": "which one, if the file holds several"},
    "--force": {"action": "store_true", "help": "replace the output if it exists"},
    "--json": {"action": "store_true", "help": "print the result as one JSON object"},
}
_KEYS = {
    "fit": ("", "recipe keys, which override the recipe"),
    "compare": ("", "recipe keys, which apply to every model; train.steps is 1000 and train.batch 8192"),
    "eval": ("input.", "how to read the input"),
    "view": ("input.", "how to read the input"),
}
"""What the keys of a command start with, and their heading."""
_RUNS = {"info": "describe:info", "eval": "describe:evaluation", "view": "describe:view", "recipes": "output:recipes"}
"""The functions of the commands that have no module of their own."""


def main(arguments: Sequence[str] | None = None) -> int:
    parsed = parse(list(sys.argv[1:] if arguments is None else arguments) or ["--help"])
    # As an exception, SIGTERM lets a half-written output be removed.
    before = signal.signal(signal.SIGTERM, _interrupt)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_error(message)
            return pkgutil.resolve_name(f"inr.cli.{parsed.run}")(parsed) or 0
    except (InrError, MemoryError) as error:
        print_error(error if isinstance(error, InrError) else "there is not enough memory; try a smaller input")
        return 1
    except KeyboardInterrupt as error:
        print_error(str(error) or "interrupted")
        return 128 + getattr(error, "signal", signal.SIGINT)
    finally:
        signal.signal(signal.SIGTERM, before)


def _interrupt(number: int, _: Any) -> NoReturn:
    raise Interrupted(number)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


class _Key(argparse.Action):
    """Collects `keys`. A switch is true if it has no value, so in `--wandb photo.png` the second word is an input."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, option: str | None = None) -> None:
        if self.const and value.lower() not in _TRUTHS and hasattr(namespace, "inputs"):
            namespace.inputs, value = [*namespace.inputs, value], "true"
        namespace.keys = namespace.keys | {self.dest: None if value in ("null", "None") else value}


def parse(words: list[str]) -> argparse.Namespace:
    parser = _Parser(prog="inr", description="Images, shapes and volumes as small files of separable splines.")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str, shared: str, usage: str | None = None) -> Any:
        """Returns the function that adds its own arguments."""
        own = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", usage=usage)
        own.allow_abbrev = False
        own.set_defaults(run=_RUNS.get(name, f"{name}:run"), keys={}, refuse=own.error)
        own._negative_number_matcher = re.compile(r"-\.?\d")  # Or -1e30 and -9999,-8888 would be options.
        for each in shared.split():
            own.add_argument(each, **_SHARED[each])
        if name == words[0] and name in _KEYS:
            _add_keys(own, *_KEYS[name])
        return own.add_argument

    add = command("demo", "fit, export and decode a sample image, shape and volume", "--force")
    add("folder", nargs="?", type=Path, default=Path("inr-demo"), metavar="DIR", help="inr-demo by default")

    usage = f"inr fit INPUT... [-o OUT] [--recipe R] [{_TARGETS}] [options]"
    add = command("fit", "fit an image, a volume, a shape or a table, and write a .inrz file", "--json", usage)
    add("inputs", nargs="*", action="extend", default=[], metavar="INPUT", help="files, or folders of them")
    add("-o", "--output", metavar="OUT", help=".inrz, .safetensors or a folder; by default INPUT.inrz")
    add("--recipe", metavar="R", help="a name from `inr recipes`, or a YAML file")
    add("--mask", type=Path, metavar="FILE", help="leave out the samples at which this grid is not zero")
    add("--collection", action="store_true", help="fit one shared model to all inputs, with a code for each")
    add("--resume", action="store_true", help="go on from an interrupted fit's checkpoint")
    add("--force", action="store_true", help="replace existing files; refit those that are up to date")

    add = command("decode", "write a fitted file as a picture, a volume or a mesh", "file --variable --force")
    add("-o", "--output", type=Path, required=True, metavar="OUT", help="its suffix picks the format")
    add("--scale", type=scale, default=1, metavar="S", help="one factor, or one for each axis: 2,2,1")
    add("--region", type=region, metavar="a:b,c:d", help="half-open, in the input's indices")
    add("--resolution", type=int, metavar="N", help="for a shape: cells along its box, or pixels along a picture of it")

    add = command("query", "give a fitted file's values and gradients at a table's points", "file --variable --force")
    add("table", type=Path, metavar="POINTS.csv", help="a row for each point")
    add("-o", "--output", type=Path, metavar="OUT.csv", help="by default the table is printed")
    add("--gradient", action="store_true", help="add the derivative of each value along each axis")
    add("--points", metavar="NAME,...", help="the columns of the coordinates, in the field's order")
    add("--units", choices=("indices", "world"), help="of a grid's points; world by default for NetCDF and for maps")

    add = command("eval", "measure a fitted file against its input", "file --variable --json --force")
    add("input", type=Path, metavar="INPUT", help="what it was fitted to")
    add("--report", type=Path, metavar="OUT.png", help="draw the original, the reconstruction, the error and metrics")

    command("info", "describe a fitted file", "file --variable --json")

    add = command("view", "open a fitted file in a browser, or write it as one web page", "file --variable --force")
    add("input", type=Path, nargs="?", metavar="INPUT", help="what it was fitted to, for the page to state its quality")
    add("-o", "--output", type=Path, metavar="PAGE.html", help="write the page, and do not open it")

    usage = "inr compare INPUT --params N [--models A,B] [-o PICTURE] [options]"
    add = command("compare", "fit our layers and other models to one input, at one budget", "--json --force", usage)
    add("input", type=Path, metavar="INPUT", help="a picture, a volume or a shape")
    models = ", ".join(["patches", "separable+mlp", "separable+kan", "tensorf", *KINDS])
    add("--models", metavar="A,B", help=f"some of the names {models}, or your own as package.module:Class")
    add("-o", "--output", type=Path, metavar="PICTURE", help="by default INPUT.compare.png")

    add = command("recipes", "list the recipes, or print one to edit", "")
    add("name", nargs="?", metavar="NAME", help="the recipe to print")
    return parser.parse_args(words)


def _add_keys(parser: argparse.ArgumentParser, section: str, title: str) -> None:
    from inr.recipes.library import recipe_keys

    group = parser.add_argument_group(title)
    for key, facts in recipe_keys().items():
        if key.startswith(section) and key != "description":
            names = dict.fromkeys([f"--{key.replace('_', '-')}", f"--{key}"])
            settings: dict[str, Any] = {"nargs": "?", "const": "true"} if facts.is_switch else {}
            settings.update(action=_Key, metavar="X", default=argparse.SUPPRESS, help=facts.help.replace("%", "%%"))
            group.add_argument(*names, dest=key, **settings)


def scale(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def region(text: str) -> list[tuple[int | None, int | None]]:
    runs = [[int(end) if end.strip() else None for end in part.split(":")] for part in text.split(",")]
    return [(start, stop) for start, stop in runs]
