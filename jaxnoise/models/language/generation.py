"""Batched greedy generation with a cache of keys and values."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Int

from jaxnoise import mesh
from jaxnoise.mesh import Tree
from jaxnoise.models.language import packing
from jaxnoise.models.language.decoder import Decoder, gather_rows

_STOPPED = -1  # Stands for a stop token, and for everything after it.


class Generated(NamedTuple):
    """One prompt's continuation, without its stop token, and the prompt's last hidden state."""

    tokens: np.ndarray
    features: np.ndarray


class _Cache(NamedTuple):
    """Holds each prompt, padded to the batch's width, and after that the new tokens.

    Both arrays are `[layers, sequences, heads, tokens, head_dim]`, so attention transposes neither.
    """

    keys: Array
    values: Array


def generate(
    model: Decoder,
    prompts: Sequence[np.ndarray],
    stops: tuple[int, ...],
    max_new_tokens: int,
    cached_tokens: int = 16_384,
) -> list[Generated]:
    """Continues each prompt with its likeliest tokens. Under a mesh, every process must call it.

    A batch is as many prompts as fit, with their continuations, in `cached_tokens` on each device.
    """
    if not prompts:
        return []
    has_mesh = mesh.size() > 0
    rows = max(mesh.size(), 1)
    longest = max(map(len, prompts)) + max_new_tokens
    most_per_row = max(cached_tokens // longest, 1)
    num_batches = math.ceil(len(prompts) / (rows * most_per_row))
    batch_size = rows * math.ceil(len(prompts) / (num_batches * rows))

    fillers = [np.zeros(0, np.int32)] * (num_batches * batch_size - len(prompts))
    filled = [*prompts, *fillers]
    lengths = np.array([len(prompt) for prompt in filled], np.int32)

    # Prompts of a like length share a batch, so that attention sees little padding.
    longest_first = np.argsort(-lengths, kind="stable")
    batches = packing.balance_rows(longest_first.reshape(num_batches, batch_size), lengths, rows)
    prefix_length = packing.shared_prefix_length(prompts)
    shapes = packing.bucket_shapes(packing.smallest_shapes(lengths[batches], prefix_length))

    graph, state = nnx.split(model)
    results = {}
    for batch, shape in zip(batches, shapes, strict=True):
        local = mesh.local_share(batch.T).T if has_mesh else batch
        packed = packing.pack([[filled[i] for i in row] for row in local], prefix_length, *shape)
        inputs = (packed, lengths[local])
        if has_mesh:
            inputs = mesh.shard_batch(inputs)
        tokens, features = mesh.fetch(_generate(graph, state, *inputs, stops, max_new_tokens))
        for index in np.ndindex(batch.shape):
            continuation = tokens[index][tokens[index] != _STOPPED]
            results[batch[index]] = Generated(continuation, features[index])
    return [results[index] for index in range(len(prompts))]


@functools.partial(jax.jit, static_argnames=("graph", "stops", "max_new_tokens"))
def _generate(
    graph: nnx.GraphDef,
    state: Tree,
    packed: packing.Packed,
    lengths: Int[Array, "rows sequences"],
    stops: tuple[int, ...],
    max_new_tokens: int,
) -> tuple[Array, Array]:
    """Returns one batch's new tokens, and its prompts' last hidden states."""
    model: Decoder = nnx.merge(graph, state)
    head = model.head
    width = packed.unpack_indices.shape[-1]

    cache = _empty_cache(model, lengths.size, width + max_new_tokens)
    hidden, cache = model.prefill(packed, cache, functools.partial(_store, 0))
    last_positions = jnp.maximum(lengths - 1, 0)
    last_indices = jnp.take_along_axis(packed.unpack_indices, last_positions[..., None], axis=-1)
    features = gather_rows(hidden, last_indices[..., 0])

    def next_token(hidden: Array, stopped: Array) -> Array:
        logits = jnp.einsum("...d,vd->...v", hidden, head, preferred_element_type=float)
        token = logits.argmax(axis=-1)
        is_stop = jnp.isin(token, jnp.array(stops, int))
        return jnp.where(stopped | is_stop, _STOPPED, token)

    def unfinished(carry: Tree) -> Array:
        step, tokens, _ = carry
        return (step < max_new_tokens - 1) & (tokens[..., step] != _STOPPED).any()

    def decode_step(carry: Tree) -> Tree:
        step, tokens, cache = carry
        indices = jnp.arange(width + max_new_tokens)
        in_prompt = indices < lengths.reshape(-1, 1)
        generated = (indices >= width) & (indices <= width + step)
        attention = functools.partial(_cached_attention, width + step, in_prompt | generated)
        token = tokens[..., step]
        hidden, cache = model.forward(jnp.maximum(token, 0), lengths + step, attention, cache)
        tokens = tokens.at[..., step + 1].set(next_token(hidden, stopped=token == _STOPPED))
        return step + 1, tokens, cache

    tokens = jnp.full((*lengths.shape, max_new_tokens), _STOPPED)
    tokens = tokens.at[..., 0].set(next_token(features, stopped=lengths == 0))
    _, tokens, _ = jax.lax.while_loop(unfinished, decode_step, (0, tokens, cache))
    return tokens, features.astype(jnp.float32)


def _empty_cache(model: Decoder, sequences: int, tokens: int) -> _Cache:
    layers, key_features, _ = model.layers.projections["k_proj"].weight.shape
    head_dim = model.architecture.head_dim
    zeros = jnp.zeros((layers, sequences, key_features // head_dim, tokens, head_dim), model.dtype)
    return _Cache(zeros, zeros)


def _store(start: int | Array, cache: _Cache, layer: Array, keys: Array, values: Array) -> _Cache:
    """Writes `[sequences, tokens, heads, head_dim]` keys and values from token `start` on."""

    def write(old: Array, new: Array) -> Array:
        return jax.lax.dynamic_update_slice(old, new.swapaxes(1, 2)[None], (layer, 0, 0, start, 0))

    return _Cache(write(cache.keys, keys), write(cache.values, values))


def _cached_attention(
    index: Array, visible: Array, q: Array, k: Array, v: Array, cache: _Cache, layer: Array
) -> tuple[Array, _Cache]:
    """Attends from one new token per sequence, which joins the cache at `index`."""
    one_token_each = (-1, 1, *k.shape[2:])
    cache = _store(index, cache, layer, k.reshape(one_token_each), v.reshape(one_token_each))
    keys, values = cache.keys[layer], cache.values[layer]
    sequences, heads, _, head_dim = keys.shape
    grouped_queries = q.reshape(sequences, heads, -1, head_dim)
    scores = jnp.einsum("bhgd,bhsd->bhgs", grouped_queries, keys, preferred_element_type=float)
    weights = jax.nn.softmax(scores * head_dim**-0.5, where=visible[:, None, None])
    attended = jnp.einsum("bhgs,bhsd->bhgd", weights.astype(q.dtype), values)
    return attended.reshape(q.shape), cache
