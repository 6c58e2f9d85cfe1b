"""Multiple-choice sets of any size, and stand-ins for the models that a repair reads them with.

Words, questions and answers follow power laws, so common ones repeat and new ones keep coming. The
constants were set so that 10,805 items resemble Visual7W under MiniLM and the default entailment
model.

Usage: python benchmarks/generated.py ITEMS OUT [--encode]
"""

import json
import random
import sys
from functools import cache, cached_property
from itertools import product
from zlib import crc32

import numpy as np
from scipy import sparse
from scipy.special import expit, ndtri

from vqa_cf.core.wording import words
from vqa_cf.runtime.cache import cached_vectors

KINDS = {"Where is": "in the", "When was": "at", "Who is": "a", "Why is": "to", "What is": "the"}
TOPICS, PER_TOPIC, WIDTH = 200, 250, 384


@cache
def vocabulary() -> list[str]:
    """Word number n belongs to the topic n % TOPICS, and the common words are the short ones."""
    rng, syllables = random.Random(0), list(map("".join, product("bdfghklmnprstvwz", "aeiou")))
    made = dict.fromkeys(
        "".join(rng.choices(syllables, k=2 + n // 3000 % 3)) for n in range(90_000)
    )
    return list(made)[: TOPICS * PER_TOPIC]


def rank(rng: random.Random, tail: float, limit: int = 2**40) -> int:
    return (int(rng.paretovariate(tail)) - 1) % limit


def some_words(rng: random.Random, topic: int, count: int, habit: int = 0) -> list[str]:
    topics = (topic if rng.random() < 0.7 else rank(rng, 0.3, TOPICS) for _ in range(count))
    return [
        vocabulary()[own + TOPICS * rank(rng, 0.55, PER_TOPIC - 2) + TOPICS * habit]
        for own in topics
    ]


@cache
def answer(kind: str, topic: int, number: int, made_up: bool) -> str:
    """The shortcut: options that were made up to be wrong favour other words."""
    rng = random.Random(f"{kind} {topic} {number} {made_up}")
    own = some_words(rng, topic, rng.choices([1, 2, 3, 5], [10, 7, 3, 1])[0], 2 * made_up)
    return " ".join([KINDS[kind]] * (rng.random() < 0.6) + own).capitalize() + "."


def item(number: int, rng: random.Random) -> dict:
    scene = random.Random(photo := number * 2 // 5)
    topic, split = rank(scene, 0.25, TOPICS), scene.choices(["train", "val", "test"], [7, 1, 2])[0]
    kind, general = rng.choices(list(KINDS), [5, 3, 3, 1, 1])[0], rng.random() < 0.45
    subject = some_words(rng, 0 if general else topic, 1 if general else rng.choice([1, 1, 2, 3]))

    def option(right: bool) -> str:
        own = topic * (rng.random() < (0.2 if general else 0.8))
        return answer(kind, own, rank(rng, 0.4), not right and rng.random() < 0.8)

    options = {(right := option(True)): None}
    while len(options) < 4:
        options[option(False)] = None
    choices = rng.sample(list(options), 4)
    return {
        "id": str(number),
        "image": f"{photo}.jpg",
        "question": f"{kind} the {' '.join(subject)}?",
        "choices": choices,
        "answer": choices.index(right),
        "split": split,
    }


def items(count: int) -> list[dict]:
    rng = random.Random(0)
    return [item(number, rng) for number in range(count)]


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


class Words:
    """A text is the sum of its words, and a word leans towards its topic and a common direction."""

    name = "generated words"

    @cached_property
    def _table(self):
        known = list(dict.fromkeys([*vocabulary(), *words(" ".join([*KINDS, *KINDS.values()]))]))
        rng, spectrum = np.random.default_rng(0), np.arange(5, 5 + WIDTH, dtype=np.float32) ** -0.5
        own, topics, common = (
            unit(rng.standard_normal((count, WIDTH), np.float32) * spectrum)
            for count in (len(known), TOPICS, 1)
        )
        own += 0.6 * topics[np.arange(len(known)) % TOPICS] + 0.4 * common
        own[TOPICS * PER_TOPIC :] *= 0.5  # "the" and "is" say little
        return {word: number for number, word in enumerate(known)}, own

    def compute(self, texts):
        numbers, vectors = self._table
        own = [[numbers[word] for word in words(text)] for text in texts]
        columns, starts = np.concatenate(own), np.cumsum([0, *map(len, own)])
        ones = np.ones(len(columns), np.float32)
        return unit(sparse.csr_matrix((ones, columns, starts), (len(own), len(vectors))) @ vectors)

    def encode(self, texts):
        distinct = {text: text for text in texts}
        return cached_vectors(self.name, texts, distinct, self.compute, 8192)


class Verdicts:
    """Some answers exclude few others, shared words exclude less, and the rest is luck."""

    name, pairs = "generated verdicts", 0

    def judge(self, pairs):
        self.pairs += len(pairs)
        hashes = [[crc32(text.encode()) for text in (a, b, a + b)] for a, b in pairs]
        luck = ndtri((np.array(hashes) + 0.5) / 2**32) @ [2, 2, 2.5]
        shared = np.array([len(set(a.split()) & set(b.split())) for a, b in pairs])
        logits = 3.5 + 1.3 * luck - shared
        return np.column_stack([expit(logits), expit(-logits - 3)]).astype(np.float32)


if __name__ == "__main__":
    made = items(int(sys.argv[1]))
    with open(sys.argv[2], "w", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in made)
    if "--encode" in sys.argv:
        texts = (text for row in made for text in (row["question"], *row["choices"]))
        Words().encode(list(dict.fromkeys(texts)))
