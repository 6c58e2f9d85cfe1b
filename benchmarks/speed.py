"""`audit --fast` against a bare scikit-learn probe on the same file."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from ratios import VQA_CF, Row, cost, public

REFERENCE = Path(__file__).with_name("reference_probe.py")


def rows():
    data = public("visual7w/questions.jsonl")
    with TemporaryDirectory() as out:
        commands = [
            (VQA_CF, "audit", data, "--fast", "--out", out),
            (sys.executable, REFERENCE, data),
        ]
        ours, bare = np.median([[cost(*c).cpu for c in commands] for _ in range(3)], axis=0)
    yield Row(
        "`audit --fast` of Visual7W",
        "a bare scikit-learn probe",
        ours / bare,
        unit="× as long",
        at_most=2,
        details=f"{ours:.1f} and {bare:.1f} CPU s",
    )
