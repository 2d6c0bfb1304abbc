"""`inr view`"""

from __future__ import annotations

import argparse
import tempfile
import webbrowser
from pathlib import Path
from typing import Any

from inr.cli.keys import add_keys, given_keys
from inr.cli.output import add_file, add_force
from inr.errors import InrError
from inr.recipes.library import resolve
from inr.runtime.messages import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file(parser)
    parser.add_argument(
        "input", type=Path, nargs="?", metavar="INPUT", help="what it was fitted to, for the page to state its quality"
    )
    parser.add_argument("-o", "--output", type=Path, metavar="PAGE.html", help="write the page, and do not open it")
    add_force(parser)
    add_keys(parser, "how to read the input", "input.")


def run(arguments: argparse.Namespace) -> None:
    from inr.export.files import load
    from inr.runtime.files import atomic, check_output, suffix
    from inr.viz.page import to_page

    file, output = arguments.file, arguments.output
    if output is not None:
        if suffix(output) not in (".html", ".htm"):
            raise InrError(f"cannot write {output}: the viewer is a web page, so end its name in .html")
        check_output(output, [file], arguments.force)
    field = load(file, arguments.variable)
    metrics: dict[str, Any] = {"bytes": file.stat().st_size}
    if arguments.input is not None:
        from inr.formats.signals import read_signal
        from inr.measures.fields import evaluate

        metrics |= evaluate(
            field,
            read_signal(
                arguments.input, resolve(None, {"input.key": arguments.variable} | given_keys(arguments)).input
            ),
        )
    page = to_page(field, file.name, metrics)
    # The browser reads the page after this command has ended, so it stays, in a folder that only this user can open.
    path = output or Path(tempfile.mkdtemp(prefix="inr-view-"), "view.html")
    with atomic(path) as temporary:
        temporary.write_text(page, "ascii")
    if output is None and not webbrowser.open(path.as_uri()):
        raise InrError(f"found no browser to open {path}; open it yourself, or write the page elsewhere with -o")
    print(printable(f"{path}: {len(page):,} bytes"))
