"""What goes to a terminal: other people's text, made safe, and a progress bar."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping

Show = Callable[[float, Mapping[str, float]], None]
"""Takes the share that is done, and the latest metrics."""


def printable(text: object) -> str:
    """With control characters escaped, so that a file's name or contents cannot drive the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))


def one_line(error: BaseException) -> str:
    """Another library's message, cut short, to go within one of ours."""
    return printable(" ".join(str(error).split())[:300].rstrip(".")) or type(error).__name__


@contextlib.contextmanager
def progress_bar(title: str | None) -> Iterator[Show | None]:
    """The bar clears itself at the end. There is none without a title, or outside a terminal or a notebook."""
    if title is None or not ((sys.stderr and sys.stderr.isatty()) or "ipykernel" in sys.modules):
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    name, latest = (TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[metrics]}"))
    columns = name, BarColumn(), TimeElapsedColumn(), latest
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(printable(title), total=1, metrics="")

        def show(share: float, metrics: Mapping[str, float]) -> None:
            bar.update(task, completed=share, metrics="  ".join(f"{key} {x:.6g}" for key, x in metrics.items()))

        yield show
