"""Other programs write .safetensors and .ckpt files too. This tells theirs from ours, without loading either."""

from __future__ import annotations

import json
import os
import re
import zipfile
from pathlib import Path

from inr.errors import InrError

_MAX_HEADER = 100_000_000  # The limit that the safetensors library sets.
# In a pickle, a string follows an opcode and its length, and is followed by an entry for the memo.
_FINGERPRINT = re.compile(rb"\x0b\0\0\0fingerprint.{7,10}[0-9a-f]{64}.{3,6}\x09\0\0\0generator", re.DOTALL)


def check_replaceable(path: str | os.PathLike[str], force: bool = False) -> None:
    """Refuse, unless `force`, to replace or delete a .safetensors or .ckpt file that inr did not write."""
    target = Path(os.path.realpath(path))
    is_ours = _TESTS.get(target.suffix.lower()) or _TESTS.get(Path(path).suffix.lower())
    if force or is_ours is None or not os.path.isfile(target) or not os.path.getsize(target):
        return
    try:
        if is_ours(target):
            return
    except (OSError, ValueError, RuntimeError, zipfile.BadZipFile):
        pass
    raise InrError(
        f"{path} exists, and inr did not write it: choose another output, or replace it with --force (force=True)"
    )


def _is_our_safetensors(path: Path) -> bool:
    with open(path, "rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(length)) if length <= _MAX_HEADER else None
    return isinstance(header, dict) and "inrz" in header


def _is_our_checkpoint(path: Path) -> bool:
    """A fit's checkpoint has the key `fingerprint`, with a SHA-256, and then the key `generator`."""
    with zipfile.ZipFile(path) as archive:
        pickles = [name for name in archive.namelist() if name.endswith("/data.pkl")]
        return any(_FINGERPRINT.search(archive.read(name)) for name in pickles)


_TESTS = {".safetensors": _is_our_safetensors, ".ckpt": _is_our_checkpoint}
