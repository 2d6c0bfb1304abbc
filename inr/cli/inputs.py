"""Which files a command's inputs stand for, and the output of each."""

from __future__ import annotations

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from inr.errors import InrError
from inr.export.files import SUFFIXES
from inr.formats.folders import natural_key
from inr.formats.options import ReadOptions
from inr.formats.reading import is_grid_path, is_volume_folder, source_files
from inr.runtime.files import suffix
from inr.signals.shape import SHAPE_SUFFIXES

_OURS = tuple(ending + more for ending in SUFFIXES for more in ("", ".ckpt"))


def are_many(inputs: Sequence[Path], options: ReadOptions) -> bool:
    return len(inputs) > 1 or any(_holds_inputs(path, options) for path in inputs)


def single_output(source: Path, given: str | None) -> Path:
    """`given` is a folder if it is one already, or ends with a slash."""
    if given is None:
        return _with_ending(source)
    if os.path.isdir(given) or given.endswith(("/", os.sep)):
        return make_folder(Path(given)) / _with_ending(source).name
    return Path(given)


def pair_outputs(
    inputs: Sequence[Path], folder: Path | None, options: ReadOptions
) -> tuple[dict[Path, Path], list[Path]]:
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
            place = _with_ending(path).relative_to(given) if many else Path(_with_ending(path).name)
            found.setdefault(_located(_with_ending(path)), (path, place))
    if not found:
        others = f"; {describe_passed_over(passed_over)}" if passed_over else ""
        raise InrError(f"there are no pictures, volumes or shapes in {', '.join(map(str, inputs))}{others}")
    return _outputs(found, folder), passed_over


def describe_passed_over(paths: Sequence[Path]) -> str:
    """One line, which names the first of each suffix and counts the rest."""
    groups = defaultdict(list)
    for path in paths:
        groups[suffix(path)].append(path)
    names = [f"{first} and {len(rest)} more like it" if rest else str(first) for first, *rest in groups.values()]
    return f"passed over, as no picture, volume or shape of a known format: {', '.join(names)}"


def _outputs(found: dict[Path, tuple[Path, Path]], folder: Path | None) -> dict[Path, Path]:
    if folder is None:
        return {path: _with_ending(path) for path, _ in found.values()}
    if len({place for _, place in found.values()}) == len(found):
        return {path: folder / place for path, place in found.values()}
    # Some have the same name, so all keep as much of their paths as tells them apart.
    shared = os.path.commonpath(list(found))
    return {path: folder / located.relative_to(shared) for located, (path, _) in found.items()}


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


def _located(path: Path) -> Path:
    return Path(os.path.realpath(path.parent), path.name)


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
