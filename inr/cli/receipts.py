"""What each output was made from, so that a rerun can tell a finished one from a stale one.

Receipts lie in the user's cache folder: beside the outputs they would be litter, and inside them they would cost bytes.
A lost receipt only means that a file is fitted again.
"""

from __future__ import annotations

import contextlib
import hashlib
import importlib.metadata
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from inr.errors import InrError
from inr.formats.reading import source_files
from inr.recipes.schema import Recipe
from inr.runtime.files import atomic, cache_folder


def settings_of(recipe: Recipe, mask: Path | None = None) -> str:
    """A key that is not given takes the value of each input's default recipe, so it differs from any that is."""
    keys = recipe.model_dump_json(exclude_unset=True, exclude={"description"})
    return importlib.metadata.version("inr") + keys + ("" if mask is None else f"{_digest(source_files(mask))}")


class Receipt:
    """Make it before the fit, so that an input that changes meanwhile counts as changed."""

    def __init__(self, source: Path, output: Path, settings: str) -> None:
        cache = cache_folder() / "receipts"
        self._path = cache / f"{hashlib.sha256(os.fsencode(os.path.realpath(output))).hexdigest()}.json"
        self._output, self._order = output, _digest(source_files(source), settings)

    def report(self) -> dict[str, Any] | None:
        """The output's metrics, if it is still what this input and these options made."""
        with contextlib.suppress(OSError, ValueError, LookupError):
            kept = json.loads(self._path.read_bytes())
            if self._order and (kept["order"], kept["output"]) == (self._order, _digest([self._output])):
                return kept["report"]
        return None

    def keep(self, report: dict[str, Any]) -> None:
        with contextlib.suppress(OSError, InrError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with atomic(self._path) as temporary:
                kept = {"order": self._order, "output": _digest([self._output]), "report": report}
                temporary.write_text(json.dumps(kept))


def _digest(paths: Iterable[Path], text: str = "") -> str | None:
    """Of the files' names and contents; None if one cannot be read."""
    digest = hashlib.sha256(text.encode())
    try:
        for path in filter(Path.is_file, paths):
            with open(path, "rb") as file:
                digest.update(os.fsencode(path.name) + hashlib.file_digest(file, "sha256").digest())
    except OSError:
        return None
    return digest.hexdigest()
