"""Compiled kernels on disk. This is the one module that uses numba's private cache interface.

numba's own cache writes into the installed package, misses edits to inlined functions, and numbers its files through an
index that two processes can corrupt. Here each entry is one file, named by a hash of all that it depends on. It appears
atomically and starts with a checksum, so a damaged entry is compiled again and replaced.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import pickle
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

from inr.errors import InrError
from inr.runtime import files

_IMPORT = re.compile(rb"^from (inr[\w.]*) import", re.MULTILINE)
_CHECKSUM = hashlib.sha256().digest_size


def keep_on_disk(dispatcher: Any) -> None:
    dispatcher._cache = _Cache(dispatcher.py_func)


def cache_folder() -> Path:
    return Path(os.environ.get("NUMBA_CACHE_DIR") or files.cache_folder(), "kernels")


class _Cache(NullCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"
        self._source = _source_hash(function.__module__)

    def load_overload(self, signature: Any, context: Any) -> Any:
        key = self._key(signature, context)
        with contextlib.suppress(OSError):
            entry = (cache_folder() / key).read_bytes()
            if entry[:_CHECKSUM] == _checksum(key, entry[_CHECKSUM:]):
                # numba would first load all its own implementations, which only compiling needs and takes 0.35 s.
                return CompileResult._rebuild(context, *pickle.loads(entry[_CHECKSUM:]))
        _announce()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # It holds addresses of this process.
            return
        key, payload = self._key(signature, compiled.target_context), dumps(compiled._reduce())
        with contextlib.suppress(OSError, InrError):  # With no writable folder, each process compiles anew.
            cache_folder().mkdir(0o700, parents=True, exist_ok=True)
            with files.atomic(cache_folder() / key) as temporary:
                temporary.write_bytes(_checksum(key, payload) + payload)

    def _key(self, signature: Any, context: Any) -> str:
        versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
        target = context.codegen().magic_tuple(), os.environ.get("NUMBA_BOUNDSCHECK")
        facts = self._name, self._source, str(signature), target, versions
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:40]


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


@functools.cache
def _source_hash(name: str) -> str:
    """Of a module, and of every module of this package that it imports: a kernel inlines functions and constants."""
    module = sys.modules[name]
    source = Path(module.__file__ or "").read_bytes()
    if hasattr(module, "__path__"):  # A package holds no kernel, and its attributes depend on what has been imported.
        return hashlib.sha256(source).hexdigest()
    used = {each.decode() for each in _IMPORT.findall(source)}
    used |= {each.__name__ for each in list(vars(module).values()) if isinstance(each, ModuleType)}
    hashes = [_source_hash(each) for each in sorted(used) if each.startswith("inr.")]
    return hashlib.sha256(source + "".join(hashes).encode()).hexdigest()


@functools.cache
def _announce() -> None:
    print("inr: compiling for this machine; this takes some seconds, and only the first time", file=sys.stderr)
