"""The manual's examples run, and its links lead somewhere."""

import inspect
import re
from pathlib import Path

import pytest
import write_reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.stem)
def test_a_pages_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_MODE", "offline")
    for name in ("XDG_CACHE_HOME", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    names = {"__name__": "example"}
    for number, example in enumerate(examples(page), 1):
        exec(compile(example, f"{page.name}, example {number}", "exec"), names)
    assert len(names) > 2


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
