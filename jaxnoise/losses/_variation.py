"""Variation-bounded losses, whose steepest slope is a bounded multiple of their flattest."""

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxnoise.losses import _numerics
from jaxnoise.losses._arguments import Scalar, number
from jaxnoise.losses._loss import Terms
from jaxnoise.losses._prediction import Classes
from jaxnoise.losses._separable import SeparableLoss


class VariationCrossEntropy(SeparableLoss):
    name = "vce"
    a: Scalar

    def active(self, log_p: Array) -> Array:
        return -_numerics.log_shifted(log_p, self.a)


def vce(a: ArrayLike) -> VariationCrossEntropy:
    """Variation cross-entropy, whose slope is bounded: `-log(p_y + a)`, for `a >= 0`.

    Its variation ratio is `(1 + a) / a`. A larger `a` tolerates more noise and fits more slowly.
    The gradient shrinks like `1 / a`, so pair `a` with a weight.

    Try `10 * vce(a=4)` for about 10 classes, and `5 * nce() + vce(a=0.2)` for 100.

    >>> print(f"{vce(a=0.25)(jnp.zeros(4), 0):.4f}")
    0.6931

    Reference: "Variation-Bounded Losses for Learning with Noisy Labels", equation 3.7.
    """
    return VariationCrossEntropy(number("vce's a", a, at_least=0))


class VariationExponential(SeparableLoss):
    name = "vel"
    a: Scalar

    def active(self, log_p: Array) -> Array:
        return jnp.exp(-jnp.log(self.a) * jnp.exp(log_p))


def vel(a: ArrayLike) -> VariationExponential:
    """The variation exponential loss: `a ** -p_y`, for `a > 1`.

    Its variation ratio is `a`. A smaller `a` tolerates more noise and fits more slowly.

    Try `11 * vel(a=1.25)` for about 10 classes, and `5 * nce() + vel(a=6)` for 100.

    >>> print(f"{vel(a=4)(jnp.zeros(2), 0):.4f}")
    0.5000

    Reference: "Variation-Bounded Losses for Learning with Noisy Labels", equation 3.8.
    """
    return VariationExponential(number("vel's a", a, above=1))


class VariationMeanError(SeparableLoss):
    name = "vmse"
    a: Scalar
    power: Scalar

    def active_term(self, classes: Classes) -> Terms:
        return _numerics.power(self.a - jnp.exp(classes.log_p), self.power) / classes.num_classes

    def passive_term(self, classes: Classes) -> Terms:
        return jnp.exp(self.power * classes.log_p) / classes.num_classes

    def __repr__(self) -> str:
        return super().__repr__().replace(", power=2)", ")").replace("vmse(a=1)", "mse()")


def vmse(a: ArrayLike, power: ArrayLike = 2.0) -> VariationMeanError:
    """The variation mean squared error: `mean_k |a * onehot(y)_k - p_k| ** power`, for `a >= 1`.

    At power 2 its variation ratio is `a / (a - 1)`. A larger `a` tolerates more noise, and scales
    the gradient by about `2a / K`.

    Try `vmse(a=30)` for about 10 classes, and `5 * nce() + vmse(a=20)` for 100.

    >>> print(f"{vmse(a=2)(jnp.zeros(2), 0):.4f}")
    1.2500

    Reference: "Variation-Bounded Losses for Learning with Noisy Labels", equation 3.9 and
    Corollary 1.
    """
    return VariationMeanError(
        number("vmse's a", a, at_least=1), number("vmse's power", power, above=0)
    )


def mse() -> VariationMeanError:
    """The mean squared error of the probabilities: `mean_k (onehot(y)_k - p_k) ** 2`.

    >>> print(f"{mse()(jnp.zeros(2), 0):.4f}")
    0.2500

    Reference: Ghosh et al. 2017, "Robust Loss Functions under Label Noise for Deep Neural
    Networks".
    """
    return vmse(a=1.0)
