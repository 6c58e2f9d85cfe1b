"""The harder multiple-choice tests, made from a shell."""

import json
from collections import Counter

import pytest

import vqa_cf
from vqa_cf import Dataset
from vqa_cf.evaluation.harder_tests import fair_set
from vqa_cf.shortcuts.baselines import Models


def make(cli, kind, data, out):
    result = cli("evalset", kind, data, "--out", out, "--fast")
    assert result.code == 0, result.err
    dropped = [json.loads(line) for line in (out / "dropped.jsonl").read_text().splitlines()]
    return vqa_cf.load(out / "dataset.jsonl"), {row["source_id"]: row["reason"] for row in dropped}


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    drawn = vqa_cf.generate_scenes(30, shortcuts={"distractor_style": 0.8})
    return drawn.save(tmp_path_factory.mktemp("scenes"))


def test_fair_keeps_items_as_they_are_and_accounts_for_the_rest(cli, scenes, tmp_path):
    fair, dropped = make(cli, "fair", scenes.sources[0], tmp_path / "fair")
    expected = [i.replace(source_id=i.id).to_record() for i in scenes if i.id not in dropped]
    assert [item.to_record() for item in fair] == expected and all(map(fair.pictures_of, fair))
    assert 0 < len(fair) < len(scenes) / 2
    before = json.loads((tmp_path / "fair/audit_before.json").read_text())
    assert before["items"] == len(scenes) and before["probes"]["answer_only"]["accuracy"] > 70


def test_adv_has_four_forms_of_each_fair_item_with_their_pictures(cli, scenes, tmp_path):
    refined = [
        item.replace(
            choices=[c if c == item.right_choice else f"new {c}" for c in item.choices],
            original_distractors=item.distractors,
            answer_plus=f"just {item.right_choice}",
        )
        for item in scenes
    ]
    # Painting is slow, so only the fair items and one other get their pictures.
    _, unfair = fair_set(scenes, Models())
    chosen = (item for item in refined if item.id not in list(unfair)[1:])
    vqa_cf.inpaint(Dataset(chosen, scenes.images), tmp_path / "painted", fast=True)
    painted = vqa_cf.load(tmp_path / "painted/dataset.jsonl")
    sources = {item.id: item for item in (*refined, *painted)}
    Dataset(sources.values()).write(painted.sources[0])
    adv, dropped = make(cli, "adv", painted.sources[0], tmp_path / "adv")
    assert dropped == unfair and (kept := len(scenes) - len(dropped))
    assert Counter(item.variant for item in adv) == dict.fromkeys(["A+A-", "I+", "A+", "A-"], kept)
    for item in adv:
        source = sources[item.source_id]
        shown = tmp_path / "painted" / source.image_plus
        shown = shown if item.variant == "I+" else painted.pictures_of(source)[0]
        assert adv.pictures_of(item)[0].read_bytes() == shown.read_bytes()
        assert item.right_choice.startswith("just") == ("A+" in item.variant)
        assert item.distractors[0].startswith("new") == ("A-" in item.variant)
        assert item.reviewed is False and item.image_plus is None


def test_pronoun_shift(cli, write_lines, tmp_path):
    choices = ["He is asleep.", "[person1] is cooking."]
    rows = [
        {"id": "a", "question": "What is [person1] doing?", "choices": choices, "answer": 1},
        {"id": "b", "question": "What is going on?", "choices": choices, "answer": 1},
    ]
    shifted, dropped = make(cli, "pronoun-shift", write_lines(rows), tmp_path / "out")
    assert [item.choices for item in shifted] == [["[person1] is asleep.", "He is cooking."]]
    assert list(dropped) == ["b"]


@pytest.mark.parametrize(
    ("kind", "fields", "message"),
    [
        ("fair", {}, "too few items"),
        ("fair", {"answer": None}, "labelled multiple-choice"),
        ("adv", {}, "`debias` and `inpaint`"),
        ("adv", {"image_plus": "gone.png"}, "item '1', field 'image_plus'"),
        ("pronoun-shift", {}, "exactly one person"),
    ],
)
def test_a_set_that_cannot_be_made_says_why(cli, write_lines, tmp_path, kind, fields, message):
    row = {"id": "1", "question": "Who?", "choices": ["a", "b"], "answer": 0} | fields
    result = cli("evalset", kind, write_lines([row]), "--out", tmp_path / "out", "--fast")
    assert result.code == 2 and message in result.err and not (tmp_path / "out").exists()
