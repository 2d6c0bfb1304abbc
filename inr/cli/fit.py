"""`inr fit` on one input, and on many: which files they stand for, the output of each, and whether it is up to date."""

from __future__ import annotations

import argparse
import contextlib
import hashlib
import importlib.metadata
import io
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from inr.cli.output import print_error, print_table, printable, summary, to_json
from inr.errors import InrError, Interrupted
from inr.export.files import SUFFIXES
from inr.field.fitting import fit
from inr.formats.options import ReadOptions
from inr.formats.reading import is_grid_path, is_volume_folder, natural_key, source_files
from inr.recipes.library import resolve
from inr.recipes.schema import Recipe
from inr.runtime.files import atomic, cache_folder, suffix
from inr.runtime.surroundings import is_first_process
from inr.signals.shape import SHAPE_SUFFIXES
from inr.training.wandb_runs import client

_STATUSES = ("fitted", "replaced", "skipped", "failed")
_OURS = tuple(ending + more for ending in SUFFIXES for more in ("", ".ckpt"))


def run(arguments: argparse.Namespace) -> int:
    if "TORCHELASTIC_RUN_ID" in os.environ:  # Each process has this same command, so they can only share the fit.
        devices = int(os.environ["LOCAL_WORLD_SIZE"])
        arguments.keys = {"devices": devices, "nodes": int(os.environ["WORLD_SIZE"]) // devices} | arguments.keys
    recipe, paths = resolve(arguments.recipe, arguments.keys), [Path(name) for name in arguments.inputs]
    if not paths and recipe.needs_input:
        arguments.refuse("the following arguments are required: INPUT")
    if "" in arguments.inputs:  # An unset shell variable, which must not mean this whole folder.
        raise InrError("an input's name is empty; for this folder, give a dot")
    are_many = len(paths) > 1 or any(_holds_inputs(path, recipe.input) for path in paths)
    command = _fit_many if are_many and not arguments.collection else _fit_one

    if is_first_process(recipe.processes):
        # W&B starts once for all inputs, and a missing login is told before any is read.
        with client(recipe.tracking) if recipe.wandb else contextlib.nullcontext():
            return command(arguments, paths, recipe)
    # The first process speaks for all. Lightning would kill it if another ended with an error status before it.
    with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(Interrupted):
        command(arguments, paths, recipe)
    return 0


def _fit_one(arguments: argparse.Namespace, paths: list[Path], recipe: Recipe) -> int:
    source = paths[0] if paths else None
    name = Path("collection") if len(paths) > 1 else source or Path(Path(arguments.recipe or "pde").stem)
    output = _with_ending(name) if arguments.output is None else Path(arguments.output)
    if arguments.output and (os.path.isdir(output) or arguments.output.endswith(("/", os.sep))):
        output = make_folder(output) / _with_ending(name).name
    if arguments.collection:
        from inr.field.collection import fit_collection

        report = fit_collection(paths if len(paths) > 1 else source, output=output, **_options(arguments)).report
    else:
        report = _report(source, output, _options(arguments))
    print(to_json({"output": str(output), **report}) if arguments.json else summary(output, report))
    return 0


def _options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in ("recipe", "mask", "force", "resume")} | arguments.keys


def _report(source: Path | None, output: Path, options: dict[str, Any]) -> dict[str, Any]:
    """Write `output`, and return its metrics. A recipe that makes its own problem has no `source`."""
    field = fit(source, output=output, **options)
    if not isinstance(field, dict) and (names := field.frame.names):
        field.report["columns"] = f"{', '.join(names[field.dims :])} as a function of {', '.join(names[: field.dims])}"
    if source is None:
        return field.report
    return field.report | {"input_bytes": sum(file.stat().st_size for file in source_files(source) if file.is_file())}


