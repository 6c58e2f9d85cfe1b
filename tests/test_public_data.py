import pytest

import vqa_cf


@pytest.mark.parametrize(
    ("name", "items", "pictured", "reference"),
    [
        ("visual7w/questions.jsonl", 10_805, 10_805, 66.2),
        ("aokvqa/aokvqa_v1p0_val.json", 1_145, 304, 31.3),
        ("gd_vcr/val.jsonl", 886, 0, 69.3),
    ],
)
def test_the_audit_is_level_with_a_plain_logistic_regression(
    public_data, name, items, pictured, reference
):
    data = vqa_cf.load(public_data / name)
    assert (len(data), sum(bool(data.pictures_of(item)) for item in data)) == (items, pictured)
    audit = vqa_cf.audit(data, fast=True)
    assert audit.probes["answer_only"].accuracy >= reference - 2
    assert audit.verdict.status == "shortcuts"


def test_aokvqa_has_coco_objects_and_captions(public_data):
    data = vqa_cf.load(public_data / "aokvqa/aokvqa_v1p0_val.json")
    pictured = [item for item in data if data.pictures_of(item)]
    assert all(item.caption and item.objects is not None for item in pictured)
    assert len({item.image for item in pictured if any(o.polygon for o in item.objects)}) == 30


def test_vcr(public_data):
    overlap = vqa_cf.audit(public_data / "vcr/val_sample.jsonl", fast=True).overlap["question"]
    assert (overlap.items, round(overlap.win + overlap.tie, 1)) == (159, 61.6)

    data = vqa_cf.load(public_data / "vcr/one_frame.jsonl", format="vcr-qa2r")
    assert data[0].answer == 3 and len(data.pictures_of(data[0])) == 1
    assert [bool(region.box and region.polygon) for region in data[0].objects] == [True] * 6
