"""The batched losses against Wang et al.'s equations, transcribed one number at a time."""

import math
import zlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from vqa_cf import Item
from vqa_cf.training.features import EncodedImage
from vqa_cf.training.multiple_choice import PARTS, ChoiceDataset, ChoiceLearner, ICTLoss

PICTURES = [None, "plus", "minus"]


def seen(item, name):
    regions = np.full((1, 1), PICTURES.index(name), dtype="f")
    return EncodedImage(regions, np.zeros((1, 4), dtype="f"), np.ones(1, dtype=bool))


def noise(picture, question, option):
    """A score and a pooled feature that depend on all three, and on nothing else."""
    return np.random.default_rng(zlib.crc32(f"{picture} {question} {option}".encode())).normal(
        size=5
    )


class Noise(nn.Module):
    def __init__(self, scale=1.0):
        super().__init__()
        self.scale, self.asked = nn.Parameter(torch.tensor(scale)), []

    def forward(self, pairs):
        pictures = [PICTURES[int(n)] for n in pairs.regions.flatten()]
        self.asked += (asked := list(zip(pictures, pairs.questions, pairs.options, strict=True)))
        values = self.scale * torch.tensor(np.array([noise(*pair) for pair in asked])).float()
        return values[:, 0], values[:, 1:]


def eq_2(picture, question, right, wrong):
    exp = [math.exp(noise(picture, question, option)[0]) for option in (right, *wrong)]
    return -math.log(exp[0] / sum(exp))


def eq_3(anchor, positive, negative, tau):
    z, z_p, z_n = (noise(*pair)[1:] for pair in (anchor, positive, negative))
    p, n = (math.exp(z @ o / math.hypot(*z) / math.hypot(*o) / tau) for o in (z_p, z_n))
    return -math.log(p / (p + n))


def eq_4(item, parts, delta, tau):
    q, a, fields = item.question, item.right_choice, dict(item)
    a_d = fields.get("original_distractors") or item.distractors
    a_minus = item.distractors if "a-" in parts and fields.get("original_distractors") else None
    a_plus = fields.get("answer_plus") if "a+" in parts else None
    i_plus = item.image_plus if "i+" in parts else None
    xe = [
        eq_2(picture, q, right, wrong)
        for picture in {None, i_plus}
        for right in filter(None, (a, a_plus))
        for wrong in filter(None, (a_d, a_minus))
    ]
    a_ict = i_ict = 0
    if "a-ict" in parts and a_minus:
        terms = [eq_3((None, q, a), (None, q, a_plus or a), (None, q, n), tau) for n in a_minus]
        a_ict = sum(terms) / len(terms)
    if "i-ict" in parts and "i-" in parts and item.image_minus:
        i_ict = eq_3((None, q, a), (i_plus, q, a), ("minus", q, a), tau)
    return sum(xe) / len(xe) + delta * (a_ict + i_ict)


@st.composite
def batches(draw):
    items = []
    for n in range(draw(st.integers(1, 4))):
        k = draw(st.integers(2, 5))
        made = {
            # One old distractor may also be a new one.
            "original_distractors": ["old", *draw(st.sets(st.sampled_from("bcxy"), max_size=3))],
            "answer_plus": "reworded",
            "image_plus": "plus",
            "image_minus": "minus",
        }
        some = {name: value for name, value in made.items() if draw(st.booleans())}
        options = {"choices": list("abcde"[:k]), "answer": draw(st.integers(0, k - 1))}
        items.append(Item(id=str(n), question=f"Q{n}", **options, **some))
    return items


@given(batches(), st.sets(st.sampled_from(PARTS)), st.floats(0, 3), st.floats(0.05, 2))
def test_the_loss_is_the_papers_and_runs_each_pair_once(items, off, delta, tau):
    model, parts = Noise(), set(PARTS) - off
    lesson = ChoiceDataset(items, seen, parts).batch(range(len(items)))
    loss = ChoiceLearner(model, ICTLoss(delta, tau))(lesson).item()
    literal = np.mean([eq_4(item, parts, delta, tau) for item in items])
    assert loss == pytest.approx(literal, rel=1e-4, abs=1e-5)
    assert len(model.asked) == len(set(model.asked))


@given(batches(), st.sampled_from([0.0, 1e4]))
def test_huge_scores_and_zero_features_stay_finite(items, scale):
    model, lesson = Noise(scale), ChoiceDataset(items, seen, PARTS).batch(range(len(items)))
    (loss := ChoiceLearner(model, ICTLoss(1, 0.01))(lesson)).backward()
    assert loss.isfinite() and model.scale.grad.isfinite()
