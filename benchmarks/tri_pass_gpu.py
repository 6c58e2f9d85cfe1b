"""Tri-pass removal at the paper's size on a GPU. Speed does not depend on the weights."""

import time

import numpy as np
import torch
from ratios import Row, Skip

from vqa_cf.images.inpainters import TriPassInpainter, mask_of, remove
from vqa_cf.images.spl import SPL
from vqa_cf.images.spl_training import random_hole

SHAPE = (256, 256, 3)


def images_a_second(device, preset, batch=64, batches=5):
    rng = np.random.default_rng(0)
    spl = TriPassInpainter(SPL(preset).to(device), [1, 4, 16])
    pictures = list(rng.integers(256, size=(batch, *SHAPE), dtype=np.uint8))
    seconds = []
    for _ in range(1 + batches):  # the first warms up
        masks = [mask_of([random_hole(SHAPE, rng)], SHAPE) for _ in pictures]
        start = time.perf_counter()
        remove(spl, pictures, masks)  # it copies the results back, and so waits for the GPU
        seconds.append(time.perf_counter() - start)
    return batch * batches / sum(seconds[1:])


def rows():
    if not torch.cuda.is_available():
        raise Skip("needs an NVIDIA GPU; the goal is 100 images a second on an H100")
    yield Row(
        "Tri-pass removal at the paper's size, 256 × 256",
        "Wang et al. report 2.2 s an image on a TITAN RTX",
        images_a_second("cuda", "paper"),
        unit=" images a second",
        at_least=100,
        details="by the wall clock, in batches of 64, without reading or writing files",
        device=torch.cuda.get_device_name(),
    )
