"""Judge a folder that `vqa-cf inpaint` wrote: is the object gone, and do the pairs leak?

A ResNet-18 probe joins the report's own two. With --detect N, DETR looks at N pairs from different
photos. It finds an object if it gives that label a score over 0.7 and a box with an IoU over 0.5.

Usage: python benchmarks/inpaint_pairs.py OUT [--detect 100] [--size 320]
"""

import argparse
import json
from pathlib import Path

import numpy as np
import timm
import torch
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torchvision.ops import box_iou

import vqa_cf
from vqa_cf.core.defaults import DETECTOR
from vqa_cf.core.files import open_picture
from vqa_cf.core.groups import photo_groups
from vqa_cf.encoders.vision import HubDetector
from vqa_cf.reports.gallery import probe_artifacts


def interval(result: dict) -> str:
    if result.get("accuracy") is None:
        return "not measured"
    return f"{result['accuracy']:.1f} ({result['low']:.1f} to {result['high']:.1f})"


def share(hits: list[bool]) -> str:
    low, high = binomtest(sum(hits), len(hits)).proportion_ci(method="wilson")
    return f"{np.mean(hits):.1%} ({low:.1%} to {high:.1%}) of {len(hits)}"


@torch.inference_mode()
def resnet_probe(items, out):
    net = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    mean, std = (np.array(net.pretrained_cfg[key]) for key in ("mean", "std"))
    features = []
    for item in items:
        pair = [
            open_picture(out / n).resize((160, 160)) for n in (item.image_plus, item.image_minus)
        ]
        pixels = torch.from_numpy((np.stack(pair) / 255 - mean) / std).float()
        features.append(net(pixels.permute(0, 3, 1, 2)).numpy())
    model = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, max_iter=1000))
    probe = probe_artifacts(np.array(features), photo_groups(items), 0, model)
    return {way: vars(result) for way, result in vars(probe).items()}


def is_among(thing, found) -> bool:
    boxes = [other.box for other in found if other.label == thing.label]
    return bool(boxes and box_iou(torch.tensor([thing.box]), torch.tensor(boxes)).max() > 0.5)


def detection(data, items, out, count, size):
    detector, rows = HubDetector(DETECTOR, "cpu", size=size), []
    for item in {item.image: item for item in items}.values():
        (before,) = detector.detect(data.pictures_of(item))
        relevant = [item.objects[n] for n in item.relevant_objects]
        if seen := [thing for thing in relevant if is_among(thing, before)]:
            main = max(seen, key=lambda thing: thing.area)
            plus, minus = detector.detect([out / item.image_plus, out / item.image_minus])
            named = [main.label in {thing.label for thing in found} for found in (minus, plus)]
            rows.append([not is_among(main, minus), is_among(main, plus), not named[0], named[1]])
        if len(rows) == count:
            break
    names = ["missed in I-", "found in I+", "label absent from I-", "label present in I+"]
    for name, hits in zip(names, zip(*rows, strict=True), strict=True):
        print(f"{name}: {share(list(hits))}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--detect", type=int, default=0)
    parser.add_argument("--size", type=int, default=320)
    options = parser.parse_args()
    data = vqa_cf.load(options.out / "dataset.jsonl")
    items = list({(i.image_plus, i.image_minus): i for i in data if i.image_plus}.values())
    items = [items[n] for n in np.random.default_rng(0).permutation(len(items))]

    figures = json.loads((options.out / "inpaint.json").read_text(encoding="utf-8"))
    print(f"{figures['inpainted']} of {figures['items']} items; {len(items)} distinct pairs")
    for name, probe in (
        figures["probes"] | {"ResNet-18": resnet_probe(items, options.out)}
    ).items():
        print(f"{name}: alone {interval(probe['alone'])}, paired {interval(probe['paired'])}")
    if options.detect:
        detection(data, items, options.out, options.detect, options.size)


if __name__ == "__main__":
    main()
