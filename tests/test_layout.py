"""The order of imports that docs/architecture.md describes."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
ORDER = [
    "errors",
    *re.findall(r"^\| `(?:\.\./)?(\w+)(?:/|\.py)` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE),
]
CONVENIENCES = {"inr", "inr.field.field", "inr.nn"}
"""`inr.fit`, `Field.save` and `inr.nn.load_weights` and their like point down, but only when they are called."""


def modules():
    for folder, package in (("inr", "inr"), ("datamodules", "inr.datamodules"), ("recipes", "inr.recipes")):
        for path in (ROOT / folder).rglob("*.py"):
            parts = path.relative_to(ROOT / folder).with_suffix("").parts
            yield ".".join([package, *parts]).removesuffix(".__init__"), path


MODULES = dict(modules())


def imports(node, is_lazy=False):
    """Each module of the package that is imported when the code runs, and whether that is inside a function."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.ImportFrom):
        names = [f"{node.module}.{each.name}" for each in node.names]
        yield from ((name if name in MODULES else node.module, is_lazy) for name in names if node.module in MODULES)
    if isinstance(node, ast.Import):
        yield from ((each.name, is_lazy) for each in node.names if each.name in MODULES)
    for child in ast.iter_child_nodes(node):
        yield from imports(child, is_lazy or isinstance(node, ast.FunctionDef))


EDGES = {
    (name, used, is_lazy)
    for name, path in MODULES.items()
    for used, is_lazy in imports(ast.parse(path.read_bytes()))
    if name != "inr.__main__" and not (is_lazy and name in CONVENIENCES)
}


def folder(module):
    return [*module.split("."), ""][1]


def test_each_folder_uses_only_those_above_it():
    assert {folder(name) for name in MODULES} - {"", "__main__"} == set(ORDER)
    rank = {name: n for n, name in enumerate(ORDER)} | {"": len(ORDER)}
    assert sorted((name, used) for name, used, _ in EDGES if rank[folder(used)] > rank[folder(name)]) == []


def test_there_are_no_cycles():
    """Inside one folder, a function may load its neighbour on first use, as a method's keys load its numerical code."""
    graph = graphlib.TopologicalSorter()
    for name, used, is_lazy in EDGES:
        if not (is_lazy and folder(name) == folder(used)):
            graph.add(name, used)
    assert len(list(graph.static_order())) > 100


def loaded_by(statement):
    program = f"import sys\ntry:\n    {statement}\nfinally:\n    print(*sys.modules, file=sys.stderr)"
    return set(subprocess.run([sys.executable, "-P", "-c", program], capture_output=True, text=True).stderr.split())


def test_the_layers_load_nothing_below_them():
    assert {folder(name) for name in loaded_by("import inr.nn") & set(MODULES)} == {"", *ORDER[: ORDER.index("nn") + 1]}


def test_the_keys_of_every_method_load_no_numerical_code():
    loaded = loaded_by("from inr.cli import main; main(['fit', '--help'])")
    assert "inr.methods.sdf" in loaded and loaded.isdisjoint({"numpy", "torch"})
