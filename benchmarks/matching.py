"""One round of matching in a pool of 6,000 items, against scipy on the full matrix."""

import os
import time
from tempfile import TemporaryDirectory

import generated
import numpy as np
from ratios import Row
from scipy.optimize import linear_sum_assignment

from vqa_cf import Dataset, Item
from vqa_cf.core.defaults import ALPHA, LAM
from vqa_cf.encoders.text import MemoizedEncoder
from vqa_cf.text.false_negatives import Checks, FalseNegativeFilter
from vqa_cf.text.matching import matching_weights
from vqa_cf.text.matching_pools import BARRED, MatchingFeatures, PoolMatcher

COUNT = 6000


def compare(items, text, work):
    fn_filter, pool = FalseNegativeFilter(items, text, Checks()), np.arange(len(items))
    features = MatchingFeatures(items, Dataset(items), text, None, 0)
    start = time.process_time()
    scores = features.within(pool)
    ours = np.ravel(PoolMatcher(scores, fn_filter, pool, ALPHA, LAM).donors(np.ones_like(pool)))
    seconds = time.process_time() - start
    assert np.array_equal(np.sort(ours), pool)

    w = matching_weights(scores.relevance(pool, pool), scores.similarity(pool, pool), ALPHA, LAM)
    w = np.where(fn_filter.barred(pool), BARRED, w.astype(float) / (ALPHA + LAM))
    start = time.process_time()
    best = linear_sum_assignment(w, maximize=True)[1]
    dense = time.process_time() - start

    # A barred pair would make the random assignment look worse, and ours closer to the best.
    luck = w[w > BARRED].mean()
    gain, most = w[pool, ours].mean() - luck, w[pool, best].mean() - luck
    baseline = "scipy's dense assignment"
    times = f"{seconds:.1f} CPU s with weighing, and {dense:.1f} without"
    yield Row(work, baseline, dense / seconds, unit="× as fast", at_least=5, details=times)
    gains = f"{gain:.3f} and {most:.3f} an item, over a random allowed donor"
    yield Row(work, baseline, 100 * gain / most, unit="% of its gain", at_least=99, details=gains)


def rows():
    with TemporaryDirectory() as cache:
        os.environ["VQA_CF_CACHE"] = cache
        items = [Item(**row) for row in generated.items(COUNT)]
        yield from compare(items, MemoizedEncoder(generated.Words()), f"Matching {COUNT:,} items")
