"""Print a random sample of a data set, without pictures or labels, for a capable model to answer.

At most one item of each `group` is drawn, so that no answer can be ruled out by another item. Save
the reply as a CSV file, and score it with `vqa-cf audit DATA --blind FILE`. The files named blind_*
in labels/ are such replies, model-labelled.

Usage: python benchmarks/blind_sample.py DATA [--count 200] [--seed 1]
"""

import argparse
from pathlib import Path
from string import ascii_uppercase as letters

import numpy as np

import vqa_cf

TASK = """\
Each question is about a picture that you cannot see. Pick the likeliest option all the same, using
any clue in the text. Reply with a CSV file with the columns id and prediction (one letter).
"""


def draw(dataset: vqa_cf.Dataset, count: int, seed: int) -> list[vqa_cf.Item]:
    first = {}
    for n in np.random.default_rng(seed).permutation(len(dataset)).tolist():
        if (item := dataset[n]).choices:
            first.setdefault(item.group or (item.id,), item)
    return list(first.values())[:count]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    print(TASK)
    for item in draw(vqa_cf.load(arguments.data), arguments.count, arguments.seed):
        options = (f"  {letters[n]}) {text}" for n, text in enumerate(item.choices))
        print(f"{item.id}: {item.premise}", *options, sep="\n")
