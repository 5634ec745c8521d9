"""3×3 convolution by Winograd's minimal filtering algorithm F(4×4, 3×3), for CPUs.

XLA's matrix product runs near a CPU's peak and its convolution does not. So the image is cut into
6×6 patches, and patches and kernel are mapped to a basis where convolving is 36 independent matrix
products over the channels: a quarter of the direct method's multiplications.

Lavin and Gray, Fast Algorithms for Convolutional Neural Networks, 2016.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def _evaluation(terms: int) -> np.ndarray:
    """The matrix that evaluates a polynomial of `terms` × `terms` coefficients at 6 × 6 points."""
    # These points and infinity round several times less than the usual 0, ±1, ±2.
    finite = np.vander([0, 0.625, -0.625, 1.5, -1.5], terms, increasing=True)
    matrix = np.vstack([finite, np.eye(terms)[-1]])
    return np.kron(matrix, matrix)


_KERNEL, _TILE, _PATCH = _evaluation(3), _evaluation(4), np.linalg.inv(_evaluation(6)).T


def _transform(matrix: np.ndarray, x: Array) -> Array:
    return jnp.tensordot(matrix.astype(x.dtype), x, 1)


def _blocks(x: Array, halo: int) -> Array:
    """Gathers each 4×4 tile and `halo` pixels around it, as `[pixel, tile × N, C]`."""
    height, width, _, channels = x.shape
    size, outside = 4 + 2 * halo, height * width
    margins = [(halo, halo + -side % 4) for side in (height, width)]
    pixels = np.pad(np.arange(outside).reshape(height, width), margins, constant_values=outside)
    windows = np.lib.stride_tricks.sliding_window_view(pixels, (size, size))[::4, ::4]
    rows = windows.transpose(2, 3, 0, 1).ravel()

    # Inlined early, XLA fuses the layers before into the gather and the loop no longer vectorizes,
    # which doubles the time of a step. An optimization barrier does not prevent that on a CPU.
    @jax.jit(inline=jax.Inline.XLA_LATE)
    def gather(x: Array) -> Array:
        return x.reshape(outside, *x.shape[2:]).at[rows].get(mode="fill", fill_value=0)

    return gather(x).reshape(size * size, -1, channels)


def _filter(patches: Array, kernel: Array, shape: tuple[int, ...]) -> Array:
    """Applies `kernel` to the transformed patches of images of `shape`."""
    height, width, batch, _ = shape
    weights = _transform(_KERNEL, kernel.reshape(9, *kernel.shape[2:]))
    tiles = _transform(_TILE.T, patches @ weights)
    down, across = -(-height // 4), -(-width // 4)
    image = tiles.reshape(4, 4, down, across, batch, -1).transpose(2, 0, 3, 1, 4, 5)
    return image.reshape(4 * down, 4 * across, batch, -1)[:height, :width]


def _forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    return _filter(_transform(_PATCH, _blocks(x, halo=1)), kernel, x.shape), (x, kernel)


def _backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    # Both gradients are convolutions of the cotangent, so they share its transformed patches.
    # Autodiff would keep the input's patches, 2.25 times its size, and scatter the gradient back.
    x, kernel = saved
    patches = _transform(_PATCH, _blocks(cotangent, halo=1))
    tiles = _transform(_TILE, _blocks(x, halo=0))
    products = jax.lax.dot_general(tiles, patches, (((1,), (1,)), ((0,), (0,))))
    kernel_gradient = _transform(_KERNEL.T, products).reshape(kernel.shape)[::-1, ::-1]
    return _filter(patches, kernel[::-1, ::-1].swapaxes(2, 3), x.shape), kernel_gradient


@jax.custom_vjp
def convolve(x: Array, kernel: Array) -> Array:
    """Convolves `[H, W, N, C]` images with a `[3, 3, C, K]` kernel, with stride and padding 1."""
    return _forward(x, kernel)[0]


convolve.defvjp(_forward, _backward)
