import ast
import csv
import hashlib
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import vqa_cf

ROW = {"id": "a", "question": "Which?", "choices": ["x", "y"], "answer": 0}


def read_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


@pytest.mark.parametrize("command", ["audit", "debias"])
@pytest.mark.parametrize(
    ("second", "message"),
    [
        (None, "absent.jsonl: no such file"),
        ('{"id": "b", ', "quiz.jsonl, line 2: not valid JSON"),
        ({**ROW, "id": "b", "answer": 2}, "quiz.jsonl, line 2, field 'answer': 2 is out of range"),
        (ROW, "quiz.jsonl, line 2: id 'a' is repeated"),
        ({**ROW, "id": "b", "image": "broken.jpg"}, "broken.jpg: unreadable image"),
    ],
    ids=["file", "line", "label", "id", "image"],
)
def test_a_mistake_gives_one_message_and_no_output(
    cli, write_lines, tmp_path, command, second, message
):
    (tmp_path / "images").mkdir()
    (tmp_path / "images/broken.jpg").write_text("Not found")
    path = write_lines([ROW, second]) if second else tmp_path / "absent.jsonl"
    result = cli(command, path, "--out", tmp_path / "out", "--fast")
    assert (result.code, result.out) == (2, "")
    assert message in result.err and len(result.err.splitlines()) == 1
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["audit", "--seed", "-1"], "seed must be"),
        (["audit", "--format", "xml"], "unknown format 'xml'"),
        (["audit", "--images", "nowhere"], "nowhere: no such folder"),
        (["audit", "--fast", "--finetune"], "cannot fine-tune"),
        (["audit", "--text-model", "no/such/folder"], "cannot load the model"),
        (["debias", "--strategy", "magic"], "unknown strategy 'magic'"),
        (["debias", "--alpha", "nan"], "alpha must be"),
        (["debias", "--min-confidence", "99"], "--min-confidence must be"),
        (["debias", "--pool-size", "1"], "--pool-size must be"),
    ],
)
def test_a_bad_setting_is_refused(cli, write_lines, tmp_path, arguments, message):
    result = cli(*arguments, write_lines([ROW]), "--out", tmp_path / "out")
    assert result.code == 2 and message in result.err and len(result.err.splitlines()) == 1


def test_a_message_names_the_argument_in_python_and_the_flag_in_a_shell(cli, write_lines, tmp_path):
    path = write_lines([{**ROW, "answer": 2}])
    with pytest.raises(vqa_cf.InputError, match=r"pass `label_base=1`$"):
        vqa_cf.load(path)
    assert cli("convert", path, tmp_path / "copy.jsonl").err.endswith("pass --label-base 1\n")

    (table := tmp_path / "quiz.csv").write_text("question,w,x,answer\nWhich?,red,blue,B\n")
    warned = cli("convert", table, tmp_path / "copy.jsonl")
    assert warned.code == 0 and "with --columns choices=X+Y" in warned.err


