"""The `inr` command. A command's module is imported only when it is called, so that `--help` is instant."""

from __future__ import annotations

import argparse
import importlib
import signal
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from inr.errors import InrError, Interrupted

_COMMANDS = {
    "demo": "fit, export and decode a sample image, shape and volume",
    "fit": "fit an image, a volume, a shape or a table, and write a .inrz file",
    "decode": "write a fitted file as a picture, a volume or a mesh",
    "query": "give a fitted file's values and gradients at the points of a table",
    "eval": "measure a fitted file against its input",
    "info": "describe a fitted file",
    "view": "open a fitted file in a browser, or write it as one web page",
    "compare": "fit our layers, SIREN and a hash grid to one input, at one budget",
    "recipes": "list the recipes, or print one to edit",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    parser = _Parser(prog="inr", description="Images, shapes and volumes as small files of separable splines.")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in _COMMANDS.items():
        description = f"{summary[0].upper()}{summary[1:]}."
        command = commands.add_parser(name, help=summary, description=description, allow_abbrev=False)
        if words[:1] == [name]:
            module = importlib.import_module(f"inr.cli.{name}")
            module.add_arguments(command)
    parsed = parser.parse_args(words or ["--help"])
    # As an exception, SIGTERM lets a half-written output be removed.
    before = signal.signal(signal.SIGTERM, _interrupt)
    try:
        return module.run(parsed) or 0
    except InrError as error:
        return _fail(error, 1)
    except MemoryError:
        return _fail("there is not enough memory for this; try a smaller input or region", 1)
    except KeyboardInterrupt as error:
        return _fail(str(error) or "interrupted", 128 + getattr(error, "signal", signal.SIGINT))
    finally:
        signal.signal(signal.SIGTERM, before)


def _interrupt(number: int, _: Any) -> NoReturn:
    raise Interrupted(number)


def _fail(message: object, status: int) -> int:
    from inr.cli.output import print_error

    print_error(message)
    return status
