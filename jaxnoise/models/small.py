"""The plain networks: an MLP and the 4- and 8-layer CNNs."""

import itertools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.typing import DTypeLike

from jaxnoise.errors import UserError
from jaxnoise.models.layers import BatchNorm, Classifier, ConvNorm, Dense, image_shape, pixels_first


class CNN(Classifier):
    """Stages of `depth` 3×3 convolutions and a 2×2 max-pool, then a `hidden` dense layer."""

    def __init__(
        self,
        input_shape: Sequence[int],
        num_classes: int,
        *,
        stages: Sequence[int],
        depth: int,
        hidden: int,
        rngs: nnx.Rngs,
        dtype: DTypeLike,
        dropout: float = 0.0,
    ):
        shrink = 2 ** len(stages)
        height, width, channels = image_shape(input_shape, min_side=shrink)
        self.convs: nnx.List[ConvNorm] = nnx.List()
        for outputs in stages:
            for layer in range(depth):
                pool = 2 if layer == depth - 1 else None
                self.convs.append(ConvNorm(channels, outputs, 3, bias=True, pool=pool, rngs=rngs))
                channels = outputs
        flat_size = (height // shrink) * (width // shrink) * channels
        self.hidden = Dense(flat_size, hidden, rngs=rngs)
        self.norm = BatchNorm(hidden)
        self.head = Dense(hidden, num_classes, rngs=rngs)
        self.dtype = jnp.dtype(dtype)
        self.dropout = _dropout(dropout, rngs)

    def body(self, x: Array) -> Array:
        x = pixels_first(x)
        for conv in self.convs:
            x = jax.nn.relu(conv(x))
        flat = x.transpose(2, 0, 1, 3).reshape(x.shape[2], -1)
        drop = self.dropout or (lambda x: x)
        return drop(jax.nn.relu(self.norm(self.hidden(drop(flat)))))


class MLP(Classifier):
    """Dense layers with ReLU. The first of `widths` is that of the flattened input."""

    def __init__(
        self,
        widths: Sequence[int],
        num_classes: int,
        rngs: nnx.Rngs,
        dtype: DTypeLike,
        dropout: float = 0.0,
    ):
        self.layers = nnx.List(Dense(a, b, rngs=rngs) for a, b in itertools.pairwise(widths))
        self.head = Dense(widths[-1], num_classes, rngs=rngs)
        self.dtype = jnp.dtype(dtype)
        self.input_dropout = _dropout(dropout / 3, rngs)
        self.dropout = _dropout(dropout, rngs)

    def body(self, x: Array) -> Array:
        x = x.reshape(len(x), -1)
        if self.input_dropout is not None:
            x = self.input_dropout(x)
        for layer in self.layers:
            x = jax.nn.relu(layer(x))
            if self.dropout is not None:
                x = self.dropout(x)
        return x


def cnn4(
    input_shape: Sequence[int],
    num_classes: int,
    *,
    rngs: nnx.Rngs,
    dtype: DTypeLike = jnp.float32,
    dropout: float = 0.0,
) -> CNN:
    """The 4-layer CNN of the MNIST recipes (Ma et al., 2020). They have no `dropout`."""
    return CNN(
        input_shape,
        num_classes,
        stages=(32, 64),
        depth=1,
        hidden=128,
        rngs=rngs,
        dtype=dtype,
        dropout=dropout,
    )


def cnn8(
    input_shape: Sequence[int], num_classes: int, *, rngs: nnx.Rngs, dtype: DTypeLike = jnp.float32
) -> CNN:
    """The 8-layer CNN of the CIFAR-10 recipes (Ma et al., 2020). Its last stage is 196 wide."""
    return CNN(
        input_shape, num_classes, stages=(64, 128, 196), depth=2, hidden=256, rngs=rngs, dtype=dtype
    )


def mlp(
    input_shape: Sequence[int],
    num_classes: int,
    *,
    rngs: nnx.Rngs,
    dtype: DTypeLike = jnp.float32,
    widths: Sequence[int] = (256, 256),
    dropout: float = 0.0,
) -> MLP:
    """A perceptron with hidden layers of `widths`, for tables. With `widths=()` it is linear.

    `dropout` is the rate after each hidden layer; the inputs are dropped at a third of it.

    >>> model = mlp((5,), 3, widths=(16,), rngs=nnx.Rngs(0))
    >>> model(jnp.zeros((2, 5))).shape
    (2, 3)
    """
    if not isinstance(widths, Sequence) or not all(isinstance(w, int) and w > 0 for w in widths):
        raise UserError(f"widths must be positive integers such as (256,), not {widths!r}.")
    return MLP((math.prod(input_shape), *widths), num_classes, rngs, dtype, dropout)


def _dropout(rate: float, rngs: nnx.Rngs) -> nnx.Dropout | None:
    """None at a rate of 0, so that the model holds no random stream."""
    if not 0 <= rate < 1:
        raise UserError(f"dropout must be from 0 to below 1, not {rate!r}.")
    return nnx.Dropout(rate, rngs=rngs) if rate else None
