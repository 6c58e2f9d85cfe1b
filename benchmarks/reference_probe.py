"""A bare scikit-learn options-only probe: the baseline for the audit's accuracy and speed.

Logistic regression on word 1-2-grams and length, five folds by picture, ties split.

Usage: python benchmarks/reference_probe.py NATIVE_FILE
"""

import json
import sys

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict

with open(sys.argv[1], encoding="utf-8") as file:
    items = [json.loads(line) for line in file]
texts = [choice for item in items for choice in item["choices"]]
right = [j == item["answer"] for item in items for j in range(len(item["choices"]))]
pictures = [item.get("image", item["id"]) for item in items for _ in item["choices"]]

grams = CountVectorizer(ngram_range=(1, 2)).fit_transform(texts)
features = sparse.hstack([grams, np.log1p([[len(text)] for text in texts])], format="csr")
scores = cross_val_predict(
    LogisticRegression(solver="liblinear"),
    features,
    right,
    groups=pictures,
    cv=GroupKFold(5),
    method="decision_function",
)
by_item = np.split(scores, np.cumsum([len(item["choices"]) for item in items])[:-1])
tops = [own == own.max() for own in by_item]
credit = [top[item["answer"]] / top.sum() for top, item in zip(tops, items, strict=True)]
print(f"{100 * np.mean(credit):.1f}")
