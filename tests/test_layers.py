"""A package imports only from those below it, and a class name means one thing."""

import ast
from collections import defaultdict
from importlib.util import resolve_name
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "vqa_cf"
LAYERS = (
    *("core", "runtime", "data", "encoders", "shortcuts", "text", "images", "models"),
    *("training", "evaluation", "reports", "api", "reviewing", "cli"),
)
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): ast.parse(path.read_text("utf-8"))
    for path in PACKAGE.rglob("[!_]*.py")
}


def imported(module, tree):
    """Our modules that this one imports, inside functions too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            package = f"vqa_cf.{module}".rpartition(".")[0]
            source = resolve_name("." * node.level + (node.module or ""), package)
            names = {source, *(f"{source}.{alias.name}" for alias in node.names)}
            yield from (name for name in MODULES if f"vqa_cf.{name}" in names)


def layer(module):
    return LAYERS.index(module.partition(".")[0])


def test_no_package_imports_from_one_above_it():
    edges = [(name, other) for name, tree in MODULES.items() for other in imported(name, tree)]
    assert ("core.items", "core.files") in edges
    assert [(name, other) for name, other in edges if layer(other) > layer(name)] == []


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for name, tree in MODULES.items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(name)
    assert {name: found for name, found in homes.items() if len(found) > 1} == {}
