"""Convolution and pooling of `[H, W, N, C]` images.

With the pixel axes first, a shift or a stride moves whole `[N, C]` blocks, which is what makes
these fast on a CPU. On other platforms XLA picks the layout in memory for itself.

On a CPU, XLA's matrix product runs near the peak speed and its convolution does not, so there
convolutions are written as products. Most 3×3 ones use Winograd's algorithm F(4×4, 3×3): the image
is cut into 6×6 patches, and patches and kernel are mapped to a basis where convolving is 36 matrix
products over the channels. That takes a quarter of the direct method's multiplications.

Lavin and Gray, Fast Algorithms for Convolutional Neural Networks, 2016.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# On a CPU, XLA fuses a chain of layers into one loop that repeats their work for every element
# and no longer vectorizes. It ignores optimization barriers, but not a call that is inlined late.
unfused = functools.partial(jax.jit, inline=jax.Inline.XLA_LATE)


@jax.jit
def stored[Arrays](x: Arrays) -> Arrays:
    """Returns `x`. A CPU writes it, and its gradient, to memory instead of recomputing them."""
    # The barrier only keeps JAX from dropping a call that does nothing.
    return lax.platform_dependent(x, cpu=unfused(lax.optimization_barrier), default=lambda x: x)


def _taps(x: Array, size: int, stride: int, padding: int, fill: float = 0) -> list[Array]:
    """For each position in a window, the image of what every window holds there."""
    x = jnp.pad(x, [(padding, padding), (padding, padding), (0, 0), (0, 0)], constant_values=fill)
    height, width = x.shape[0] - size + 1, x.shape[1] - size + 1
    return [
        lax.slice(x, (i, j, 0, 0), (i + height, j + width, *x.shape[2:]), (stride, stride, 1, 1))
        for i in range(size)
        for j in range(size)
    ]


def _convolve_by_products(x: Array, kernel: Array, stride: int) -> Array:
    # Winograd's transforms would magnify the rounding of bfloat16.
    wide = jnp.promote_types(x.dtype, jnp.float32)
    images, kernel = x.astype(wide), kernel.astype(wide)
    size, _, inputs, outputs = kernel.shape
    # With fewer channels or pixels, the transforms cost more than they save.
    if size == 3 and stride == 1 and inputs >= 16 and min(x.shape[:2]) > 2:
        return _winograd(images, kernel).astype(x.dtype)
    # Otherwise im2col: each window becomes a row, and one product applies the kernel to all.
    columns = jnp.concatenate(_taps(images, size, stride, size // 2), axis=-1)
    y = columns.reshape(-1, columns.shape[-1]) @ kernel.reshape(-1, outputs)
    return y.reshape(*columns.shape[:-1], outputs).astype(x.dtype)


def _convolve_natively(x: Array, kernel: Array, stride: int) -> Array:
    padding = len(kernel) // 2
    return lax.conv_general_dilated(
        x,
        kernel.astype(x.dtype),
        window_strides=(stride, stride),
        padding=[(padding, padding), (padding, padding)],
        dimension_numbers=("HWNC", "HWIO", "HWNC"),
    )


@functools.partial(jax.jit, static_argnames="stride")
def convolve(x: Array, kernel: Array, stride: int = 1) -> Array:
    """Convolves with a `[size, size, C, K]` kernel, padding every side by `size // 2`."""
    return lax.platform_dependent(
        x,
        kernel,
        cpu=functools.partial(_convolve_by_products, stride=stride),
        default=functools.partial(_convolve_natively, stride=stride),
    )


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def max_pool(x: Array, size: int, stride: int) -> Array:
    """Takes the largest value of each window, padding every side by `(size - 1) // 2`."""
    return stored(_largest(x, size, stride)[0])


def _largest(x: Array, size: int, stride: int) -> tuple[Array, Array]:
    """Each window's largest value and, in one byte, the first position that has it."""
    taps = _taps(x, size, stride, (size - 1) // 2, -jnp.inf)
    largest = functools.reduce(jnp.maximum, taps)
    winner = jnp.zeros(largest.shape, jnp.int8)
    for i in reversed(range(len(taps))):
        winner = jnp.where(taps[i] == largest, i, winner)
    return largest, winner


def _max_pool_forward(x: Array, size: int, stride: int) -> tuple[Array, tuple[Array, Array]]:
    # The gradient of `reduce_window` would search for the winner again, one element at a time.
    largest, winner = stored(_largest(x, size, stride))
    return largest, (winner, x[..., :0])  # The empty array carries the shape.


def _max_pool_backward(
    size: int, stride: int, saved: tuple[Array, Array], cotangent: Array
) -> tuple[Array]:
    # Each `stride`-wide block of pixels collects from the windows that reach it. Autodiff would
    # make a whole image for each position in a window.
    winner, (height, width) = saved[0], saved[1].shape[:2]
    padding, reach = (size - 1) // 2, math.ceil(size / stride)
    down, across = (math.ceil((padding + side) / stride) for side in (height, width))
    margins = [(reach - 1, down - winner.shape[0]), (reach - 1, across - winner.shape[1])]
    winners, cotangents = (
        _taps(jnp.pad(a, [*margins, (0, 0), (0, 0)]), reach, 1, 0) for a in (winner, cotangent)
    )
    positions = np.full((reach * stride, reach * stride), -1, np.int8)
    positions[:size, :size] = np.arange(size * size).reshape(size, size)
    blocks = positions.reshape(reach, stride, reach, stride).swapaxes(1, 2)
    # The first tap is the farthest window, of which this block is the last.
    blocks = blocks.reshape(-1, stride, 1, stride, 1, 1)[::-1]
    total = sum(
        jnp.where(won[:, None, :, None] == block, share[:, None, :, None], 0)
        for block, won, share in zip(blocks, winners, cotangents, strict=True)
    )
    image = jnp.reshape(total, (down * stride, across * stride, *cotangent.shape[2:]))
    return (image[padding : padding + height, padding : padding + width],)


max_pool.defvjp(_max_pool_forward, _max_pool_backward)


def _vandermonde(terms: int) -> np.ndarray:
    """The matrix that evaluates a polynomial of `terms` × `terms` coefficients at 6 × 6 points."""
    # These points and infinity round several times less than the usual 0, ±1, ±2.
    finite = np.vander([0, 0.625, -0.625, 1.5, -1.5], terms, increasing=True)
    matrix = np.vstack([finite, np.eye(terms)[-1]])
    return np.kron(matrix, matrix)


# Lavin and Gray's G, A and Bᵀ, for both axes at once.
_KERNEL = _vandermonde(3)
_TILE = _vandermonde(4)
_PATCH = np.linalg.inv(_vandermonde(6)).T


def _transform(matrix: np.ndarray, x: Array) -> Array:
    return jnp.tensordot(matrix.astype(x.dtype), x, 1)


def _tiles(x: Array, halo: int) -> Array:
    """Gathers each 4×4 tile and `halo` pixels around it, as `[pixel, tile × N, C]`."""
    height, width, _, channels = x.shape
    size, num_pixels = 4 + 2 * halo, height * width
    # Padding up to whole tiles holds an index past the end, which the gather fills with 0.
    margins = [(halo, halo + -side % 4) for side in (height, width)]
    pixels = np.pad(
        np.arange(num_pixels).reshape(height, width), margins, constant_values=num_pixels
    )
    windows = np.lib.stride_tricks.sliding_window_view(pixels, (size, size))[::4, ::4]
    rows = windows.transpose(2, 3, 0, 1).ravel()

    @unfused
    def gather(x: Array) -> Array:
        return x.reshape(num_pixels, *x.shape[2:]).at[rows].get(mode="fill", fill_value=0)

    return gather(x).reshape(size * size, -1, channels)


def _filter(patches: Array, kernel: Array, shape: tuple[int, ...]) -> Array:
    """Applies `kernel` to the transformed patches of images of `shape`."""
    height, width, batch, _ = shape
    weights = _transform(_KERNEL, kernel.reshape(9, *kernel.shape[2:]))
    tiles = _transform(_TILE.T, patches @ weights)
    down, across = math.ceil(height / 4), math.ceil(width / 4)

    @unfused
    def arrange(tiles: Array) -> Array:
        image = tiles.reshape(4, 4, down, across, batch, -1).transpose(2, 0, 3, 1, 4, 5)
        return image.reshape(4 * down, 4 * across, batch, -1)[:height, :width]

    return arrange(tiles)


def _winograd_forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    patches = _transform(_PATCH, _tiles(x, halo=1))
    return _filter(patches, kernel, x.shape), (x, kernel)


@unfused  # Or XLA puts off the kernel's gradient, and keeps the patches of every layer for it.
def _winograd_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    # Both gradients are convolutions of the cotangent, so they share its transformed patches.
    # Autodiff would keep the input's patches, 2.25 times its size, and scatter the gradient back.
    x, kernel = saved
    patches = _transform(_PATCH, _tiles(cotangent, halo=1))
    tiles = _transform(_TILE, _tiles(x, halo=0))
    products = jax.lax.dot_general(tiles, patches, (((1,), (1,)), ((0,), (0,))))
    kernel_gradient = _transform(_KERNEL.T, products).reshape(kernel.shape)[::-1, ::-1]
    transposed_kernel = kernel[::-1, ::-1].swapaxes(2, 3)
    x_gradient = _filter(patches, transposed_kernel, x.shape)
    return x_gradient, kernel_gradient


@jax.custom_vjp
def _winograd(x: Array, kernel: Array) -> Array:
    """Convolves `[H, W, N, C]` images with a `[3, 3, C, K]` kernel, with stride and padding 1."""
    return _winograd_forward(x, kernel)[0]


_winograd.defvjp(_winograd_forward, _winograd_backward)
