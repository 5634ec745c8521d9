"""Additive label normalization: losses whose sum over all labels is zero."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxnoise._pytree import static
from jaxnoise.losses._arguments import Scalar, number
from jaxnoise.losses._loss import Loss, Terms
from jaxnoise.losses._numerics import log_shifted, power
from jaxnoise.losses._prediction import Classes
from jaxnoise.losses._separable import (
    Elementwise,
    SeparableLoss,
    apply_to_probability,
    require_function,
)


class AdditiveLoss(SeparableLoss):
    """`-f_y(p_y) + mean_{k != y} f_k(p_k)`, where a subclass's `score` is the increasing `f`."""

    def score(self, classes: Classes) -> Terms:
        raise NotImplementedError

    def active_term(self, classes: Classes) -> Terms:
        return -self.score(classes)

    def passive_term(self, classes: Classes) -> Terms:
        return self.score(classes) / jnp.maximum(classes.num_classes - 1, 1)


class UserAdditive(AdditiveLoss):
    name = "additive"
    f: Elementwise = static()

    def score(self, classes: Classes) -> Terms:
        return apply_to_probability(self.f, classes.log_p)


def additive(f: Elementwise) -> Loss:
    """A noise-robust loss from any increasing `f`: `-f(p_y) + mean_{k != y} f(p_k)`.

    This is `-<labels.normalize(y), f(p)>`. Symmetric noise of rate `eta` only scales its
    expectation, by `1 - K * eta / (K - 1)`. `f` is elementwise, and sees probabilities kept between
    the smallest normal number and the largest number below 1.

    Try `additive(jnp.sqrt)`.

    >>> print(f"{additive(jnp.sqrt)(jnp.log(jnp.array([0.64, 0.36])), 0):.4f}")
    -0.2000

    Reference: "Achieving Noise Robustness by Additive Normalization of Labels", Theorem 1.
    """
    return UserAdditive(require_function("f", f))


class NoiseRobustFocal(AdditiveLoss):
    name = "nrfl"
    gamma: Scalar
    eps: Scalar

    def score(self, classes: Classes) -> Terms:
        log_p = log_shifted(classes.log_p, self.eps) - jnp.log1p(self.eps)
        return power(1 - jnp.exp(classes.log_p), self.gamma) * log_p


def nrfl(gamma: ArrayLike = 0.01, eps: ArrayLike = 1e-7) -> NoiseRobustFocal:
    """The noise-robust focal loss: additive, with `f(p) = (1-p)**gamma * log((p+eps) / (1+eps))`.

    The paper prints this loss with the opposite sign, which its own theorem contradicts. Its `f`
    is ours at `eps=0`, which has no lower bound and drives the logits apart without end.

    Try the defaults. The paper trains it with ten times cross-entropy's learning rate.

    >>> print(f"{nrfl(gamma=0)(jnp.log(jnp.array([0.8, 0.2])), 0):.4f}")
    -1.3863

    Reference: "Achieving Noise Robustness by Additive Normalization of Labels", section 4.2.
    """
    return NoiseRobustFocal(
        number("nrfl's gamma", gamma, at_least=0), number("nrfl's eps", eps, at_least=0)
    )


class WeightedRobustLog(AdditiveLoss):
    name = "wrll"
    frequencies: Float[Array, " classes"]

    def score(self, classes: Classes) -> Terms:
        alpha = 1 / jnp.where(self.frequencies == 0, 1, self.frequencies)
        sharding = jax.typeof(classes.ids).sharding  # A mesh with explicit axes must be told.
        alpha = alpha.at[classes.ids].get(out_sharding=sharding if any(sharding.spec) else None)
        return jnp.log(alpha + jnp.exp(classes.log_p))

    def check(self, num_classes: int) -> None:
        if np.shape(self.frequencies) != (num_classes,):
            raise ValueError(
                f"wrll needs one frequency for each of {num_classes} classes, not an array of "
                f"shape {np.shape(self.frequencies)}."
            )


def wrll(frequencies: ArrayLike) -> WeightedRobustLog:
    """The weighted robust log loss: additive, with `f_k(p) = log(1 / frequencies[k] + p)`.

    Try `wrll(numpy.bincount(labels, minlength=num_classes))`.

    Args:
        frequencies: how often each class occurs among the training labels. A count of 0 is taken
            as 1. Each class's term uses its own count, without which the sum over labels is not 0.

    >>> print(f"{wrll([2, 10])(jnp.zeros(2), 0):.4f}")
    -0.5108

    Reference: "Achieving Noise Robustness by Additive Normalization of Labels", section 4.2.
    """
    counts = number("Each of wrll's frequencies", frequencies, at_least=0)
    if np.ndim(counts) == 0:
        raise ValueError("wrll needs one frequency per class, such as numpy.bincount(labels).")
    return WeightedRobustLog(counts)  # type: ignore[arg-type]


class RobustLog(AdditiveLoss):
    name = "rll"
    alpha: Scalar

    def score(self, classes: Classes) -> Terms:
        return jnp.log(self.alpha + jnp.exp(classes.log_p))

    def active_term(self, classes: Classes) -> Terms:
        return jnp.log1p(1 / self.alpha) + super().active_term(classes)


def rll(alpha: ArrayLike = 0.1) -> RobustLog:
    """The robust log loss: additive with `f(p) = log(alpha + p)`, plus `log(1 + 1 / alpha)`.

    Try `alpha=0.1`. A larger `alpha` tolerates more noise and fits more slowly.

    >>> print(f"{rll(alpha=1)(jnp.zeros(3), 0):.4f}")
    0.6931

    Reference: Kumar and Sastry 2018, "Robust Loss Functions for Learning Multi-class Classifiers".
    """
    return RobustLog(number("rll's alpha", alpha, above=0))
