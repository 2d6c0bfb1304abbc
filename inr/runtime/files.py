"""Safe paths and atomic writes."""

from __future__ import annotations

import mmap
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from inr.errors import InrError
from inr.runtime.memory import format_bytes

PathLike = str | os.PathLike[str]

FOLDER_SUFFIXES = (".zarr", ".ome.zarr")
"""Outputs that are folders."""

_DOUBLE_SUFFIXES = (".nii.gz", ".ome.tif", ".ome.tiff", ".ome.zarr", ".mrc.gz", ".map.gz")
_OWN_KINDS = {
    ".inrz": rb"\A",
    ".safetensors": rb'\A.{8}\{[^\0]*"inrz":\{"dtype"',
    ".ckpt": rb"\x0b\0\0\0fingerprint.{7,10}[0-9a-f]{64}.{3,6}\x09\0\0\0generator",  # Two keys of its pickle.
    ".htm": rb"\A<!doctype html>.{0,600}<title>inr</title>",
}
"""What marks a fitted file, a fit's checkpoint and a viewer's page. Other programs use all but the first suffix."""
_SEARCHED = 1 << 27
"""Bytes at the start of a file."""


def suffix(path: PathLike) -> str:
    """The lower-case suffix with its dot; `.nii.gz` and `.ome.tif` count as one."""
    name = Path(path).name.lower()
    return next((double for double in _DOUBLE_SUFFIXES if name.endswith(double)), Path(name).suffix)


def cache_folder() -> Path:
    """Ours in the user's cache, which may not exist yet."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "inr")


def check_replaceable(path: PathLike, force: bool = False) -> None:
    """The one rule for existing files: without `force`, only one that is empty or of inr's own kind is replaced."""
    if force or not os.path.isfile(path) or not os.path.getsize(path):
        return
    if mark := _OWN_KINDS.get(suffix(os.path.realpath(path)).replace(".html", ".htm")):
        with suppress(OSError), open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if re.compile(mark, re.DOTALL).search(data, 0, _SEARCHED):
                return
    cause = ", and inr did not write it" if mark else ""
    raise InrError(f"{path} exists{cause}: choose another output, or replace it with --force (force=True)")


def check_output(path: PathLike, inputs: Iterable[PathLike] = (), force: bool = False) -> None:
    """Refuse an output that could not be written, is one of `inputs`, or may not be replaced."""
    target = Path(os.path.realpath(path))
    try:
        if target.is_dir():
            raise InrError(f"{path} is a folder: give the name of a file to write")
        if not target.parent.is_dir():
            raise InrError(f"cannot write {path}: there is no folder {target.parent}; create it first")
        if target.exists():
            if any(os.path.exists(source) and target.samefile(source) for source in inputs):
                raise InrError(f"writing {path} would overwrite the input: choose another output")
            if not target.is_file() or not os.access(target, os.W_OK):
                raise InrError(f"cannot write {path}: it is read-only or not an ordinary file; choose another output")
            check_replaceable(path, force)
        tempfile.TemporaryFile(dir=target.parent).close()  # Permission bits do not tell of read-only mounts or quotas.
    except OSError as error:
        raise InrError(f"cannot write {path}: {error.strerror or error}; choose another output") from error


@contextmanager
def atomic(path: PathLike, is_folder: bool = False) -> Iterator[Path]:
    """Yield an empty file with the same suffix, or a folder, which replaces `path` only if the block succeeds."""
    target = Path(os.path.realpath(path))  # Following a link keeps it a link, as writing in place would.
    # Unlike tempfile's, this folder gives what is made in it the permissions of any new file.
    scratch = target.with_name(f".inr-{os.urandom(6).hex()}")
    new, old = scratch / f"new{suffix(path)}", scratch / "old"
    try:
        if target.exists() and not (target.is_dir() if is_folder else target.is_file()):
            raise InrError(f"cannot write {path}: it is not {'a folder' if is_folder else 'an ordinary file'}")
        scratch.mkdir()
        (new.mkdir if is_folder else new.touch)()
        yield new
        if not is_folder:
            with open(new, "rb+") as written:
                os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, new)
            if is_folder:
                target.rename(old)
        new.replace(target)
    except OSError as error:
        raise InrError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        if os.path.exists(old) and not target.exists():
            old.rename(target)
        shutil.rmtree(scratch, ignore_errors=True)


def require_space(path: PathLike, n_bytes: float) -> None:
    """Refuse an output of `n_bytes` that its disk cannot hold. A file that it replaces stays until it is complete."""
    with suppress(OSError):  # Writing will fail, and say why.
        disk = shutil.disk_usage(Path(os.path.realpath(path)).parent)
        if disk.total and n_bytes > disk.free:  # Some network and FUSE file systems give zero for every size.
            need = f"it needs {format_bytes(n_bytes)} and its disk has {format_bytes(disk.free)} free"
            raise InrError(f"cannot write {path}: {need}; make room, or write a smaller output")
