"""`inr view`"""

from __future__ import annotations

import argparse
import tempfile
import webbrowser
from pathlib import Path
from typing import Any

from inr.errors import InrError
from inr.export.files import load
from inr.runtime.files import atomic, check_output, suffix
from inr.runtime.messages import printable
from inr.viz.page import to_page


def run(arguments: argparse.Namespace) -> None:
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
        from inr.recipes.library import resolve

        options = resolve(None, {"input.key": arguments.variable} | arguments.keys).input
        metrics |= evaluate(field, read_signal(arguments.input, options))
    page = to_page(field, file.name, metrics)
    # The browser reads the page after this command has ended, so it stays, in a folder that only this user can open.
    path = output or Path(tempfile.mkdtemp(prefix="inr-view-"), "view.html")
    with atomic(path) as temporary:
        temporary.write_text(page, "ascii")
    if output is None and not webbrowser.open(path.as_uri()):
        raise InrError(f"found no browser to open {path}; open it yourself, or write the page elsewhere with -o")
    print(printable(f"{path}: {len(page):,} bytes"))
