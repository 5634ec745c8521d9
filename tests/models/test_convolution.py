import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxnoise.models import convolution


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def value_and_gradients(function, *arguments):
    @jax.jit
    def run(*arguments):
        value, pullback = jax.vjp(function, *arguments)
        return value, *pullback(normal(*value.shape))

    return run(*arguments)


@pytest.mark.parametrize(
    ("image", "size", "stride"),
    [
        ((8, 8, 2, 16), 3, 1),
        ((7, 13, 3, 17), 3, 1),
        ((3, 5, 1, 196), 3, 1),
        ((5, 6, 2, 1), 3, 1),
        ((1, 2, 2, 16), 3, 1),
        ((7, 6, 2, 16), 3, 2),
        ((5, 4, 2, 16), 1, 2),
        pytest.param((9, 10, 2, 3), 7, 2, marks=pytest.mark.slow),
    ],
)
def test_convolution_equals_lax_in_value_and_gradient(image, size, stride):
    def plain(x, kernel):
        return lax.conv_general_dilated(
            x, kernel, (stride,) * 2, [(size // 2,) * 2] * 2, None, None, ("HWNC", "HWIO", "HWNC")
        )

    arguments = normal(*image), normal(size, size, image[-1], 5)
    ours = value_and_gradients(functools.partial(convolution.convolve, stride=stride), *arguments)
    for found, expected in zip(ours, value_and_gradients(plain, *arguments), strict=True):
        np.testing.assert_allclose(found, expected, rtol=0, atol=5e-6 * np.abs(expected).max())


@pytest.mark.parametrize(("size", "stride"), [(2, 2), (3, 2), (3, 1)])
def test_pooling_equals_lax_in_value_and_gradient(size, stride):
    def plain(x):
        padding = [((size - 1) // 2,) * 2] * 2 + [(0, 0)] * 2
        window, strides = (size, size, 1, 1), (stride, stride, 1, 1)
        return lax.reduce_window(x, -np.inf, lax.max, window, strides, padding)

    x = normal(7, 6, 2, 3).round() - 1  # With ties, and windows that are negative throughout.
    ours = value_and_gradients(lambda x: convolution.max_pool(x, size, stride), x)
    for found, expected in zip(ours, value_and_gradients(plain, x), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)


def exported(platform):
    gradient = jax.grad(lambda x, k: (convolution.convolve(x, k) ** 2).sum(), argnums=(0, 1))
    shapes = jax.ShapeDtypeStruct((8, 8, 2, 16), jnp.float32), normal(3, 3, 16, 16)
    return jax.export.export(jax.jit(gradient), platforms=[platform])(*shapes).mlir_module()


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_accelerators_get_the_native_convolution(platform):
    code = exported(platform)
    assert code.count("stablehlo.convolution") == 3
    assert "dot_general" not in code


def test_cpu_gets_matrix_products():
    assert "stablehlo.convolution" not in exported("cpu")
