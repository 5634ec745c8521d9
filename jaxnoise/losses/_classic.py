"""Cross-entropy, the mean absolute error, and the published losses that lie between them."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxnoise._pytree import static
from jaxnoise.losses._arguments import Scalar, flag, number
from jaxnoise.losses._loss import Loss
from jaxnoise.losses._numerics import expm1, power
from jaxnoise.losses._separable import SeparableLoss

MAX_TAYLOR_ORDER = 1000


class CrossEntropy(SeparableLoss):
    name = "cross_entropy"

    def active(self, log_p: Array) -> Array:
        return -log_p


def cross_entropy() -> CrossEntropy:
    """Cross-entropy: `-log(p_y)`. It fits fastest, wrong labels included.

    >>> print(f"{cross_entropy()(jnp.zeros(2), 0):.4f}")
    0.6931

    Reference: the baseline of both papers. It equals optax's `softmax_cross_entropy`.
    """
    return CrossEntropy()


class Focal(SeparableLoss):
    name = "focal"
    gamma: Scalar
    detach: bool = static()

    def active(self, log_p: Array) -> Array:
        p = jnp.exp(jax.lax.stop_gradient(log_p) if self.detach else log_p)
        return -power(1 - p, self.gamma) * log_p


def focal(gamma: ArrayLike = 0.5, detach: bool = False) -> Focal:
    """The focal loss: `-(1 - p_y) ** gamma * log(p_y)`.

    `detach=True` treats the first factor as a constant in the gradient, as the code behind the
    published label-noise results does.

    Try `gamma=0.5`. It is not robust alone; `nfl` is its normalized form.

    >>> print(f"{focal(gamma=1)(jnp.zeros(2), 0):.4f}")
    0.3466

    Reference: Lin et al. 2017, "Focal Loss for Dense Object Detection".
    """
    return Focal(number("gamma", gamma, at_least=0), flag("detach", detach))


class MeanAbsoluteError(SeparableLoss):
    name = "mae"

    def active(self, log_p: Array) -> Array:
        return 2 * (1 - jnp.exp(log_p))


def mae() -> MeanAbsoluteError:
    """The absolute error of the probabilities: `sum_k |onehot(y)_k - p_k| = 2 * (1 - p_y)`.

    Halve a published weight that assumes `1 - p_y`.

    It underfits alone. Try `nce() + 0.5 * mae()` for about 10 classes.

    >>> print(f"{mae()(jnp.zeros(4), 0):.4f}")
    1.5000

    Reference: Ghosh et al. 2017, "Robust Loss Functions under Label Noise for Deep Neural
    Networks".
    """
    return MeanAbsoluteError()


class GeneralizedCrossEntropy(SeparableLoss):
    name = "gce"
    q: Scalar

    def active(self, log_p: Array) -> Array:
        return -expm1(self.q * log_p) / self.q


def gce(q: ArrayLike = 0.7) -> GeneralizedCrossEntropy:
    """Generalized cross-entropy: `(1 - p_y ** q) / q`, from cross-entropy near 0 to MAE / 2 at 1.

    Try `q=0.7`. A larger `q` tolerates more noise and fits more slowly.

    >>> print(f"{gce(q=0.5)(jnp.zeros(4), 0):.4f}")
    1.0000

    Reference: Zhang and Sabuncu 2018, "Generalized Cross Entropy Loss for Training Deep Neural
    Networks with Noisy Labels".
    """
    return GeneralizedCrossEntropy(number("gce's q", q, above=0))


class ReverseCrossEntropy(SeparableLoss):
    name = "rce"
    A: Scalar

    def active(self, log_p: Array) -> Array:
        return -self.A * (1 - jnp.exp(log_p))


def rce(A: ArrayLike = -4.0) -> ReverseCrossEntropy:
    """Reverse cross-entropy: `-A * (1 - p_y)`, where `A < 0` stands in for `log(0)`.

    The papers state `A = -4`; their code, and so their published weights, use `log(1e-4) = -9.21`.

    Try `nce() + rce(A=-9.21)` for about 10 classes.

    >>> print(f"{rce(A=-4)(jnp.zeros(2), 0):.4f}")
    2.0000

    Reference: Wang et al. 2019, "Symmetric Cross Entropy for Robust Learning with Noisy Labels".
    """
    return ReverseCrossEntropy(number("A", A, below=0))


def sce(alpha: ArrayLike = 0.1, beta: ArrayLike = 1.0, A: ArrayLike = -4.0) -> Loss:
    """Symmetric cross-entropy: `alpha * cross_entropy() + beta * rce(A)`.

    Try `sce(0.1, 1, A=-9.21)` for about 10 classes, and `sce(6, 0.1, A=-9.21)` for 100.

    >>> sce(alpha=6, beta=0.1)
    6*cross_entropy()+0.1*rce(A=-4)

    Reference: Wang et al. 2019, "Symmetric Cross Entropy for Robust Learning with Noisy Labels".
    """
    alpha, beta = number("sce's alpha", alpha, at_least=0), number("sce's beta", beta, at_least=0)
    return cross_entropy() * alpha + rce(A) * beta


class TaylorCrossEntropy(SeparableLoss):
    name = "taylor_ce"
    t: int = static()

    def active(self, log_p: Array) -> Array:
        miss, series = 1 - jnp.exp(log_p), jnp.zeros_like(log_p)
        for i in range(self.t, 0, -1):
            series = miss * (1 / i + series)
        return series


def taylor_ce(t: int = 2) -> TaylorCrossEntropy:
    """The first `t` terms of cross-entropy's series: `sum_{i=1..t} (1 - p_y) ** i / i`.

    Its variation ratio is `t`. The order fixes the program's length, so it is static under `jit`.

    Try `t=2` for about 10 classes, and `t=6` for 100.

    >>> print(f"{taylor_ce(t=2)(jnp.zeros(2), 0):.4f}")
    0.6250

    Reference: Feng et al. 2020, "Can Cross Entropy Loss Be Robust to Label Noise?".
    """
    if t not in range(1, MAX_TAYLOR_ORDER + 1):
        raise ValueError(
            f"taylor_ce's t must be a whole number from 1 to {MAX_TAYLOR_ORDER}, not {t!r}."
        )
    return TaylorCrossEntropy(int(t))


class JensenShannon(SeparableLoss):
    name = "js"
    pi: Scalar

    def active(self, log_p: Array) -> Array:
        # Off the label the mixture is (1 - pi) * p, so those classes sum to a function of p_y.
        p, log_rest = jnp.exp(log_p), jnp.log1p(-self.pi)
        log_mixture = jnp.log(self.pi + (1 - self.pi) * p)
        log_p = jnp.maximum(log_p, -1e3)  # p is 0 there, and the gradient must not be 0 * inf.
        from_model = p * (log_p - log_mixture) - (1 - p) * log_rest
        return (self.pi * log_mixture / (1 - self.pi) - from_model) / log_rest


def js(pi: ArrayLike = 0.5) -> JensenShannon:
    """The Jensen-Shannon loss, from cross-entropy as `pi` nears 0 to MAE / 2 as it nears 1.

    With `e = onehot(y)` and `m = pi * e + (1 - pi) * p`, it is
    `(pi * KL(e, m) + (1 - pi) * KL(p, m)) / (-(1 - pi) * log(1 - pi))`.

    Try `pi=0.7` for about 10 classes, and `pi=0.1` for 100.

    >>> print(f"{js(pi=0.5)(jnp.zeros(2), 0):.4f}")
    0.6226

    Reference: Englesson and Azizpour 2021, "Generalized Jensen-Shannon Divergence Loss for
    Learning with Noisy Labels".
    """
    return JensenShannon(number("js's pi", pi, above=0, below=1))
