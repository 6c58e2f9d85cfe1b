"""Put a sample of real items through an LLM: asked once, and in the closed loop.

python benchmarks/llm_refinement.py DATA OUT MODEL [--url URL] [--items 100]

The sample is of the val split. The blind probes that score it are trained on the train split.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import vqa_cf
from vqa_cf.apps.defaults import TEXT_MODEL
from vqa_cf.encoders.text import SentenceEncoder
from vqa_cf.text.guides import Guides


def blind(items, training):
    """The accuracy of the strongest probe."""
    everything = np.arange(len(items) + len(training))
    guides = Guides([*items, *training], SentenceEncoder(TEXT_MODEL))
    options, scores = guides.scores(everything, (everything >= len(items)).astype(int))
    best = max(options.picks(s)[options.right][: len(items)].mean() for s in scores.values())
    return f"{100 * best:.0f}% of {len(items)}"


def as_drafted(item, draft):
    choices = json.loads(draft)["distractors"]
    choices.insert(item.answer, item.right_choice)
    return item.replace(choices=choices)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "out", "model"):
        parser.add_argument(name)
    parser.add_argument("--url")
    parser.add_argument("--items", type=int, default=100)
    args = parser.parse_args()

    data, rng, out = vqa_cf.load(args.data), np.random.default_rng(0), Path(args.out)
    val, train = ([item for item in data if item.split == split] for split in ("val", "train"))
    sample = vqa_cf.Dataset([val[n] for n in rng.permutation(len(val))[: args.items]], data.images)
    llm = vqa_cf.LLM(args.model, args.url, max_tokens=80)

    loop = vqa_cf.debias(sample, out / "loop", llm=llm, image_model=None)
    print(loop, json.dumps(loop.to_dict()["llm"], indent=1), sep="\n")
    vqa_cf.debias(sample, out / "once", llm=replace(llm, tries=1), image_model=None)
    first = pd.read_csv(out / "once/llm.csv", dtype={"id": str}).set_index("id")
    print("First replies:", first["outcome"].value_counts().to_dict())
    drafts = first["last_draft"].dropna()
    passed = [item for item in loop.dataset if "original_distractors" in dict(item)]
    sets = {
        "original": sample.items,
        "first drafts, unchecked": [as_drafted(i, drafts[i.id]) for i in sample if i.id in drafts],
        "passed the loop": passed,
        "the same items, original": [i for i in sample if i.id in {p.id for p in passed}],
        "whole output": loop.dataset.items,
    }
    for name, items in sets.items():
        print(f"{name}: {blind(items, train[:3000]) if items else 'none'}")


if __name__ == "__main__":
    main()
