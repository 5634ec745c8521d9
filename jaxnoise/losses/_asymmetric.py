"""Asymmetric losses, which lean toward the most frequent label, and epsilon-softmax."""

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxnoise.losses._arguments import Scalar, format_call, number
from jaxnoise.losses._classic import Focal, focal
from jaxnoise.losses._loss import Loss, Terms
from jaxnoise.losses._numerics import expm1, log_shifted, power
from jaxnoise.losses._prediction import Classes, Prediction
from jaxnoise.losses._separable import SeparableLoss


class AsymmetricGeneralized(SeparableLoss):
    name = "agce"
    a: Scalar
    q: Scalar

    def active(self, log_p: Array) -> Array:
        log_ratio = log_shifted(log_p, self.a) - jnp.log1p(self.a)
        return -((self.a + 1) ** self.q) * expm1(self.q * log_ratio) / self.q


def agce(a: ArrayLike, q: ArrayLike) -> AsymmetricGeneralized:
    """Asymmetric generalized cross-entropy: `((a + 1) ** q - (a + p_y) ** q) / q`, for `a >= 0`.

    Try `nce() + 4 * agce(a=6, q=1.5)` for about 10 classes.

    >>> print(f"{agce(a=1, q=2)(jnp.zeros(2), 0):.4f}")
    0.8750

    Reference: Zhou et al. 2021, "Asymmetric Loss Functions for Learning with Noisy Labels".
    """
    return AsymmetricGeneralized(number("agce's a", a, at_least=0), number("agce's q", q, above=0))


class AsymmetricUnhinged(SeparableLoss):
    name = "aul"
    a: Scalar
    q: Scalar

    def active(self, log_p: Array) -> Array:
        return (power(self.a - jnp.exp(log_p), self.q) - power(self.a - 1, self.q)) / self.q


def aul(a: ArrayLike, q: ArrayLike) -> AsymmetricUnhinged:
    """The asymmetric unhinged loss: `((a - p_y) ** q - (a - 1) ** q) / q`, for `a > 1`.

    Try `nce() + 4 * aul(a=6.3, q=1.5)` for about 10 classes.

    >>> print(f"{aul(a=2, q=2)(jnp.zeros(2), 0):.4f}")
    0.6250

    Reference: Zhou et al. 2021, "Asymmetric Loss Functions for Learning with Noisy Labels".
    """
    return AsymmetricUnhinged(number("aul's a", a, above=1), number("aul's q", q, above=0))


class AsymmetricExponential(SeparableLoss):
    name = "ael"
    a: Scalar

    def active(self, log_p: Array) -> Array:
        return jnp.exp(-jnp.exp(log_p) / self.a)


def ael(a: ArrayLike) -> AsymmetricExponential:
    """The asymmetric exponential loss: `exp(-p_y / a)`, which is `vel(exp(1 / a))`.

    Try `nce() + 4 * ael(a=5)` for about 10 classes.

    >>> print(f"{ael(a=0.5)(jnp.zeros(2), 0):.4f}")
    0.3679

    Reference: Zhou et al. 2021, "Asymmetric Loss Functions for Learning with Noisy Labels".
    """
    return AsymmetricExponential(number("ael's a", a, above=0))


class EpsilonSoftmax(Loss):
    m: Scalar
    min_prob: Scalar
    loss: Focal

    def per_label(self, labels: Classes, prediction: Prediction) -> Terms:
        bonus = jnp.where(labels.log_p >= prediction.top, self.m, 0)
        log_v = log_shifted(labels.log_p, bonus) - jnp.log1p(self.m)
        return self.loss.active(jnp.maximum(log_v, jnp.log(self.min_prob)))

    def __repr__(self) -> str:
        gamma, detach = self.loss.gamma, self.loss.detach
        return format_call(
            "epsilon_softmax", m=self.m, gamma=gamma, min_prob=self.min_prob, detach=detach
        )


def epsilon_softmax(
    m: ArrayLike, gamma: ArrayLike = 0.0, min_prob: ArrayLike = 1e-8, detach: bool = False
) -> EpsilonSoftmax:
    """Cross-entropy of a softmax pushed toward one-hot: `-log((p_y + m * [y is top]) / (m + 1))`.

    It is published with MAE. Try `0.01 * epsilon_softmax(m=1e5) + 5 * mae()` for about 10 classes.

    Args:
        m: the mass added to the most probable class (to each, in a tie).
        gamma: above 0, the focal loss takes the place of cross-entropy.
        min_prob: a floor on the pushed probability, below which there is no gradient.
        detach: as in `focal`.

    >>> print(f"{epsilon_softmax(m=1)(jnp.log(jnp.array([0.8, 0.2])), 0):.4f}")
    0.1054

    Reference: Wang et al. 2024, "ε-Softmax: Approximating One-Hot Vectors for Mitigating Label
    Noise".
    """
    return EpsilonSoftmax(
        number("epsilon_softmax's m", m, at_least=0),
        number("min_prob", min_prob, above=0, below=1),
        focal(gamma, detach),
    )
