"""The real loading code, on tiny untrained models that are built here."""

import os
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.torch import load_file, save_file
from tiny_models import encode_with_each

import vqa_cf
from vqa_cf import InputError
from vqa_cf.encoders.text import SentenceEncoder
from vqa_cf.encoders.vision import ClipEncoder, View
from vqa_cf.runtime.cache import cached_vectors
from vqa_cf.runtime.pretrained import find_model
from vqa_cf.training.features import FeatureExtractor, Sources


@pytest.mark.parametrize("library", ["clip", "open_clip"])
def test_a_vector_does_not_depend_on_its_batch(models, scenes, library, monkeypatch, tmp_path):
    monkeypatch.setenv("VQA_CF_PRECISION", "float32")
    path = scenes.pictures_of(scenes[0])[0]
    views = [
        View(path),
        View(path, (0, 0, 90, 3)),
        View(path, (5, 5, 5, 5)),
        View(path, (9, 9, 99, 999)),
    ]
    texts = ["red", "a much longer text " * 40, ""]
    encoder = ClipEncoder(models[library])
    together = np.vstack([encoder.encode_views(views), encoder.encode_texts(texts)])
    monkeypatch.setenv("VQA_CF_CACHE", str(tmp_path / "other"))
    alone = [encoder.encode_views([v]) for v in views] + [encoder.encode_texts([t]) for t in texts]
    np.testing.assert_allclose(np.vstack(alone), together, atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(together, axis=1), 1, atol=1e-5)
    assert len(np.unique(together.round(4), axis=0)) == 7
    assert encoder.logit_scale() == pytest.approx(1 / 0.07, rel=0.01)  # both libraries start there


def test_the_cache_follows_a_pictures_contents_not_its_name(models, tmp_path):
    encoder, path = ClipEncoder(models["clip"]), tmp_path / "a.png"
    Image.new("RGB", (40, 40), "red").save(path)
    red = encoder.encode_views([View(path)])
    moved = path.rename(tmp_path / "b.png")
    Image.new("RGB", (40, 40), "blue").save(path)
    assert not np.allclose(encoder.encode_views([View(path)]), red, atol=1e-3)

    fresh = ClipEncoder(models["clip"])
    np.testing.assert_array_equal(fresh.encode_views([View(moved)]), red)
    assert "_backend" not in vars(fresh)


@pytest.mark.parametrize("damage", ["value = x'0011223344556677'", "mode = 4", "mode = 2"])
def test_an_interrupted_or_damaged_cache_gives_the_same_vectors(damage):
    texts, computed = ["a", "bb", "ccc", "dddd"], []

    def encode(stop_at=None):
        def compute(part):
            if stop_at in part:
                raise KeyboardInterrupt
            computed.extend(part)
            return np.array([[len(text)] for text in part], dtype=np.float32)

        return cached_vectors("m", texts, {t: t for t in texts}, compute, 2).ravel().tolist()

    with pytest.raises(KeyboardInterrupt):
        encode(stop_at="ccc")
    assert (encode(), computed) == ([1, 2, 3, 4], texts)
    with sqlite3.connect(os.path.join(os.environ["VQA_CF_CACHE"], "cache.db")) as database:
        database.execute(f"UPDATE Cache SET {damage} WHERE rowid = 2")
    assert (encode(), computed) == ([1, 2, 3, 4], [*texts, "bb"])


def test_an_entry_serves_only_its_own_precision_and_weights(models, scenes, tmp_path, monkeypatch):
    own = shutil.copytree(Path(models["bert"]).parent, tmp_path / "models")
    found = []
    for precision in ("float32", "bfloat16", "float32"):
        monkeypatch.setenv("VQA_CF_PRECISION", precision)
        found.append(encode_with_each(own, scenes, "cpu"))
    for path in own.glob("*/*.safetensors"):
        save_file({k: 1.5 * w for k, w in load_file(path).items()}, path)
    retrained = encode_with_each(own, scenes, "cpu")
    for name, exact in found[0].items():
        assert 0 < abs(found[1][name] - exact).max() < 0.05, name
        assert (found[2][name] == exact).all() and (retrained[name] != exact).any(), name


def test_a_trained_model_knows_its_encoders_in_any_precision(models, scenes, monkeypatch):
    image, text = (find_model(models[name]).fingerprint for name in ("siglip", "bert"))
    for precision in ("float32", "bfloat16"):
        monkeypatch.setenv("VQA_CF_PRECISION", precision)
        extractor = FeatureExtractor(Sources(False, models["siglip"], models["bert"]), scenes)
        assert extractor.models == {
            "image": f"{image}:160px:4x4",
            "text": text,
        }  # as 0.1 wrote them


def test_a_model_of_the_wrong_kind_is_named(models):
    with pytest.raises(InputError, match="not an image-text model"):
        ClipEncoder(models["bert"]).encode_texts(["red"])
    with pytest.raises(InputError, match="device 'abacus' is not available"):
        SentenceEncoder(models["bert"], "abacus").encode(["red"])


def test_a_repeated_full_audit_is_the_same_without_importing_torch(models, scenes, tmp_path):
    settings = {
        "text_model": models["bert"],
        "image_model": models["clip"],
        "finetune": models["bert"],
        "max_photos": 20,
        "device": "cpu",  # only torch can tell a GPU's precision
    }
    audit = vqa_cf.audit(scenes, tmp_path / "first", **settings)
    assert audit.families["image_answer"]["embeddings"].items == 60
    assert audit.families["answer_only"]["finetuned"].items == 18
    assert -1 <= audit.similarity.right_to_distractor <= 1

    again = (
        f"import sys, vqa_cf; vqa_cf.audit(sys.argv[1], sys.argv[2], **{settings!r});"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run(
        [sys.executable, "-c", again, scenes.sources[0], tmp_path / "second"], check=True
    )
    for name in ("audit.json", "items.csv", "report.html", "run.json"):
        assert (tmp_path / "first" / name).read_bytes() == (tmp_path / "second" / name).read_bytes()


def test_a_picture_damaged_past_its_header_stops_a_repair(models, scenes, cli, tmp_path):
    path = scenes.pictures_of(scenes[40])[0]
    path.write_bytes(path.read_bytes()[:300])
    chosen = (
        "--text-model",
        models["bert"],
        "--image-model",
        models["open_clip"],
        "--strategy",
        "matching",
    )
    result = cli("debias", scenes.sources[0], "--out", tmp_path / "out", *chosen)
    assert result.code == 2 and f"error: {path}: unreadable image" in result.err
    assert not (tmp_path / "out").exists()
