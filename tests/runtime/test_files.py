import os

import pytest

from inr.errors import InrError
from inr.runtime import memory
from inr.runtime.files import atomic, check_output, require_space, suffix
from inr.runtime.memory import require_memory


def test_suffix():
    names = ["a.PNG", "scan.v2.NII.GZ", "b.ome.tif", "c.tar.gz", "none"]
    assert [suffix(name) for name in names] == [".png", ".nii.gz", ".ome.tif", ".gz", ""]


@pytest.mark.parametrize("failure", [RuntimeError, KeyboardInterrupt])
def test_a_failed_write_leaves_the_old_file_and_no_litter(failure, tmp_path):
    path = tmp_path / "a.nii.gz"
    path.write_text("old")
    with pytest.raises(failure), atomic(path) as temporary:
        assert suffix(temporary) == ".nii.gz"
        temporary.write_text("half")
        raise failure
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_permissions_are_the_old_files_or_a_new_files(tmp_path):
    old, new, plain = tmp_path / "old", tmp_path / "new", tmp_path / "plain"
    plain.touch()
    old.touch(0o600)
    for path in (old, new):
        with atomic(path) as temporary:
            temporary.write_text("new")
    assert (old.read_text(), old.stat().st_mode & 0o777, new.stat().st_mode) == ("new", 0o600, plain.stat().st_mode)


def test_a_link_stays_a_link(tmp_path):
    (tmp_path / "link.png").symlink_to("real.png")
    with atomic(tmp_path / "link.png") as temporary:
        temporary.write_text("new")
    assert (tmp_path / "link.png").is_symlink() and (tmp_path / "real.png").read_text() == "new"


def test_bad_outputs_are_refused(tmp_path):
    source = tmp_path / "a.png"
    source.touch()
    (tmp_path / "soft.png").symlink_to(source)
    os.link(source, tmp_path / "hard.png")
    causes = {"": "is a folder", "no/b.png": "no folder", "x" * 300: "too long"}
    for name, cause in {**causes, **dict.fromkeys(["a.png", "soft.png", "hard.png"], "overwrite the input")}.items():
        with pytest.raises(InrError, match=cause):
            check_output(tmp_path / name, [source])
    check_output(tmp_path / "b.png", [source])
    assert len(list(tmp_path.iterdir())) == 3


def test_an_output_must_fit_on_its_disk(tmp_path):
    require_space(tmp_path / "a.npy", 1000)
    with pytest.raises(InrError, match=r"a\.npy: it needs 1e\+03 PB and its disk has .* free"):
        require_space(tmp_path / "a.npy", 1e18)


def test_memory_is_limited_by_the_enclosing_control_group(tmp_path, monkeypatch):
    (tmp_path / "job" / "step").mkdir(parents=True)
    for folder, limit in (("job", "150000000"), ("job/step", "max")):
        (tmp_path / folder / "memory.max").write_text(limit)
        (tmp_path / folder / "memory.stat").write_text("anon 50000000\nfile 90000000\n")
    (tmp_path / "membership").write_text("0::/job/step\n")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "membership")
    require_memory(99e6, "the fit")
    with pytest.raises(InrError, match=r"the fit needs about 2\.5 GB of memory and 100 MB is free"):
        require_memory(2.5e9, "the fit")
