"""Finds what a reader of the rendered site would find broken."""

import os
from collections.abc import Iterable
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urlsplit


class Page(HTMLParser):
    """What one page points to, and what can be pointed to in it."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.anchors = {"", "top"}
        self.links: set[str] = set()
        self.loads: set[str] = set()  # scripts, styles and pictures
        self.raw_maths = 0
        self.undescribed = 0  # pictures without alt text
        self.not_stored = 0  # `show_doc` cells without an output
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value or "" for name, value in attrs}
        self.anchors.add(given.get("id", ""))
        if "href" in given:
            (self.loads if tag == "link" else self.links).add(given["href"])
        if "src" in given:
            self.loads.add(given["src"])
        self.undescribed += tag == "img" and not given.get("alt", "").strip()
        self.not_stored += given.get("class") == "not-stored"
        # Pandoc leaves TeX that it cannot turn into MathML in a span of this class.
        self.raw_maths += tag == "span" and "math" in given.get("class", "").split()


def faults(
    site: Path,
    left_out: Iterable[Path] = (),  # pages under `site` that were not rendered this time
) -> list[str]:
    """Broken links and anchors, raw TeX, missing text, and whatever needs the network."""
    pages = {path: Page(path) for path in sorted(site.rglob("*.html"))}
    excused, found = {site / path for path in left_out}, []
    for path, page in pages.items():
        name = path.relative_to(site).as_posix()
        if page.raw_maths:
            found.append(f"{name}: {page.raw_maths} equations were not rendered")
        if page.undescribed:
            found.append(f"{name}: {page.undescribed} pictures have no alt text (`#| fig-alt:`)")
        if page.not_stored:
            found.append(f"{name}: {page.not_stored} `show_doc` cells need `make outputs`")
        for address in sorted(page.links | page.loads):
            url = urlsplit(address)
            if url.netloc and address in page.loads:
                found.append(f"{name}: loads {address} from the network")
            if url.scheme or url.netloc:
                continue
            target = Path(os.path.normpath(path.parent / unquote(url.path))) if url.path else path
            target = target / "index.html" if target.is_dir() else target
            if target in excused:
                continue
            if not (target.is_file() and target.is_relative_to(site)):
                found.append(f"{name}: {address} leads nowhere")
            elif target in pages and unquote(url.fragment) not in pages[target].anchors:
                found.append(f"{name}: {address} names no anchor of that page")
    return found
