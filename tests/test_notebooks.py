import ast
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted(
    (path for path in (ROOT / "nbs").rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts),
    key=lambda path: path.name,
)


def cells(notebook, kind="code"):
    found = json.loads(notebook.read_text(encoding="utf-8"))["cells"]
    return ["".join(cell["source"]) for cell in found if cell["cell_type"] == kind]


def directive(name, source):
    return re.search(rf"^# ?\| {name}\b:? *(.*)", source, re.MULTILINE)


def run(notebook, *flags):
    command = [Path(sys.executable).with_name("nbdev-test"), notebook, "--n-workers", "0", *flags]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    # nbdev-test also exits with 0 when it finds nothing to run.
    assert result.returncode == 0 and "Success." in result.stdout, result.stdout + result.stderr


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook(notebook):
    run(notebook)


@pytest.mark.slow
@pytest.mark.parametrize(
    "notebook",
    [path for path in NOTEBOOKS if any(directive("slow", cell) for cell in cells(path))],
    ids=lambda path: path.stem,
)
def test_notebook_with_pretrained_models(notebook):
    run(notebook, "--flags", "slow")


def test_notebooks_import_only_from_lower_numbers():
    homes = {
        f"vqa_cf.{found[1]}": notebook
        for notebook in NOTEBOOKS
        for cell in cells(notebook)
        if (found := directive("default_exp", cell))
    }
    assert len(homes) > 30
    for notebook in homes.values():
        for node in (node for cell in cells(notebook) for node in ast.walk(ast.parse(cell))):
            if isinstance(node, ast.ImportFrom) and node.module in homes:
                assert homes[node.module].name < notebook.name, (notebook.name, node.module)


def test_links_lead_somewhere():
    pages = {path: "\n".join(cells(path, "markdown")) for path in NOTEBOOKS}
    for path in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        pages[path] = path.read_text(encoding="utf-8")
    for path, text in pages.items():
        for target in re.findall(r"\]\((?!https?:|#)([^)#\s]+)", text):
            assert (path.parent / target).exists(), (path.name, target)
