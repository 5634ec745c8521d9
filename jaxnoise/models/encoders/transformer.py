"""The transformer encoder that BERT, ViT and DINOv2 share, and the reading of its weights.

One block is compiled and then called for each layer, so that a new shape costs a twelfth of the
compilation that a whole network would.
"""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxnoise.errors import UserError
from jaxnoise.models import hub

# What checkpoints call the parts of a block, after `encoder.layer.N.`.
_VIT_NAMES = {
    "attention": "attention.attention",
    "attention_norm": "layernorm_before",
    "mlp_in": "intermediate.dense",
    "mlp_out": "output.dense",
    "mlp_norm": "layernorm_after",
}
_NAMES = {
    "vit": _VIT_NAMES,
    "bert": _VIT_NAMES
    | {
        "attention": "attention.self",
        "attention_norm": "attention.output.LayerNorm",
        "mlp_norm": "output.LayerNorm",
    },
    "dinov2": _VIT_NAMES
    | {"attention_norm": "norm1", "mlp_in": "mlp.fc1", "mlp_out": "mlp.fc2", "mlp_norm": "norm2"},
}


class Affine(NamedTuple):
    """The parameters of a dense layer, whose weight is `[inputs, outputs]`, or of a layer norm."""

    weight: Array
    bias: Array


class BlockWeights(NamedTuple):
    query: Affine
    key: Affine
    value: Affine
    attention_out: Affine
    attention_norm: Affine
    mlp_in: Affine
    mlp_out: Affine
    mlp_norm: Affine


class Checkpoint:
    """A pretrained model's configuration and tensors, whatever head it was saved with."""

    def __init__(self, folder: Path, config: Mapping[str, Any]) -> None:
        self.folder, self.config = folder, config
        self._tensors = {}
        for name, tensor in hub.read_weights(folder).items():
            # The original BERT checkpoints have older names for a norm's parameters.
            name = name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")
            self._tensors[name.removeprefix(config["model_type"] + ".")] = tensor

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._tensors:
            raise UserError(
                f"The weights in {self.folder} lack {name}, which its config.json calls for. "
                "Download or save the model again."
            )
        return np.asarray(self._tensors[name], np.float32)

    def norm(self, name: str) -> Affine:
        return on_device(Affine(self[f"{name}.weight"], self[f"{name}.bias"]))  # type: ignore[arg-type]

    def dense(self, name: str, scale: np.ndarray | float = 1.0) -> Affine:
        """Returns a dense layer with its outputs multiplied by `scale`."""
        weight = self[f"{name}.weight"]
        bias = self._tensors.get(f"{name}.bias", np.zeros(len(weight))).astype(np.float32)
        weight = np.ascontiguousarray(weight.reshape(len(weight), -1).T)
        return on_device(Affine(weight * scale, bias * scale))  # type: ignore[arg-type]


@dataclasses.dataclass(frozen=True)
class Transformer:
    """A stack of blocks. BERT normalizes after each residual sum, and the others before."""

    blocks: list[BlockWeights]
    heads: int
    epsilon: float
    pre_norm: bool

    def __call__(self, x: Array, segments: Array | None = None, cls_only: bool = False) -> Array:
        """Returns the last layer for `[batch, length, width]` inputs.

        Args:
          x: The embedded tokens.
          segments: `[batch, length]` ids. A token attends only to those with its own id.
          cls_only: Whether to compute the last layer for the first token alone.
        """
        for weights in self.blocks:
            first_only = cls_only and weights is self.blocks[-1]
            x = _block(weights, x, segments, self.heads, self.epsilon, self.pre_norm, first_only)
        return x


def read_config(folder: Path, source: str, kinds: tuple[str, ...], remedy: str) -> dict[str, Any]:
    """Returns a model's config.json, if it is one of `kinds` and has the block written here."""
    config = hub.read_settings(folder / "config.json")
    if not config:
        raise UserError(f"{source} has no config.json. {remedy}")
    plain = (
        config.get("hidden_act") == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and not config.get("use_swiglu_ffn")
        and not config.get("is_decoder")
    )
    if config.get("model_type") not in kinds or not plain:
        raise UserError(f"{source} is not a plain {' or '.join(kinds)} encoder. {remedy}")
    return config


def load(checkpoint: Checkpoint) -> Transformer:
    """Returns the blocks of a checkpoint."""
    config = checkpoint.config
    return Transformer(
        [_read_block(checkpoint, number) for number in range(config["num_hidden_layers"])],
        heads=config["num_attention_heads"],
        epsilon=config["layer_norm_eps"],
        pre_norm=config["model_type"] != "bert",
    )


