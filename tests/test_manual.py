"""The manual's commands and names, against the product."""

import ast
import json
import re
import shlex
from pathlib import Path

import pytest
from test_notebooks import NOTEBOOKS, cells
from test_training import feature_file, vqa_cp_files
from typer.main import get_command

import vqa_cf
from vqa_cf.cli import app

ROOT = Path(__file__).parents[1]
PAGES = {p: p.read_text("utf-8") for p in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}
PAGES |= {path: "\n".join(cells(path, "markdown")) for path in NOTEBOOKS}
FLAGS = {
    name: {"--help", *(flag for p in command.params for flag in (*p.opts, *p.secondary_opts))}
    for name, command in get_command(app).commands.items()
}


def commands(text):
    return re.findall(r"\bvqa-cf ([a-z-]{3,} [^`#\n]*)", text.replace("\\\n", ""))


def test_every_command_in_the_manual_has_those_flags():
    found = [(path.name, line) for path, text in PAGES.items() for line in commands(text)]
    short = re.findall(r"`([a-z-]+ [^`]*--[^`]*)`", PAGES[ROOT / "docs/papers.md"])
    assert len(found) > 50 and len(short) > 15
    for page, line in [*found, *(("papers.md", line) for line in short)]:
        assert set(re.findall(r"--[a-z-]+", line)) <= FLAGS[line.split()[0]], (page, line)


def test_the_map_names_functions_that_its_notebooks_define():
    links = re.findall(r"\[(`[^\]]+`)\]\((\S+?\.ipynb)\)", PAGES[ROOT / "docs/papers.md"])
    assert len(links) > 40
    for names, target in links:
        nodes = ast.parse("\n".join(cells(ROOT / "docs" / target))).body
        defined = {getattr(node, "name", None) for node in nodes}
        assert set(re.findall(r"`(\w+)`", names)) <= defined, (names, target)


def write_vcr(folder):
    """Scenes whose objects are called people, so that the questions can have tags."""
    scenes = vqa_cf.generate_scenes(90, questions=1).save(folder)
    pictures, rows = Path(scenes.images).rename(folder / "vcr1images"), []
    for n, item in enumerate(scenes):
        boxes = {"boxes": [[*thing.box, 1] for thing in item.objects]}
        (pictures / f"{n}.json").write_text(json.dumps(boxes))
        options = [[[(k + n) % 4], *text.split()] for k, text in enumerate(item.choices)]
        row = {"annot_id": f"{'val' if n % 3 == 0 else 'train'}-{n}", "img_fn": item.image}
        row |= {"metadata_fn": f"{n}.json", "objects": ["person"] * len(item.objects)}
        row |= {"question": ["What", "of", [0], "?"], "answer_choices": options}
        rows.append(json.dumps(row | {"answer_label": item.answer}) + "\n")
    (folder / "vcr.jsonl").write_text("".join(rows))


@pytest.mark.slow
def test_the_full_experiments_in_miniature(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_vcr(tmp_path)
    vqa_cp_files(tmp_path, [1, 2, 3])
    feature_file(tmp_path / "trainval_obj36.tsv", [1, 2, 3], 8)
    brief = {"train": ["--epochs", 1], "train-inpainter": ["--steps", 2]}
    for line in commands(PAGES[ROOT / "docs/experiments.md"]):
        name, *words = shlex.split(re.sub(r"--llm\S* \S+|--finetune|--preset paper", "", line))
        words += ["--fast"] * ("--fast" in FLAGS[name]) + brief.get(name, [])
        result = cli(name, *words)
        assert result.code == 0, (line, result.err)
        if name == "compare":
            assert "gap" in result.out
    assert {item.variant for item in vqa_cf.load("adv/dataset.jsonl")} == {"A-", "I+"}
    assert (tmp_path / "ours_test/run.json").exists()
