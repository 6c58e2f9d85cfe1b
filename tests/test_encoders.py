"""The real loading code, on tiny untrained models that are built here."""

import json
import os
import sqlite3
import string
import subprocess
import sys

import numpy as np
import open_clip
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file

import vqa_cf
from vqa_cf import InputError
from vqa_cf.encoders.cache import cached_vectors
from vqa_cf.encoders.image_text import ClipEncoder, View
from vqa_cf.encoders.text import SentenceEncoder

SMALL = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    torch.manual_seed(0)
    letters = list(string.ascii_lowercase)

    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{c}" for c in letters)]
    transformers.BertTokenizer(vocab={p: i for i, p in enumerate(pieces)}).save_pretrained(
        folder / "bert"
    )
    transformers.BertModel(transformers.BertConfig(vocab_size=64, **SMALL)).save_pretrained(
        folder / "bert"
    )

    pieces = [*letters, *(f"{c}</w>" for c in letters), "<|startoftext|>", "<|endoftext|>"]
    tokenizer = transformers.CLIPTokenizer(vocab={p: i for i, p in enumerate(pieces)}, merges=[])
    sizes = {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}}
    processor = transformers.CLIPProcessor(transformers.CLIPImageProcessor(**sizes), tokenizer)
    processor.save_pretrained(folder / "clip")
    text = {"vocab_size": 54, "bos_token_id": 52, "eos_token_id": 53, "attention_dropout": 0.5}
    vision = {"image_size": 32, "patch_size": 16, "attention_dropout": 0.5}
    config = transformers.CLIPConfig(text_config=text | SMALL, vision_config=vision | SMALL)
    transformers.CLIPModel(config).save_pretrained(folder / "clip")

    tower = {"width": 32, "layers": 1}
    config = {
        "embed_dim": 16,
        "vision_cfg": {
            **tower,
            "image_size": 32,
            "patch_size": 8,
            "head_width": 16,
            "patch_dropout": 0.5,
        },
        "text_cfg": {**tower, "heads": 2},
    }
    (folder / "open_clip").mkdir()
    (folder / "open_clip/open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    save_file(
        open_clip.CLIP(**config).state_dict(), folder / "open_clip/open_clip_model.safetensors"
    )
    return {path.name: str(path) for path in folder.iterdir()}


@pytest.mark.parametrize("library", ["clip", "open_clip"])
def test_a_vector_does_not_depend_on_its_batch(models, scenes, library, monkeypatch, tmp_path):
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


@pytest.mark.parametrize("damage", ["value = x'0011223344556677'", "mode = 4"])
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
