"""Audits and repairs with the results of models that saw no picture."""

import json
import re

import numpy as np
import pytest

import vqa_cf
from vqa_cf import Dataset, Item

COUNT, GIVEN_AWAY = 700, 280


@pytest.fixture
def quiz(tmp_path):
    """Nothing in its text helps a probe; only the readers know the first items."""
    answers = np.random.default_rng(0).integers(4, size=COUNT).tolist()
    items = (
        Item(id=f"q{n}", question=f"What is in {n}?", choices=list("wxyz"), answer=answer)
        for n, answer in enumerate(answers)
    )
    Dataset(items).write(tmp_path / "quiz.jsonl")
    return vqa_cf.load(tmp_path / "quiz.jsonl")


@pytest.fixture
def reader(quiz, tmp_path):
    def write(seed, knows=GIVEN_AWAY):
        guesses = np.random.default_rng(seed + 1).integers(4, size=COUNT)
        picks = [i.answer if n < knows else guesses[n] for n, i in enumerate(quiz)]
        rows = (f"{item.id},{'ABCD'[pick]}" for item, pick in zip(quiz, picks, strict=True))
        (path := tmp_path / f"model{seed}.csv").write_text("\n".join(["id,prediction", *rows]))
        return path

    return write


def tone(folder):
    return re.search('class="verdict (.*?)"', (folder / "report.html").read_text("utf-8"))[1]


def test_an_audit_is_green_only_once_a_reader_has_failed(cli, quiz, reader, tmp_path):
    def audit(*readers):
        flags = [word for path in readers for word in ("--blind", path)]
        result = cli("audit", quiz.sources[0], "--out", tmp_path / "out", "--fast", *flags)
        return result.out, json.loads((tmp_path / "out/audit.json").read_bytes())

    said, saved = audit()
    assert "vqa-cf audit quiz.jsonl --blind" in said and tone(tmp_path / "out") == "unproven"
    assert saved["evidence"]["probes_only"] == COUNT

    said, saved = audit(reader(1, knows=0))
    assert "Probes only: none." in said and tone(tmp_path / "out") == "clear"

    said, saved = audit(reader(1, knows=0), reader(2))
    lucky, clever = saved["evidence"]["readers"]
    assert lucky["low"] < 25 < lucky["high"] < 50 < clever["low"] and clever["name"] == "model2"
    assert f"model2 scores {clever['accuracy']:.0f}%" in said
    assert tone(tmp_path / "out") == "shortcuts"


def test_a_repair_drops_what_readers_answer_and_reports_held_out_figures(quiz, reader, tmp_path):
    files, out = [reader(n) for n in range(3)], tmp_path / "out"
    report = vqa_cf.debias(quiz, out, blind=files, fast=True)
    assert min(int(item.id[1:]) for item in report.dataset) >= GIVEN_AWAY
    assert len(report.dataset) > 0.45 * COUNT and report.to_dict()["moved"] == 0
    scores = report.to_dict()["evidence"]["readers"]
    assert [abs(s["accuracy"] - 25) < 6 for s in scores if s["held_out"]] == [True] * 3
    assert all(s["accuracy"] < 20 for s in scores if not s["held_out"])
    assert (report.verdict.basis, tone(out)) == ("readers", "unproven")

    later = vqa_cf.audit(out / "dataset.jsonl", blind=[files[0], reader(9)], fast=True)
    assert [score.held_out for score in later.evidence.readers] == [False, True]
    assert later.verdict.status == "clear"


def test_one_reader_gives_no_held_out_figure(quiz, reader, tmp_path):
    report = vqa_cf.debias(quiz, tmp_path / "out", blind=reader(1), fast=True)
    assert "no figure from a held-out reader exists" in str(report)
    assert report.after.evidence.probes_only == len(report.dataset) < COUNT / 2
    assert tone(tmp_path / "out") == "unproven"


def test_nothing_is_dropped_for_a_reader_at_chance(quiz, reader):
    report = vqa_cf.debias(quiz, blind=reader(1, knows=0), fast=True)
    assert not report.dropped and "now" not in report.verdict.headline


def test_what_readers_answer_is_twinned_and_their_results_then_lapse(write_lines, tmp_path):
    answers = ["beach", "zoo", "kitchen"]
    items = [
        Item(id=n, question="Where?", choices=[answers[n % 3], "?"], answer=0) for n in range(24)
    ]
    marks = write_lines([{"id": item.id, "correct": True} for item in items], "marks.jsonl")
    report = vqa_cf.debias(Dataset(items), tmp_path / "out", blind=marks, fast=True)
    assert len(report.dataset) == report.after.evidence.certified > 20
    assert report.after.to_frame()["reader:marks"].isna().all()

    kept = [{"id": item.id, "correct": item.answer == 0} for item in report.dataset]
    files = [marks, write_lines(kept, "unknown.jsonl")]
    later = vqa_cf.audit(tmp_path / "out/dataset.jsonl", blind=files, fast=True)
    assert [score.name for score in later.evidence.readers] == ["unknown"]
    assert "unless the model answered after that repair" in str(later)


def test_an_llm_reads_for_a_repair_with_or_without_options(cli, serve, write_lines, tmp_path):
    def answer(body):
        text = body["messages"][0]["content"]
        if "easy" not in text:
            return "A" if "\nA. " in text else "no idea"
        return re.search(r'(\w)\. "right"', text)[1] if "\nA. " in text else "Right."

    rows = [{"id": n, "question": f"{'easy' if n % 2 else 'hard'} {n}?"} for n in range(24)]
    labels = [{"choices": ["left", "right"], "answer": 1}] * 12 + [{"answers": ["right"]}] * 12
    path, out = write_lines([a | b for a, b in zip(rows, labels, strict=True)]), tmp_path / "out"
    llm = "--llm", "m", "--llm-url", serve(answer).url, "--llm-role", "reader"
    assert cli("debias", path, "--out", out, "--fast", *llm).code == 0
    kept = vqa_cf.load(out / "dataset.jsonl")
    assert all("hard" in item.question for item in kept) and not (out / "llm.csv").exists()
    assert sum(item.choices is None for item in kept) == 6


def test_mathvista_as_published(public_data):
    folder = public_data / "mathvista"
    items = [item for item in vqa_cf.load(folder / "testmini.json") if item.choices]
    audit = vqa_cf.audit(Dataset(items), blind=sorted((folder / "blind").iterdir()), fast=True)
    scores = [round(score.result.accuracy, 1) for score in audit.evidence.readers]
    assert scores == [40.6, 45.7, 44.4, 40.6] and audit.to_frame()["readers_right"][0] == 1
