"""What happens to one page of the site before Quarto renders it, and after."""

import ast
import json
import re
from html import escape
from itertools import takewhile
from typing import Any

import yaml

Cell = dict[str, Any]

_TITLE = re.compile(r"\A# (.+)\n*((?:> .*\n?)*)")
_SHOW_DOC_IMPORT = re.compile(r"^from nbdev\.showdoc import show_doc$\n?", re.M)
_NOT_STORED = "[This documentation is not stored.]{.not-stored}"  # check_site.py reports it
_EXPORTS = {"export", "exporti", "exports"}


def front_matter(markdown: str) -> tuple[str, str]:
    """The title and `> summary` as Quarto wants them, and the rest of the text."""
    if not (found := _TITLE.match(markdown)):
        return "", markdown
    fields = {"title": found[1]}
    if summary := " ".join(line[2:] for line in found[2].splitlines()):
        fields["subtitle"] = summary
    return f"---\n{yaml.safe_dump(fields)}---\n", markdown[found.end() :]


def _cell(kind: str, source: str) -> Cell:
    return {"cell_type": kind, "metadata": {}, "source": source.splitlines(keepends=True)}


def _directives(source: str) -> tuple[dict[str, str], str]:
    """A cell's leading `#|` lines by name, and its code. An indented line continues a value."""
    lines = source.split("\n")
    head = list(takewhile(re.compile(r"# ?\|").match, lines))
    text = re.sub(r"\n {2,}", " ", "\n".join(line.partition("|")[2] for line in head))
    return dict(re.findall(r"^ ?([\w-]+):? *(.*)", text, re.M)), "\n".join(lines[len(head) :])


def _definitions(code: str) -> list[str]:
    kinds = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
    return [node.name for node in ast.parse(code).body if isinstance(node, kinds)]


def _code_cell(code: str, outputs: list[Cell], options: dict[str, Any]) -> Cell:
    head = "".join(f"#| {name}: {json.dumps(value)}\n" for name, value in options.items())
    return _cell("code", head + code) | {"execution_count": None, "outputs": outputs}


def _folded(code: str) -> Cell:
    names = _definitions(code)
    names = [name for name in names if not name.startswith("_")] or names
    label = "Source" + (": " if names else "") + ", ".join(f"`{name}`" for name in names)
    return _code_cell(code, [], {"code-fold": True, "code-summary": label})


def _documentation(outputs: list[Cell]) -> str:
    """What `show_doc` gave. Its signature must not look like a cell, which a reader might copy."""
    shown = "\n\n".join("".join(out.get("data", {}).get("text/markdown", "")) for out in outputs)
    return shown.strip().replace("```python", "```{.signature}", 1) or _NOT_STORED


def for_readers(notebook: dict[str, Any], fold: bool) -> dict[str, Any]:
    """A notebook without its hidden cells and directives, with `show_doc`'s output as prose.

    With `fold`, each run of exported cells becomes one toggle, below the `show_doc`s after it.
    """
    cells: list[Cell] = []
    source: list[str] = []  # exported code that waits for its documentation

    def add(cell: Cell | None) -> None:
        if source:
            cells.append(_folded("\n\n\n".join(source)))
            source.clear()
        cells.extend([cell] if cell else [])

    documented = False  # whether the last cell was a `show_doc`
    for cell in notebook["cells"]:
        text = "".join(cell["source"])
        if cell["cell_type"] != "code":
            if not cells and not source:
                matter, text = front_matter(text)
                add(_cell("raw", matter))
            add(cell | _cell(cell["cell_type"], text))
            continue
        directives, code = _directives(text)
        code = _SHOW_DOC_IMPORT.sub("", code).strip("\n")
        if "hide" in directives or not code:
            continue
        if code.startswith("show_doc("):
            cells.append(_cell("markdown", _documentation(cell["outputs"])))
            documented = True
            continue
        if documented:
            add(None)
        documented = False
        if fold and directives.keys() & _EXPORTS:
            source.append(code)
        else:
            # Quarto does not escape the text, so a quotation mark would end it.
            alt = directives.get("fig-alt", "").strip("\"'").replace('\\"', '"')
            alt = re.sub(r'"(.*?)"', r"“\1”", alt).replace("'", "’")
            options: dict[str, Any] = {"fig-alt": alt} if alt else {}
            if directives.get("code-fold") == "true":
                summary = directives.get("code-summary", "Code").strip('"')
                options |= {"code-fold": True, "code-summary": summary}
            add(_code_cell(code, cell["outputs"], options))
    add(None)
    return notebook | {"cells": cells}


# Quarto loads jQuery and RequireJS from the network for any HTML output. Ours use neither.
_UNUSED_SCRIPTS = re.compile(
    r'<script src="https://[^"]*/(jquery|require)\.min\.js"[^>]*></script>'
    r"|<script[^>]*>define\('jquery'.*?</script>"
)
# Pandoc writes full MathML. Chromium implements MathML Core, which puts no space around a
# function's name, does not stretch a bar, sets a combining accent beside its letter, and raises a
# prime that the font has raised already.
_NAME = r'<mi mathvariant="normal">(\w+)</mi>'
_FUNCTION = re.compile(
    rf"(?:<mrow>{_NAME}<mo>(?:\u2061|&#8289;)</mo></mrow>|(?<=<munder>){_NAME})"
    r"(?=(<mo [^>]*>[(\[])?)"
)
_PRIME = re.compile(r"<msup>(<mi>\w</mi>)<mo>(′+)</mo></msup>")
_ACCENTS = {
    "¯": '<mspace class="overline"></mspace>',  # styles.scss draws these three
    "‾": '<mspace class="overline"></mspace>',
    "_": '<mspace class="underline"></mspace>',
    "\u0302": '<mo class="accent" stretchy="false">ˆ</mo>',
    "\u0303": '<mo class="accent" stretchy="false">˜</mo>',
}


def _operator(found: re.Match[str]) -> str:
    after = 0 if found[3] else 0.17  # as in TeX, a bracket follows the name without a space
    return f'<mo lspace="0.17em" rspace="{after}em">{found[1] or found[2]}</mo>'


def finished(html: str) -> str:
    """Quarto's page, with no script from the network and with maths that every browser draws."""
    for accent, drawn in _ACCENTS.items():
        html = html.replace(f'<mo accent="true">{accent}</mo>', drawn)
    html = _PRIME.sub(r'<mrow>\1<mo lspace="0" rspace="0">\2</mo></mrow>', html)
    return _FUNCTION.sub(_operator, _UNUSED_SCRIPTS.sub("", html))


def with_download(html: str, notebook: str, module: str | None) -> str:
    """Add a link to the page's notebook below its title. Quarto would point it at the page."""
    line = f'<a href="{escape(notebook)}" download>Download this notebook</a>'
    if module:
        line += f" · It exports <code>{escape(module)}</code>"
    title = re.compile(r'<header id="title-block-header".*?(?=</header>)', re.S)
    return title.sub(lambda found: f'{found[0]}<p class="notebook-line">{line}</p>', html, count=1)
