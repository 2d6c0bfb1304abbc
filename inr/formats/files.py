"""What every reader and writer needs from the machine: safe paths, atomic writes and enough memory."""

from __future__ import annotations

import importlib
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from inr.errors import InrError

PathLike = str | os.PathLike[str]

_DOUBLE_SUFFIXES = (".nii.gz", ".ome.tif", ".ome.tiff", ".mrc.gz", ".map.gz")
_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
# Asking the system costs more than a job of this size risks.
_ALWAYS_FITS = 1 << 26


def suffix(path: PathLike) -> str:
    """The lower-case suffix with its dot; `.nii.gz` and `.ome.tif` count as one."""
    name = Path(path).name.lower()
    return next((double for double in _DOUBLE_SUFFIXES if name.endswith(double)), Path(name).suffix)


def check_output(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse an output that could not be written, or whose writing would destroy one of `inputs`."""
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
        # Permission bits do not tell of read-only mounts or quotas, so try.
        _create_sibling(target, "").unlink()
    except OSError as error:
        raise InrError(f"cannot write {path}: {error.strerror or error}; choose another output") from error


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield an empty sibling file with the same suffix, which replaces `path` only if the block succeeds."""
    # Following a link keeps it a link, as writing in place would.
    target = Path(os.path.realpath(path))
    temporary = None
    try:
        if target.exists() and not target.is_file():
            raise InrError(f"cannot write {path}: it is not an ordinary file; choose another output")
        temporary = _create_sibling(target, suffix(path))
        yield temporary
        with open(temporary, "rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        os.replace(temporary, target)
    except OSError as error:
        raise InrError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        if temporary is not None:
            temporary.unlink(missing_ok=True)


def _create_sibling(target: Path, ending: str) -> Path:
    # Unlike mkstemp's, this file gets the permissions that the umask gives any new file.
    sibling = target.with_name(f".inr-{os.urandom(6).hex()}{ending}")
    sibling.touch(exist_ok=False)
    return sibling


def require_memory(n_bytes: float, what: str) -> None:
    """Refuse a job that needs more memory than is free. `what` starts the message: "reading scan.nii"."""
    if n_bytes > _ALWAYS_FITS and n_bytes > (free := available_memory()):
        raise InrError(
            f"{what} needs about {format_bytes(n_bytes)} of memory and {format_bytes(free)} is free: "
            "work on a smaller part, or on a larger machine"
        )


def available_memory() -> int:
    """Bytes that this process can still take: what the machine has free, or what its control groups allow."""
    import psutil

    return min([psutil.virtual_memory().available, *_cgroup_headroom()])


def _cgroup_headroom() -> Iterator[int]:
    groups = [(_CGROUPS / "memory", "memory.limit_in_bytes", "total_rss")]
    lines = _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []
    for line in ["0::/", *lines]:
        _, controllers, name = line.split(":", 2)
        own = Path(name.lstrip("/"))
        for group in (own, *own.parents):
            if not controllers:
                groups.append((_CGROUPS / group, "memory.max", "anon"))
            elif controllers == "memory":
                groups.append((_CGROUPS / "memory" / group, "memory.limit_in_bytes", "total_rss"))
    for folder, limit_file, used_key in groups:
        try:
            limit = int((folder / limit_file).read_text())
            # The page cache is given back under pressure, so only anonymous memory counts as used.
            usage = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
            yield max(0, limit - int(usage.get(used_key, 0)))
        except (OSError, ValueError):
            continue  # No such group, or its limit is "max".


def format_bytes(n_bytes: float) -> str:
    """A size for people: 1.5 GB."""
    for unit in ("bytes", "kB", "MB", "GB", "TB"):
        if n_bytes < 999.5:
            return f"{n_bytes:.3g} {unit}"
        n_bytes /= 1000
    return f"{n_bytes:.3g} PB"


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional library, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InrError(f"{extra.upper()} files need {module}: run pip install 'inr[{extra}]'") from error
