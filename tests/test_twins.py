"""Twin sets, checked by a count of this file's own."""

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
from vqa_cf.encoders.text import SpellingEncoder
from vqa_cf.shortcuts.evidence import twin_sets
from vqa_cf.text.false_negatives import Checks
from vqa_cf.text.twin_sets import TwinConfig, VisualDifficulty, make_twins

WORDS = ["beach", "zoo", "kitchen", "street", "forest", "office"]
SAME = ["Who is on the left?", "who's on the left in this photo"]
QUESTIONS = [*SAME, "Who is on the right?"]


# Few draws for an item, since drawing is the slow part.
CHOICES = [list(own) for k in (2, 2, 3) for own in permutations(WORDS[:4], k)]
LABELS = st.sampled_from(
    [{"choices": own, "answer": answer} for own in CHOICES for answer in (0, 1)]
    + [{"answers": own[:count]} for own in CHOICES for count in (1, 3)]
)
CONTEXTS, SPLITS = [None, None, None, "At home."], ["train", "train", "test"]
FIELDS = st.sampled_from(list(product(QUESTIONS, CONTEXTS, SPLITS, map(str, range(31)))))


@st.composite
def items(draw):
    def item(n, question, context, split, image):
        return Item(
            id=n, question=question, context=context, image=image, split=split, **draw(LABELS)
        )

    return [item(n, *draw(FIELDS)) for n in range(draw(st.integers(30, 60)))]


def blind_score(members, model):
    """What an arbitrary function of the text earns."""
    right = 0
    for item in members:
        number = crc32(repr([item.context, item.question, item.choices, model]).encode())
        said = (item.choices or WORDS)[number % len(item.choices or WORDS)]
        right += said == item.right_choice if item.choices else said in item.answers
    return right


def check(members):
    assert len({(i.question, i.context, i.split, *(i.choices or [])) for i in members}) == 1
    assert len({item.image for item in members}) == len(members) > 1
    scores = {blind_score(members, model) for model in range(20)}
    if members[0].choices:
        assert scores == {1} and len(members) == len(members[0].choices)
    else:
        assert max(scores) <= 1


def by_group(dataset):
    groups = defaultdict(list)
    for item in dataset:
        groups[item.group].append(item)
    return list(groups.values())


@given(items())
def test_no_blind_function_beats_chance_on_what_the_count_certifies(data):
    sets = twin_sets(data)
    assert max(Counter(item.id for members in sets for item in members).values(), default=1) == 1
    for members in sets:
        check(members)


@given(items(), st.sampled_from([None, 2, 3]))
def test_the_strategy_makes_only_twin_sets_and_keeps_each_meaning(data, choices):
    sets = make_twins(data, SpellingEncoder(), Checks(None, 0.5), TwinConfig(choices=choices))
    kept, old = [item for members in sets for item in members], {item.id: item for item in data}
    assert by_group(kept) == sets and sum(map(len, twin_sets(kept))) == len(kept)
    for members in sets:
        check(members)
    for item in kept:
        was = old[item.id]
        assert dict(item).get("original_question", item.question) == was.question
        assert (item.question in SAME) == (was.question in SAME)
        assert item.right_choice in ([was.right_choice] if was.choices else [None, *was.answers])
        assert not set(item.distractors) & set(was.answers or [])
        assert choices is None or len(item.choices) == choices


def places(count=96, **fields):
    return Dataset(
        Item(
            id=f"q{n}",
            image=f"{n}.png",
            question=["Where was this taken?", "Where is the photo taken?"][n % 5 == 0],
            **{"choices": [WORDS[n % 6], "hm", "er", "um"], "answer": 0} | fields,
        )
        for n in range(count)
    )


@pytest.fixture(scope="module")
def twinned(tmp_path_factory):
    out = tmp_path_factory.mktemp("twins")
    return vqa_cf.debias(places(), out, strategy="twins", fast=True), out


def test_a_certified_set_says_so_everywhere(twinned):
    report, out = twinned
    count, saved = len(report.dataset), json.loads((out / "repair.json").read_bytes())
    assert count >= 88 and f"Certified: {count} of {count} items" in str(report)
    assert (saved["verdict"]["status"], saved["verdict"]["basis"]) == ("clear", "certified")
    assert (saved["evidence"]["certified"], saved["evidence"]["probes_only"]) == (count, 0)
    assert '<div class="verdict clear">' in (out / "report.html").read_text("utf-8")


def test_the_count_survives_export_without_groups_and_sees_an_edit(twinned, tmp_path):
    rows = twinned[0].dataset.to_frame()[["id", "image", "question", "choices", "answer"]]
    rows.sample(frac=1, random_state=0).to_parquet(tmp_path / "theirs.parquet")
    audit = vqa_cf.audit(tmp_path / "theirs.parquet", fast=True)
    assert (audit.evidence.certified, audit.verdict.basis, audit.findings) == (
        len(rows),
        "certified",
        [],
    )
    first, *rest = twinned[0].dataset
    edited = vqa_cf.audit(Dataset([first.replace(question="Where?"), *rest]), fast=True)
    assert (edited.evidence.certified, edited.verdict.basis) == (len(rows) - 4, "probes")