def test_no_error_or_warning_below_the_command_line_names_a_flag():
    found = []
    for path in Path(vqa_cf.__file__).parent.glob("*/*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Call) and ast.unparse(node.func) in ("InputError", "warn"):
                found.append(ast.unparse(node))
    assert len(found) > 100
    assert [call for call in found if re.search(r"(?<![\w-])--[a-z{]", call)] == []


def test_audit_writes_its_files_and_its_record(cli, scenes, tmp_path):
    result = cli("audit", scenes.sources[0], "--out", tmp_path / "out", "--fast", "--seed", "3")
    assert result.code == 0 and result.out.endswith(f"Report: {tmp_path / 'out/report.html'}\n")
    audit, run = (
        json.loads((tmp_path / "out" / n).read_bytes()) for n in ("audit.json", "run.json")
    )
    assert (audit["items"], audit["chance"], run["seed"], run["settings"]["fast"]) == (
        90,
        25,
        3,
        True,
    )
    for name in ("answer_only", "question_answer"):
        assert 50 < audit["probes"][name]["low"] < audit["probes"][name]["accuracy"]
    assert run["inputs"][0]["sha256"] == hashlib.sha256(scenes.sources[0].read_bytes()).hexdigest()


def test_debias_accounts_for_every_item_and_can_be_audited_again(
    cli, scenes, write_lines, tmp_path
):
    rows = [item.to_record() for item in scenes]
    rows += [{"id": "open", "question": "Why?", "answers": ["rain"]}, {**ROW, "answer": None}]
    arguments = (
        "debias",
        write_lines(rows),
        "--images",
        scenes.images,
        "--fast",
        "--strategy",
        "matching",
        "--min-confidence",
        "0",
    )
    for out in ("one", "two"):
        assert cli(*arguments, "--out", tmp_path / out).code == 0
    repaired = tmp_path / "one/dataset.jsonl"
    assert repaired.read_bytes() == (tmp_path / "two/dataset.jsonl").read_bytes()
    assert [row["source_id"] for row in read_lines(repaired)] == [item.id for item in scenes]
    dropped = {
        r["source_id"]: r["reason"].split(":")[0]
        for r in read_lines(tmp_path / "one/dropped.jsonl")
    }
    assert dropped == {"open": "open-ended", "a": "unlabelled"}

    assert cli("audit", repaired, "--fast", "--out", tmp_path / "again").code == 0
    assert (tmp_path / "again/audit.json").read_bytes() == (
        tmp_path / "one/audit.json"
    ).read_bytes()
    result = cli("debias", repaired, "--fast", "--out", tmp_path / "one")
    assert result.code == 2 and "would be overwritten" in result.err
    assert repaired.read_bytes() == (tmp_path / "two/dataset.jsonl").read_bytes()


def test_a_table_is_repaired_and_written_back_as_a_table(cli, scenes, tmp_path):
    with (tmp_path / "quiz.csv").open("w", newline="", encoding="utf-8") as file:
        rows = [[i.id, i.question, *i.choices, i.answer + 1, "007"] for i in scenes]
        header, bad = ["n", "text", *"wxyz", "key", "note"], ["bad", "Why?", *"abcd", 9, ""]
        csv.writer(file, delimiter=";").writerows([header, *rows, bad])
    reading = ["--columns", "id=n,question=text,choices=w+x+y+z,answer=key", "--label-base", 1]
    arguments = ["debias", tmp_path / "quiz.csv", "--out", tmp_path / "out", "--fast", *reading]
    assert "field 'key'" in cli(*arguments).err
    assert "cannot write the format 'pdf'" in cli(*arguments, "--skip-bad", "--to", "pdf").err

    result = cli(*arguments, "--skip-bad", "--to", "csv", "--strategy", "groups")
    assert result.code == 0 and "1 of 91 rows were skipped" in result.err
    native, table = (vqa_cf.load(tmp_path / f"out/dataset.{kind}") for kind in ("jsonl", "csv"))
    assert [(i.id, i.choices, i.answer, "007") for i in native] == [
        (i.id, i.choices, i.answer, i.note) for i in table
    ]


def test_users_text_stays_text(scenes, tmp_path):
    text = '=HYPERLINK("x")\r<img src=x onerror=alert(1)> {{ 7 * 7 }} $\\frac$'
    items = [
        item.replace(
            id=f"{text}{n}",
            question=text,
            context=text,
            choices=[f"{text} {c}" for c in item.choices],
        )
        for n, item in enumerate(scenes)
    ]
    vqa_cf.debias(vqa_cf.Dataset(items), tmp_path, fast=True, strategy="matching", min_confidence=0)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<img src=x" not in page and "&lt;img src=x onerror=alert(1)&gt; {{ 7 * 7 }}" in page
    with (tmp_path / "items.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 90 and {row["question"] for row in rows} == {f"'{text}"}
    assert {row["question"] for row in read_lines(tmp_path / "dataset.jsonl")} == {text}


@pytest.mark.parametrize(
    ("arguments", "absent"),
    [
        (["--help"], "numpy"),
        (["convert", "quiz.jsonl", "copy.jsonl"], "pandas"),
        (["demo", "--fast"], "torch"),
    ],
)
def test_light_commands_stay_light(write_lines, tmp_path, arguments, absent):
    write_lines([ROW])
    command = [sys.executable, "-X", "importtime", "-c", "from vqa_cf.cli import main; main()"]
    result = subprocess.run([*command, *arguments], cwd=tmp_path, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0 and "typer" in imported and not imported & {absent, "torch"}
