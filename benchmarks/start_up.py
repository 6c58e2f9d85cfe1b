"""`vqa-cf --help` against importing pandas."""

import sys

import numpy as np
from ratios import VQA_CF, Row, cost


def rows():
    commands = [(VQA_CF, "--help"), (sys.executable, "-c", "import pandas")]
    ours, bare = np.median([[cost(*c).cpu for c in commands] for _ in range(9)], axis=0)
    yield Row(
        "`vqa-cf --help`",
        '`python -c "import pandas"`',
        ours / bare,
        unit="× as long",
        at_most=1,
        details=f"{ours:.2f} and {bare:.2f} CPU s",
    )
