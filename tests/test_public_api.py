import json
from pkgutil import resolve_name

import pytest
from public_api import SNAPSHOT, breaks, describe, record, surface


def test_the_public_surface_is_as_recorded():
    recorded = json.loads(SNAPSHOT.read_text())
    facts = surface(recorded)
    assert breaks(recorded, facts) == []
    assert sorted(facts.keys() - recorded.keys()) == [], "new; run `make record-api`"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("data.planted_priors.planted_priors", "data.scenes.planted_priors"),
        ("encoders.processes.together", "runtime.distributed.distributed_context"),
        ("models.answerers.Answerer", "models.vqa_model.VQAModel"),
        ("training.album.Sources", "training.features.Sources"),
        ("training.senses.Senses", "training.features.FeatureExtractor"),
        ("training.senses.Sources", "training.features.Sources"),
    ],
)
def test_an_older_import_path_gives_the_same_object(old, new):
    assert resolve_name(f"vqa_cf.{old}") is resolve_name(f"vqa_cf.{new}")


def facts_of(function):
    return dict(describe("verb", function))


BEFORE = facts_of(lambda data, out=None, *, seed=0: 0)


@pytest.mark.parametrize(
    "after",
    [
        lambda data, *, seed=0: 0,
        lambda rows, out=None, *, seed=0: 0,
        lambda data, fast=False, out=None, *, seed=0: 0,
        lambda data, *, out=None, seed=0: 0,
        lambda data, out=None, *, seed=1: 0,
        lambda data, out=None, *, seed=0, device: 0,
    ],
    ids=["removed", "renamed", "moved", "keyword only", "new default", "new and required"],
)
def test_a_break_cannot_be_recorded(after, tmp_path):
    (path := tmp_path / "api.json").write_text(json.dumps(BEFORE))
    with pytest.raises(SystemExit, match="would break users"):
        record(path, facts_of(after))
    assert json.loads(path.read_text()) == BEFORE


def test_an_addition_can_be_recorded(tmp_path):
    (path := tmp_path / "api.json").write_text(json.dumps(BEFORE))
    after = facts_of(lambda data, out=None, *, fast=False, seed=0: 0)
    after |= describe("another", lambda data: 0)
    record(path, after)
    assert json.loads(path.read_text()) == after


def test_a_new_required_flag_is_a_break_only_on_an_old_command():
    new = {"vqa-cf audit": "command", "vqa-cf audit --key": "value, required"}
    assert breaks({"vqa-cf audit": "command"}, new) == ["vqa-cf audit --key: is new, and required"]
    assert breaks({}, new) == []