def on_device[Tree](arrays: Tree) -> Tree:
    """Puts arrays on this process's own device: each embeds for itself, whatever the run's mesh."""
    with jax.set_mesh(None):
        return jax.device_put(arrays)


def batches(count: int, length: int) -> Iterator[np.ndarray]:
    """Splits `count` sequences of `length` tokens into batches of indices, in two sizes.

    A remainder of under half a batch goes one at a time. A larger one repeats its last index.
    """
    # A CPU is fastest while a layer's activations stay in its cache.
    tokens = 1280 if jax.default_backend() == "cpu" else 16384
    size = max(1, tokens // length)
    for start in range(0, count, size):
        indices = np.arange(start, min(start + size, count))
        if 2 * len(indices) > size:
            yield np.pad(indices, (0, size - len(indices)), "edge")
        else:
            yield from indices[:, None]


@functools.partial(jax.jit, static_argnames="epsilon")
def layer_norm(weights: Affine, x: Array, epsilon: float) -> Array:
    centered = x - x.mean(-1, keepdims=True)
    variance = jnp.square(centered).mean(-1, keepdims=True)
    return centered * jax.lax.rsqrt(variance + epsilon) * weights.weight + weights.bias


def dense(weights: Affine, x: Array) -> Array:
    return x @ weights.weight + weights.bias


def _read_block(checkpoint: Checkpoint, number: int) -> BlockWeights:
    config, layer = checkpoint.config, f"encoder.layer.{number}"
    names = {part: f"{layer}.{name}" for part, name in _NAMES[config["model_type"]].items()}
    # Attention's 1/√d and DINOv2's LayerScale are folded into the dense layers before them.
    query_scale = 1 / math.sqrt(config["hidden_size"] // config["num_attention_heads"])
    attention_scale, mlp_scale = (
        checkpoint[f"{layer}.{name}.lambda1"] if config["model_type"] == "dinov2" else 1.0
        for name in ("layer_scale1", "layer_scale2")
    )
    return BlockWeights(
        query=checkpoint.dense(f"{names['attention']}.query", query_scale),
        key=checkpoint.dense(f"{names['attention']}.key"),
        value=checkpoint.dense(f"{names['attention']}.value"),
        attention_out=checkpoint.dense(f"{layer}.attention.output.dense", attention_scale),
        attention_norm=checkpoint.norm(names["attention_norm"]),
        mlp_in=checkpoint.dense(names["mlp_in"]),
        mlp_out=checkpoint.dense(names["mlp_out"], mlp_scale),
        mlp_norm=checkpoint.norm(names["mlp_norm"]),
    )


@functools.partial(jax.jit, static_argnames=("heads", "epsilon", "pre_norm", "first_only"))
def _block(
    weights: BlockWeights,
    x: Array,
    segments: Array | None,
    heads: int,
    epsilon: float,
    pre_norm: bool,
    first_only: bool,
) -> Array:
    attention_norm = functools.partial(layer_norm, weights.attention_norm, epsilon=epsilon)
    mlp_norm = functools.partial(layer_norm, weights.mlp_norm, epsilon=epsilon)
    queries = 1 if first_only else x.shape[1]
    if pre_norm:
        x = x[:, :queries] + _attention(weights, attention_norm(x), segments, heads, queries)
        return x + _mlp(weights, mlp_norm(x))
    x = attention_norm(x[:, :queries] + _attention(weights, x, segments, heads, queries))
    return mlp_norm(x + _mlp(weights, x))


def _attention(
    weights: BlockWeights, x: Array, segments: Array | None, heads: int, queries: int
) -> Array:
    """Returns what the first `queries` tokens of each sequence gather from all of its tokens."""

    def project(layer: Affine, tokens: Array) -> Array:
        return dense(layer, tokens).reshape(*tokens.shape[:2], heads, -1)

    query = project(weights.query, x[:, :queries])
    key, value = project(weights.key, x), project(weights.value, x)
    scores = jnp.einsum("bqhd,bkhd->bhqk", query, key)
    if segments is not None:
        same = segments[:, None, :queries, None] == segments[:, None, None, :]
        scores = jnp.where(same, scores, -jnp.inf)
    mixed = jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), value)
    return dense(weights.attention_out, mixed.reshape(len(x), queries, -1))


def _mlp(weights: BlockWeights, x: Array) -> Array:
    return dense(weights.mlp_out, jax.nn.gelu(dense(weights.mlp_in, x), approximate=False))
