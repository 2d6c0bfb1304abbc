"""The benchmark command's parts match the docs, and it rewrites its own blocks alone."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.parts import PARTS
from benchmarks.results import File, Table, blocks, publish

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
NAMES = [name for part in PARTS.values() for name in part.yields.split()]
PAGE = "Before.\n\n<!-- bench: a -->\n{}<!-- /bench -->\n\nBetween.\n\n<!-- bench: a-b -->\nkept\n<!-- /bench -->\n"


def test_each_block_is_one_parts_table():
    shown = [match[1] for _, match in blocks(DOCS)]
    assert len(set(shown)) == len(shown) and set(shown) <= set(NAMES) and len(set(NAMES)) == len(NAMES)
    text = "".join(page.read_text(encoding="utf-8") for page in DOCS.rglob("*.md"))
    assert text.count("<!-- bench") == text.count("<!-- /bench") == len(shown)


@pytest.mark.parametrize("old", ["", "| old |\n|---|\n| 1 |\n"])
def test_a_table_replaces_its_block_and_nothing_else(old, tmp_path):
    (page := tmp_path / "page.md").write_text(PAGE.format(old))
    table = Table("a", ["x", "y", "z"], [[r"\1", 12345, 0.012345], [None, 1234.5678, float("nan")]])
    for _ in range(2):
        publish(table, tmp_path)
        new = "\n| x | y | z |\n|---|---|---|\n| \\1 | 12,345 | 0.0123 |\n|  | 1,235 |  |\n\n"
        assert page.read_text() == PAGE.format(new)


def test_a_table_that_the_manual_does_not_show_changes_no_page(tmp_path):
    (page := tmp_path / "page.md").write_text(PAGE.format(""))
    publish(Table("c", ["x"], [[1]]), tmp_path)
    assert page.read_text() == PAGE.format("")


def test_a_file_goes_among_the_figures(tmp_path):
    (tmp_path / "figures").mkdir()
    publish(File("a.csv", b"1,2"), tmp_path)
    assert (tmp_path / "figures" / "a.csv").read_bytes() == b"1,2"


@pytest.mark.parametrize("text", [2 * PAGE.format(""), PAGE.format("").replace("<!-- /bench -->", "", 1)])
def test_a_block_that_is_repeated_or_unclosed_is_refused(text, tmp_path):
    (page := tmp_path / "page.md").write_text(text)
    with pytest.raises(LookupError, match="blocks named a;"):
        publish(Table("a", ["x"], [[1]]), tmp_path)
    assert page.read_text() == text


def test_a_quick_run_prints_the_columns_that_the_docs_have_and_leaves_them_alone():
    before = {match[1]: match[2] for _, match in blocks(DOCS)}
    line = [sys.executable, ROOT / "tools" / "bench.py", "--quick", "poisson"]
    printed = subprocess.run(line, check=True, capture_output=True, text=True).stdout.splitlines()
    assert before["poisson"].strip().splitlines()[0] in printed
    assert {match[1]: match[2] for _, match in blocks(DOCS)} == before
