"""How nbdev's `show_doc` draws our docstrings, which have `Args:` sections."""

import inspect
import re
from typing import Any

_SECTION = re.compile(r"^(Args|Attributes|Returns|Yields|Raises):\n((?: {4}.*\n?)+)", re.M)
_ENTRY = re.compile(r"^ {4}(\**\w+): (.*(?:\n {8}.*)*)", re.M)
_MODULE = re.compile(
    r"\b(?:__main__|vqa_cf|collections|os|pathlib|typing|torch|numpy|pandas)(?:\.[a-z_]\w*)*\."
)


def entries(section: str) -> dict[str, str]:
    """What a section of a docstring says about each name."""
    return {name: " ".join(text.split()) for name, text in _ENTRY.findall(section)}


def _short(text: str) -> str:
    """Without module paths and addresses."""
    text = re.sub(r"<(?:function|class) '?([\w.]+)[^>]*>", r"\1", text)
    array = r"ndarray\[[^]]*\], dtype\[(\w+)(?:\[Any\])?\]\]"
    return re.sub(array, r"NDArray[\1]", _MODULE.sub("", text))


def _section(found: re.Match[str]) -> str:
    if found[1] in ("Returns", "Yields"):
        return f"**{found[1]}:** {' '.join(found[2].split())}\n"
    rows = (
        f"| `{name}` | {text.replace('|', '&#124;')} |" for name, text in entries(found[2]).items()
    )
    heading = {"Args": "Parameter", "Attributes": "Attribute", "Raises": "Raises"}[found[1]]
    return "\n".join([f"| {heading} | Meaning |", "|---|---|", *rows, ""])


def _call(name: str, function: Any) -> str:
    """The signature, with one parameter on each line if it is long."""
    if getattr(function, "_is_protocol", False):
        return f"class {name}(Protocol)"
    try:
        signature = inspect.signature(function)
    except ValueError:  # a class whose constructor is built in, such as an exception
        return name
    parameters = [p for p in signature.parameters.values() if p.name != "self"]
    parts, kinds = [_short(str(p)) for p in parameters], [p.kind for p in parameters]
    only = inspect.Parameter.KEYWORD_ONLY
    if only in kinds and inspect.Parameter.VAR_POSITIONAL not in kinds:
        parts.insert(kinds.index(only), "*")
    result = ""
    if not inspect.isclass(function) and signature.return_annotation is not signature.empty:
        result = f" -> {_short(inspect.formatannotation(signature.return_annotation))}"
    if len(call := f"{name}({', '.join(parts)}){result}") <= 88:
        return call
    return "\n    ".join([f"{name}(", *(f"{part}," for part in parts)]) + f"\n){result}"


class Renderer:
    """A heading, the signature, and the docstring with its sections as tables."""

    def __init__(self, symbol: Any, name: str | None = None, title_level: int = 3) -> None:
        # A property is named after its getter.
        named = getattr(symbol, "fget", None) or getattr(symbol, "func", symbol)
        self.symbol, self.name, self.level = symbol, name or named.__qualname__, title_level

    def __repr__(self) -> str:
        return self.name

    def _repr_markdown_(self) -> str:
        call = ""
        if callable(self.symbol):
            call = f"```python\n{_call(self.name, self.symbol)}\n```\n\n"
        text = _SECTION.sub(_section, inspect.getdoc(self.symbol) or "")
        return f"{'#' * self.level} `{self.name}`\n\n{call}{text}"
