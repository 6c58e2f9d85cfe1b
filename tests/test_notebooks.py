import ast
import json
import re
from pathlib import Path

import pytest
from fastcore.nbio import mk_cell, new_nb, write_nb
from notebook_runner import run_notebook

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


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook(notebook):
    run_notebook(notebook)


def test_a_failing_cell_fails_and_a_slow_one_runs_only_on_request(tmp_path):
    path = tmp_path / "broken.ipynb"
    write_nb(new_nb([mk_cell("x = 1"), mk_cell("#| slow\nassert x == 2, 'as planned'")]), path)
    run_notebook(path)
    with pytest.raises(AssertionError, match="as planned"):
        run_notebook(path, "slow")


@pytest.mark.slow
@pytest.mark.parametrize(
    "notebook",
    [path for path in NOTEBOOKS if any(directive("slow", cell) for cell in cells(path))],
    ids=lambda path: path.stem,
)
def test_notebook_with_pretrained_models(notebook):
    run_notebook(notebook, "slow")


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
    for path in [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]:
        pages[path] = path.read_text(encoding="utf-8")
    for path, text in pages.items():
        for target in re.findall(r"\]\((?!https?:|#)([^)#\s]+)", text):
            assert (path.parent / target).exists(), (path.name, target)
