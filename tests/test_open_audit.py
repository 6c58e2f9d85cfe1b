"""Audits of open-ended, entailment and mixed sets."""

import base64
import csv
import json
import re
from functools import cache
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vqa_cf
from vqa_cf import Dataset, Item
from vqa_cf.core.statistics import mean_score
from vqa_cf.encoders.text import SpellingEncoder
from vqa_cf.shortcuts import entailment
from vqa_cf.shortcuts.answers import Answers
from vqa_cf.shortcuts.auditing import run_audit
from vqa_cf.shortcuts.baselines import Models

LABELS = ["entailment", "neutral", "contradiction"]
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")


COUNT = 360  # items; enough for an interval that is not inconclusive, and for three splits


@cache
def scenes_with(skew=0.0, seed=0):
    return vqa_cf.generate_scenes(COUNT // 3, shortcuts={"answer_prior": skew}, seed=seed)


def questions(seed=0, skew=0.0, **changes):
    fields = {"choices": None, "answer": None} | changes
    return [item.replace(id=f"q{item.id}", **fields) for item in scenes_with(skew, seed)]


def hypotheses(seed=0, tell=0.0, **changes):
    rng, items = np.random.default_rng(seed), []
    for n in range(COUNT):
        label, text = int(rng.integers(3)), [f"w{w}" for w in rng.integers(30, size=6)]
        if label == 2 and rng.random() < tell:
            text[0] = "nobody"
        fields = {
            "question": " ".join(text[: rng.integers(3, 7)]),
            "caption": " ".join(f"w{(n // 3 + w) % 30}" for w in range(8)),
            "objects": [{"label": f"w{n // 3 % 30}"}],
            "choices": LABELS,
            "answer": label,
        }
        items.append(Item(id=f"h{n}", image=f"{n // 3}.jpg", **fields | changes))
    return items


def names(audit):
    return [finding.name for finding in audit.findings]


def saved(items, folder):
    report = vqa_cf.audit(Dataset(items), folder, fast=True)
    figures = json.loads((folder / "audit.json").read_text(encoding="utf-8"))
    page = (folder / "report.html").read_text(encoding="utf-8").split("</style>")[1]
    return report, figures, page


@pytest.mark.parametrize("make", [questions, hypotheses])
def test_at_most_one_clean_set_in_twenty_raises_an_alarm(make):
    audits = [run_audit(Dataset(make(seed)), Models(), seed) for seed in range(20)]
    assert sum(audit.verdict.status != "clear" for audit in audits) <= 1


@pytest.mark.parametrize(
    ("items", "probe", "cause"),
    [
        (lambda: questions(skew=0.6), "question_only", "answer_prior"),
        (lambda: questions(skew=0.6, question_type=None), "question_only", "answer_prior"),
        (lambda: hypotheses(tell=0.8), "hypothesis_only", "wording"),
    ],
)
def test_a_planted_shortcut_is_reported_in_its_own_terms(tmp_path, items, probe, cause):
    report, figures, page = saved(items(), tmp_path)
    assert {probe, cause} <= set(names(report)) and report.verdict.status == "shortcuts"
    result = figures["probes"][probe]
    assert figures["chance"] == pytest.approx(result["chance"])
    assert figures["chance"] < result["low"] < result["accuracy"] < result["high"]
    assert figures["probes"]["image_answer"]["accuracy"] is None
    assert "option" not in str(report) + re.sub('src="[^"]*"', "", page)
    assert page.lower().count("not measured") == 1  # the embeddings
    table = pd.read_csv(tmp_path / "items.csv")
    assert table["guessable"].is_monotonic_decreasing and len(table) == COUNT
    assert (table["blind_answer"] == table["right_answer"]).head(20).all()


def test_an_entailment_set_keeps_the_fields_of_a_multiple_choice_one():
    figures = vqa_cf.audit(Dataset(hypotheses(tell=0.8)), fast=True).to_dict()
    probes, commonest = figures["probes"], max(figures["entailment"]["labels"].values())
    assert probes["question_answer"] == probes["hypothesis_only"]
    assert probes["answer_only"]["accuracy"] == pytest.approx(100 * commonest / COUNT)


def test_labels_are_read_by_name_and_not_by_place():
    items = hypotheses(tell=0.8)
    turned = [
        item.replace(choices=LABELS[::-1], answer=2 - item.answer) if n % 2 else item
        for n, item in enumerate(items)
    ]
    first, second = (run_audit(Dataset(own), Models()).to_dict() for own in (items, turned))
    assert first == second


def test_each_kind_in_a_mixed_set_scores_what_it_would_alone(tmp_path):
    kinds = {
        "answer_only": list(scenes_with()),
        "question_only": questions(skew=0.6),
        "hypothesis_only": hypotheses(),
    }
    unlabelled = Item(id="u", question="?", choices=LABELS)
    items = [unlabelled, *(item for own in kinds.values() for item in own)]
    report, figures, page = saved(items, tmp_path)
    for probe, own in kinds.items():
        assert report.probes[probe] == run_audit(Dataset(own), Models()).probes[probe]
    assert report.verdict.headline.startswith("On the open-ended items") and figures["chance"] == 25
    assert page.count('class="card"') == 30
    last = report.to_frame().iloc[-1]
    assert (last["id"], last["flags"]) == ("u", "unlabelled") and np.isnan(last["guessable"])


@pytest.mark.parametrize("kind", ["question_only", "hypothesis_only"])
def test_pairs_that_are_parted_leak_and_pairs_that_are_grouped_do_not(kind):
    def pairs(grouped):
        for n in range(400):
            label = {"answers": [("yes", "no")[n % 2]]}
            if kind == "hypothesis_only":
                label = {"choices": ["entailment", "not_entailment"], "answer": n % 2}
            group = str(n // 2) if grouped else None
            # The space keeps the pair from being counted as twins, which stay together anyway.
            yield Item(id=n, question=f"Is it w{n // 2}?{' ' * (n % 2)}", group=group, **label)

    parted, together = (run_audit(Dataset(pairs(grouped)), Models()) for grouped in (False, True))
    assert parted.verdict.status == "leak" and parted.probes[kind].high < 40
    assert together.verdict.status == "clear" and together.probes[kind].accuracy == 50


def test_copies_about_one_photo_cannot_teach_the_probe():
    given = np.random.default_rng(0).choice(["yes", "no"], 150)
    items = [
        Item(id=f"{p}-{n}", image=f"{p}.jpg", question=f"Is it w{p}?", answers=[str(answer)])
        for p, answer in enumerate(given)
        for n in range(5)
    ]
    audit = run_audit(Dataset(items), Models())
    assert audit.verdict.status == "clear" and audit.probes["question_only"].groups == 150


def test_another_mix_of_types_is_not_a_shift():
    rng = np.random.default_rng(0)
    items = [
        Item(
            id=f"{split}{n}",
            question="?",
            question_type="easy" if (easy := rng.random() < share) else "hard",
            answers=["yes" if easy and rng.random() < 0.9 else str(rng.integers(9))],
            split=split,
        )
        for split, share in (("train", 0.8), ("test", 0.2))
        for n in range(1000)
    ]
    audit = run_audit(Dataset(items), Models())
    (shift,) = audit.open_ended.shifts
    assert shift.prior.low < shift.expected < shift.prior.high < 35
    assert not {"prior_shift", "leak"} & set(names(audit))


@pytest.mark.parametrize("count", [1, 12])
@pytest.mark.parametrize(
    ("make", "probe"), [(questions, "question_only"), (hypotheses, "hypothesis_only")]
)
def test_too_few_items_are_not_given_a_score(tmp_path, make, probe, count):
    report, figures, page = saved(make()[:count], tmp_path)
    assert report.verdict.status == "unmeasured" and "too few items" in page
    assert figures["probes"][probe]["accuracy"] is None
    assert report.to_frame()["guessable"].isna().all()


@pytest.mark.parametrize(
    "items",
    [
        lambda: questions(question="", answers=[""], question_type=None),
        lambda: questions(answers=["yes", "no"] * 5),
        lambda: [i.replace(answers=[i.id], question_type=i.id, split=i.id) for i in questions()],
        lambda: [i.replace(question_type=i.split) for i in questions()],
        lambda: [i.replace(split="train" if n else "val") for n, i in enumerate(questions())],
        lambda: hypotheses(question="", caption=None, objects=None),
        lambda: hypotheses(answer=1),
        lambda: [i.replace(caption=None) if n else i for n, i in enumerate(hypotheses())],
        lambda: [i.replace(answer=min(n, 1)) for n, i in enumerate(hypotheses())],
    ],
)
def test_odd_sets_give_finite_figures(tmp_path, items):
    report, _, page = saved(items(), tmp_path)
    assert report.to_frame()["guessable"].between(-1, 1).all()
    assert not re.search(r"\b(nan|inf|None)\b", re.sub('src="[^"]*"', "", page))


def test_a_users_text_stays_text(tmp_path):
    text = "=$\\x{$<b>猫\x01"
    changes = {"question": text, "answers": [text], "question_type": text, "answer_type": text}
    items = [i.replace(split=f"_{text}{i.split}") for i in questions(**changes)]
    page = saved([*items, *hypotheses(question=text, caption=text)], tmp_path)[2]
    assert "<b>猫" not in page and "&lt;b&gt;猫" in page
    plots = [base64.b64decode(svg) for svg in re.findall(r'svg\+xml;base64,([^"]*)', page)]
    assert any("=$\\x{$<b>猫" in "".join(ElementTree.fromstring(svg).itertext()) for svg in plots)
    with (tmp_path / "items.csv").open(encoding="utf-8", newline="") as file:
        assert not any(cell.startswith("=") for row in csv.reader(file) for cell in row)


def test_pretrained_models_add_their_families(monkeypatch):
    def tuned(options, folds, *_):
        says = [text.startswith("contradiction") == ("nobody" in text) for text in options.texts]
        return np.where(folds[options.owner] == 0, np.array(says)[options.text_of], np.nan)

    monkeypatch.setattr(entailment, "finetuned_scores", tuned)
    items = Dataset([*questions(skew=0.6), *hypotheses(tell=1)])
    audit = run_audit(items, Models(SpellingEncoder(), finetune="a model"))
    families = audit.entailment.families
    assert audit.open_ended.families["embeddings"].low > audit.probes["question_only"].chance
    assert families["embeddings"].low > 55 and families["finetuned"].low > 55
    assert families["finetuned"].items == COUNT / 5 and "fine-tuned" in audit.notes[-1]


def test_a_repair_of_a_mixed_set_still_has_a_report(scenes, tmp_path):
    report = vqa_cf.debias(Dataset([*scenes, *questions()[:90]]), tmp_path, fast=True)
    assert report.before.open_ended.items == 90 and (tmp_path / "report.html").is_file()


@given(st.lists(st.sampled_from(["cat", "dog", "owl"]), min_size=4, max_size=12))
def test_soft_accuracy_is_the_mean_over_leaving_each_reference_out(given):
    answers = Answers([Item(id=0, question="?", answers=given)])
    for text, score in zip(answers.texts, answers.scores.toarray()[0], strict=True):
        others = [given[:n] + given[n + 1 :] for n in range(len(given))]
        assert score == pytest.approx(np.mean([min(1, own.count(text) / 3) for own in others]))


@given(st.integers(0, 1000), st.integers(2, 80), st.integers(1, 4))
def test_an_interval_holds_its_score(seed, count, levels):
    rng = np.random.default_rng(seed)
    credit = rng.choice(rng.permutation([0, 0.3, 0.9, 1])[:levels], count)
    result = mean_score(credit, rng.random(count), np.arange(count) % rng.integers(2, count + 1))
    assert 0 <= result.low <= result.accuracy <= result.high <= 100 and result.low < result.high
    assert 0 <= result.p_value <= 1


def test_the_changed_priors_are_found(public_data):
    items = vqa_cf.load(public_data / "vqa_changed_priors/questions.jsonl").items
    audit = run_audit(Dataset(items), Models())  # without the photos, which it would only hash
    test, val = audit.open_ended.shifts
    assert (val.prior.accuracy, test.prior.accuracy) == pytest.approx((39.5, 6.7), abs=0.2)
    assert val.distance - val.distance_by_luck < 3 < 40 < test.distance - test.distance_by_luck
    assert [f.name for f in audit.findings if "“val”" in f.evidence] == []
    assert audit.verdict.status == "leak"


def test_snli_hypotheses_give_their_labels_away(public_data):
    rows = pd.read_csv(public_data / "esnlive/esnlive_dev.csv").itertuples()
    items = Dataset(
        Item(
            id=row.pairID,
            image=row.Flickr30kID,
            question=row.hypothesis,
            choices=LABELS,
            answer=LABELS.index(row.gold_label),
        )
        for row in rows
    )
    part = run_audit(items, Models()).entailment
    assert part.hypothesis_only.low > 60
    assert ("sleeping", "contradiction") in [(word.text, word.label) for word in part.words]
