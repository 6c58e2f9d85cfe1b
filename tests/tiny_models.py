"""Untrained models of each kind that the encoders load, so that no test needs a download."""

import json
import string

import numpy as np
import open_clip
import torch
import transformers
from safetensors.torch import save_file

from vqa_cf.encoders.text import NliModel, SentenceEncoder, TokenEncoder
from vqa_cf.encoders.vision import ClipEncoder, GridEncoder, View

SMALL = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


def save_models(folder):
    torch.manual_seed(0)
    letters = list(string.ascii_lowercase)

    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{c}" for c in letters)]
    transformers.BertTokenizer(vocab={p: i for i, p in enumerate(pieces)}).save_pretrained(
        folder / "bert"
    )
    transformers.BertModel(transformers.BertConfig(vocab_size=64, **SMALL)).save_pretrained(
        folder / "bert"
    )

    words = transformers.AutoTokenizer.from_pretrained(folder / "bert")
    words.save_pretrained(folder / "nli")
    labels = dict(enumerate(["contradiction", "entailment", "neutral"]))
    relative = {"relative_attention": True, "position_buckets": 32, "pos_att_type": ["p2c", "c2p"]}
    config = transformers.DebertaV2Config(
        vocab_size=64, pooler_hidden_size=32, id2label=labels, **relative, **SMALL
    )
    transformers.DebertaV2ForSequenceClassification(config).save_pretrained(folder / "nli")

    vision = SMALL | {"image_size": 160, "patch_size": 40}
    config = transformers.SiglipConfig(text_config=SMALL | {"vocab_size": 64}, vision_config=vision)
    transformers.SiglipModel(config).save_pretrained(folder / "siglip")
    pictures = transformers.SiglipImageProcessor(size={"height": 160, "width": 160})
    processor = transformers.SiglipProcessor(pictures, words)
    processor.save_pretrained(folder / "siglip")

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


def encode_with_each(folder, scenes, device):
    texts = ["red", "a big star", "a dog"]
    paths = [scenes.pictures_of(item)[0] for item in scenes.items[:4]]
    found = {
        "sentences": SentenceEncoder(f"{folder}/bert", device).encode(texts),
        "tokens": np.vstack(TokenEncoder(f"{folder}/bert", device).encode(texts)),
        "entailment": NliModel(f"{folder}/nli", device).judge([(t, "blue") for t in texts]),
        "grid": GridEncoder(f"{folder}/siglip", 160, device=device).encode(paths),
    }
    for name in ("clip", "open_clip"):
        encoder = ClipEncoder(f"{folder}/{name}", device)
        found[f"{name} texts"] = encoder.encode_texts(texts)
        found[f"{name} views"] = encoder.encode_views([View(path) for path in paths])
    return found
