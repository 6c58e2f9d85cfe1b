import csv
import json
from collections import Counter, defaultdict
from itertools import permutations, product
from zlib import crc32

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vqa_cf
from vqa_cf import Dataset, InputError, Item
from vqa_cf.core.wording import answer_key
from vqa_cf.encoders.text import MemoizedEncoder, SpellingEncoder
from vqa_cf.text.editing import balance_positions
from vqa_cf.text.repair import RepairConfig, repair

PLANTED = {"distractor_style": 0.5, "position": 0.4, "answer_prior": 0.3, "length": 0.2}
WORDS = ["Day time.", "daytime", "dog", "cat", "7", "rain", "snow", "sun", "fog", "elm", "oak"]


def run(data, strategy, entailment=None, seed=0, text=None):
    config = RepairConfig(strategy, 0.9, seed=seed)
    return repair(data, config, MemoizedEncoder(text or SpellingEncoder()), entailment)


class Synonyms:
    """An entailment model that knows which of its words mean the same."""

    name = "synonyms"

    def __init__(self, *families):
        self.meaning = {word: family[0] for family in families for word in family}

    def same(self, a, b):
        return self.meaning.get(a, a) == self.meaning.get(b, b)

    def encode(self, texts):
        """As a text encoder: synonyms are near, but too far apart for their cosine to decide."""
        own, meant = texts, [self.meaning.get(text, text) for text in texts]
        vectors = SpellingEncoder().encode([f"{word}{word}" for word in meant])
        vectors = 1.8 * vectors + SpellingEncoder().encode([text[::-1] for text in own])
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def judge(self, pairs):
        return np.array([(0.01, 0.98) if self.same(*p) else (0.999, 0) for p in pairs])


# Few draws for an item, since drawing is the slow part.
CHOICES = {k: st.sampled_from(list(permutations(WORDS, k))) for k in (2, 3, 4)}
QUESTIONS, IMAGES = ["What is it?", "What is this?"], [None, None, "a", "b", "c"]
FIELDS = st.sampled_from(list(product(CHOICES, QUESTIONS, (0, 1), IMAGES, ("train", "test"))))


@st.composite
def datasets(draw):
    def item(n, k, question, answer, image, split):
        choices = draw(CHOICES[k])
        return Item(
            id=n, question=question, choices=choices, answer=answer, image=image, split=split
        )

    return Dataset(item(n, *draw(FIELDS)) for n in range(draw(st.integers(30, 70))))


@given(datasets(), st.integers(0, 9))
def test_on_shared_options_any_options_only_model_scores_chance(data, seed):
    weather = Synonyms(["rain", "snow", "fog"])
    try:
        kept = run(data, "groups", weather, seed).dataset
    except InputError as error:
        assert "no item can be repaired" in str(error)
        return
    old, sets = {item.id: item for item in data}, defaultdict(list)
    for item in kept:
        sets[item.group].append(item)
        assert item.right_choice == old[item.id].right_choice
        assert len(set(map(answer_key, item.choices))) == len(old[item.id].choices)
        assert not any(weather.same(item.right_choice, other) for other in item.distractors)
    for members in sets.values():
        photos = [item.image for item in members if item.image]
        assert len({item.split for item in members}) == 1 and len(set(photos)) == len(photos)
        picks = [crc32(f"{item.choices}{seed}".encode()) % len(item.choices) for item in members]
        assert sum(pick == item.answer for pick, item in zip(picks, members, strict=True)) == 1
        assert len(members) == len(members[0].choices)


@given(datasets(), st.integers(0, 9))
def test_positions_are_balanced_within_each_split_and_size(data, seed):
    balanced = balance_positions(data.items, np.random.default_rng(seed))
    counts = Counter((item.split, len(item.choices), item.answer) for item in balanced)
    for split, k, _ in counts:
        assert np.ptp([counts[split, k, position] for position in range(k)]) <= 1
    for old, new in zip(data, balanced, strict=True):
        assert (old.right_choice, sorted(old.choices)) == (new.right_choice, sorted(new.choices))


@pytest.mark.parametrize("k", [2, 7, 26])
def test_sets_have_any_number_of_options(k):
    items = [
        Item(id=n, question="How many?", choices=[n % 40, *range(100, 99 + k)], answer=0)
        for n in range(4 * k)
    ]
    kept = run(Dataset(items), "groups").dataset
    assert len(kept) >= 2 * k and set(Counter(item.group for item in kept).values()) == {k}


