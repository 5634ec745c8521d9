"""A tiny random language model and data for it, made without a hub, torch or transformers."""

import json
from pathlib import Path

import numpy as np
import safetensors.numpy

TEMPLATE = (
    "{% for message in messages %}<|start|>{{ message.role[0] }}:{{ message.content }}<|end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|start|>a:{% endif %}"
)
COLOURS = {"a": "red", "b": "blue", "c": "green"}


def tiny_model(folder: Path, **changes) -> Path:
    """Writes a two-layer Llama whose tokens are bytes. `changes` go into its config.json."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(_byte_tokenizer()))
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": "<|end|>",
        "chat_template": TEMPLATE,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    config = {
        "model_type": "llama",
        "vocab_size": 264,
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "tie_word_embeddings": True,
        "eos_token_id": 257,
        **changes,
    }
    (folder / "config.json").write_text(json.dumps(config))
    safetensors.numpy.save_file(_weights(config), folder / "model.safetensors", {"format": "pt"})
    return folder


def _byte_tokenizer():
    """The content of tokenizer.json, written out as each version of tokenizers builds its own."""
    # GPT-2's alphabet: the printable bytes stand for themselves, and the rest follow from 256.
    alphabet = map(chr, [*range(33, 127), *range(161, 173), *range(174, 324)])
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": 256, "content": "<|start|>", "special": True, **flags},
            {"id": 257, "content": "<|end|>", "special": True, **flags},
        ],
        "pre_tokenizer": byte_level,
        "post_processor": None,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": {c: i for i, c in enumerate(alphabet)}, "merges": []},
    }


def _weights(config):
    rng = np.random.default_rng(0)
    width, inner = config["hidden_size"], config["intermediate_size"]
    head = config.get("head_dim", width // config["num_attention_heads"])
    queries, keys = head * config["num_attention_heads"], head * config["num_key_value_heads"]
    block = {
        "input_layernorm.weight": (width,),
        "post_attention_layernorm.weight": (width,),
        "self_attn.q_proj.weight": (queries, width),
        "self_attn.k_proj.weight": (keys, width),
        "self_attn.v_proj.weight": (keys, width),
        "self_attn.o_proj.weight": (width, queries),
        "mlp.gate_proj.weight": (inner, width),
        "mlp.up_proj.weight": (inner, width),
        "mlp.down_proj.weight": (width, inner),
    }
    if config["model_type"] == "qwen2":
        block |= {
            f"self_attn.{p}_proj.bias": block[f"self_attn.{p}_proj.weight"][:1] for p in "qkv"
        }
    if config["model_type"] == "qwen3":
        block |= {f"self_attn.{p}_norm.weight": (head,) for p in "qk"}
    shapes = {
        "model.embed_tokens.weight": (config["vocab_size"], width),
        "model.norm.weight": (width,),
    }
    if not config["tie_word_embeddings"]:
        shapes["lm_head.weight"] = (config["vocab_size"], width)
    for layer in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{layer}.{name}": shape for name, shape in block.items()}
    return {
        name: rng.normal("norm" in name, 0.2, shape).astype(np.float32)
        for name, shape in shapes.items()
    }


def write_lines(file: Path, records) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(json.dumps(record) + "\n" for record in records))
    return file


def tiny_run(folder: Path) -> dict:
    """Returns settings for a quick run: the last letter of a prompt decides its colour."""
    records = [
        {"prompt": f"item {n * 37} {letter}", "response": colour}
        for n in range(12)
        for letter, colour in COLOURS.items()
    ]
    write_lines(folder / "data" / "train.jsonl", records[:30])
    write_lines(folder / "data" / "test.jsonl", records[30:])
    return {
        "task": "language",
        "model.name": str(tiny_model(folder / "tiny")),
        "data.source": str(folder / "data"),
        "language.max_new_tokens": 8,
        "optimizer.name": "adam",
        "optimizer.learning_rate": 0.01,
        "batch_size": 8,
        "epochs": 2,
        "report": False,
    }
