"""Time loading generated VQA v2 files against a bare `json.load`, and measure peak memory.

Each measurement is one fresh process. Times are processor seconds and leave out the imports.
"""

import json
import random
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from ratios import Row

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
    command = [sys.executable, __file__, what, str(folder)]
    loaded, seconds, mebibytes = subprocess.check_output(command).split()
    if int(loaded) != count:
        raise SystemExit(f"{what} loaded {int(loaded)} of {count} questions")
    return float(seconds), float(mebibytes)


def rows():
    count = 450_000
    with TemporaryDirectory() as name:
        generate(folder := Path(name), count // 4)
        _, quarter = run("ours", folder, count // 4)
        generate(folder, count)
        (ours, peak), (bare, _) = run("ours", folder, count), run("bare", folder, count)
    work = f"Loading {count:,} VQA questions"
    times, peaks = f"{ours:.1f} and {bare:.1f} CPU s", f"{peak:,.0f} and {quarter:,.0f} MiB"
    yield Row(work, "`json.load`", ours / bare, unit="× as long", at_most=3, details=times)
    yield Row(work, "a quarter", peak / quarter, unit="× the memory", at_most=4, details=peaks)


if __name__ == "__main__":
    measure(sys.argv[1], Path(sys.argv[2]))
