"""The order of imports that docs/architecture.md describes. An import inside a function counts like any other."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
ORDER = re.findall(r"^\| `(?:\.\./)?(\w+)(?:/|\.py)` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)


def modules():
    for folder, package in (("inr", "inr"), ("datamodules", "inr.datamodules"), ("recipes", "inr.recipes")):
        for path in (ROOT / folder).rglob("*.py"):
            parts = path.relative_to(ROOT / folder).with_suffix("").parts
            yield ".".join([package, *parts]).removesuffix(".__init__"), path


MODULES = dict(modules())


def imports(name):
    """The modules of the package that one imports anywhere: at its top, in a function, for types or by its stub."""
    for path in filter(Path.exists, (MODULES[name], MODULES[name].with_suffix(".pyi"))):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                home = ".".join(filter(None, [node.level and name, node.module]))
                yield from (full if (full := f"{home}.{each.name}") in MODULES else home for each in node.names)
            if isinstance(node, ast.Import):
                yield from (each.name for each in node.names)


GRAPH = {name: set(imports(name)) & set(MODULES) for name in MODULES}


def folder(module):
    return [*module.split("."), ""][1]


def test_each_folder_uses_only_those_above_it():
    """A package that the source never imports only lists names for users, as `inr.nn` does, and so comes last."""
    assert {folder(name) for name in MODULES} - {"", "__main__"} == set(ORDER)
    used = {each for name in GRAPH if name != "inr" for each in GRAPH[name]}
    is_last = {name for name, path in MODULES.items() if path.stem.startswith("__") and name not in used}
    rank = {name: len(ORDER) if name in is_last else ORDER.index(folder(name)) for name in MODULES}
    assert sorted((name, each) for name in GRAPH for each in GRAPH[name] if rank[each] > rank[name]) == []


def test_there_are_no_cycles():
    assert set(graphlib.TopologicalSorter(GRAPH).static_order()) == set(MODULES)


def test_the_folders_of_the_tests_are_those_of_the_source():
    folders = {path.parent.relative_to(ROOT / "tests") for path in (ROOT / "tests").rglob("test_*.py")}
    assert [each for each in folders if not ((ROOT / "inr" / each).is_dir() or (ROOT / each).is_dir())] == []


def loaded_by(statement):
    program = f"import sys\ntry:\n    {statement}\nfinally:\n    print(*sys.modules, file=sys.stderr)"
    return set(subprocess.run([sys.executable, "-P", "-c", program], capture_output=True, text=True).stderr.split())


def test_the_layers_load_nothing_below_them():
    loaded = loaded_by("from inr.nn import SplineNetwork")
    assert {folder(name) for name in loaded & set(MODULES)} == {"", *ORDER[: ORDER.index("nn") + 1]}


def test_the_keys_of_every_method_load_no_numerical_code():
    loaded = loaded_by("from inr.cli import main; main(['fit', '--help'])")
    assert "inr.methods.shapes" in loaded and loaded.isdisjoint({"numpy", "torch"})
