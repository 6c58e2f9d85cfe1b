"""Faults that a checkout hides and an installation shows. `make check-package` tries a real one."""

import ast
import re
import shutil
import subprocess
import sys
from configparser import ConfigParser
from importlib.metadata import packages_distributions
from pathlib import Path
from zipfile import ZipFile

import pytest

import vqa_cf
from vqa_cf.images.inpainters import OnnxInpainter

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    # From a copy, because an old egg-info would keep listing a file that the settings leave out.
    caches = shutil.ignore_patterns("__pycache__", ".*")
    package = shutil.copytree(ROOT / "vqa_cf", tmp_path / "vqa_cf", ignore=caches)
    for name in ("pyproject.toml", "setup.py", "settings.ini", "MANIFEST.in", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    files = {path.relative_to(tmp_path).as_posix() for path in package.rglob("*") if path.is_file()}
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, check=True)
    (wheel,) = tmp_path.glob("dist/*.whl")
    with ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == files


def project(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def imports(node, guarded=False):
    """Each library that is imported, and whether that happens under `needs_extra`."""
    if isinstance(node, ast.Import):
        yield from ((alias.name.partition(".")[0], guarded) for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and not node.level:
        yield node.module.partition(".")[0], guarded
    guarded |= isinstance(node, ast.With) and "needs_extra(" in ast.unparse(node.items[0])
    for child in ast.iter_child_nodes(node):
        yield from imports(child, guarded)


def test_every_import_is_required_or_in_an_extra_that_it_names():
    (parser := ConfigParser()).read(ROOT / "settings.ini")
    lists = {key: value.split() for key, value in parser["DEFAULT"].items() if "require" in key}
    required = set(map(project, lists.pop("requirements")))
    optional = {project(r) for key in lists.keys() - {"dev_requirements"} for r in lists[key]}
    owners, faults = packages_distributions(), []
    for path in sorted((ROOT / "vqa_cf").rglob("*.py")):
        source = path.read_text(encoding="utf-8")
        found = set(imports(ast.parse(source)))
        for library in {name for name, _ in found} - sys.stdlib_module_names - {"vqa_cf"}:
            projects = set(map(project, owners.get(library, [library])))
            if not (projects & required or (projects & optional and (library, True) in found)):
                why = "is not under needs_extra" if projects & optional else "is not declared"
                faults.append(f"{path.relative_to(ROOT)}: {library} {why}")
        for extra in re.findall(r'needs_extra\(\s*"([\w-]+)"', source):
            if f"{extra}_requirements" not in lists:
                faults.append(f"{path.relative_to(ROOT)}: there is no extra {extra}")
    assert faults == []


@pytest.mark.parametrize(
    ("library", "attempt"),
    [("datasets", lambda file: vqa_cf.load(file.parent)), ("onnxruntime", OnnxInpainter)],
)
def test_a_missing_extra_names_its_packages(library, attempt, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    (file := tmp_path / "state.json").touch()
    with pytest.raises(vqa_cf.InputError, match=rf"; run: pip install '{library}>=[\d.]+'$"):
        attempt(file)


def test_nothing_tells_users_to_install_us_by_name():
    patterns = ("*.md", "docs/*.md", "nbs/**/*.ipynb", "vqa_cf/**/*.html")
    for path in (path for pattern in patterns for path in ROOT.glob(pattern)):
        text = path.read_text(encoding="utf-8")
        assert not re.search(r"pip install [\\'\"]*vqa[_-]cf(?![\w\[\],]* ?@|-\d)", text), path


def test_the_citation_gives_this_version():
    (parser := ConfigParser()).read(ROOT / "settings.ini")
    assert f"\nversion: {parser['DEFAULT']['version']}\n" in (ROOT / "CITATION.cff").read_text()
