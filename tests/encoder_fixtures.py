"""Tiny random encoders, made without a hub, torch or transformers."""

import json
import string
from pathlib import Path

import numpy as np
import safetensors.numpy

WIDTH = 16
_CONFIG = {
    "hidden_size": WIDTH,
    "intermediate_size": 2 * WIDTH,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "hidden_act": "gelu",
    "layer_norm_eps": 1e-6,
}


def write_json(file: Path, content) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(content))


def tiny_bert(folder: Path, seed=0) -> Path:
    """Writes a BERT whose tokens are ASCII letters."""
    letters = [prefix + letter for prefix in ("", "##") for letter in string.ascii_letters]
    vocabulary = {token: i for i, token in enumerate(["[UNK]", "[CLS]", "[SEP]", *letters])}
    tokenizer = {
        "version": "1.0",
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
        "model": {
            "type": "WordPiece",
            "vocab": vocabulary,
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
    }
    write_json(folder / "tokenizer.json", tokenizer)
    tables = {"word": len(vocabulary), "position": 300, "token_type": 2}
    shapes = {f"embeddings.{name}_embeddings.weight": (n, WIDTH) for name, n in tables.items()}
    shapes |= _layer("embeddings.LayerNorm", WIDTH)
    shapes |= _blocks(
        "attention.self",
        ("attention.output.LayerNorm", "output.LayerNorm"),
        ("intermediate.dense", "output.dense"),
    )
    config = {"model_type": "bert", "vocab_size": len(vocabulary), "max_position_embeddings": 300}
    return _save(folder, config, shapes, seed)


def tiny_vision(folder: Path, model_type="dinov2", seed=0, **preprocessor) -> Path:
    """Writes a DINOv2 or ViT, trained at 20 pixels. `preprocessor` replaces its settings."""
    shapes = {
        "embeddings.cls_token": (1, 1, WIDTH),
        "embeddings.position_embeddings": (1, 26, WIDTH),
        **_layer("embeddings.patch_embeddings.projection", WIDTH, 3, 4, 4),
        **_layer("layernorm", WIDTH),
    }
    if model_type == "dinov2":
        shapes |= _blocks("attention.attention", ("norm1", "norm2"), ("mlp.fc1", "mlp.fc2"))
        for layer in range(2):
            shapes |= {f"encoder.layer.{layer}.layer_scale{i}.lambda1": (WIDTH,) for i in (1, 2)}
        usual = {"size": {"shortest_edge": 16}, "crop_size": {"height": 12, "width": 12}}
    else:
        norms = "layernorm_before", "layernorm_after"
        shapes |= _blocks("attention.attention", norms, ("intermediate.dense", "output.dense"))
        usual = {"size": 20}
    write_json(folder / "preprocessor_config.json", preprocessor or usual)
    config = {"model_type": model_type, "image_size": 20, "patch_size": 4, "mlp_ratio": 2}
    return _save(folder, config, shapes, seed)


def _layer(name, outputs, *inputs):
    return {f"{name}.weight": (outputs, *inputs), f"{name}.bias": (outputs,)}


def _blocks(attention, norms, mlp):
    block = _layer(mlp[0], 2 * WIDTH, WIDTH) | _layer(mlp[1], WIDTH, 2 * WIDTH)
    block |= _layer("attention.output.dense", WIDTH, WIDTH)
    for name in ("query", "key", "value"):
        block |= _layer(f"{attention}.{name}", WIDTH, WIDTH)
    for name in norms:
        block |= _layer(name, WIDTH)
    return {f"encoder.layer.{i}.{name}": shape for i in range(2) for name, shape in block.items()}


def _save(folder, config, shapes, seed):
    rng = np.random.default_rng(seed)
    weights = {}
    for name, shape in shapes.items():
        is_scale = len(shape) == 1 and not name.endswith("bias")
        weights[name] = rng.normal(is_scale, 0.3, shape).astype(np.float32)
    write_json(folder / "config.json", _CONFIG | config)
    safetensors.numpy.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder
