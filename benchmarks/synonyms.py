"""How many rewritten items have two distractors that mean the same, with and without models.

The judge is the default entailment model, which must find each of the two entailed by the other.
It is no independent judge of the rows that used it.

Usage: python benchmarks/synonyms.py VISUAL7W_FILE
"""

import sys
from itertools import combinations

import numpy as np

import vqa_cf
from vqa_cf.core import defaults
from vqa_cf.encoders.text import NliModel, SentenceEncoder, SpellingEncoder
from vqa_cf.text.false_negatives import Checks
from vqa_cf.text.matching_pools import MatchingConfig, match
from vqa_cf.text.twin_sets import OptionSetBuilder

items = [item for item in vqa_cf.load(sys.argv[1]) if item.split == "test"][:500]
text, model = SentenceEncoder(defaults.TEXT_MODEL), NliModel(defaults.ENTAILMENT_MODEL)


def has_synonyms(kept: list[vqa_cf.Item]) -> int:
    pairs = sorted({pair for item in kept for pair in combinations(sorted(item.distractors), 2)})
    cosines = (text.encode([a for a, _ in pairs]) * text.encode([b for _, b in pairs])).sum(axis=1)
    pairs = [pair for pair, cosine in zip(pairs, cosines, strict=True) if cosine > 0.5]
    for _ in range(2):
        entailed = model.judge(pairs)[:, 1] if pairs else []
        pairs = [(b, a) for (a, b), sure in zip(pairs, entailed, strict=True) if sure >= 0.9]
    return sum(any({a, b} <= set(item.distractors) for a, b in pairs) for item in kept)


for name, encoder, checks in [
    ("with the filter", text, Checks(model, defaults.MATCHING_CONFIDENCE)),
    ("--min-confidence 0", text, Checks()),
    ("--fast", SpellingEncoder(), Checks(None, defaults.MATCHING_CONFIDENCE)),
]:
    settings = MatchingConfig(defaults.ALPHA, defaults.LAM, 0, None)
    repairs = {
        "matching": match(vqa_cf.Dataset(items), encoder, None, settings, 0, checks)[0].items
    }
    if checks.entailment is None:  # with one, a set's options all contradict each other
        builder, rng = OptionSetBuilder(items, encoder, checks), np.random.default_rng(0)
        repairs["groups"] = [i for own in builder.find(rng) for i in builder.rewrite(own, rng)]
    for strategy, kept in repairs.items():
        print(f"{strategy}, {name}: {has_synonyms(kept)} of {len(kept)} kept items", flush=True)
