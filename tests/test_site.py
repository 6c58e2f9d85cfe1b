"""The parts of `make docs` that need no Quarto."""

from pathlib import Path

import pytest
from build_site import navigation
from check_site import faults


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def test_new_pages_are_listed_in_reading_order(tmp_path):
    notebooks = [
        "apps/84a_b",
        "apps/84_a",
        "data/00_c",
        "tutorial/90_tour",
        "new/55_d",
        ".old/01_e",
    ]
    files = {f"nbs/{name}.ipynb": "" for name in notebooks} | {f"docs/{n}.md": "" for n in "abc"}
    readme = "See [b](docs/b.md).\n| [c](docs/c.md) |\n| [b](docs/b.md#top) |"
    assert list(navigation(write(tmp_path, files | {"README.md": readme})).items()) == [
        ("Tutorial", ["nbs/tutorial/90_tour.ipynb"]),
        ("Manual", ["docs/c.md", "docs/b.md", "docs/a.md", "CONTRIBUTING.md"]),
        ("Data", ["nbs/data/00_c.ipynb"]),
        ("New", ["nbs/new/55_d.ipynb"]),
        ("Apps", ["nbs/apps/84_a.ipynb", "nbs/apps/84a_b.ipynb"]),
    ]


@pytest.mark.parametrize(
    ("html", "fault"),
    [
        ('<a href="../index.html#caf%C3%A9" id="me"><a href="#me"><a href="../">', None),
        ('<a href="https://example.org/#x"><img src="data:image/png;base64,AA"><math>', None),
        ('<a href="later.html#x">', None),
        ('<a href="gone.html">', "gone.html leads nowhere"),
        ('<a href="../../outside.txt">', "leads nowhere"),
        ('<img src="plot.png">', "plot.png leads nowhere"),
        ('<a href="../index.html#tea">', "names no anchor"),
        ('<a href="#tea">', "names no anchor"),
        ('<script src="https://example.org/a.js"></script>', "from the network"),
        (r'<span class="math inline">$\nope$</span>', "not rendered"),
    ],
)
def test_what_is_broken_is_found(html, fault, tmp_path):
    pages = {"site/index.html": '<h2 id="caf&eacute;">', "site/a/b.html": html, "outside.txt": ""}
    found = faults(write(tmp_path, pages) / "site", [Path("a/later.html")])
    assert [fault in line for line in found] == [True] * bool(fault)
