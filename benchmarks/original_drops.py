"""How many items are dropped for a fault in their authors' own options, and how many rightly.

Each set is halved by picture. The rules were chosen on the "tuning" half, so report the other.
--print shows 50 random drops, and writes a CSV of their ids. Fill in its `label` column with
"right" (the item has the fault that is named) or "wrong", and pass it with --labels.
labels/original_drops.csv is model-labelled, without the pictures.

Usage: python benchmarks/original_drops.py DATA [--half tuning] [--print CSV | --labels CSV]
"""

import argparse
import json
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import binomtest

import vqa_cf
from vqa_cf import Item
from vqa_cf.core import defaults
from vqa_cf.encoders.text import NliModel, SentenceEncoder
from vqa_cf.text.false_negatives import Checks, check_originals

FILES = {
    "visual7w": "visual7w/questions.jsonl",
    "aokvqa": "aokvqa/aokvqa_v1p0_val.json",
    "nextqa": "nextqa/val.csv",
    "gd_vcr": "gd_vcr/val.jsonl",
    "vlep": "vlep/vlep_dev_release.jsonl",
    "sugarcrepe": "sugarcrepe/data/swap_att.json",
}
SAMPLE = 50


def quiz(name: str, image: str, question: str, choices: list[str], answer: int) -> Item:
    return Item(id=name, image=image, question=question, choices=choices, answer=answer)


def tempcompass(data: Path) -> Iterator[Item]:
    for video, aspects in json.loads((data / "tempcompass/multi-choice.json").read_bytes()).items():
        for aspect, rows in aspects.items():
            for n, row in enumerate(rows):
                question, *choices = re.split(r"\n[A-Z]\. ?", row["question"])
                answer = ord(row["answer"][0]) - ord("A")
                # A reversed or joined video has the number of its source, and then a suffix.
                yield quiz(f"{video}-{aspect}-{n}", video.split("_")[0], question, choices, answer)


def mathvista(data: Path) -> Iterator[Item]:
    for name, row in json.loads((data / "mathvista/testmini.json").read_bytes()).items():
        if choices := row["choices"]:
            yield quiz(name, row["image"], row["question"], choices, choices.index(row["answer"]))


def mmmu_pro(data: Path) -> Iterator[Item]:
    for line in (data / "mmmu_pro/InternVL2-8B.jsonl").read_bytes().splitlines():
        row = json.loads(line)
        answer = ord(row["answer"]) - ord("A")
        yield quiz(row["id"], row["id"], row["question"], row["options"], answer)


def halves(data: Path, half: str) -> Iterator[tuple[str, list[Item]]]:
    sets = {name: list(vqa_cf.load(data / path)) for name, path in FILES.items()}
    sets |= {read.__name__: list(read(data)) for read in (tempcompass, mathvista, mmmu_pro)}
    for name, items in sets.items():
        odd = half == "tuning"
        yield name, [item for item in items if zlib.crc32(str(item.image).encode()) % 2 == odd]


class Counted(NliModel):
    """Keeps the distinct pairs that it is asked about, which are its cost on a cold cache."""

    pairs: set[tuple[str, str]]

    def judge(self, pairs):
        self.pairs.update(pairs)
        return super().judge(pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--half", choices=["tuning", "held-out"], default="held-out")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--print", type=Path)
    action.add_argument("--labels", type=Path)
    arguments = parser.parse_args()

    text, model = SentenceEncoder(defaults.TEXT_MODEL), Counted(defaults.ENTAILMENT_MODEL)
    drops: dict[str, tuple[Item, str]] = {}
    for name, items in halves(arguments.data, arguments.half):
        model.pairs = set()
        faults = check_originals(items, Checks(model, defaults.MIN_CONFIDENCE), text)[1]
        drops |= {f"{name}/{i.id}": (i, faults[i.id]) for i in items if i.id in faults}
        print(f"{name}: {len(faults)} of {len(items)} dropped; {len(model.pairs)} pairs judged")
        for reason, count in Counter(faults.values()).most_common():
            print(f"  {count}: {reason}")

    sample = np.random.default_rng(0).permutation(sorted(drops))[:SAMPLE].tolist()
    if arguments.print:
        for name in sample:
            item, reason = drops[name]
            print(f"\n{name}: {reason}\n{item.question}")
            for n, choice in enumerate(item.choices):
                print("  =" if n == item.answer else "  -", choice)
        pd.DataFrame({"id": sample, "label": ""}).to_csv(arguments.print, index=False)
    elif arguments.labels:
        labels = pd.read_csv(arguments.labels, index_col="id")["label"]
        # The labels still serve after a small change, for the items that are still dropped.
        labels = labels[labels.index.isin(drops)]
        right = int((labels == "right").sum())
        low, high = binomtest(right, len(labels)).proportion_ci()
        print(f"{right} of {len(labels)} labelled drops are right (95%: {low:.0%} to {high:.0%})")


if __name__ == "__main__":
    main()
