"""Compare signals for "this borrowed answer is true as well" on the model-labelled tuning pairs.

labels/tuning.csv has 120 random Visual7W training items, each with three answers borrowed from its
200 most similar questions. A model labelled them with the photo in view, before any tuning.

Usage: python benchmarks/filter_signals.py VISUAL7W_FILE
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import vqa_cf
from vqa_cf.core import defaults
from vqa_cf.core.wording import answer_key
from vqa_cf.encoders.text import NliModel, SentenceEncoder
from vqa_cf.encoders.vision import ClipEncoder, View

data = vqa_cf.load(sys.argv[1])
labels = pd.read_csv(Path(__file__).with_name("labels") / "tuning.csv")
by_id, true = {item.id: item for item in data}, labels["true"].to_numpy(bool)
items = [by_id[name] for name in labels["item"]]
rights = [item.right_choice for item in items]
borrowed = [by_id[name].right_choice for name in labels["donor"]]

text, nli = SentenceEncoder(defaults.TEXT_MODEL), NliModel(defaults.ENTAILMENT_MODEL)
sight = ClipEncoder(defaults.IMAGE_MODEL)
photos = sight.encode_views([View(data.pictures_of(item)[0]) for item in items])
counts = Counter(answer_key(item.right_choice) for item in data if item.split == "train")
contradiction, entailment = nli.judge(list(zip(rights, borrowed, strict=True))).T
asked = [
    (f"{item.question} {right}", f"{item.question} {other}")
    for item, right, other in zip(items, rights, borrowed, strict=True)
]
signals = {
    "no contradiction, answers alone": -contradiction,
    "no contradiction, with the question": -nli.judge(asked)[:, 0],
    "entailment, answers alone": entailment,
    "cosine of the answers": (text.encode(rights) * text.encode(borrowed)).sum(axis=1),
    "how often the borrowed answer is right": np.array([counts[answer_key(b)] for b in borrowed]),
    "fit to the photo, against the right answer's": (
        photos * (sight.encode_texts(borrowed) - sight.encode_texts(rights))
    ).sum(axis=1),
}
print(f"{true.sum()} of {len(true)} borrowed answers are true")
for name, signal in signals.items():
    print(f"{name}: AUC {roc_auc_score(true, signal):.2f}")
for least in (0.5, 0.9, 0.99, 0.995):
    passed = contradiction >= least
    print(f"contradiction of {least} or more: {passed.sum()} pass, {true[passed].sum()} are true")
