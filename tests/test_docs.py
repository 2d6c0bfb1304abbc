"""The manual's examples run, and its links lead somewhere."""

import inspect
import re
import shlex
import sys
import tempfile
import webbrowser
from contextlib import redirect_stdout
from pathlib import Path

import pytest
import write_reference
from example_inputs import INPUTS, OWN_MODEL

from inr.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SHORTER = {
    "^compare ": "--params 8000 --train.steps 2 --train.batch 256",
    "^fit .*--model.kind ": "--train.steps 2",
    r"^fit \w+\.stl": "--tolerance.checks 5000",
    "^decode .*--resolution": "--resolution 32",
}
"""Options that are added to the slow commands. The last value of an option counts."""


def examples(page):
    """In order: ("python", a block), and ("inr", a command) for each line of any other block not marked `text`."""
    blocks = re.finditer(r"^```(\w*)\n((?s:.*?))^```|^    (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    for language, fenced, indented in (block.groups() for block in blocks):
        if language == "python":
            yield "python", fenced
        elif language != "text":
            yield from (("inr", line) for line in re.findall(r"^inr (.*)", fenced or indented, re.MULTILINE))


def run_command(line):
    words = shlex.split(line, comments=True)
    words, printed = (words[:-2], words[-1]) if words[-2:-1] == [">"] else (words, "printed.txt")
    for word in words[1:]:
        if word in INPUTS and not Path(word).exists():
            INPUTS[word](Path(word))
    for pattern, options in SHORTER.items():
        words += options.split() if re.search(pattern, " ".join(words)) else []
    with open(printed, "w", encoding="utf-8") as file, redirect_stdout(file):
        assert main(words) == 0, f"inr {line}"


@pytest.fixture
def newcomer(tmp_path, monkeypatch):
    """An empty folder, with no cache, no W&B account and a browser that does nothing."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_MODE", "offline")
    for name in ("XDG_CACHE_HOME", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setattr(webbrowser, "open", lambda address: True)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (tmp_path / "my_nets.py").write_text(OWN_MODEL)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("my_nets", None)


@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=lambda page: page.stem)
def test_a_pages_examples_run_in_order(page, newcomer):
    names = {"__name__": "example"}
    for number, (kind, text) in enumerate(examples(page), 1):
        if kind == "python":
            exec(compile(text, f"{page.name}, example {number}", "exec"), names)
        else:
            run_command(text)


def test_commands_are_found_in_every_kind_of_block(tmp_path):
    page = tmp_path / "page.md"
    blocks = (
        "    inr a\n    pip b",
        "```python\nif c:\n    inr .d\n```",
        "```\ninr e\ninr f\n```",
        "```text\ninr g\n```",
    )
    page.write_text("\n\ninr is a word here.\n\n".join(blocks))
    assert list(examples(page)) == [("inr", "a"), ("python", "if c:\n    inr .d\n"), ("inr", "e"), ("inr", "f")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_tools_that_a_page_names_exist(page):
    named = re.findall(r"(?<![\w/])(?:tools|tests|\.ci)/[\w./-]*\w", page.read_text(encoding="utf-8"))
    assert [name for name in named if not (ROOT / name).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files_and_headings(page):
    text = page.read_text(encoding="utf-8")
    # A bracket straight after a letter is a subscript in a formula.
    for target, anchor in re.findall(r"(?<!\w)\[[^]]*\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_reference_is_that_of_the_docstrings():
    assert write_reference.PAGE.read_text(encoding="utf-8") == write_reference.reference(), (
        "run tools/write_reference.py"
    )


def listed_arguments(value):
    entries = re.findall(r"^    (\S[^:]*):", inspect.getdoc(value).partition("\nArgs:\n")[2], re.MULTILINE)
    return {name for entry in entries for name in entry.split(", ")}


@pytest.mark.parametrize("module", ["inr", "inr.datamodules", "inr.zarr"])
def test_every_public_name_has_a_docstring_that_lists_its_arguments(module):
    for name, value in write_reference.public_names(module).items():
        assert value.__doc__, name
        assert listed_arguments(value) == {each.name for each in write_reference.arguments(value) or ()}, name
        for key, member in write_reference.public_members(name, value).items():
            # A short method may name its arguments in a sentence.
            named = listed_arguments(member) | set(re.findall(r"`(\w+)`", inspect.getdoc(member)))
            assert named >= {each.name for each in write_reference.arguments(member) or ()}, f"{name}.{key}"
