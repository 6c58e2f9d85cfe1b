import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from fastcore.nbio import mk_cell, new_nb, write_nb
from notebook_runner import run_notebook

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted(
    path for path in (ROOT / "nbs").rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts
)


def name_of(notebook):
    return ".".join(notebook.relative_to(ROOT / "nbs").with_suffix("").parts).removeprefix(
        "reference."
    )


def cells(notebook, kind="code"):
    found = json.loads(notebook.read_text(encoding="utf-8"))["cells"]
    return ["".join(cell["source"]) for cell in found if cell["cell_type"] == kind]


def directive(name, source):
    return re.search(rf"^# ?\| {name}\b:? *(.*)", source, re.MULTILINE)


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=name_of)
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
    ids=name_of,
)
def test_notebook_with_its_slow_cells(notebook):
    run_notebook(notebook, "slow")


def visible(notebook):
    """The cells that a reader of the page can copy."""
    return [cell for cell in cells(notebook) if not directive("hide", cell)]


LESSONS = [path for path in NOTEBOOKS if "reference" not in path.relative_to(ROOT).parts]


def test_visible_cells_use_no_name_from_a_hidden_one(tmp_path):
    for path in LESSONS:
        (tmp_path / f"{path.stem}.py").write_text("\n".join(visible(path)), encoding="utf-8")
    (tmp_path / "control.py").write_text("print(only_in_a_hidden_cell)")
    undefined = ["check", "--isolated", "--no-cache", "--select", "F821", "--output-format", "json"]
    found = subprocess.run(
        [sys.executable, "-m", "ruff", *undefined, tmp_path], capture_output=True
    )
    faults = [
        (Path(fault["filename"]).stem, fault["message"]) for fault in json.loads(found.stdout)
    ]
    assert [page for page, _ in faults] == ["control"], faults


@pytest.mark.slow
@pytest.mark.parametrize("notebook", LESSONS, ids=name_of)
def test_visible_cells_run_when_copied_elsewhere(notebook, tmp_path):
    write_nb(new_nb([*map(mk_cell, visible(notebook))]), copy := tmp_path / notebook.name)
    run_notebook(copy, "slow")


def test_a_reference_page_is_named_like_its_module_and_the_course_is_numbered():
    for path in NOTEBOOKS:
        name = path.relative_to(ROOT / "nbs").with_suffix("")
        if name.parts[0] == "reference":
            (found,) = filter(None, (directive("default_exp", cell) for cell in cells(path)))
            assert found[1].replace("__init__", "package") == ".".join(name.parts[1:])
        elif name.parts[0] != "howto":
            assert re.fullmatch(r"index|\d\d_[a-z_]+", name.as_posix())


def test_links_lead_somewhere():
    pages = {path: "\n".join(cells(path, "markdown")) for path in NOTEBOOKS}
    for path in [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]:
        pages[path] = path.read_text(encoding="utf-8")
    for path, text in pages.items():
        for target in re.findall(r"\]\((?!https?:|#)([^)#\s]+)", text):
            assert (path.parent / target).exists(), (path.name, target)
