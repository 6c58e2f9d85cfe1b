"""The parts of `make docs` that need no Quarto, and the home page."""

import json
import re
import shlex
from pathlib import Path

import pytest
from build_site import navigation, pages_of
from check_site import faults
from nbdev.showdoc import show_doc
from site_pages import finished, for_readers

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text("utf-8")


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def test_new_pages_are_listed_in_reading_order(tmp_path):
    expected = [
        *("nbs/index.ipynb", "nbs/02_b.ipynb", "nbs/10_a.ipynb"),
        *("nbs/howto/z.ipynb", "nbs/howto/y.ipynb"),
        *("docs/c.md", "docs/b.md", "docs/a.md", "CONTRIBUTING.md"),
        *(f"nbs/reference/{name}.ipynb" for name in ("low/a", "low/b", "high/a", "cli")),
    ]
    files = dict.fromkeys([*expected, "nbs/reference/.ipynb_checkpoints/cli.ipynb"], "")
    readme = "See [b](docs/b.md).\n| [c](docs/c.md) |\n| [b](docs/b.md#top) |\n"
    write(tmp_path, files | {"README.md": f"{readme}| [z](nbs/howto/z.ipynb) |"})
    sidebar = navigation(tmp_path, ["low", "high"])
    assert list(pages_of(sidebar)) == expected
    assert [part["section"] for part in sidebar[1:]] == ["Course", "How-to", "Manual", "Reference"]
    assert [part["section"] for part in sidebar[-1]["contents"][:2]] == ["low", "high"]


def staged(*sources, fold):
    documentation = [{"data": {"text/markdown": ["### f"]}}]
    cells = [{"cell_type": "markdown", "source": ["# Title\n", "\n", "> Summary.\n", "\n", "Text"]}]
    cells += [{"cell_type": "code", "source": [text], "outputs": documentation} for text in sources]
    return ["".join(cell["source"]) for cell in for_readers({"cells": cells}, fold)["cells"]]


def test_a_course_page_shows_its_code_and_a_reference_page_folds_it():
    sources = [
        "#| default_exp a",
        "#| export\nimport os",
        "#| hide\nassert True",
        "#| export\ndef f(): ...",
        "from nbdev.showdoc import show_doc\n\nshow_doc(f)",
        "#| export\nX = 1",
        '#| slow\n#| fig-alt: "Two bars:\n#|   one is f\'s."\nf()',
    ]
    head = ["---\nsubtitle: Summary.\ntitle: Title\n---\n", "\nText"]
    example = f"#| fig-alt: {json.dumps('Two bars: one is f’s.')}\nf()"
    course = ["import os", "def f(): ...", "### f", "X = 1", example]
    assert staged(*sources, fold=False) == [*head, *course]
    toggle = '#| code-fold: true\n#| code-summary: "Source{}"\n'.format
    folded = [toggle(": `f`") + "import os\n\n\ndef f(): ...", toggle("") + "X = 1"]
    assert staged(*sources, fold=True) == [*head, "### f", *folded, example]


def test_a_docstring_is_shown_with_its_signature_and_a_table():
    def scale(values: list[Path], *, by: float = 2.0) -> Path | None:
        """Scale them.

        Args:
            values: (n,); a | b,
                on two lines.
            by: The factor.
        """

    text = show_doc(scale, name="scale")._repr_markdown_()
    assert "scale(values: list[Path], *, by: float = 2.0) -> Path | None\n" in text
    assert "| `values` | (n,); a &#124; b, on two lines. |\n| `by` | The factor. |" in text


def test_function_names_are_spaced_and_bars_are_marked():
    log = '<mrow><mi mathvariant="normal">log</mi><mo>\u2061</mo></mrow>'
    spaced = '<mo lspace="0.17em" rspace="{}em">log</mo>'.format
    assert finished(f"{log}<mi>p</mi>") == f"{spaced(0.17)}<mi>p</mi>"
    assert finished(f'{log}<mo form="prefix">(</mo>').startswith(spaced(0))
    assert "msup" not in finished("<msup><mi>I</mi><mo>′</mo></msup>")
    assert 'class="overline"' in finished('<mover><mi>x</mi><mo accent="true">¯</mo></mover>')


@pytest.mark.parametrize(
    ("html", "fault"),
    [
        ('<a href="../index.html#caf%C3%A9" id="me"><a href="#me"><a href="../">', None),
        ('<a href="https://example.org/#x"><img src="data:image/png,AA" alt="A"><math>', None),
        ('<a href="later.html#x">', None),
        ('<a href="gone.html">', "gone.html leads nowhere"),
        ('<a href="../../outside.txt">', "leads nowhere"),
        ('<img src="plot.png" alt="A plot">', "plot.png leads nowhere"),
        ('<img src="data:image/png,AA"><img src="data:image/png,AA" alt="">', "2 pictures"),
        ('<a href="../index.html#tea">', "names no anchor"),
        ('<span class="not-stored">', "need `make outputs`"),
        ('<a href="#tea">', "names no anchor"),
        ('<script src="https://example.org/a.js"></script>', "from the network"),
        (r'<span class="math inline">$\nope$</span>', "not rendered"),
    ],
)
def test_what_is_broken_is_found(html, fault, tmp_path):
    pages = {"site/index.html": '<h2 id="caf&eacute;">', "site/a/b.html": html, "outside.txt": ""}
    found = faults(write(tmp_path, pages) / "site", [Path("a/later.html")])
    assert [fault in line for line in found] == [True] * bool(fault)


def test_the_readme_says_what_the_home_page_says():
    cells = json.loads((ROOT / "nbs/index.ipynb").read_text("utf-8"))["cells"]
    home = "\n".join("".join(cell["source"]) for cell in cells)
    home = re.sub(r"\]\((?!https?:|#)", "](nbs/", home).replace("](nbs/../", "](")

    def words(text):  # pandoc respaces tables and fences, and escapes signs
        return re.sub(r"<!--.*?-->|-{3,}|```|[|\\]", " ", text).split()

    assert words(README) == words(home), "edit nbs/index.ipynb, then run `make readme`"


def test_the_first_command_finds_the_shortcut_in_the_sample(cli, tmp_path, monkeypatch):
    *command, flag, _ = shlex.split(re.search(r"^vqa-cf (.*)", README, re.M)[1])
    monkeypatch.chdir(ROOT)
    result = cli(*command, flag, tmp_path / "audit")
    assert result.code == 0 and "Distractor style" in result.out
    assert f"of {json.loads((tmp_path / 'audit/audit.json').read_text())['items']} gen" in README
    assert (tmp_path / "audit/report.html").exists()


def test_a_course_cell_can_ask_to_be_folded():
    source = '#| code-fold: true\n#| code-summary: "Imports"\nimport torch'
    cell = {"cell_type": "code", "source": [f"#| export\n{source}"], "outputs": []}
    (shown,) = for_readers({"cells": [cell]}, fold=False)["cells"]
    assert "".join(shown["source"]) == source
