"""Time a step of stage two against a plain step, on random batches of a realistic shape."""

import time

import numpy as np
import torch
from ratios import Row

from vqa_cf.models.vqa_model import BackboneConfig, Batch
from vqa_cf.training.configs import build, make_config

SHAPES = {  # regions a picture, the model, and steps to time
    "small": (17, BackboneConfig(128, 128, 1700, 950, 128, places=17, aligned=True), 30),
    "paper": (36, BackboneConfig(2048, 768, 0, 3000, 1280, dropout=0.5), 3),
}


def batch_of(size, regions, sizes):
    lengths = (3 + torch.poisson(torch.full((size,), 3.2))).clamp(max=14).long()  # as in VQA
    attention_mask = (torch.arange(lengths.max()) < lengths[:, None]).float()
    return Batch(
        regions=torch.randn(size, regions, sizes.region),
        region_mask=torch.ones(size, regions, dtype=torch.bool),
        words=torch.randint(max(sizes.words, 1), attention_mask.shape),
        vectors=torch.randn(*attention_mask.shape, sizes.token) / sizes.token**0.5,
        attention_mask=attention_mask,
        lengths=lengths,
        image_ids=torch.arange(size),
        texts=torch.arange(size),
        question_types=torch.zeros(size, dtype=torch.long),
        targets=torch.eye(size, sizes.answers),
    )


def stepper(config, sizes, batch):
    learner = build(config, sizes, torch.zeros(1, sizes.answers), ["(other)"])
    adam = torch.optim.Adam(learner.parameters(), fused=True)

    def step():
        began = time.process_time()
        adam.zero_grad()
        learner(batch).backward()
        adam.step()
        return time.process_time() - began

    return step


def rows():
    torch.manual_seed(0)
    for preset, (regions, sizes, steps) in SHAPES.items():
        for backbone in ("updn", "san"):
            configs = [
                make_config("plain", backbone, preset),
                make_config("two-stage", backbone, preset, start=1),
            ]
            batch = batch_of(configs[0].batch_size, regions, sizes)
            pair = [stepper(config, sizes, batch) for config in configs]
            # In turn, so that both meet the same load; the first step also sets up the optimiser.
            times = [[step() for step in pair] for _ in range(1 + steps)][1:]
            plain, staged = 1000 * np.median(times, axis=0)
            yield Row(
                f"A step of stage two: `{backbone}`, {preset} preset",
                "a plain step",
                staged / plain,
                unit="× as long",
                at_most=1.5,
                details=f"{staged:,.0f} and {plain:,.0f} CPU ms",
            )
