"""What a part yields, and how it gets into the docs.

A page holds a table between `<!-- bench: NAME -->` and `<!-- /bench -->`, and links to a plot in `figures/`.
"""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Sequence
from pathlib import Path

_BLOCK = re.compile(r"^<!-- bench: (\S+) -->\n((?:(?!<!--).)*)^<!-- /bench -->$", re.MULTILINE | re.DOTALL)


@dataclasses.dataclass(frozen=True)
class Table:
    name: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]

    def markdown(self) -> str:
        header, *rows = (
            f"| {' | '.join(cell(value) for value, _ in zip(row, self.columns, strict=True))} |\n"
            for row in (self.columns, *self.rows)
        )
        return "".join([header, "|---" * len(self.columns), "|\n", *rows])


@dataclasses.dataclass(frozen=True)
class File:
    """A plot, or the figures behind one."""

    name: str
    content: bytes


def cell(value: object) -> str:
    """A whole number in full, and any other to three digits. None and NaN leave the cell empty."""
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


def blocks(docs: Path) -> list[tuple[Path, re.Match[str]]]:
    """Every marked block with its page. A match's groups are the block's name and its text."""
    pages = sorted(docs.rglob("*.md"))
    return [(page, match) for page in pages for match in _BLOCK.finditer(page.read_text(encoding="utf-8"))]


def publish(result: Table | File, docs: Path) -> None:
    if isinstance(result, File):
        (docs / "figures" / result.name).write_bytes(result.content)
        return
    found = [(page, match) for page, match in blocks(docs) if match[1] == result.name]
    marked = sum(
        page.read_text(encoding="utf-8").count(f"<!-- bench: {result.name} -->") for page in docs.rglob("*.md")
    )
    if not marked:  # The manual shows only some tables. The others are just printed.
        return
    if marked != 1 or not found:
        raise LookupError(f"{docs} has {len(found)} blocks named {result.name}; give it one pair of markers")
    ((page, match),) = found
    before, after = match.string[: match.start(2)], match.string[match.end(2) :]
    page.write_text(f"{before}\n{result.markdown()}\n{after}", encoding="utf-8")