@pytest.fixture(scope="module")
def planted():
    return vqa_cf.generate_scenes(100, shortcuts=PLANTED, questions=4, choices=(3, 4))


def noted(items):
    return Dataset(item.replace(note=[item.id, None]) for item in items)


def check_promises(planted, data, strategy):
    result, old = run(data, strategy), {item.id: item for item in data}
    assert sorted([item.source_id for item in result.dataset] + [*result.dropped]) == sorted(old)
    assert all(result.dropped.values())
    for item in result.dataset:
        source = old[item.source_id]
        for name in ("right_choice", "question", "note", "split", "image", "objects"):
            assert getattr(item, name) == getattr(source, name)
        if strategy in ("filter", "aflite"):
            assert item.choices == source.choices
        elif sorted(item.choices) != sorted(source.choices):
            assert [old[name].right_choice for name in item.choice_sources] == item.choices
            assert [c is None for c in item.choice_confidence].index(True) == item.answer
    true = [planted.is_true(item, other) for item in result.dataset for other in item.distractors]
    assert np.mean(true) <= 0.01
    return result.dataset.items


@pytest.mark.parametrize(
    ("strategy", "count"),
    [("twins", 240), ("groups", 240), ("matching", 120), ("filter", 80), ("aflite", 64)],
)
def test_every_strategy_keeps_the_promises_and_repeats_itself(planted, strategy, count):
    data = noted(planted.items[:count])
    kept = check_promises(planted, data, strategy)
    assert run(data, strategy).dataset.items == kept
    assert strategy == "matching" or len(kept) < count


def test_the_default_keeps_the_promises_reaches_chance_and_reports_it(cli, planted, tmp_path):
    path = tmp_path / "questions.jsonl"
    kept = check_promises(planted, noted(planted), "auto")
    noted(item.replace(objects=None) for item in planted).write(path)
    result = cli("debias", path, "--out", tmp_path / "out", "--fast")
    assert result.code == 0 and result.out.startswith("Our blind probes now score chance.")
    figures = json.loads((tmp_path / "out/repair.json").read_bytes())
    assert figures["kept"] > 0.4 * len(planted)
    assert list(figures["curves"]) == ["auto"]  # the others run only on request
    evidence = figures["evidence"]
    assert evidence["certified"] + evidence["probes_only"] == figures["kept"]
    assert min(evidence["certified"], evidence["probes_only"]) > 0
    assert "vqa-cf audit dataset.jsonl --blind" in result.out
    assert '<div class="verdict unproven">' in (tmp_path / "out/report.html").read_text("utf-8")
    for stage, at_chance in (("before", False), ("after", True)):
        judged = figures["judge"][stage]["answer_only"]
        assert (judged["low"] < judged["chance"] < judged["high"]) == at_chance

    repaired = vqa_cf.load(tmp_path / "out/dataset.jsonl")
    assert list(repaired) == [item.replace(objects=None) for item in kept]
    counts = Counter(item.answer for item in repaired if len(item.choices) == 4)
    assert max(counts.values()) - min(counts.values()) <= 3  # one for each split
    with (tmp_path / "out/options.csv").open(newline="", encoding="utf-8") as file:
        confidence = [float(row["confidence"]) for row in csv.DictReader(file)]
    assert len(confidence) > figures["rewritten"] and confidence == sorted(confidence)


def test_a_fair_set_is_left_as_it_is():
    clean = vqa_cf.generate_scenes(100)
    result = run(clean, "auto")
    assert [item.choices for item in result.dataset] == [item.choices for item in clean]


@pytest.mark.parametrize("position", [0, 0.5])
def test_options_keep_their_order_unless_position_is_a_shortcut(position):
    scenes = vqa_cf.generate_scenes(40, shortcuts={"length": 0.3, "position": position})
    unique = Dataset(item.replace(question=f"{item.id}: {item.question}") for item in scenes)
    report, old = vqa_cf.debias(unique, fast=True), {item.id: item.choices for item in unique}
    moved = [item for item in report.dataset if item.choices != old[item.id]]
    assert bool(moved) == bool(position) == (f"of {len(moved)} changed places" in str(report))
    assert report.to_dict()["moved"] == len(moved)
    assert all(item.original_choices == old[item.id] for item in moved)


