"""Everything public is explained, and is shown on the site."""

import dataclasses
import inspect
import json
import pkgutil
import re

import pytest
from public_api import SNAPSHOT, result_classes, surface
from pydantic import BaseModel
from test_notebooks import NOTEBOOKS, cells

from vqa_cf import _show_doc


@pytest.fixture(scope="module")
def public():
    """Each public function, class, result class and method, with its kind."""
    facts, found, owners = surface(json.loads(SNAPSHOT.read_text())), {}, {}
    for name, fact in facts.items():
        if fact in ("class", "function"):
            thing = pkgutil.resolve_name(name)
            found[thing], owners[name] = fact, [thing]
            owners[f"{name}()"] = result_classes(thing) if fact == "function" else []
    for name, classes in owners.items():
        if name.endswith("()"):
            found |= {cls: found.get(cls, "result") for cls in classes}
    for name, fact in facts.items():
        if fact == "method" and not name.endswith("_repr_html_"):  # only Jupyter calls that
            owner, _, member = name.rpartition(".")
            found |= {getattr(cls, member): fact for cls in owners[owner] if hasattr(cls, member)}
    assert {*found.values()} == {"class", "function", "result", "method"}
    return found


def unexplained(thing, kind):
    """The parameters or fields that a docstring leaves out."""
    if not (thing.__doc__ if inspect.isclass(thing) else inspect.getdoc(thing)):
        return ["a docstring"]
    bases = thing.__mro__ if inspect.isclass(thing) else [thing]
    sections = r"^(?:Args|Attributes):\n((?: {4}.*\n?)+)"
    text = "\n\n".join(inspect.getdoc(base) or "" for base in bases)
    found = (_show_doc.entries(section) for section in re.findall(sections, text, re.M))
    explained = {name.lstrip("*") for entries in found for name in entries}
    if inspect.isclass(thing) and issubclass(thing, BaseModel):
        names = thing.model_fields
    elif dataclasses.is_dataclass(thing):
        names = [field.name for field in dataclasses.fields(thing)]
    elif kind == "result" or Exception in bases:  # users do not build these
        names = getattr(thing, "_fields", ())
    elif inspect.isclass(thing) and "vqa_cf" not in getattr(thing.__init__, "__module__", ""):
        names = ()
    else:
        names = inspect.signature(thing).parameters
    return [name for name in names if name not in {*explained, "self"} and name[0] != "_"]


def test_a_missing_parameter_or_field_is_noticed():
    def verb(data, *, seed=0, **reading):
        """Do something with `seed`.

        Args:
            data: A file.
            **reading: For `load`.
        """

    assert unexplained(verb, "function") == ["seed"]
    assert unexplained(lambda: 0, "function") == ["a docstring"]
    assert unexplained(dataclasses.make_dataclass("Report", ["score"]), "result") == ["score"]


def test_every_parameter_is_explained(public):
    faults = [
        f"{thing.__module__}.{thing.__qualname__} lacks {', '.join(missing)}"
        for thing, kind in public.items()
        if (missing := unexplained(thing, kind))
    ]
    assert not faults, "\n".join(sorted(faults))


def test_every_function_and_class_is_shown(public):
    code = "\n".join(cell for path in NOTEBOOKS for cell in cells(path))
    shown = set(re.findall(r"^show_doc\((?:vqa_cf\.)?(\w+)[,)]", code, re.M))
    hidden = [t for t, kind in public.items() if kind != "method" and t.__name__ not in shown]
    assert not hidden, "\n".join(sorted(f"{t.__module__}.{t.__name__}" for t in hidden))
