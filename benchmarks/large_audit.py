"""`audit --fast` of 200,000 generated items, against a tenth of them."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from ratios import VQA_CF, Row, cost

GENERATOR = Path(__file__).with_name("generated.py")
SIZES = 200_000, 20_000


def run(count):
    with TemporaryDirectory() as name:
        cost(sys.executable, GENERATOR, count, data := Path(name, "items.jsonl"))
        return cost(VQA_CF, "audit", data, "--fast", "--out", Path(name, "out"))


def rows():
    large, small = map(run, SIZES)
    names = f"`audit --fast` of {SIZES[0]:,} items", f"the same of {SIZES[1]:,}"
    times = f"{large.cpu:.1f} and {small.cpu:.1f} CPU s"
    yield Row(*names, large.cpu / small.cpu, unit="× as long", at_most=12, details=times)
    growth = large.mebibytes / small.mebibytes
    peaks = f"{large.mebibytes:,.0f} and {small.mebibytes:,.0f} MiB"
    yield Row(*names, growth, unit="× the memory", at_most=10, details=peaks)
