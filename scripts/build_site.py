"""Renders the notebooks and the manual into _docs, and fails if a page is at fault.

Quarto works on a copy that has the repository's layout, so one relative link serves both.
Name pages, as in `make docs PAGES=docs/audit.md`, to render only those.
"""

import json
import re
import runpy
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml
from check_site import faults
from site_pages import finished, for_readers, front_matter, with_download

ROOT = Path(__file__).resolve().parents[1]
HOME = "nbs/index.ipynb"


def navigation(root: Path, layers: Sequence[str]) -> list[Any]:
    """Quarto's sidebar, with every page.

    The course is in the order of its numbers, and the reference in that of `layers`. The how-tos
    and the manual follow the README's tables; a page that is not in one goes last.
    """
    rows = re.findall(r"^\| *\[[^]]*\]\(([^)#]+)", (root / "README.md").read_text("utf-8"), re.M)

    def found(pattern: str) -> list[str]:
        return sorted(path.relative_to(root).as_posix() for path in root.glob(pattern))

    def as_listed(pattern: str) -> list[str]:
        return sorted(found(pattern), key=lambda page: [*rows, page].index(page))

    packages = (path.name for path in root.glob("nbs/reference/[!._]*") if path.is_dir())
    reference = [
        {"section": package, "contents": found(f"nbs/reference/{package}/*.ipynb")}
        for package in sorted(packages, key=layers.index)
    ]
    sections = {
        "Course": found("nbs/[0-9]*.ipynb"),
        "How-to": as_listed("nbs/howto/*.ipynb"),
        "Manual": [*as_listed("docs/**/*.md"), "CONTRIBUTING.md"],
        "Reference": [*reference, *found("nbs/reference/*.ipynb")],
    }
    return [
        {"text": "Home", "href": HOME},
        *({"section": name, "contents": contents} for name, contents in sections.items()),
    ]


def pages_of(contents: list[Any]) -> Iterator[str]:
    """The pages of a sidebar, from top to bottom."""
    for entry in contents:
        if isinstance(entry, str):
            yield entry
        else:
            yield from pages_of(entry.get("contents") or [entry["href"]])


def stage(root: Path, copy: Path) -> list[str]:
    """Copy the repository's files for Quarto, and give the pages among them."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=root, text=True).split("\0"):
        if (root / name).is_file() and not name.startswith((".", "nbs/_quarto.yml", "nbs/site/")):
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(root / name, copy / name)
    shutil.copytree(root / "nbs/site", copy / "site")

    contents = navigation(root, runpy.run_path(str(root / "tests/test_layers.py"))["LAYERS"])
    pages = list(pages_of(contents))
    for page in pages:
        # The home page stands for the README, which is made from it.
        text = re.sub(r"(\]\([./]*)README\.md", rf"\1{HOME}", (root / page).read_text("utf-8"))
        if page.endswith(".ipynb"):
            text = json.dumps(for_readers(json.loads(text), fold=page.startswith("nbs/reference/")))
        else:
            text = "\n".join(front_matter(text))
        (copy / page).write_text(text, "utf-8")

    settings = yaml.safe_load((root / "nbs/_quarto.yml").read_text("utf-8"))
    settings["project"] |= {"render": pages, "output-dir": "_docs"}
    settings["website"]["sidebar"]["contents"] = contents
    (copy / "_quarto.yml").write_text(yaml.safe_dump(settings, sort_keys=False))
    return pages


def finish(root: Path, site: Path, page: str) -> None:
    """Mend a rendered page, and put its notebook beside it."""
    path = (site / page).with_suffix(".html")
    html = finished(path.read_text("utf-8"))
    if page.endswith(".ipynb") and page != HOME:
        notebook = shutil.copyfile(root / page, site / page)
        exported = re.search(r'"# ?\| default_exp:? ([\w.]+)', notebook.read_text("utf-8"))
        module = exported and f"vqa_cf.{exported[1]}".removesuffix(".__init__")
        html = with_download(html, notebook.name, module)
    path.write_text(html, "utf-8")


def main(chosen: list[str]) -> None:
    site = ROOT / "_docs"
    with TemporaryDirectory() as copy:
        pages = stage(ROOT, Path(copy))
        if unknown := [page for page in chosen if page not in pages]:
            sys.exit(f"Not a page of the site: {', '.join(unknown)}")
        # Without a flag after them, Quarto hands all pages but the first to pandoc.
        subprocess.run(["quarto", "render", *chosen, "--no-execute"], cwd=copy, check=True)
        shutil.rmtree(site, ignore_errors=True)
        shutil.move(Path(copy, "_docs"), site)
    for page in chosen or pages:
        finish(ROOT, site, page)
    left_out = [Path(page).with_suffix(".html") for page in pages if chosen and page not in chosen]
    if found := faults(site, left_out):
        sys.exit("\n".join([f"The site has {len(found)} faults:", *found]))
    print(f"Checked the links, anchors, pictures and equations of {len(chosen or pages)} pages.")


if __name__ == "__main__":
    main(sys.argv[1:])