@pytest.mark.parametrize("broken", ["regroup", "shrink", "drop"])
@pytest.mark.parametrize("options", [True, False])
def test_the_count_survives_review(broken, options, tmp_path):
    data = [
        item.replace(question=item.question if n % 12 < 6 else "Where was it taken from?")
        for n, item in enumerate(places(48))
    ]
    if not options:
        data = [i.replace(choices=None, answer=None, answers=[i.right_choice]) for i in data]
    sets = make_twins(data, SpellingEncoder(), Checks(None, 0.5), TwinConfig())
    Dataset(item for members in sets for item in members).write(path := tmp_path / "twins.jsonl")
    page = vqa_cf.review(path)
    for members in sets[1:]:
        page.decide(members[0].id, "reject")
    after = vqa_cf.apply_review(path, tmp_path / "out", broken=broken, fast=True).after
    assert after.evidence.certified == len(after.dataset)
    assert (len(after.dataset) > len(sets[0])) == (broken != "drop" or not options)


def test_yes_and_no_make_pairs_with_or_without_options():
    asked = [
        Item(
            id=n,
            image=str(n),
            question=f"Is it {WORDS[n % 5]}?",
            answers=["Yes" if n % 3 else "no"],
        )
        for n in range(60)
    ]
    for choices in (None, 4):
        kept = vqa_cf.debias(Dataset(asked), strategy="twins", choices=choices, fast=True).dataset
        assert [len(members) for members in by_group(kept)] == [2] * 20
        assert all(sorted(item.choices or ["no", "yes"]) == ["no", "yes"] for item in kept)
        assert all(bool(item.choices) == bool(choices) for item in kept)


class Confusing:
    """Picture n shows word n % 6, but for a third of them the model prefers its neighbour."""

    name = "confusing"

    def encode_texts(self, texts):
        return np.eye(7, dtype=np.float32)[[WORDS.index(text.split()[-1]) for text in texts]]

    def encode_views(self, views):
        vectors = np.zeros((len(views), 7), np.float32)
        for row, view in enumerate(views):
            n = int(view.path.stem)
            vectors[row, [n % 6, n % 6 ^ 1, 6]] = (0.4, 0.5, 0.1) if n < 20 else (0.9, 0.3, n / 500)
        return vectors

    def logit_scale(self):
        return 10


@pytest.fixture
def difficulty(tmp_path):
    for item in places(60):
        (tmp_path / item.image).touch()
    return VisualDifficulty(Dataset(places(60), tmp_path), Confusing())


def scenes_of(members):
    return {int(item.id[1:]) % 6 // 2 for item in members}


def test_hard_twins_borrow_what_the_model_confuses(difficulty):
    data = [item.replace(choices=[item.right_choice, "hm"]) for item in difficulty.dataset]

    def accuracy(how):
        sets = make_twins(data, SpellingEncoder(), Checks(None, 0.5), how)
        missed = [len(scenes_of(s)) == 1 and int(item.id[1:]) < 20 for s in sets for item in s]
        assert len(sets) > 15
        return 1 - np.mean(missed)

    assert accuracy(TwinConfig(difficulty=difficulty)) <= 0.75 < 0.85 < accuracy(TwinConfig())


def test_hard_pairs_of_yes_and_no_look_alike(difficulty):
    data = [
        i.replace(choices=["yes", "no"], answer=n % 2) for n, i in enumerate(difficulty.dataset)
    ]
    for how, alike in ((TwinConfig(difficulty=difficulty), True), (TwinConfig(), False)):
        sets = make_twins(data, SpellingEncoder(), Checks(None, 0.5), how)
        assert (len(sets), all(len(scenes_of(s)) == 1 for s in sets)) == (30, alike)


def test_nobody_is_only_offered_where_there_is_a_person():
    class Model:
        name = "takes any two answers to contradict"

        def judge(self, pairs):
            people = [a == "A cook" and b == "There is a person." for a, b in pairs]
            return np.array([(0, 1) if person else (1, 0) for person in people], dtype=float)

    for other, count in (("Elephants", 0), ("A cook", 1)):
        data = [Item(id=a, question="Who?", choices=[a, "hm"], answer=0) for a in ("No one", other)]
        assert len(make_twins(data, SpellingEncoder(), Checks(Model(), 0.9), TwinConfig())) == count


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"strategy": "twins", "hard": True}, "image-text model"),
        ({"choices": 4}, "twins strategy"),
        ({"strategy": "twins", "choices": 1}, "from 2 to 26"),
        ({"strategy": "twins", "llm": "any"}, "pass it as `blind="),
    ],
)
def test_settings_that_cannot_hold_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        vqa_cf.debias(places(), fast=True, **settings)


def test_twins_without_groups_are_no_leak_beside_other_items():
    pairs = [
        Item(id=n, image=str(n), question=f"Is it w{n // 2}?", choices=["yes", "no"], answer=n % 2)
        for n in range(199)
    ]
    audit = vqa_cf.audit(Dataset(pairs), fast=True)
    assert (audit.evidence.certified, audit.findings) == (198, [])


def test_a_second_repair_keeps_the_users_groups_and_a_true_record(tmp_path):
    data = Dataset(item.replace(group=f"patient {n // 4}") for n, item in enumerate(places(24)))
    first = vqa_cf.debias(data, strategy="twins", fast=True)
    second = vqa_cf.debias(first.dataset, strategy="twins", choices=2, fast=True)
    assert "original_group" in str(first) and len(second.dataset) > 10
    for item in second.dataset:
        assert item.original_group == f"patient {int(item.id[1:]) // 4}"
        assert len(dict(item).get("choice_sources", item.choices)) == 2
        assert item.original_distractors == ["hm", "er", "um"]
