"""Frozen sentence embeddings from a pretrained BERT encoder."""

import functools
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnoise.errors import UserError
from jaxnoise.models import hub
from jaxnoise.models.tokenizer import Tokenizer

MAX_TOKENS = 256

_SUPPORTED = "bert", "gelu", "absolute"
_BATCH_TOKENS = 2048
_LENGTHS = np.array([16, 32, 48, 64, 96, 128, 192, MAX_TOKENS])  # Each is compiled once.

Weights = dict[str, Array]


@functools.lru_cache(1)
def embedder(source: str) -> Callable[[Sequence[str]], np.ndarray]:
    """Returns the function from texts to `[N, D]` unit vectors: the mean of the last layer.

    Args:
      source: The folder of a BERT model, or its name on the Hugging Face hub, such as
        `sentence-transformers/all-MiniLM-L6-v2`. Texts are cut to their first 256 tokens.
    """
    folder = hub.locate(source)
    config, tokenizer = _read_files(folder, source)
    arrays = hub.read_weights(folder).items()
    weights = {_current_name(name): jnp.asarray(a, jnp.float32) for name, a in arrays}
    sizes = config["num_hidden_layers"], config["num_attention_heads"], config["layer_norm_eps"]

    def embed(texts: Sequence[str]) -> np.ndarray:
        clipped = [text[: 50 * MAX_TOKENS] for text in texts]
        tokens = tokenizer.encode(clipped, add_special_tokens=True)
        padded = _LENGTHS[np.searchsorted(_LENGTHS, [len(ids) for ids in tokens])]
        vectors = np.zeros((len(texts), config["hidden_size"]), np.float32)
        for length in np.unique(padded):
            rows, size = np.flatnonzero(padded == length), _BATCH_TOKENS // length
            for batch in np.split(rows, range(size, len(rows), size)):
                ids = np.full((size, length), -1, np.int32)
                for place, row in enumerate(batch):
                    ids[place, : len(tokens[row])] = tokens[row]
                vectors[batch] = np.asarray(_encode(weights, ids, *sizes))[: len(batch)]
        return vectors

    def on_one_device(texts: Sequence[str]) -> np.ndarray:
        with jax.set_mesh(None):  # Each process embeds for itself, whatever mesh the run has.
            return embed(texts)

    return on_one_device


def _current_name(name: str) -> str:
    """The original BERT checkpoints have older names for a norm's parameters."""
    name = name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")
    return name.removeprefix("bert.")


def _read_files(folder: Path, source: str) -> tuple[dict[str, Any], Any]:
    example = "Use a model such as sentence-transformers/all-MiniLM-L6-v2."
    try:
        config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise UserError(f"{source} needs config.json. {example}") from error
    positions = config.get("position_embedding_type", "absolute")
    if (config.get("model_type"), config.get("hidden_act"), positions) != _SUPPORTED:
        raise UserError(f"{source} is not a plain BERT encoder. {example}")
    return config, Tokenizer(folder, min(MAX_TOKENS, config["max_position_embeddings"]))


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
def _encode(weights: Weights, ids: Array, layers: int, heads: int, epsilon: float) -> Array:
    """Embeds `[batch, length]` token ids, in which -1 pads."""

    def dense(name: str, x: Array) -> Array:
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(name: str, x: Array) -> Array:
        standard = jax.nn.standardize(x, variance=x.var(-1, keepdims=True), epsilon=epsilon)
        return standard * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    def embedding(kind: str, index: Array | int) -> Array:
        return weights[f"embeddings.{kind}_embeddings.weight"][index]

    real = ids >= 0
    x = embedding("word", ids) + embedding("position", jnp.arange(ids.shape[1]))
    x = norm("embeddings", x + embedding("token_type", 0))
    for layer in (f"encoder.layer.{number}" for number in range(layers)):
        query, key, value = (
            dense(f"{layer}.attention.self.{name}", x).reshape(*ids.shape, heads, -1)
            for name in ("query", "key", "value")
        )
        mixed = jax.nn.dot_product_attention(query, key, value, mask=real[:, None, None])
        attended = dense(f"{layer}.attention.output.dense", mixed.reshape(x.shape))
        x = norm(f"{layer}.attention.output", x + attended)
        hidden = jax.nn.gelu(dense(f"{layer}.intermediate.dense", x), approximate=False)
        x = norm(f"{layer}.output", x + dense(f"{layer}.output.dense", hidden))
    pooled = x.sum(axis=1, where=real[..., None])
    return pooled / jnp.maximum(jnp.linalg.norm(pooled, axis=-1, keepdims=True), 1e-12)