def _fit_many(arguments: argparse.Namespace, paths: list[Path], recipe: Recipe) -> int:
    from rich import console, progress

    if recipe.nodes > 1:
        raise InrError("several machines share one fit at a time: give one input, or each machine its own")
    if recipe.tracking.csv is not None and suffix(recipe.tracking.csv) == ".csv":
        raise InrError(f"many inputs cannot share the curves {recipe.tracking.csv}: give tracking.csv a folder")
    folder = None if arguments.output is None else Path(arguments.output)
    outputs, passed_over = pair_outputs(paths, folder, recipe.input)
    # A key that is not given takes the value of each input's default recipe, so it differs from any that is.
    settings = importlib.metadata.version("inr") + recipe.model_dump_json(exclude_unset=True, exclude={"description"})
    if (mask := arguments.mask) is not None:  # It may lie in a folder of inputs, and is then none of them.
        outputs = {path: out for path, out in outputs.items() if path in paths or path.resolve() != mask.resolve()}
        if not outputs:
            raise InrError(f"there is nothing to fit but the mask {mask}")
        settings += f"{_digest(source_files(mask))}"
    if folder is not None:
        make_folder(folder)
    done: dict[tuple[int, int], Path] = {}
    shared = os.path.commonpath([os.path.abspath(output.parent) for output in outputs.values()])

    def result(source: Path, output: Path) -> dict[str, Any]:
        receipt, existed = Receipt(source, output, settings), output.exists()
        if not arguments.force and (report := receipt.report()) is not None:
            return {"status": "skipped", **report}
        # Two names are one file through a link, or on a disk that ignores case.
        if existed and (other := done.get(_identity(output))):
            raise InrError(f"its output is the same file as that of {other}; rename one of them")
        if folder is not None:
            make_folder(output.parent)
        options = _options(arguments) | {"progress": False}
        if (curves := recipe.tracking.csv) is not None:
            options["tracking.csv"] = make_folder(Path(curves, os.path.relpath(output.parent, shared)))
        receipt.keep(report := _report(source, output, options))
        return {"status": "replaced" if existed else "fitted", **report}

    terminal, name = console.Console(stderr=True), progress.TextColumn("{task.description}", markup=False)
    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn(), name
    bar = progress.Progress(*columns, console=terminal, transient=True, redirect_stdout=False)
    task, results = bar.add_task("", total=len(outputs)), list[dict[str, Any]]()
    try:
        with bar if terminal.is_terminal else contextlib.nullcontext():
            for source, output in outputs.items():
                bar.update(task, description=printable(source.name), completed=len(results))
                try:
                    outcome = result(source, output)
                    done[_identity(output)] = source
                except Exception as error:  # Whatever one file does, the others are still wanted.
                    outcome = _failure(error, source, output)
                results.append({"input": str(source), "output": str(output), **outcome})
    finally:  # After Ctrl-C too.
        counts = {status: sum(each["status"] == status for each in results) for status in _STATUSES}
        if arguments.json:
            print(to_json({**counts, "results": results, "passed_over": list(map(str, passed_over))}))
        elif results:
            print_table(results)
            print(", ".join(f"{count} {status}" for status, count in counts.items() if count))
            if passed_over:
                print(printable(describe_passed_over(passed_over)))
    return 1 if counts["failed"] else 0


def _failure(error: Exception, source: Path, output: Path) -> dict[str, Any]:
    message = str(error) if isinstance(error, InrError) else repr(error)
    message = message if str(source) in message else f"{source}: {message}"
    message += f" ({output} is from an earlier run)" * os.path.isfile(output)
    print_error(message)
    return {"status": "failed", "error": message}


def _identity(path: Path) -> tuple[int, int]:
    facts = path.stat()
    return facts.st_dev, facts.st_ino


def pair_outputs(inputs: list[Path], folder: Path | None, options: ReadOptions) -> tuple[dict[Path, Path], list[Path]]:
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
    groups: dict[str, list[Path]] = {}
    for path in paths:
        groups.setdefault(suffix(path), []).append(path)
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
