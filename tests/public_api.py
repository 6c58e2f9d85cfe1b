"""Describes the public surface, one fact a line. Run it to record what has been added."""

import dataclasses
import dis
import inspect
import json
import pkgutil
import re
import sys
import typing
from functools import cached_property
from pathlib import Path

from typer.main import get_command

import vqa_cf
from vqa_cf.cli import app
from vqa_cf.core import defaults
from vqa_cf.data.readers import READERS
from vqa_cf.data.writing import _FILES as WRITERS

ROOT = Path(__file__).parents[1]
SNAPSHOT = ROOT / "tests/public_api.json"
_SPECIAL = ("__call__", "__getitem__", "__iter__", "__len__", "_repr_html_")


def documented_names():
    """What `import vqa_cf` gives, and what the manual and the how-tos import."""
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("nbs/howto/*.ipynb")]
    text = "\n".join(page.read_text(encoding="utf-8") for page in pages)
    names = {f"vqa_cf.{name}" for name in vqa_cf.__all__}
    names |= set(re.findall(r"\bvqa_cf(?:\.\w+){3}", text))
    for module, imported in re.findall(r"from (vqa_cf[.\w]+) import (\w+(?:, \w+)*)", text):
        names |= {f"{module}.{name}" for name in imported.split(", ")}
    return names


def _default(required, value):
    shown = repr(str(value) if isinstance(value, Path) else value)
    return "required" if required else f"default {re.sub(' at 0x[0-9a-f]+', '', shown)}"


def _arguments(name, function):
    for place, argument in enumerate(inspect.signature(function).parameters.values()):
        if argument.kind in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD):
            yield f"{name}(any_{argument.kind.name.lower()})", argument.kind.description
        elif argument.name != "self":
            kind = (
                "keyword-only"
                if argument.kind is argument.KEYWORD_ONLY
                else f"{argument.kind.description} {place}"
            )
            default = _default(argument.default is argument.empty, argument.default)
            yield f"{name}({argument.name})", f"{kind}, {default}"


def _members(name, cls):
    fields = [f.name for f in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    members = dict.fromkeys([*fields, *getattr(cls, "model_fields", ())])
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("vqa_cf") or base is cls:
            members |= vars(base)
            if code := getattr(vars(base).get("__init__"), "__code__", None):
                stores = (op for op in dis.get_instructions(code) if op.opname == "STORE_ATTR")
                members |= {op.argval: None for op in stores if op.argval not in members}
    for member, value in members.items():
        if member not in _SPECIAL and member.startswith(("_", "model_")):
            continue
        method = inspect.isroutine(value) and not isinstance(value, cached_property)
        yield f"{name}.{member}", "method" if method else "attribute"
        if method:
            yield from _arguments(f"{name}.{member}", getattr(cls, member))


def result_classes(function):
    """Those of our classes that a function is declared to return."""
    returned = inspect.signature(function).return_annotation
    classes = filter(inspect.isclass, typing.get_args(returned) or [returned])
    return [cls for cls in classes if cls.__module__.startswith("vqa_cf")]


def describe(name, thing):
    """The facts about one function or class."""
    if inspect.isclass(thing):
        yield name, "class"
        yield from _members(name, thing)
        if not issubclass(thing, Exception):
            yield from _arguments(name, thing)
    elif callable(thing):
        yield name, "function"
        yield from _arguments(name, thing)
        # A result is known by the call that gives it, so its class is free to move.
        for cls in result_classes(thing):
            if cls.__name__ in vqa_cf.__all__:
                yield f"{name}() is {cls.__name__}", "result"
            else:
                yield from _members(f"{name}()", cls)
    else:
        yield name, "value"


def _commands():
    for command, parser in get_command(app).commands.items():
        yield f"vqa-cf {command}", "command"
        for place, flag in enumerate(p for p in parser.params if p.param_type_name == "argument"):
            yield (
                f"vqa-cf {command} <{place}>",
                f"{flag.name}, {_default(flag.required, flag.default)}",
            )
        for flag in (p for p in parser.params if p.param_type_name == "option"):
            kind = "switch" if flag.is_flag else "values" if flag.multiple else "value"
            for spelling in (*flag.opts, *flag.secondary_opts):
                yield (
                    f"vqa-cf {command} {spelling}",
                    f"{kind}, {_default(flag.required, flag.default)}",
                )
    choices = {
        "--format": READERS,
        "--to": WRITERS,
        "--strategy": defaults.STRATEGIES,
        "--method": (*defaults.METHODS, *defaults.CHOICE_METHODS),
        "KIND": defaults.EVALSETS,
    }
    yield from ((f"{flag} {name}", "choice") for flag, names in choices.items() for name in names)


def surface(recorded):
    """Today's facts. A name that was recorded stays public when the manual stops naming it."""
    names = {key for key, fact in recorded.items() if fact in ("class", "function", "value")}
    facts = dict(_commands())
    for name in names | documented_names():
        try:
            thing = pkgutil.resolve_name(name)
        except (AttributeError, ImportError):
            if name not in names:
                raise
        else:
            facts |= describe(name, thing)
    return facts


def breaks(recorded, facts):
    """The differences that would stop a user's code."""
    found = [
        f"{key}: was {fact}; is {facts.get(key, 'gone')}"
        for key, fact in recorded.items()
        if facts.get(key) != fact
    ]
    for key in sorted(facts.keys() - recorded.keys()):
        owner = re.sub(r"\(\w+\)$| [-<]\S+$", "", key)
        if owner in recorded and facts[key].endswith(", required"):
            found.append(f"{key}: is new, and required")
    return found


def record(path, facts):
    """Write the facts, unless that would hide a break."""
    if found := breaks(json.loads(path.read_text()), facts):
        sys.exit("\n  ".join(["Nothing was recorded, because this would break users:", *found]))
    path.write_text(json.dumps(facts, indent=0, sort_keys=True) + "\n")


if __name__ == "__main__":
    record(SNAPSHOT, surface(json.loads(SNAPSHOT.read_text())))
