import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vqa_cf
from vqa_cf import Dataset, Item
from vqa_cf.core.groups import find_groups, make_folds
from vqa_cf.core.options import Options
from vqa_cf.core.statistics import Unmeasured, estimate
from vqa_cf.data.scene_templates import SHORTCUTS


def names(audit):
    return [finding.name for finding in audit.findings]


@pytest.mark.parametrize("choices", [4, [2, 3, 5]])
@pytest.mark.parametrize("shortcut", SHORTCUTS)
def test_a_planted_shortcut_is_named(shortcut, choices):
    scenes = vqa_cf.generate_scenes(100, shortcuts={shortcut: 0.6}, choices=choices, seed=1)
    audit = vqa_cf.audit(scenes, fast=True)
    assert shortcut in names(audit) and audit.verdict.status == "shortcuts"


def test_at_most_one_clean_set_in_twenty_raises_an_alarm():
    sets = (vqa_cf.generate_scenes(100, seed=seed) for seed in range(20))
    audits = [vqa_cf.audit(scenes, fast=True) for scenes in sets]
    assert sum(audit.verdict.status != "clear" for audit in audits) <= 1


def recycled(count, ring):
    rng = np.random.default_rng(0)
    for i in range(count):
        steps = rng.permutation([0, 1, 3, 7]).tolist()
        choices = [f"w{i - i % ring + (i + step) % ring}" for step in steps]
        yield Item(id=i, question="Which?", choices=choices, answer=steps.index(0))


def test_recycled_answers_are_kept_together_and_reported_as_a_leak():
    audit = vqa_cf.audit(Dataset(recycled(800, ring=20)), fast=True)
    assert audit.probes["answer_only"].groups == 40
    assert audit.probes["answer_only"].low < 25 < audit.probes["answer_only"].high
    assert audit.parted.accuracy < 10 and audit.verdict.status == "leak"


def test_answers_recycled_through_the_whole_set_are_a_leak_with_a_note():
    audit = vqa_cf.audit(Dataset(recycled(800, ring=800)), fast=True)
    assert audit.verdict.status == "leak" and "had to be cut" in audit.notes[-1]


def test_copies_about_one_photo_cannot_teach_the_probe():
    rng = np.random.default_rng(0)
    answers = rng.integers(4, size=150).tolist()
    items = [
        Item(
            id=f"{p}-{n}",
            image=f"{p}.jpg",
            question="?",
            choices=[f"{c}{p}" for c in "abcd"],
            answer=a,
        )
        for p, a in enumerate(answers)
        for n in range(5)
    ]
    assert vqa_cf.audit(Dataset(items), fast=True).verdict.status == "clear"


def test_the_guessable_items_come_first():
    scenes = vqa_cf.generate_scenes(shortcuts={"distractor_style": 0.2})
    planted = {i.id for i in scenes if "clearly" in i.right_choice or "truly" in i.right_choice}
    worst = vqa_cf.audit(scenes, fast=True).to_frame().head(50)
    assert set(worst["id"]) <= planted and worst["flags"].str.contains("answer_only").all()


