"""What each process runs under `accelerate launch`. Usage: launched.py INPUTS OUT"""

import json
import os
import sys
from pathlib import Path

import numpy as np
import torch
from jobs import commands, run

from vqa_cf.runtime import distributed
from vqa_cf.runtime.cache import cached_vectors
from vqa_cf.training.loop import Schedule, TrainingModule, fit

SHARED = ("inpaint", "train", "choices", "train-inpainter", "convert")


class Line(TrainingModule):
    """No row depends on another. Only row 0 uses `rare`, and none uses `unused`."""

    def __init__(self):
        super().__init__()
        self.w, self.rare, self.unused = (torch.nn.Parameter(torch.randn(3)) for _ in range(3))

    def forward(self, rows):
        w = self.w + (rows == 0)[:, None] * self.rare if 0 in rows else self.w
        return (w - rows[:, None] / 10).square().mean()


class Rows:
    items = range(11)

    def __init__(self, broken=None):
        self.seen, self._broken = [], broken

    def batch(self, rows):
        self.seen += rows
        if self._broken:
            raise self._broken
        return torch.tensor(rows)


def fit_line(seed, rows):
    torch.manual_seed(seed)
    history = list(fit(line := Line(), rows, lambda _: 0, Schedule(2, 4, 0.1), device="cpu"))
    return [*(epoch.loss for epoch in history), *torch.cat(list(line.parameters())).tolist()]


@distributed.distributed_context()
def encode(texts):
    computed = []

    def compute(part):
        computed.extend(part)
        return np.array([[len(text)] for text in part], dtype=np.float32)

    vectors = cached_vectors("m", texts, {text: text for text in texts}, compute, 2)
    return {"computed": computed, "vectors": vectors.ravel().tolist()}


def error_of(job):
    try:
        job()
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def main(inputs, out):
    rank, written, rows = int(os.environ["RANK"]), [], Rows()
    sys.addaudithook(lambda event, names: event == "os.rename" and written.append(str(names[1])))
    texts = ["a" * n for n in (1, 2, 3, 2, 4, 5)]
    record = {
        "encoded": [encode(texts), encode(texts)],
        "other texts": error_of(lambda: encode([str(rank)])),
        "full disk": error_of(lambda: fit_line(0, Rows(rank == 1 and OSError("no room")))),
        "bug": error_of(lambda: fit_line(0, Rows(rank == 0 and KeyError("slip")))),
        "line": fit_line(rank, rows),
        "rows": rows.seen,
        "status": [run(*commands(inputs)[name], out / name) for name in SHARED],
        "refused": run(*commands(inputs)["debias"], out / "debias", "--llm", "some/model"),
        "written": written,
    }
    (out / f"{rank}.json").write_text(json.dumps(record))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
