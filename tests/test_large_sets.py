"""The ways of large sets, tried on small ones by lowering the limits."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

import vqa_cf
from vqa_cf import Item
from vqa_cf.core import options
from vqa_cf.core.options import Options, mean_similarity
from vqa_cf.encoders.text import SpellingEncoder
from vqa_cf.shortcuts import baselines
from vqa_cf.text import adversaries, matching_pools, repair
from vqa_cf.text.false_negatives import Checks, FalseNegativeFilter
from vqa_cf.text.matching_pools import BARRED, MatchingConfig, assign, match


@pytest.fixture
def sparse_solver(monkeypatch):
    monkeypatch.setattr(matching_pools, "_DENSE", 10)
    monkeypatch.setattr(matching_pools, "_CLUSTER", 40)


@given(st.lists(st.integers(2, 9), min_size=1, max_size=20), st.integers(1, 12))
def test_kinship_does_not_depend_on_where_blocks_end(sizes, block):
    options = Options(
        Item(id=n, question="?", choices=[f"{n % 3} {j}" for j in range(k)], answer=0)
        for n, k in enumerate(sizes)
    )
    vectors = np.random.default_rng(0).normal(size=(len(options.texts), 3))
    whole = mean_similarity(options, vectors)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("vqa_cf.core.options._BLOCK", block)
        assert np.allclose(mean_similarity(options, vectors), whole)


@pytest.mark.parametrize("spare", [0, 60])
@pytest.mark.parametrize("distinct", [1, 7, 200])
def test_the_sparse_assignment_is_nearly_the_best(sparse_solver, spare, distinct):
    rng = np.random.default_rng(0)
    left = rng.normal(size=(distinct, 3)).astype(np.float32)[np.arange(200) % distinct]
    right = rng.normal(size=(200 + spare, 3)).astype(np.float32)
    w = left @ right.T + rng.random((200, 200 + spare)) / 10
    luck, w[rng.random(w.shape) < 0.2] = w.mean(), BARRED
    ours = assign(lambda r, c: w[np.ix_(r, c)], left, right, np.full(200, -1))
    best = w[linear_sum_assignment(w, maximize=True)].mean()
    assert len(set(ours)) == 200
    assert w[range(200), ours].mean() - luck > 0.99 * (best - luck)


def test_a_large_pool_gets_safe_distractors_that_are_used_evenly(sparse_solver):
    scenes, text = vqa_cf.generate_scenes(100), SpellingEncoder()
    scenes = vqa_cf.Dataset(item.replace(split=None) for item in scenes)
    kept, dropped = match(
        scenes, text, None, MatchingConfig(0.4, 1, 0, 1000), checks=Checks(None, 0.5)
    )
    barred = FalseNegativeFilter(scenes.items, text, Checks(None, 0.5)).barred(
        np.arange(len(scenes))
    )
    number = {item.id: n for n, item in enumerate(scenes)}
    pairs = np.array(
        [(number[i.id], number[s]) for i in kept for s in i.choice_sources if s != i.id]
    )
    assert len(dropped) < 0.1 * len(scenes) and not barred[*pairs.T].any()
    assert all(len(set(item.choices)) == 4 for item in kept)
    assert np.mean(np.bincount(pairs[:, 1]) == 3) > 0.5


def test_a_large_set_is_repaired_without_a_whole_matrix_of_embeddings(monkeypatch):
    for module in (options, adversaries, repair):
        monkeypatch.setattr(module, "SMALL", 510)
    monkeypatch.setattr(options, "_BLOCK", 500)
    monkeypatch.setattr(baselines, "_PART", 250)
    widest, make = [], options.LazyRows.__getitem__

    def watched(self, wanted):
        made = make(self, wanted)
        if isinstance(made, np.ndarray) and made.shape[1] > 512:
            widest.append(len(made))
        return made

    monkeypatch.setattr(options.LazyRows, "__getitem__", watched)
    scenes = vqa_cf.generate_scenes(130, shortcuts={"distractor_style": 0.5}, questions=4)
    scenes = vqa_cf.Dataset(item.replace(objects=None) for item in scenes)
    report = vqa_cf.debias(scenes, text_model=SpellingEncoder(), entailment_model=None)

    assert 0 < max(widest) <= 510 and len(report.dataset) > len(scenes) / 3
    assert report.before.families["answer_only"]["embeddings"].accuracy > 50
    assert report.judged["before"]["answer_only"].accuracy > 50
    assert report.verdict.status == "clear"