def test_the_default_never_shares_options_among_different_questions():
    rng, things = np.random.default_rng(0), [f"thing{n}" for n in range(40)]
    items = [
        Item(
            id=n,
            question="What is this?" if n % 2 else f"What is this {things[n % 40]} {n}?",
            choices=[things[n // 2 % 40], *(f"maybe {t}" for t in rng.choice(things, 2, False))],
            answer=0,
        )
        for n in range(240)
    ]
    rewritten = [i for i in run(Dataset(items), "auto").dataset if "choice_sources" in dict(i)]
    assert len(rewritten) > 100 and {item.question for item in rewritten} == {"What is this?"}


def test_untreated_items_are_kept_on_request(planted):
    others = [Item(id="open", question="Why?", answers=["rain"]), planted[0].replace(answer=None)]
    data = Dataset([*planted.items[1:46], *others])
    for keep in (False, True):
        report = vqa_cf.debias(data, strategy="groups", fast=True, keep_untreated=keep)
        assert [item.replace(source_id=item.id) in report.dataset.items for item in others] == [
            keep
        ] * 2
        assert ("open" in report.dropped) != keep


def test_the_report_says_when_chance_was_not_reached(tmp_path):
    hopeless = vqa_cf.generate_scenes(22, shortcuts={"length": 1})
    report = vqa_cf.debias(hopeless, tmp_path, strategy="filter", fast=True)
    assert (report.verdict.status, len(report.dataset)) == ("shortcuts", 50)
    assert "<h1>Chance was not reached.</h1>" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("strategy", ["auto", "twins", "filter", "aflite", "matching"])
def test_every_strategy_asks_the_false_negative_filter(strategy):
    rng, names = np.random.default_rng(0), ["sofa", "couch", "lamp", "desk", "rug", "bed", "vase"]
    items = [
        Item(id=n, question="What?", choices=rng.permutation(names)[:3].tolist(), answer=n % 3)
        for n in range(120)
    ]
    model = Synonyms(["sofa", "couch"])

    def doubled(data):
        return sum(model.same(i.right_choice, other) for i in data for other in i.distractors)

    kept = run(Dataset(items), strategy, model, text=model).dataset
    assert doubled(items) > 10 and doubled(kept) == 0 and len(kept) > len(items) / 2


def yes_or_no(count):
    return Dataset(
        Item(id=n, question=f"Is thing {n} red?", choices=["yes", "no"], answer=int(n % 4 == 0))
        for n in range(count)
    )


def test_a_yes_no_set_is_balanced_and_explained():
    report = vqa_cf.debias(yes_or_no(240), fast=True)
    assert {tuple(item.choices) for item in report.dataset} == {("yes", "no")}
    assert 0.44 < np.mean([item.answer for item in report.dataset]) < 0.56
    assert "every item offers the same options" in str(report) and "add items" in str(report)


@pytest.mark.parametrize(
    ("data", "strategy", "advice"),
    [
        (yes_or_no(20), "auto", "Use the filter strategy"),
        (yes_or_no(200), "twins", "the same question"),
        (yes_or_no(200), "groups", "Use the filter strategy"),
        (vqa_cf.generate_scenes(1), "auto", "Add items"),
        (vqa_cf.generate_scenes(5), "filter", "Add items"),
        (Dataset([Item(id=1, question="Why?", answers=["rain"])]), "auto", "multiple-choice"),
    ],
)
def test_a_set_that_cannot_be_repaired_gets_advice_and_no_file(tmp_path, data, strategy, advice):
    with pytest.raises(InputError, match=advice):
        vqa_cf.debias(data, tmp_path / "out", strategy=strategy, fast=True)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("strategy", ["auto", "matching"])
def test_an_option_about_the_others_is_never_moved_or_lent(planted, strategy):
    fixed = {
        item.id: item.replace(choices=[*item.choices[:-1], "None of the above"])
        for item in planted.items[:200:5]
    }
    kept = run(Dataset(fixed.get(i.id, i) for i in planted.items[:200]), strategy).dataset
    assert strategy == "matching" or any(item.id in fixed for item in kept)
    for item in kept:
        if item.id in fixed:
            assert item.choices == fixed[item.id].choices
        else:
            assert "None of the above" not in item.choices
