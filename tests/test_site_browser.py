"""The rendered site, used in Chromium. `make docs` builds it and runs these tests."""

import json
import os
import re
import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).parents[1]
# Named by `make docs`, because a site that was built earlier no longer matches the notebooks.
SITE = os.environ.get("VQA_CF_SITE")
pytestmark = pytest.mark.skipif(not SITE, reason="needs a freshly built site: run `make docs`")
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 375, "height": 700}


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def browser():
    """A browser that reaches only the site, whose pages it opens by their paths."""
    flags = [
        *("--no-sandbox", "--disable-quic", "--disable-background-networking"),
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=ROOT / SITE))
    with server, sync_playwright() as playwright:
        program = shutil.which("chromium") or playwright.chromium.executable_path
        if not Path(program).exists():
            pytest.skip("needs chromium on the PATH, or `playwright install chromium`")
        Thread(target=server.serve_forever, daemon=True).start()
        chromium = playwright.chromium.launch(executable_path=program, args=flags)
        yield chromium.new_context(base_url=f"http://127.0.0.1:{server.server_port}/")
        server.shutdown()


@pytest.fixture
def page(browser):
    with browser.new_page() as page:
        page.set_viewport_size(DESKTOP)
        yield page


@pytest.mark.parametrize(
    ("query", "wanted"),
    [
        ("tri-pass", "32_tri_pass_autoregression"),
        ("ICT", "41_ict"),
        ("bias analysis", "10_bias_analysis"),
        ("LLM refinement", "21_llm_refinement"),
        ("install", "index"),
        ("adversarial matching", "20_adversarial_matching"),
        ("two-stage", "51_two_stage_training"),
    ],
)
def test_search_finds_the_page(page, query, wanted):
    page.goto("nbs/index.html")
    page.locator("#quarto-search input").fill(query)
    hits = page.locator("#quarto-search-results a.search-result-link")
    hits.first.wait_for()
    first = [urlsplit(url).path for url in hits.evaluate_all("hits => hits.map(a => a.href)")[:3]]
    assert f"/nbs/{wanted}.html" in first


def test_no_code_scrolls_on_a_desktop_and_no_page_on_a_phone(page):
    scrolling = """() => [...document.querySelectorAll("main :is(pre, div.sourceCode)")]
        .filter(block => block.scrollWidth > block.clientWidth + 1)
        .map(block => block.innerText.slice(0, 40))"""
    overflow = "document.documentElement.scrollWidth - document.documentElement.clientWidth"
    site, found = ROOT / SITE, []
    sources = [*ROOT.glob("nbs/**/*.ipynb"), *ROOT.glob("docs/*.md"), ROOT / "CONTRIBUTING.md"]
    names = [path.relative_to(ROOT).with_suffix(".html").as_posix() for path in sorted(sources)]
    for name in (name for name in names if (site / name).exists()):
        page.set_viewport_size(DESKTOP)
        page.goto(name)
        page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
        found += [f"{name}: {code!r} scrolls" for code in page.evaluate(scrolling)]
        for size in (DESKTOP, PHONE):
            page.set_viewport_size(size)
            if excess := page.evaluate(overflow):
                found.append(f"{name}: {excess} px too wide for {size['width']}")
    assert page.url.endswith(".html"), "no page was opened"
    assert not found, "\n".join(found)


def test_a_hundred_columns_fit_on_one_line(page):
    page.goto("nbs/00_tour.html")
    line = page.locator("main .cell code.sourceCode > span").first
    height = "(line, text) => { line.textContent = text; return line.offsetHeight }"
    assert line.evaluate(height, "x" * 100) == line.evaluate(height, "x")


def test_bars_span_their_symbols_and_names_have_room(page):
    marked = [path for path in (ROOT / SITE).rglob("*.html") if "<math" in path.read_text("utf-8")]
    html = {path.relative_to(ROOT / SITE).as_posix(): path.read_text("utf-8") for path in marked}
    assert [name for name, text in html.items() if re.search("\u2061|>¯</mo>", text)] == []
    page.goto(next(name for name, text in html.items() if 'em">log</mo>' in text))
    bar = '<math><mover><mi id="barred">x</mi><mspace class="overline"></mspace></mover></math>'
    page.locator("main").evaluate("(main, bar) => main.insertAdjacentHTML('beforeend', bar)", bar)
    expect(page.locator("#barred")).to_have_css("border-top-style", "solid")


def tab_to(page, target):
    for _ in range(60):
        page.keyboard.press("Tab")
        if target.evaluate("element => element === document.activeElement"):
            return
    pytest.fail(f"Tab does not reach {target}")


@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_the_sidebar_works_by_keyboard(page, size):
    page.set_viewport_size(size)
    page.goto("nbs/index.html")
    sidebar = page.locator("#quarto-sidebar")
    if size == PHONE:
        tab_to(page, page.get_by_role("button", name="Toggle sidebar"))
        page.keyboard.press("Enter")
    for name, key in (("Reference", "Enter"), ("core", "Space")):
        section = sidebar.get_by_role("button", name=name, exact=True)
        expect(section).to_have_attribute("aria-expanded", "false")
        tab_to(page, section)
        page.keyboard.press(key)
        expect(section).to_have_attribute("aria-expanded", "true")
    tab_to(page, sidebar.locator("a[href$='core/items.html']"))
    page.keyboard.press("Enter")
    page.wait_for_url("**/core/items.html")


@pytest.mark.parametrize(
    ("name", "link", "source"),
    [
        ("nbs/index.html", "a sample file", "examples/sample.csv"),
        ("nbs/41_ict.html", "Download this notebook", "nbs/41_ict.ipynb"),
        ("nbs/reference/cli.html", "Download this notebook", "nbs/reference/cli.ipynb"),
    ],
)
def test_a_download_is_the_file_itself(page, name, link, source):
    page.goto(name)
    with page.expect_download() as download:
        page.get_by_role("link", name=link).click()
    assert download.value.suggested_filename == Path(source).name
    assert download.value.path().read_bytes() == (ROOT / source).read_bytes()


def lines(code):
    """Without blank lines, directives and `show_doc`, none of which a reader needs to run it."""
    unneeded = r"\s*$|# ?\||show_doc\(|from nbdev.showdoc import show_doc$"
    return [line for line in code.splitlines() if not re.match(unneeded, line)]


def test_a_course_page_shows_exactly_its_visible_cells(page):
    course = sorted(ROOT.glob("nbs/[0-9]*.ipynb"))
    assert course
    for notebook in course:
        cells = json.loads(notebook.read_text("utf-8"))["cells"]
        code = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
        visible = [lines(text) for text in code if not re.search(r"^# ?\| hide$", text, re.M)]
        page.goto(f"nbs/{notebook.stem}.html")
        page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
        shown = page.locator("main .cell-code code:visible").all_text_contents()
        assert not re.search(r"^# ?\||^show_doc", "\n".join(shown), re.M), notebook.name
        assert list(map(lines, shown)) == list(filter(None, visible)), notebook.name
        expect(page.get_by_role("link", name="Download this notebook")).to_be_visible()
