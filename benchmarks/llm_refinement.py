"""Put a sample of real items through an LLM, and score the result blind.

python benchmarks/llm_refinement.py DATA OUT MODEL [--url URL] [--items 100]

The sample is of the val split. The blind probes that score it are trained on the train split.
A finished run in OUT is scored without asking again.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd

import vqa_cf
from vqa_cf.core.defaults import TEXT_MODEL
from vqa_cf.encoders.text import SentenceEncoder
from vqa_cf.text.adversaries import Adversaries


def blind(items, training):
    """The accuracy of the strongest probe."""
    everything = np.arange(len(items) + len(training))
    adversaries = Adversaries([*items, *training], SentenceEncoder(TEXT_MODEL))
    options, scores = adversaries.scores(everything, (everything >= len(items)).astype(int))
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

    if not (out / "run.json").exists():
        vqa_cf.debias(sample, out, llm=llm, image_model=None)
    print(json.dumps(json.loads((out / "repair.json").read_text())["llm"], indent=1))

    result = vqa_cf.load(out / "dataset.jsonl")
    drafts = pd.read_csv(out / "llm.csv", dtype={"id": str}, index_col="id")["last_draft"].dropna()
    drafted = [item for item in sample if item.id in drafts]
    sets = {
        "the sample": sample.items,
        "the output": result.items,
        "items with a well-formed draft, as they were": drafted,
        "the same, with that draft unchecked": [as_drafted(i, drafts[i.id]) for i in drafted],
        "drafts that passed": [item for item in result if "original_distractors" in dict(item)],
    }
    for name, items in sets.items():
        print(f"{name}: {blind(items, train[:3000]) if items else 'none'}")


if __name__ == "__main__":
    main()
