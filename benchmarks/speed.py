"""Time `audit --fast` against a bare scikit-learn probe, as a ratio within one run.

Usage: python benchmarks/speed.py DATA
"""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

VQA_CF = Path(sys.executable).with_name("vqa-cf")
REFERENCE = Path(__file__).with_name("reference_probe.py")


def seconds(*command: object, **environment: str) -> float:
    start = time.perf_counter()
    subprocess.run(
        list(map(str, command)), env=os.environ | environment, check=True, capture_output=True
    )
    return time.perf_counter() - start


def fast_audit(data: Path, scratch: Path) -> None:
    native = scratch / "native.jsonl"
    seconds(VQA_CF, "convert", data, native)
    # Threads only slow the reference down, so it runs at its best, on one.
    pairs = [
        (
            seconds(VQA_CF, "audit", data, "--fast", "--out", scratch / "fast"),
            seconds(sys.executable, REFERENCE, native, OMP_NUM_THREADS="1"),
        )
        for _ in range(7)
    ]
    ours, bare = map(statistics.median, zip(*pairs, strict=True))
    print(f"audit --fast {ours:.1f} s, bare probe {bare:.1f} s: {ours / bare:.2f} times as long")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        fast_audit(Path(sys.argv[1]), Path(folder))
