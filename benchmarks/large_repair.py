"""The default repair of a set as large as VCR, against a tenth of it.

Each run is a fresh process that loads the file, repairs it, audits it twice and writes the outputs.
The stand-in's vectors are put into the real cache first. Its verdicts are made up as they are asked
for, since only the run knows which pairs it needs; `details` counts them.

Usage: python benchmarks/large_repair.py FILE OUT STRATEGY
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from ratios import Row, cost

GENERATOR = Path(__file__).with_name("generated.py")
SIZES = 213_000, 21_300


def run(count, strategy):
    with TemporaryDirectory() as name:
        data, out, cache = (Path(name, part) for part in ("items.jsonl", "out", "cache"))
        cost(sys.executable, GENERATOR, count, data, "--encode", VQA_CF_CACHE=str(cache))
        spent = cost(sys.executable, __file__, data, out, strategy, VQA_CF_CACHE=str(cache))
        return spent, (out / "outcome.txt").read_text()


def compare(strategy, work):
    (large, outcome), (small, _) = (run(count, strategy) for count in SIZES)
    work, tenth = f"{work} of {SIZES[0]:,} items, encodings cached", f"the same of {SIZES[1]:,}"
    times = f"{large.cpu:.0f} and {small.cpu:.0f} CPU s; {outcome}"
    yield Row(work, tenth, large.cpu / small.cpu, unit="× as long", at_most=15, details=times)
    peak = f"{small.mebibytes / 1024:.2f} GiB for {SIZES[1]:,}"
    yield Row(work, "", large.mebibytes / 1024, unit=" GiB", at_most=4, details=peak)


def rows():
    yield from compare("auto", "The default repair")


def repair(data, out, strategy):
    import generated

    import vqa_cf

    text, verdicts = generated.Words(), generated.Verdicts()
    text.compute = None  # a text that is not in the cache is an error
    report = vqa_cf.debias(data, out, strategy=strategy, text_model=text, entailment_model=verdicts)
    blind = max(report.after.probes[name].accuracy for name in ("answer_only", "question_answer"))
    Path(out, "outcome.txt").write_text(
        f"keeps {len(report.dataset):,} at {blind:.1f}% blind, after {verdicts.pairs:,} verdicts"
    )


if __name__ == "__main__":
    repair(*sys.argv[1:])
