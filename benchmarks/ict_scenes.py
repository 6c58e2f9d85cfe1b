"""Make the scenes and the counterfactuals that ict.py compares the methods on.

Usage: python benchmarks/ict_scenes.py WORK [SEED]
"""

import sys
from pathlib import Path

import vqa_cf

SHORTCUTS = {"distractor_style": 0.8, "overlap": 0.5, "length": 0.3}
folder, seed = Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 10

planted = vqa_cf.generate_scenes(1500, shortcuts=SHORTCUTS, seed=seed).save(folder / "planted")
free = vqa_cf.generate_scenes(1500, seed=seed + 1).save(folder / "free")
free.write(folder / "free" / "dataset.jsonl")

items = [item for item in planted if item.split == "train"]
train = vqa_cf.Dataset(items, planted.images, sources=planted.sources)
vqa_cf.debias(train, folder / "repaired", fast=True, strategy="groups")
vqa_cf.inpaint(train, folder / "painted", fast=True)
vqa_cf.inpaint(train, folder / "occluded", fast=True, inpainter="occlusion")

# A+ needs a capable LLM. In its place, a rule puts the bare answer into a new sentence.
reworded = (item.replace(answer_plus=f"It is {item.answers[0]}.") for item in items)
vqa_cf.Dataset(reworded).write(folder / "reworded" / "dataset.jsonl")
