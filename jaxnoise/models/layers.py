"""The layers that all classifiers are made of, with PyTorch's conventions."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.typing import DTypeLike

from jaxnoise.errors import UserError
from jaxnoise.models.convolution import convolve, max_pool, stored

_MOMENTUM, _EPSILON = 0.9, 1e-5


def _uniform(rngs: nnx.Rngs, shape: tuple[int, ...], bound: float) -> nnx.Param:
    """Draws a parameter from `[-bound, bound)`.

    JAX compiles a sampler for every new shape, which would take seconds for a ResNet. So this
    draws one of a few lengths and cuts it to size on the host.
    """
    size = math.prod(shape)
    length = 4 ** max(9, math.ceil(math.log(size, 4)))
    drawn = jax.random.uniform(rngs.params(), (length,), jnp.float32, -bound, bound)
    flat = drawn if isinstance(drawn, jax.core.Tracer) else np.asarray(drawn)
    return nnx.Param(jnp.asarray(flat[:size].reshape(shape)))


def _full(width: int, value: float) -> Array:
    return jnp.asarray(np.full(width, value, np.float32))


class Dense(nnx.Module):
    """A fully connected layer with Glorot-uniform weights."""

    def __init__(self, inputs: int, outputs: int, *, rngs: nnx.Rngs):
        self.kernel = _uniform(rngs, (inputs, outputs), math.sqrt(6 / (inputs + outputs)))
        self.bias = _uniform(rngs, (outputs,), inputs**-0.5)

    def __call__(self, x: Array) -> Array:
        return x @ self.kernel[...].astype(x.dtype) + self.bias[...].astype(x.dtype)


class BatchNorm(nnx.Module):
    """Batch normalization of the last axis, in float32.

    Unlike Flax's, it keeps the unbiased variance for evaluation, as the papers' code does.
    """

    def __init__(self, width: int, scale: float = 1):
        self.scale = nnx.Param(_full(width, scale))
        self.bias = nnx.Param(_full(width, 0))
        self.mean = nnx.BatchStat(_full(width, 0))
        self.var = nnx.BatchStat(_full(width, 1))
        self.use_running_average = False

    def set_view(self, use_running_average: bool | None = None) -> None:
        """Lets `nnx.view` switch the mode, as `train` and `eval` do."""
        if use_running_average is not None:
            self.use_running_average = use_running_average

    def _moments(self, x: Array, shift: Array | float) -> tuple[Array, Array]:
        if self.use_running_average:
            return self.mean[...] - shift, self.var[...]
        axes = tuple(range(x.ndim - 1))
        count = x.size // x.shape[-1]
        mean = stored(x.mean(axes))
        var = jnp.maximum(stored(jnp.square(x).mean(axes)) - jnp.square(mean), 0)
        unbiased = var * (count / max(count - 1, 1))
        self.mean[...] = _MOMENTUM * self.mean[...] + (1 - _MOMENTUM) * (mean + shift)
        self.var[...] = _MOMENTUM * self.var[...] + (1 - _MOMENTUM) * unbiased
        return mean, var

    def __call__(self, x: Array, shift: Array | float = 0.0, pool: int | None = None) -> Array:
        """Normalizes `x + shift`, then takes the maximum of `pool`-wide windows at stride 2."""
        y = x.astype(jnp.promote_types(x.dtype, jnp.float32))
        scale = self.scale[...]
        mean, var = self._moments(y, shift)
        if pool:
            # Normalizing is monotone, so pooling can go first and leave it a quarter of the work.
            sign = stored(jnp.where(scale < 0, -1, 1).astype(y.dtype))
            y = sign * max_pool(sign * y, pool, 2)
        # Here and in the variance, `y - mean` would be one more array to write and to keep.
        gain = scale * jax.lax.rsqrt(var + _EPSILON)
        return (y * stored(gain) + stored(self.bias[...] - mean * gain)).astype(x.dtype)


class ConvNorm(nnx.Module):
    """A He-uniform convolution of `[H, W, N, C]` images, BatchNorm and, if asked, max-pooling."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int,
        *,
        rngs: nnx.Rngs,
        stride: int = 1,
        bias: bool = False,
        scale: float = 1,
        pool: int | None = None,
    ):
        fan_in = size * size * inputs
        self.kernel = _uniform(rngs, (size, size, inputs, outputs), math.sqrt(6 / fan_in))
        self.bias = _uniform(rngs, (outputs,), fan_in**-0.5) if bias else None
        self.norm = BatchNorm(outputs, scale)
        self.stride, self.pool = stride, pool

    def __call__(self, x: Array) -> Array:
        y = convolve(x, self.kernel[...], self.stride)
        # BatchNorm cancels a bias, so it only has to enter the running mean.
        bias = 0.0 if self.bias is None else self.bias[...]
        return self.norm(y, shift=bias, pool=self.pool)


class Classifier(nnx.Module):
    """A network of a `body`, which computes in `dtype`, and a float32 dense `head`."""

    head: Dense
    dtype: DTypeLike

    def body(self, x: Array) -> Array:
        """Maps a batch to `[N, D]` features."""
        raise NotImplementedError

    def features(self, x: Array) -> Array:
        """Returns the `[N, D]` input of the last layer."""
        return self.body(x.astype(self.dtype)).astype(self.head.kernel.dtype)

    def __call__(self, x: Array) -> Array:
        return self.head(self.features(x))


def pixels_first(images: Array) -> Array:
    """Turns `[N, H, W, C]` into the `[H, W, N, C]` of `ConvNorm`."""
    return images.transpose(1, 2, 0, 3)


def image_shape(input_shape: Sequence[int], min_side: int = 1) -> tuple[int, int, int]:
    """Returns the height, width and channels of inputs that a convolutional model can take."""
    if len(input_shape) != 3 or min(input_shape[:2]) < min_side:
        raise UserError(
            "This model needs (height, width, channels) images of at least "
            f"{min_side}×{min_side}, but an example has shape {tuple(input_shape)}. "
            "Use the model mlp."
        )
    height, width, channels = input_shape
    return height, width, channels