@pytest.mark.parametrize(
    ("change", "count", "reason"),
    [
        ({}, 1, "too few items"),
        ({}, 12, "too few items"),
        ({"image": "same.png"}, 90, "has 90 in 1"),
        ({"answer": None}, 90, "no item has a label"),
        ({"answer": None, "choices": None, "answers": None}, 90, "no item has a label"),
    ],
)
def test_what_cannot_be_measured_says_why(tmp_path, change, count, reason):
    scenes = vqa_cf.generate_scenes(30, shortcuts={"distractor_style": 0.8})
    vqa_cf.audit(Dataset(i.replace(**change) for i in scenes.items[:count]), tmp_path, fast=True)
    saved = json.loads((tmp_path / "audit.json").read_text(encoding="utf-8"))
    for probe in saved["probes"].values():
        assert probe["accuracy"] is None and reason in probe["reason"]
    assert reason in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "choices",
    [
        ["", " "],
        ["?", "!", "…"],
        ["猫", "犬", "鳥"],
        ["same"] * 4,
        list("abcdefghijklmnopqrstuvwxyz"),
    ],
)
def test_options_that_say_nothing_score_chance(tmp_path, choices):
    k = len(choices)
    items = [
        Item(id=i, question="", choices=choices, answer=i // 2 % k, image=f"{i // (2 * k)}")
        for i in range(20 * k + 60 // (2 * k) * 2 * k)
    ]
    audit = vqa_cf.audit(Dataset(items), tmp_path, fast=True)
    assert audit.probes["answer_only"].accuracy == pytest.approx(100 / k)
    assert not audit.findings and audit.verdict.status in ("clear", "inconclusive")


def test_a_fixed_pair_of_labels_gets_no_advice_about_options():
    rng = np.random.default_rng(0)
    items = [
        Item(id=i, question="Is it?", choices=["yes", "no"], answer=int(rng.random() < 0.3))
        for i in range(400)
    ]
    assert names(vqa_cf.audit(Dataset(items), fast=True)) == ["label_prior"]


@given(st.integers(0, 1000), st.integers(2, 80), st.booleans())
def test_an_interval_holds_its_accuracy(seed, count, learned):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(2, 6, count).tolist()
    options = Options(
        Item(id=i, question="", choices=["x"] * k, answer=int(rng.integers(k)))
        for i, k in enumerate(sizes)
    )
    scores = rng.integers(2, size=sum(sizes)) + rng.integers(3) * options.is_right
    result = estimate(options, scores.astype(float), rng.integers(count, size=count), learned)
    if not isinstance(result, Unmeasured):
        assert 0 <= result.low <= result.accuracy <= result.high <= 100 and result.low < result.high
        assert 0 <= result.p_value <= 1


@given(st.integers(0, 1000))
def test_no_photo_or_group_is_in_two_folds(seed):
    rng = np.random.default_rng(seed)
    items = [
        Item(
            id=i,
            question="",
            choices=[f"a{i}", f"b{i}"],
            answer=0,
            image=[str(p) for p in rng.integers(900, size=rng.integers(3))],
            group=str(rng.integers(40)) if rng.random() < 0.3 else None,
        )
        for i in range(150)
    ]
    groups, seen = find_groups(Options(items)), {}
    assert groups.cut == 0
    for item, fold in zip(items, make_folds(groups.labels, seed), strict=True):
        for key in item.image_names + ([("group", item.group)] if item.group else []):
            assert seen.setdefault(key, fold) == fold


QUESTIONS = ["Why is the man holding an umbrella?", "Who is at the door?", "猫在哪里？"]
OPTIONS = [["It rains.", "The man is cold.", "Why not?"], ["A cook", "A vet"], ["狗", "猫在家"]]


def test_overlap_takes_one_item_or_many_in_any_container():
    found = vqa_cf.overlap(QUESTIONS, OPTIONS, [1, 0, 0])
    assert found.counts == [[0, 4, 1], [0, 0], [0, 3]]
    assert [found.win, found.tie, found.loss] == pytest.approx([100 / 3] * 3)
    assert (found.accuracy, found.chance) == pytest.approx((50, 100 * 4 / 9))
    assert "3 items" in str(found) and "chance is 44.4%" in str(found)
    table = pd.DataFrame({"q": QUESTIONS, "o": OPTIONS, "a": [1, 0, 0]}, index=[7, 3, 5])
    assert vqa_cf.overlap(table["q"], table["o"], table["a"]) == found
    for options in (np.array(OPTIONS[1:]), pd.DataFrame(OPTIONS[1:], columns=["A", "B"])):
        assert vqa_cf.overlap(tuple(QUESTIONS[1:]), options).counts == found.counts[1:]

    one = vqa_cf.overlap(QUESTIONS[0], OPTIONS[0], 2, n=1)
    assert str(one) == "Shared n-grams: [0, 3, 1]; the right option loses"
    labels = vqa_cf.overlap(["red", "kite"], ["a red kite", "a dog"])
    assert (labels.counts, labels.win) == ([2, 0], None)  # no n-gram spans two labels
    assert vqa_cf.overlap(["dog"], ["[dog]", "[cat]"]).counts == [1, 0]
    assert vqa_cf.overlap("Which has a dog?", ["['dog']", "['cat']"]).counts == [1, 0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([], []), "`options` is empty"),
        (("Who?", "a cook"), "`options`: expected a list"),
        (("Who?", ["a cook"]), "two or more"),
        ((["Who?"], [[1, 2]]), "`options`: expected text"),
        ((QUESTIONS, list(map(str, OPTIONS)), 0), "ast.literal_eval"),
        ((pd.Series(QUESTIONS), pd.Series(map("|".join, OPTIONS))), "a list for each item"),
        (("Who", OPTIONS), "`premises`: expected a list"),
        ((["Who?", np.nan, "Why?"], OPTIONS), "`premises`: expected a list; got nan"),
        ((QUESTIONS, OPTIONS, [0, 1]), "`answers` has 2 items, but `options` has 3"),
        ((QUESTIONS, OPTIONS, [0, 2, 0]), "item 1 needs the index"),
        ((QUESTIONS[0], OPTIONS[0], -1), "from 0 to 2; got -1"),
        ((QUESTIONS[0], OPTIONS[0], True), "got True"),
    ],
)
def test_overlap_says_what_is_wrong(arguments, message):
    with pytest.raises(vqa_cf.InputError, match=message):
        vqa_cf.overlap(*arguments)
