"""A small convolutional network that learns in few epochs.

Reference: the whitened input and the identity initialization are from Jordan, "94% on CIFAR-10 in
3.29 Seconds on a Single GPU" (2024).
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from jax.typing import DTypeLike

from jaxnoise.errors import UserError
from jaxnoise.models.layers import BatchNorm, Classifier, ConvNorm, Dense, image_shape, pixels_first

_FEATURE_SCALE = 1 / 8  # Lets the head share a large learning rate with the rest.


class FastCNN(Classifier):
    """Whitening; stages of a convolution, a max-pool and a convolution; global max-pooling."""

    def __init__(
        self,
        channels: int,
        num_classes: int,
        widths: Sequence[int],
        stride: int,
        mirror: bool,
        rngs: nnx.Rngs,
        dtype: DTypeLike,
    ):
        self.whitening = BatchNorm(4 * channels)
        self.convs: nnx.List[ConvNorm] = nnx.List()
        channels *= 8
        for stage, width in enumerate(widths):
            pool = 2 if stage or stride == 1 else None
            self.convs.append(_near_identity(ConvNorm(channels, width, 3, pool=pool, rngs=rngs)))
            self.convs.append(_near_identity(ConvNorm(width, width, 3, rngs=rngs)))
            channels = width
        self.head = Dense(channels, num_classes, rngs=rngs)
        self.stride, self.mirror, self.dtype = stride, mirror, jnp.dtype(dtype)

    def body(self, x: Array) -> Array:
        evaluating = self.whitening.use_running_average
        if self.mirror and evaluating:
            return (self._features(x) + self._features(x[:, :, ::-1])) / 2
        return self._features(x)

    def _features(self, x: Array) -> Array:
        x = self.whitening(_patch_frequencies(pixels_first(x), self.stride))
        x = jax.nn.relu(jnp.concatenate([x, -x], axis=-1))
        for conv in self.convs:
            x = jax.nn.relu(conv(x))
        return _FEATURE_SCALE * x.max(axis=(0, 1))


def _patch_frequencies(x: Array, stride: int) -> Array:
    """The cosine transform of each 2×2 patch, over its rows, columns and colours.

    In natural images these are nearly uncorrelated, so standardizing them whitens the patch.
    """
    import scipy.fft

    height, width, _, channels = x.shape
    x = jnp.pad(x, [(0, 1), (0, 1), (0, 0), (0, 0)], mode="edge")
    taps = [x[i : i + height : stride, j : j + width : stride] for i in (0, 1) for j in (0, 1)]
    pixels = np.eye(4 * channels).reshape(-1, 2, 2, channels)
    basis = scipy.fft.dctn(pixels, axes=(1, 2, 3), norm="ortho").reshape(4 * channels, -1)
    return jnp.concatenate(taps, axis=-1) @ basis.astype(x.dtype)


def _near_identity(layer: ConvNorm) -> ConvNorm:
    """Makes the layer's first outputs copy its inputs."""
    identity = np.zeros(layer.kernel.shape, np.float32)
    _, _, inputs, outputs = identity.shape
    identity[1, 1] = np.sqrt(2) * np.eye(inputs, outputs)  # As long as the other filters.
    layer.kernel[...] = jnp.where(identity.any(axis=(0, 1, 2)), identity, layer.kernel[...])
    return layer


def fast_cnn(
    input_shape: Sequence[int],
    num_classes: int,
    *,
    rngs: nnx.Rngs,
    dtype: DTypeLike = jnp.float32,
    widths: Sequence[int] = (32, 96, 128),
    stride: int = 2,
    mirror: bool = False,
) -> FastCNN:
    """The network of the fast recipe. It has a stage for each of `widths`.

    With `stride=2` the whitening layer halves the image, in place of the first max-pool. That takes
    a third less time on a CPU than `stride=1`. With `mirror`, evaluation averages each image with
    its reflection, which suits data that is trained with flips.
    """
    if not isinstance(widths, Sequence) or not all(isinstance(w, int) and w > 0 for w in widths):
        raise UserError(f"widths must be positive integers such as (32, 64), not {widths!r}.")
    if stride not in (1, 2):
        raise UserError(f"stride must be 1 or 2, not {stride!r}.")
    _, _, channels = image_shape(input_shape, min_side=2 ** len(widths))
    return FastCNN(channels, num_classes, widths, stride, mirror, rngs, dtype)
