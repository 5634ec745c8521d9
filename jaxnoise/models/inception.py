"""GoogLeNet with BatchNorm and without auxiliary heads or dropout.

Szegedy et al., Going Deeper with Convolutions, 2015.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.typing import DTypeLike

from jaxnoise.errors import UserError
from jaxnoise.models.convolution import max_pool, stored, unfused
from jaxnoise.models.layers import Classifier, ConvNorm, Dense, image_shape, pixels_first

# Channels of each block: 1×1; reduction and 3×3; reduction and second 3×3; projection of the pool.
_STAGES = (
    ((64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)),
    (
        (192, 96, 208, 16, 48, 64),
        (160, 112, 224, 24, 64, 64),
        (128, 128, 256, 24, 64, 64),
        (112, 144, 288, 32, 64, 64),
        (256, 160, 320, 32, 128, 128),
    ),
    ((256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)),
)
_RECOMPUTE_ABOVE = 2**25  # Numbers in one array: 128 MiB.


class Inception(nnx.Module):
    """Four branches side by side. As in torchvision, the paper's 5×5 branch is 3×3."""

    def __init__(self, inputs: int, widths: Sequence[int], rngs: nnx.Rngs):
        point, reduce_a, a, reduce_b, b, pooled = widths
        self.point = ConvNorm(inputs, point, 1, rngs=rngs)
        self.reduce_a = ConvNorm(inputs, reduce_a, 1, rngs=rngs)
        self.a = ConvNorm(reduce_a, a, 3, rngs=rngs)
        self.reduce_b = ConvNorm(inputs, reduce_b, 1, rngs=rngs)
        self.b = ConvNorm(reduce_b, b, 3, rngs=rngs)
        self.pooled = ConvNorm(inputs, pooled, 1, rngs=rngs)
        self.outputs = point + a + b + pooled

    def __call__(self, x: Array) -> Array:
        x = stored(x)  # So that one gradient is kept for the block before, and not four.
        point = _branch(x, self.point)
        b = _branch(x, self.reduce_b, self.b)
        pooled = _branch(x, self.pooled, pool=True)
        a = _branch(x, self.reduce_a, self.a)
        return jnp.concatenate([point, a, b, pooled], axis=-1)


def _branch(x: Array, *convs: ConvNorm, pool: bool = False) -> Array:
    """Applies layers with ReLU. Of large arrays, a CPU keeps only `x` for the backward pass."""
    graph, state = nnx.split(convs)

    def apply(x: Array, state: nnx.State) -> tuple[Array, nnx.State]:
        layers = nnx.merge(graph, state, copy=True)
        x = max_pool(x, 3, 1) if pool else x
        for layer in layers:
            x = jax.nn.relu(layer(x))
        return x, nnx.state(layers, nnx.BatchStat)

    largest = math.prod(x.shape[:-1]) * max(convs[0].kernel.shape[2:])
    recompute = largest > _RECOMPUTE_ABOVE and jax.default_backend() == "cpu"
    # Without `unfused`, XLA would see that the work is repeated, and keep its results after all.
    y, statistics = (unfused(jax.checkpoint(apply)) if recompute else apply)(x, state)
    if not convs[0].norm.use_running_average:  # A model in evaluation may be a constant of `jit`.
        nnx.update(convs, statistics)
    return y


class GoogLeNet(Classifier):
    """A stem, nine Inception blocks in three stages, and an average over the pixels."""

    def __init__(
        self, stem: Sequence[ConvNorm], num_classes: int, rngs: nnx.Rngs, dtype: DTypeLike
    ):
        self.stem = nnx.List(stem)
        self.stages: nnx.List[nnx.List[Inception]] = nnx.List()
        inputs = stem[-1].kernel.shape[-1]
        for stage in _STAGES:
            self.stages.append(nnx.List())
            for widths in stage:
                block = Inception(inputs, widths, rngs)
                self.stages[-1].append(block)
                inputs = block.outputs
        self.head = Dense(inputs, num_classes, rngs=rngs)
        self.dtype = jnp.dtype(dtype)

    def body(self, x: Array) -> Array:
        x = _branch(pixels_first(x), *self.stem)
        for i, stage in enumerate(self.stages):
            if i > 0:
                x = max_pool(x, 3, 2)
            for block in stage:
                x = block(x)
        return x.mean((0, 1))


def googlenet(
    input_shape: Sequence[int],
    num_classes: int,
    *,
    rngs: nnx.Rngs,
    dtype: DTypeLike = jnp.float32,
    stem: str = "cifar",
) -> GoogLeNet:
    """GoogLeNet. The `"cifar"` stem is one 3×3 convolution; `"imagenet"` shrinks eight times."""
    channels = image_shape(input_shape)[2]
    if stem == "cifar":
        convs = [ConvNorm(channels, 192, 3, rngs=rngs)]
    elif stem == "imagenet":
        convs = [
            ConvNorm(channels, 64, 7, stride=2, pool=3, rngs=rngs),
            ConvNorm(64, 64, 1, rngs=rngs),
            ConvNorm(64, 192, 3, pool=3, rngs=rngs),
        ]
    else:
        raise UserError(f'stem must be "cifar" or "imagenet", not {stem!r}.')
    return GoogLeNet(convs, num_classes, rngs, dtype)
