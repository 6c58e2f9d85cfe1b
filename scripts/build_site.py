"""Renders the notebooks and the manual into _docs, and fails if a page is at fault.

Quarto works on a copy that has the repository's layout, so one relative link serves both.
Name pages, as in `make docs PAGES=docs/audit.md`, to render only those.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import yaml
from check_site import faults
from fastcore.nbio import read_nb, write_nb
from nbdev.processors import FilterDefaults

ROOT = Path(__file__).resolve().parents[1]
HOME = "nbs/index.ipynb"
# Quarto loads jQuery and RequireJS from the network for any HTML output. Ours use neither.
_UNUSED_SCRIPTS = re.compile(
    r'<script src="https://[^"]*/(jquery|require)\.min\.js"[^>]*></script>'
    r"|<script[^>]*>define\('jquery'.*?</script>"
)


def navigation(root: Path) -> dict[str, list[str]]:
    """Every page, by section: the tutorial, the manual, then the notebooks in reading order."""
    notebooks: dict[str, list[str]] = {"Tutorial": []}
    for path in sorted((root / "nbs").glob("[!._]*/*.ipynb"), key=lambda path: path.name):
        section = notebooks.setdefault(path.parent.name.capitalize(), [])
        section.append(path.relative_to(root).as_posix())
    # The manual keeps the order of the README's table; a page that is not in it goes last.
    listed = re.findall(r"^\|.*?\]\((docs/[^)#]+)", (root / "README.md").read_text("utf-8"), re.M)
    found = sorted(path.relative_to(root).as_posix() for path in root.glob("docs/**/*.md"))
    manual = dict.fromkeys([*(page for page in listed if page in found), *found])
    sections = {"Tutorial": notebooks.pop("Tutorial"), "Manual": [*manual, "CONTRIBUTING.md"]}
    return {name: pages for name, pages in (sections | notebooks).items() if pages}


def _with_title(markdown: str) -> str:
    """Quarto takes a title from the front matter, which GitHub would show as a table."""
    return re.sub(r"\A# (.+)", lambda h: f"---\n{yaml.safe_dump({'title': h[1]})}---", markdown)


def stage(root: Path, copy: Path) -> list[str]:
    """Copy the repository's files for Quarto, and give the pages among them."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=root, text=True).split("\0"):
        if (root / name).is_file() and not name.startswith(".") and name != "nbs/_quarto.yml":
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(root / name, copy / name)
    shutil.copyfile(root / "nbs/_quarto.yml", copy / "_quarto.yml")

    sections = navigation(root)
    pages = [HOME, "README.md", *(page for section in sections.values() for page in section)]
    for page in pages:
        if page.endswith(".ipynb"):
            FilterDefaults()(notebook := read_nb(root / page))  # drops the hidden cells
            write_nb(notebook, copy / page)
        else:
            (copy / page).write_text(_with_title((root / page).read_text("utf-8")), "utf-8")
    contents: list[Any] = [
        {"text": "Home", "href": HOME},
        {"text": "Install and results", "href": "README.md"},
        *({"section": name, "contents": section} for name, section in sections.items()),
    ]
    settings = {"project": {"render": pages}, "website": {"sidebar": {"contents": contents}}}
    (copy / "navigation.yml").write_text(yaml.safe_dump(settings, sort_keys=False))
    return pages


def main(chosen: list[str]) -> None:
    copy, site = ROOT / "_proc", ROOT / "_docs"
    for folder in (copy, site):
        shutil.rmtree(folder, ignore_errors=True)
    pages = stage(ROOT, copy)
    # Without a flag after them, Quarto hands all pages but the first to pandoc.
    subprocess.run(["quarto", "render", *chosen, "--no-execute"], cwd=copy, check=True)
    (copy / "_docs").rename(site)
    for path in site.rglob("*.html"):
        path.write_text(_UNUSED_SCRIPTS.sub("", path.read_text("utf-8")), "utf-8")
    left_out = [Path(page).with_suffix(".html") for page in pages if chosen and page not in chosen]
    if found := faults(site, left_out):
        sys.exit("\n".join([f"The site has {len(found)} faults:", *found]))
    print(f"Checked the links, anchors and equations of {len(chosen or pages)} pages.")


if __name__ == "__main__":
    main(sys.argv[1:])
