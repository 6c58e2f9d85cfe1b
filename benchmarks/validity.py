"""Count second right answers in a random sample of a repaired set, and in the same items before.

The first run draws contact sheets and an empty CSV; fill that in, and pass it. The labels are
"second" (a distractor is right as well), "undecided" (the photo cannot rule one out) and "single".
labels/confirmation.csv is model-labelled, for Visual7W's default repair.

Usage: python benchmarks/validity.py ORIGINAL REPAIRED (--sheets DIR | --labels FILE)
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import binomtest
from sheets import draw_sheets

import vqa_cf

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("original", type=Path)
parser.add_argument("repaired", type=Path)
action = parser.add_mutually_exclusive_group(required=True)
action.add_argument("--sheets", type=Path)
action.add_argument("--labels", type=Path)
parser.add_argument("--seed", type=int, default=1)
arguments = parser.parse_args()

original, repaired = vqa_cf.load(arguments.original), vqa_cf.load(arguments.repaired)
order = np.random.default_rng(arguments.seed).permutation(len(repaired))[:100]
sample, before = [repaired[n] for n in order.tolist()], {item.id: item for item in original}
if arguments.sheets:
    draw_sheets(sample, original, arguments.sheets / "repaired")
    draw_sheets([before[item.id] for item in sample], original, arguments.sheets / "original")
    pd.DataFrame({"id": [item.id for item in sample], "repaired": "", "original": ""}).to_csv(
        arguments.sheets / "labels.csv", index=False
    )
else:
    labels = pd.read_csv(arguments.labels, dtype={"id": str})
    if labels["id"].tolist() != [item.id for item in sample]:
        parser.error("these labels are for another repair; draw new sheets")
    for name in ("repaired", "original"):
        counts = labels[name].value_counts()
        count = int(counts.get("second", 0))
        low, high = binomtest(count, len(labels)).proportion_ci()
        print(f"{name}: {counts.get('undecided', 0)} undecided")
        print(f"{name}: {count} of {len(labels)} (95% interval {low:.0%} to {high:.0%})")
