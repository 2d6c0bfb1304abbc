import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import inr
from inr.runtime import compiling
from inr.runtime.compiling import jit


def double(values, out):
    for n in range(len(values)):
        out[n] = 2 * values[n]


def run(dtype="float32"):
    """Calls a kernel as a new process would, and says whether it came from the disk."""
    kernel, values, out = jit(double), np.arange(3, 9).astype(dtype), np.zeros(6, dtype)
    kernel(values, out)
    assert out.tolist() == [6, 8, 10, 12, 14, 16]
    return bool(kernel.stats.cache_hits)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "inr" / "kernels"


def test_kernels_are_kept_in_the_users_cache_and_not_in_the_package(folder):
    assert [run(), run(), run("int32"), run("int32")] == [False, True, False, True]
    assert len(os.listdir(folder)) == 2
    assert not list(Path(inr.__file__).parent.rglob("*double*"))


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped", "swapped"])
def test_a_damaged_entry_is_not_used_and_heals(folder, damage):
    run()
    (entry,) = folder.iterdir()
    run("int32")
    (other,) = set(folder.iterdir()) - {entry}
    data = entry.read_bytes()
    flipped = data[:999] + bytes([data[999] ^ 1]) + data[1000:]
    entry.write_bytes({"empty": b"", "cut": data[:-9], "flipped": flipped, "swapped": other.read_bytes()}[damage])
    assert [run(), run()] == [False, True]


def test_another_source_or_library_has_its_own_entry(monkeypatch):
    run()
    with monkeypatch.context() as patch:
        patch.setattr(compiling.llvmlite, "__version__", "0.0")
        assert not run()
    monkeypatch.setattr(compiling, "_source_hash", lambda _: "edited")
    assert not run()


def test_the_source_includes_the_modules_that_constants_come_from(monkeypatch):
    from inr.kernels import cpu
    from inr.splines import basis

    read = Path.read_bytes
    before = compiling._source_hash(cpu.__name__)
    monkeypatch.setattr(Path, "read_bytes", lambda path: read(path) + b"#" * (str(path) == basis.__file__))
    compiling._source_hash.cache_clear()
    after = compiling._source_hash(cpu.__name__)
    compiling._source_hash.cache_clear()
    assert after != before


def test_with_no_writable_folder_kernels_still_run(folder):
    folder.parent.write_text("a file")
    assert [run(), run()] == [False, False]


def test_processes_that_fill_the_cache_at_once_get_their_own_kernels(folder, tmp_path):
    (tmp_path / "race.py").write_text(f"""
import os, numpy as np
from inr.runtime.compiling import jit
{Path(__file__).read_text().split(chr(10) * 3)[1]}
def start(dtype):
    if not (child := os.fork()):
        jit(double)(np.arange(4).astype(dtype), out := np.zeros(4, dtype))
        os._exit(out.tolist() != [0, 2, 4, 6])
    return child
jit(double)(np.zeros(1), np.zeros(1))
for _ in range(2):
    children = [start(dtype) for dtype in ["int32", "float32", "uint32", "int32"]]
    assert not any(os.waitpid(child, 0)[1] for child in children)
""")
    subprocess.run([sys.executable, tmp_path / "race.py"], check=True, capture_output=True)
    assert len(os.listdir(folder)) == 4
