"""Run the default repair from the shell, and print the figures of the results page.

With --time, both the repair and a full audit start from an empty cache, and the audit is repeated.

Usage: python benchmarks/repair.py DATA OUT [--time] [options for debias]
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

VQA_CF = Path(sys.executable).with_name("vqa-cf")


def seconds(runs: int, *arguments: object) -> list[float]:
    """Time a command some times over, starting from an empty cache."""
    times = []
    with TemporaryDirectory() as cache:
        for _ in range(runs):
            start, environment = time.perf_counter(), os.environ | {"VQA_CF_CACHE": cache}
            subprocess.run([VQA_CF, *map(str, arguments)], env=environment, check=True)
            times.append(time.perf_counter() - start)
    return times


def interval(result: dict) -> str:
    if result["accuracy"] is None:
        return "not measured"
    return f"{result['accuracy']:.1f} ({result['low']:.1f} to {result['high']:.1f})"


def against_aflite(figures: dict) -> str:
    ours, curve = figures["curves"]["auto"][-1], figures["curves"]["AFLite"]
    lowest = min(range(len(curve)), key=lambda n: curve[n]["accuracy"])
    accuracy = np.minimum.accumulate([point["accuracy"] for point in curve[: lowest + 1]])
    # Where AFLite never gets as low, its best point stands in, which flatters it.
    kept = np.interp(ours["accuracy"], accuracy[::-1], [p["kept"] for p in curve[lowest::-1]])
    return (
        f"at {ours['accuracy']:.1f} we keep {ours['kept'] / kept:.1f} times as many as AFLite, "
        f"which keeps {kept:.0f} (its lowest is {accuracy[-1]:.1f})"
    )


def show(out: Path) -> None:
    before, after, figures = (
        json.loads((out / name).read_bytes())
        for name in ("audit_before.json", "audit.json", "repair.json")
    )
    print(f"kept {figures['kept']} of {figures['items']}, {figures['rewritten']} rewritten")
    for probe in ("answer_only", "question_answer"):
        for family in ("ngrams", "embeddings"):
            results = (audit["probes"][probe]["families"][family] for audit in (before, after))
            print(f"{probe}, {family}:", " -> ".join(map(interval, results)))
        results = (by_probe[probe] for by_probe in figures["judge"].values())
        print(f"{probe}, judge:", " -> ".join(map(interval, results)))
    results = (audit["rules"]["best_image_match"] for audit in (before, after))
    print("zero-shot:", " -> ".join(map(interval, results)))
    for name, curve in figures["curves"].items():
        print(f"{name}: ends with {curve[-1]['kept']} items at {curve[-1]['accuracy']:.1f}")
    if {"auto", "AFLite"} <= figures["curves"].keys():
        print(against_aflite(figures))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--time", action="store_true")
    arguments, options = parser.parse_known_args()
    command = ["debias", arguments.data, "--out", arguments.out, *options]
    if arguments.time:
        [repair] = seconds(1, *command)
        audit, again = seconds(2, "audit", arguments.data, "--out", arguments.out / "audit")
        print(f"repair {repair:.0f} s, audit {audit:.0f} s: {repair / audit:.2f} times as long")
        print(f"repeated audit {again:.0f} s: {audit / again:.1f} times faster than the first")
    else:
        subprocess.run([VQA_CF, *command], check=True)
    show(arguments.out)
