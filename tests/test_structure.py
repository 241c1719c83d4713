"""The direction of imports, and the examples in the docs."""

import ast
import graphlib
import importlib.util
import re
import sys
from types import ModuleType

import pytest

from .processes import ROOT, run_python

# Each may import only from those before it.
LAYERS = [
    "version",
    "collector",
    "arrays",
    "backends",
    "engine",
    "tables",
    "graph",
    "computation",
    "reducing",
]
LAYERS += ["reducers", "dgl", "pyg", "files", "distributed", "command", "__main__"]


def imports(path, package):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_imports_point_one_way():
    wrong = []
    for path in (ROOT / "bucketing").rglob("*.py"):
        parts = path.relative_to(ROOT).with_suffix("").parts
        for name in imports(path, ".".join(parts[:-1])) if parts[1] != "__init__" else ():
            if name.startswith("bucketing.") and LAYERS.index(name.split(".")[1]) > LAYERS.index(
                parts[1]
            ):
                wrong.append((path.name, name))
    for path in (ROOT / "kernels").rglob("*.py"):
        names = imports(path, ".".join(path.relative_to(ROOT / "kernels").parts[:-1]))
        wrong += [
            (path.name, name)
            for name in names
            if re.match(r"(bucketing|torch|jax|pyarrow)\b", name)
        ]
    assert wrong == []


def test_no_modules_import_each_other():
    needs = {}
    for top, root in (("bucketing", ROOT), ("bucketing_kernels", ROOT / "kernels")):
        for path in (root / top).rglob("*.py"):
            parts = path.relative_to(root).with_suffix("").parts
            needs[".".join(parts).removesuffix(".__init__")] = imports(path, ".".join(parts[:-1]))
    modules = {
        module: {name if name in needs else name.rpartition(".")[0] for name in names}
        for module, names in needs.items()
    }
    order = list(graphlib.TopologicalSorter(modules).static_order())  # Raises on a cycle.
    assert order.index("bucketing_kernels.cpu.scheduler") < order.index("bucketing.command.app")


def python_in(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


EXAMPLES = [
    pytest.param(code, id=page.name, marks=[pytest.mark.gpu] * ("import cupy" in code))
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    for code in python_in(page)
    if page.name != "walkthrough.md"
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_the_examples_in_the_docs_hold(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "assert " in code
    monkeypatch.setitem(sys.modules, "example", module := ModuleType("example"))  # PyG looks it up.
    exec(code, vars(module))


def test_the_walk_through_holds_on_the_real_file(data, command, tmp_path):
    page = ROOT / "docs" / "walkthrough.md"
    (tmp_path / "cora.cites").symlink_to(data / "edges" / "cora.cites")
    for line in re.findall(r"^bucketing (.*)", page.read_text(), re.MULTILINE):
        assert command(*line.split()).error == 0
    exec("\n".join(python_in(page)), {"__name__": "example"})


@pytest.mark.needs_dev_tools
def test_the_reference_is_up_to_date():
    finished = run_python(ROOT / "ci" / "reference")
    assert finished.stdout == (ROOT / "docs" / "reference.md").read_text(), "run make reference"
