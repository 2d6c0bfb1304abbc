"""Which files a command's inputs stand for, the output of each, and whether that is up to date."""

from __future__ import annotations

import contextlib
import hashlib
import importlib.metadata
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from inr.errors import InrError
from inr.export.files import SUFFIXES
from inr.formats.folders import natural_key
from inr.formats.options import ReadOptions
from inr.formats.reading import is_grid_path, is_volume_folder, source_files
from inr.recipes.schema import Recipe
from inr.runtime.files import atomic, cache_folder, suffix
from inr.signals.shape import SHAPE_SUFFIXES

_OURS = tuple(ending + more for ending in SUFFIXES for more in ("", ".ckpt"))
Outputs = dict[Path, Path]


def are_many(inputs: Sequence[Path], options: ReadOptions) -> bool:
    return len(inputs) > 1 or any(_holds_inputs(path, options) for path in inputs)


def single_output(source: Path, given: str | None) -> Path:
    """`given` is a folder if it is one already, or ends with a slash."""
    if given is None:
        return _with_ending(source)
    if os.path.isdir(given) or given.endswith(("/", os.sep)):
        return make_folder(Path(given)) / _with_ending(source).name
    return Path(given)


def pair_outputs(inputs: Sequence[Path], folder: Path | None, options: ReadOptions) -> tuple[Outputs, list[Path]]:
    """Each file's output, and the entries of folders that are no inputs.

    An output lies beside its input, or in `folder` at the place that it has in the folder that it was found in.
    """
    if folder is not None and suffix(folder) in SUFFIXES and not folder.is_dir():
        raise InrError(f"many inputs cannot share the output {folder}: give a folder, or no output")
    found: dict[Path, tuple[Path, Path]] = {}
    passed_over: list[Path] = []
    for given in inputs:
        many = _holds_inputs(given, options)
        for path in _inputs_in(given, passed_over) if many else [given]:
            beside = _with_ending(path)
            place = beside.relative_to(given) if many else Path(beside.name)
            found.setdefault(Path(os.path.realpath(beside.parent), beside.name), (path, place))
    if not found:
        others = f"; {describe_passed_over(passed_over)}" if passed_over else ""
        raise InrError(f"there are no pictures, volumes or shapes in {', '.join(map(str, inputs))}{others}")
    places = dict(found.values())
    if len(set(places.values())) < len(places):  # Then all keep as much of their paths as tells them apart.
        shared = os.path.commonpath(list(found))
        places = {path: located.relative_to(shared) for located, (path, _) in found.items()}
    return {path: folder / place if folder else _with_ending(path) for path, place in places.items()}, passed_over


def describe_passed_over(paths: Sequence[Path]) -> str:
    """One line, which names the first of each suffix and counts the rest."""
    groups = defaultdict(list)
    for path in paths:
        groups[suffix(path)].append(path)
    names = [f"{first} and {len(rest)} more like it" if rest else str(first) for first, *rest in groups.values()]
    return f"passed over, as no picture, volume or shape of a known format: {', '.join(names)}"


def make_folder(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InrError(f"cannot make the folder {folder}: {error.strerror}") from error
    return folder


def _with_ending(source: Path) -> Path:
    """Beside the input and with its whole name, so that no two inputs share one."""
    named = source.resolve() if source.name in ("", "..") else source
    return named.parent / f"{named.name}.inrz"


def _holds_inputs(path: Path, options: ReadOptions) -> bool:
    return os.path.isdir(path) and not is_volume_folder(path, options)


def _inputs_in(folder: Path, passed_over: list[Path]) -> Iterator[Path]:
    """In natural order, and then those of its folders. Whatever else a user might take for an input is added to
    `passed_over`: all but hidden files, W&B's folder, our own outputs and the data files of headers."""
    try:
        entries = sorted((path for path in folder.iterdir() if path.name[0] != "."), key=lambda p: natural_key(p.name))
        entries = [path for path in entries if path.name != "wandb" and not path.name.endswith(_OURS)]
        folders = [path for path in entries if path.is_dir() and not path.is_symlink()]
        files = [path for path in entries if path.is_file() and (suffix(path) in SHAPE_SUFFIXES or is_grid_path(path))]
    except OSError:
        yield folder  # Reading it will fail, and say why.
        return
    companions: set[Path] = set()
    for file in files:
        with contextlib.suppress(InrError):
            companions.update(source_files(file)[1:])  # A header's data file is no input of its own.
    taken = {*folders, *files, *companions}
    passed_over += [path for path in entries if path not in taken]
    yield from (file for file in files if file not in companions)
    for each in folders:
        yield from [each] if is_volume_folder(each) else _inputs_in(each, passed_over)


def settings_of(recipe: Recipe, mask: Path | None = None) -> str:
    """A key that is not given takes the value of each input's default recipe, so it differs from any that is."""
    keys = recipe.model_dump_json(exclude_unset=True, exclude={"description"})
    return importlib.metadata.version("inr") + keys + ("" if mask is None else f"{_digest(source_files(mask))}")


class Receipt:
    """What an output was made from, so that a rerun can tell a finished one from a stale one.

    It lies in the user's cache folder: beside the outputs it would be litter, and inside them it would cost bytes.
    Make it before the fit, so that an input that changes meanwhile counts as changed.
    """

    def __init__(self, source: Path, output: Path, settings: str) -> None:
        name = hashlib.sha256(os.fsencode(os.path.realpath(output))).hexdigest()
        self._path = cache_folder() / "receipts" / f"{name}.json"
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
