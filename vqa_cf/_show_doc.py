"""How nbdev's `show_doc` draws our docstrings, which have `Args:` sections."""

import inspect
import re
from typing import Any

_SECTION = re.compile(r"^(Args|Attributes|Returns|Yields|Raises):\n((?: {4}.*\n?)+)", re.M)
_ENTRY = re.compile(r"^ {4}(\**\w+): (.*(?:\n {8}.*)*)", re.M)


def entries(section: str) -> dict[str, str]:
    """What a section of a docstring says about each name."""
    return {name: " ".join(text.split()) for name, text in _ENTRY.findall(section)}


def _short(text: str) -> str:
    """Without module paths and addresses."""
    text = re.sub(r"<(?:function|class) '?([\w.]+)[^>]*>", r"\1", text)
    return re.sub(
        r"\b(?:vqa_cf|collections|pathlib|typing|torch|numpy)(?:\.[a-z_]\w*)*\.", "", text
    )


def _section(found: re.Match[str]) -> str:
    if found[1] in ("Returns", "Yields"):
        return f"**{found[1]}:** {' '.join(found[2].split())}\n"
    rows = (
        f"| `{name}` | {text.replace('|', '&#124;')} |" for name, text in entries(found[2]).items()
    )
    heading = {"Args": "Parameter", "Attributes": "Attribute", "Raises": "Raises"}[found[1]]
    return "\n".join([f"| {heading} | Meaning |", "|---|---|", *rows, ""])


class Renderer:
    """A heading, the signature, and the docstring with its sections as tables."""

    def __init__(self, symbol: Any, name: str | None = None, title_level: int = 3) -> None:
        self.symbol, self.name, self.level = symbol, name or symbol.__qualname__, title_level

    def __repr__(self) -> str:
        return self.name

    def _repr_markdown_(self) -> str:
        signature = inspect.signature(self.symbol)
        parts = [_short(str(p)) for p in signature.parameters.values() if p.name != "self"]
        kinds = [p.kind for p in signature.parameters.values() if p.name != "self"]
        only = inspect.Parameter.KEYWORD_ONLY
        if only in kinds and inspect.Parameter.VAR_POSITIONAL not in kinds:
            parts.insert(kinds.index(only), "*")
        call = f"{self.name}({', '.join(parts)})"
        if len(call) > 88:
            call = "\n    ".join([f"{self.name}(", *(f"{part}," for part in parts)]) + "\n)"
        text = _SECTION.sub(_section, inspect.getdoc(self.symbol) or "")
        return f"{'#' * self.level} `{self.name}`\n\n```python\n{call}\n```\n\n{text}"
