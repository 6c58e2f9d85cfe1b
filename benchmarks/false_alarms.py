"""How often the audit cries wolf on clean scenes, and how often it names a planted shortcut.

Usage: python benchmarks/false_alarms.py [--seeds N] [--full]
"""

import argparse
from collections import defaultdict
from statistics import mean

import vqa_cf
from vqa_cf.core.statistics import Estimate
from vqa_cf.data.scene_templates import SHORTCUTS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seeds", type=int, default=400)
parser.add_argument("--full", action="store_true", help="add the sentence-embedding probes")
arguments = parser.parse_args()
fast = not arguments.full

alarms, covered = 0, defaultdict(list)
for seed in range(arguments.seeds):
    audit = vqa_cf.audit(vqa_cf.generate_scenes(seed=seed), fast=fast, seed=seed)
    alarms += bool(audit.findings)
    results = {f"{p}, {f}": r for p, by in audit.families.items() for f, r in by.items()}
    for name, result in (results | audit.rules).items():
        if isinstance(result, Estimate):
            covered[name].append(result.low <= result.chance <= result.high)
print(f"clean: {alarms} alarms in {arguments.seeds} seeds")
for name, hits in covered.items():
    print(f"  {name}: the interval holds chance in {mean(hits):.1%}")

for shortcut in SHORTCUTS:
    named = {}
    for strength in (0.1, 0.2, 0.3, 0.5):
        sets = (vqa_cf.generate_scenes(shortcuts={shortcut: strength}, seed=s) for s in range(20))
        audits = (vqa_cf.audit(scenes, fast=fast) for scenes in sets)
        named[strength] = sum(any(f.name == shortcut for f in a.findings) for a in audits)
    print(f"{shortcut}: named in this many of 20 seeds, by strength: {named}", flush=True)
