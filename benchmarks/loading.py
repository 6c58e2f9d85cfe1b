"""Time loading generated VQA v2 files against a bare `json.load`, and measure peak memory.

Usage: python benchmarks/loading.py [--questions N] [--repeats R]

Each measurement is one fresh process. Times are processor seconds and leave out the imports.
"""

import argparse
import json
import random
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

QUESTIONS = "v2_OpenEnded_mscoco_train2014_questions.json"
ANNOTATIONS = "v2_mscoco_train2014_annotations.json"


def generate(folder: Path, count: int) -> None:
    """Write files with the official fields: five questions a photo, ten answers a question."""
    rng = random.Random(0)
    words = ["".join(rng.choices("aeioulnrst", k=rng.randint(2, 8))) for _ in range(20_000)]
    with (folder / QUESTIONS).open("w") as questions, (folder / ANNOTATIONS).open("w") as notes:
        questions.write('{"data_subtype": "train2014", "questions": [')
        notes.write('{"data_subtype": "train2014", "annotations": [')
        for n in range(count):
            ids = {"image_id": n // 5, "question_id": n // 5 * 1000 + n % 5}
            answers = rng.choices(rng.sample(words, 3), weights=[6, 3, 1], k=10)
            note = {
                "question_type": "what is",
                "answer_type": "other",
                "multiple_choice_answer": max(answers, key=answers.count),
                "answers": [
                    {"answer": answer, "answer_confidence": "yes", "answer_id": number}
                    for number, answer in enumerate(answers, 1)
                ],
            }
            question = {"question": f"What is {' '.join(rng.sample(words, 4))}?"}
            end = ", " if n < count - 1 else "]}"
            questions.write(json.dumps(ids | question) + end)
            notes.write(json.dumps(ids | note) + end)


def measure(what: str, folder: Path) -> None:
    from vqa_cf import load

    start = time.process_time()
    if what == "ours":
        loaded = load(folder / QUESTIONS)
    else:
        with (folder / QUESTIONS).open() as questions, (folder / ANNOTATIONS).open() as notes:
            loaded, _ = json.load(questions)["questions"], json.load(notes)
    seconds = time.process_time() - start
    unit = 1 if sys.platform == "darwin" else 1024
    print(len(loaded), seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**20)


def run(what: str, folder: Path, count: int) -> tuple[float, float]:
    command = [sys.executable, __file__, "--measure", what, str(folder)]
    loaded, seconds, mebibytes = subprocess.check_output(command).split()
    if int(loaded) != count:
        raise SystemExit(f"{what} loaded {int(loaded)} of {count} questions")
    return float(seconds), float(mebibytes)


def compare(count: int, repeats: int) -> None:
    with TemporaryDirectory() as name:
        generate(folder := Path(name), count)
        runs = [(*run("ours", folder, count), *run("bare", folder, count)) for _ in range(repeats)]
    ours, peak, bare, bare_peak = map(statistics.median, zip(*runs, strict=True))
    print(
        f"{count:,} questions: load {ours:.1f} s, json.load {bare:.1f} s, "
        f"{ours / bare:.2f} times as long; peak {peak:,.0f} MiB "
        f"({peak * 1024 / count:.1f} KiB a question), json.load {bare_peak:,.0f} MiB",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--questions", type=int, default=450_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        measure(arguments.measure[0], Path(arguments.measure[1]))
    else:
        for share in (4, 2, 1):
            compare(arguments.questions // share, arguments.repeats)
