"""Count second right answers in 100 random items of a data set.

--sheets draws the items with their photos, and without the key. The labeller lists, for each id,
the letters of the options that are right (`right`) and of those that the photo cannot rule out
(`possible`). Pass that CSV file with --labels. The files labels/valid_* are model-labelled.

Usage: python benchmarks/validity.py DATA (--sheets DIR | --labels FILE) [--seed 2]
"""

import argparse
from pathlib import Path
from string import ascii_uppercase as letters

import numpy as np
import pandas as pd
from scipy.stats import binomtest
from sheets import draw_sheets

import vqa_cf

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path)
action = parser.add_mutually_exclusive_group(required=True)
action.add_argument("--sheets", type=Path)
action.add_argument("--labels", type=Path)
parser.add_argument("--seed", type=int, default=2)
arguments = parser.parse_args()

dataset = vqa_cf.load(arguments.data)
order = np.random.default_rng(arguments.seed).permutation(len(dataset))
sample = [dataset[n] for n in order[:100].tolist()]
if arguments.sheets:
    draw_sheets(sample, dataset, arguments.sheets)
else:
    labels = pd.read_csv(arguments.labels, dtype=str, index_col="id").fillna("")
    if sorted(labels.index) != sorted(item.id for item in sample):
        parser.error("these labels are for another sample; draw new sheets")
    rows = [({letters[item.answer]}, *map(set, labels.loc[item.id])) for item in sample]
    counts = {
        "a distractor is right": sum(bool(right - key) for key, right, _ in rows),
        "none is, but the photo cannot rule one out": sum(
            not right - key and bool(possible - key) for key, right, possible in rows
        ),
        "the key is neither right nor possible": sum(not key & (r | p) for key, r, p in rows),
    }
    for name, count in counts.items():
        low, high = binomtest(count, len(rows)).proportion_ci()
        print(f"{name}: {count} of {len(rows)} (95% interval {low:.0%} to {high:.0%})")
