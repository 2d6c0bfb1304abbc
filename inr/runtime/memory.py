"""How much memory a job may take."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

from inr.errors import InrError

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_ACCOUNTS = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}
"""By a control group's controller, which version 2 leaves empty: the file of its limit, and the key of what it uses."""
# Asking the system costs more than a job of this size risks.
_ALWAYS_FITS = 1 << 26


def require_memory(n_bytes: float, what: str) -> None:
    """Refuse a job that needs more memory than is free. `what` starts the message: "reading scan.nii"."""
    if n_bytes > _ALWAYS_FITS and n_bytes > (free := available_memory()):
        need = f"{what} needs about {format_bytes(n_bytes)} of memory and {format_bytes(free)} is free"
        raise InrError(f"{need}: work on a smaller part, or on a larger machine")


def available_memory() -> int:
    """Bytes that this process can still take: what the machine has free, or what its control groups allow."""
    import psutil

    return min([psutil.virtual_memory().available, *_cgroup_headroom()])


def _cgroup_headroom() -> Iterator[int]:
    lines = _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []
    for _, controller, name in (line.split(":", 2) for line in ["0::/", "0:memory:/", *lines]):
        own = Path(name.lstrip("/"))
        for folder in (_CGROUPS / controller / group for group in (own, *own.parents)):
            with contextlib.suppress(KeyError, OSError, ValueError):  # No such group of memory, or its limit is "max".
                limit_file, used_key = _ACCOUNTS[controller]
                # The page cache is given back under pressure, so only anonymous memory counts as used.
                usage = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
                yield max(0, int((folder / limit_file).read_text()) - int(usage.get(used_key, 0)))


def format_bytes(n_bytes: float) -> str:
    """A size for people: 1.5 GB."""
    for unit in ("bytes", "kB", "MB", "GB", "TB"):
        if n_bytes < 999.5:
            return f"{n_bytes:.3g} {unit}"
        n_bytes /= 1000
    return f"{n_bytes:.3g} PB"
