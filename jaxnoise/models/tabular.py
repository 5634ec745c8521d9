"""Lets any network for feature vectors read a table's words and categories."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from jaxnoise.models.layers import Dense

# Every step updates the whole embedding, so a large vocabulary gets narrow vectors.
_EMBEDDING_SIZE = 2**18
_MIN_WIDTH, _MAX_WIDTH = 16, 64
_GAIN = 4.0  # Adam moves all weights alike, and these start near 0.


class Tabular(nnx.Module):
    """Embeds the slots that end each row: first those of categories, then those of words.

    A slot holds `token + weight / 2`, for a weight from 0 to 1, and each kind of slot becomes the
    weighted sum of its tokens' vectors. The network reads the dense features and the categories.
    Words reach the logits through a linear layer of their own, because hidden layers use them to
    memorize wrong labels (a "wide and deep" model). If a row has nothing but words, the network
    reads them.

    Args:
      network: Builds the network, given the shape of its input.
      input_shape: `(D,)`, counting the slots.
      num_classes: The number of logits.
      categories: How many slots name categories.
      words: How many slots name words.
      tokens: The size of the vocabulary of both.
      rngs: Draws the parameters.
    """

    def __init__(
        self,
        network: Callable[[tuple[int, ...]], Any],
        input_shape: Sequence[int],
        num_classes: int,
        categories: int,
        words: int,
        tokens: int,
        *,
        rngs: nnx.Rngs,
    ):
        (size,) = input_shape
        width = min(max(_EMBEDDING_SIZE // tokens, num_classes, _MIN_WIDTH), _MAX_WIDTH)
        # Small, so that a token adds next to nothing until the labels have given it a meaning.
        self.embedding = nnx.Param(1e-3 * jax.random.normal(rngs.params(), (tokens, width)))
        # The network reads the first `num_deep` inputs, of which the first `num_dense` are numbers.
        self.num_dense = size - categories - words
        self.num_deep = size if words == size else size - words
        embedded_width = width if self.num_deep > self.num_dense else 0
        self.network = network((self.num_dense + embedded_width,))
        self.wide = Dense(width, num_classes, rngs=rngs) if self.num_deep < size else None
        self.looks_up_logits = False  # It rounds otherwise, so it is only for a finished model.

    def __call__(self, x: Array) -> Array:
        logits = self.network(self._deep_inputs(x))
        if self.wide is None:
            return logits
        words, kernel = x[:, self.num_deep :], self.wide.kernel[...]
        if self.looks_up_logits and kernel.shape[1] < len(kernel):
            # With few classes, a word's logits are quicker to look up than its vector.
            return logits + _weighted_sum(self.embedding[...] @ kernel, words) + self.wide.bias[...]
        return logits + self.wide(self._embed(words))

    def features(self, x: Array) -> Array:
        """Returns the network's features (or its logits, if it has none) and the embedded words."""
        features = getattr(self.network, "features", self.network)
        deep = features(self._deep_inputs(x))
        if self.wide is None:
            return deep
        return jnp.hstack([deep, self._embed(x[:, self.num_deep :])])

    def _deep_inputs(self, x: Array) -> Array:
        dense = x[:, : self.num_dense]
        slots = x[:, self.num_dense : self.num_deep]
        return jnp.hstack([dense, self._embed(slots)]) if slots.size else dense

    def _embed(self, slots: Array) -> Array:
        return _weighted_sum(self.embedding[...], slots)


def _weighted_sum(table: Array, slots: Array) -> Array:
    """Returns the weighted sum of the vectors of each row's tokens."""
    half_weights, tokens = jnp.modf(slots)
    return (2 * _GAIN * half_weights[..., None] * table[tokens.astype(jnp.int32)]).sum(axis=1)
