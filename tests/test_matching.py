import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vqa_cf
from vqa_cf import Dataset, Item
from vqa_cf.encoders.text import SpellingEncoder
from vqa_cf.text.matching import Matching, match

PAPER = Matching(alpha=0.4, lam=1, regions=4, pool_size=None)
ANSWERS = [
    "Day time.",
    "daytime",
    "A dog",
    "a DOG!",
    "cat",
    "7",
    "[person1] ran",
    "rain",
    "snow",
    " ",
]


@st.composite
def datasets(draw):
    items = []
    for number in range(draw(st.integers(1, 40))):
        choices = draw(st.lists(st.sampled_from(ANSWERS), min_size=2, max_size=5))
        row = {
            "id": number,
            "question": draw(st.sampled_from(["Who?", "When?", "Why is [person2] here?"])),
            "choices": choices,
            "answer": draw(st.sampled_from([0, 1, len(choices) - 1, None])),
            "image": draw(st.sampled_from([None, "a", "b", "c", "d", "e"])),
            "split": draw(st.sampled_from(["train", "test", None])),
            "objects": [{"label": "person"}] * draw(st.integers(0, 2)),
            "note": [number, None],
        }
        items.append(Item(**row))
    return Dataset(items)


@given(datasets(), st.integers(0, 9))
def test_matching_keeps_its_promises(data, seed):
    kept, dropped = match(data, SpellingEncoder(), None, PAPER, seed)
    old = {item.id: item for item in data}
    assert sorted([item.source_id for item in kept] + list(dropped)) == sorted(old)
    assert all(dropped.values())
    for item in kept:
        source = old[item.source_id]
        assert (item.right_choice, item.question) == (source.right_choice, source.question)
        assert item.note == source.note
        assert len({re.sub(r"\W", "", c).lower() for c in item.choices}) == len(source.choices)
        for donor in (old[name] for name in item.choice_sources if name != item.id):
            assert donor.split == item.split and (item.image is None or donor.image != item.image)
    assert match(data, SpellingEncoder(), None, PAPER, seed)[0].items == kept.items


def test_the_right_answer_takes_each_position_equally():
    scenes = vqa_cf.generate_scenes(100, shortcuts={"position": 1})
    kept, _ = match(scenes, SpellingEncoder(), None, PAPER)
    for pool in {item.group for item in kept}:
        counts = Counter(item.answer for item in kept if item.group == pool)
        assert len(counts) == 4 and max(counts.values()) - min(counts.values()) <= 1


def test_a_reference_answer_is_never_a_distractor():
    items = [
        Item(id=i, question="What?", choices=[word, "x"], answer=0, answers=["Sofa", "couch"][i:])
        for i, word in enumerate(["couch", "sofa"])
    ] + [Item(id="c", question="Something else", choices=["lamp", "x"], answer=0)]
    assert sorted(match(Dataset(items), SpellingEncoder(), None, PAPER)[0][0].choices) == [
        "couch",
        "lamp",
    ]


class SeesOnlyCrops:
    """Knows the shape in each box, and nothing of whole pictures."""

    name = "oracle"

    def __init__(self, scenes):
        self.labels = {(i.image, o.box): o.label for i in scenes for o in i.objects}

    def encode_texts(self, texts):
        return SpellingEncoder().encode(texts)

    def encode_views(self, views):
        return self.encode_texts([self.labels.get((v.path.name, v.box), "") for v in views])

    def logit_scale(self):
        return 100.0


@pytest.mark.parametrize(("regions", "low", "high"), [(0, 0.3, 0.6), (5, 0.7, 1)])
def test_regions_draw_distractors_to_what_is_in_the_picture(tmp_path, regions, low, high):
    scenes = vqa_cf.generate_scenes(40, questions=6, choices=2, long_answers=0).save(tmp_path)
    # Questions without words leave the choice to the picture.
    shapes = [i.replace(question="", split=None) for i in scenes if i.question_type == "shape"]
    settings = Matching(alpha=0.4, lam=1, regions=regions, pool_size=100)
    kept, _ = match(
        Dataset(shapes, scenes.images), SpellingEncoder(), SeesOnlyCrops(scenes), settings
    )
    shown = [i.choices[1 - i.answer] in [o.label for o in i.objects] for i in kept]
    assert low < np.mean(shown) <= high
