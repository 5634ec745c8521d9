"""Ways to make any loss sum to a constant over the labels, and the losses named after them."""

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxnoise.losses._arguments import Scalar, format_call, number
from jaxnoise.losses._classic import CrossEntropy, Focal, cross_entropy, focal
from jaxnoise.losses._loss import Loss, Terms, require_loss
from jaxnoise.losses._prediction import Classes, Prediction


def _fraction(part: Array, whole: Array, count: Array) -> Array:
    """`part / whole`; an equal share where there is nothing to divide, as with one class."""
    nothing = whole == 0
    return jnp.where(nothing, 1 / count, part / jnp.where(nothing, 1, whole))


class Normalized(Loss):
    loss: Loss

    def per_label(self, labels: Classes, prediction: Prediction) -> Terms:
        # Dividing by a negative sum would reverse the loss, so it is first lifted to 0.
        scale = prediction.scale
        floor = scale * jnp.minimum(self.loss.per_label(*prediction.perfect()), 0)
        whole = prediction.total(scale * self.loss.per_label(prediction.classes, prediction))
        part = scale * self.loss.per_label(labels, prediction)
        return _fraction(part - floor, whole - labels.num_classes * floor, labels.num_classes)

    def __repr__(self) -> str:
        if isinstance(self.loss, Focal):
            return repr(self.loss).replace("focal", "nfl")
        return "nce()" if isinstance(self.loss, CrossEntropy) else f"normalize({self.loss!r})"


def normalize(loss: Loss) -> Normalized:
    """Divides a loss by its sum over all labels: `L(y) / sum_k L(k)`.

    A loss that is negative at a perfect prediction, such as `vce`, is first shifted to be 0 there.

    >>> from jaxnoise.losses import gce
    >>> print(f"{normalize(gce(q=0.7))(jnp.zeros(4), 0):.4f}")
    0.2500

    Reference: Ma et al. 2020, "Normalized Loss Functions for Deep Learning with Noisy Labels".
    """
    return Normalized(require_loss(loss))


def nce() -> Normalized:
    """Normalized cross-entropy: `log(p_y) / sum_k log(p_k)`.

    It underfits alone. Try `5 * nce() + vce(a=0.2)` for about 100 classes.

    >>> nce() == normalize(cross_entropy())
    True

    Reference: Ma et al. 2020, "Normalized Loss Functions for Deep Learning with Noisy Labels".
    """
    return normalize(cross_entropy())


def nfl(gamma: ArrayLike = 0.5, detach: bool = False) -> Normalized:
    """The normalized focal loss: `normalize(focal(gamma, detach))`.

    Try `nfl(gamma=0.5) + rce(A=-9.21)` for about 10 classes.

    >>> print(f"{nfl(gamma=0.5)(jnp.zeros(4), 0):.4f}")
    0.2500

    Reference: Ma et al. 2020, "Normalized Loss Functions for Deep Learning with Noisy Labels".
    """
    return normalize(focal(gamma, detach))


class NormalizedNegative(Loss):
    loss: CrossEntropy | Focal
    min_prob: Scalar

    def per_label(self, labels: Classes, prediction: Prediction) -> Terms:
        whole = prediction.total(self._below_ceiling(prediction.classes.log_p))
        return 1 - _fraction(self._below_ceiling(labels.log_p), whole, labels.num_classes)

    def _below_ceiling(self, log_p: Array) -> Array:
        floor = jnp.log(self.min_prob)
        return jnp.where(log_p < floor, 0, self.loss.active(floor) - self.loss.active(log_p))

    def __repr__(self) -> str:
        if isinstance(self.loss, CrossEntropy):
            return format_call("nnce", min_prob=self.min_prob)
        return format_call(
            "nnfl", gamma=self.loss.gamma, min_prob=self.min_prob, detach=self.loss.detach
        )


def nnce(min_prob: ArrayLike = 1e-7) -> NormalizedNegative:
    """Normalized negative cross-entropy: `1 - h(p_y) / sum_k h(p_k)`.

    Here `h(p) = log(max(p, min_prob) / min_prob)`, how far cross-entropy is below its ceiling.

    Try `5 * nce() + 5 * nnce()` for about 10 classes.

    >>> print(f"{nnce()(jnp.zeros(4), 0):.4f}")
    0.7500

    Reference: Ye et al. 2023, "Active Negative Loss Functions for Learning with Noisy Labels".
    """
    return NormalizedNegative(cross_entropy(), number("min_prob", min_prob, above=0, below=1))


def nnfl(
    gamma: ArrayLike = 0.5, min_prob: ArrayLike = 1e-7, detach: bool = False
) -> NormalizedNegative:
    """The normalized negative focal loss: `nnce` with `focal(gamma, detach)` for cross-entropy.

    Try `5 * nfl() + 5 * nnfl()` for about 10 classes.

    >>> print(f"{nnfl(gamma=0.5)(jnp.zeros(4), 0):.4f}")
    0.7500

    Reference: Ye et al. 2023, "Active Negative Loss Functions for Learning with Noisy Labels".
    """
    return NormalizedNegative(focal(gamma, detach), nnce(min_prob).min_prob)


class Symmetrized(Loss):
    loss: Loss

    def per_label(self, labels: Classes, prediction: Prediction) -> Terms:
        scale = prediction.scale
        whole = prediction.total(scale * self.loss.per_label(prediction.classes, prediction))
        return self.loss.per_label(labels, prediction) - whole / (scale * labels.num_classes)

    def active_term(self, classes: Classes) -> Terms:
        return (1 - classes.num_classes) * self.passive_term(classes)

    def passive_term(self, classes: Classes) -> Terms:
        active, passive = self.loss.active_term(classes), self.loss.passive_term(classes)
        return (-active if passive is None else passive - active) / classes.num_classes

    def __repr__(self) -> str:
        return "unhinged()" if isinstance(self.loss, CrossEntropy) else f"symmetrize({self.loss!r})"


def symmetrize(loss: Loss) -> Symmetrized:
    """Subtracts from a loss its mean over all labels: `L(y) - mean_k L(k)`.

    >>> from jaxnoise.losses import mae
    >>> print(f"{symmetrize(mae())(jnp.log(jnp.array([0.75, 0.25])), 0):.4f}")
    -0.5000

    Reference: Paquin et al. 2024, "Symmetrization of Loss Functions for Robust Training of Neural
    Networks in the Presence of Noisy Labels and the Multi-class Unhinged Loss Function".
    """
    return Symmetrized(require_loss(loss))


def unhinged() -> Symmetrized:
    """The multi-class unhinged loss: `mean_k z_k - z_y`, which is `symmetrize(cross_entropy())`.

    It has no lower bound, so bound the logits, for example by normalizing them.

    >>> print(f"{unhinged()(jnp.array([3.0, 0.0, 0.0]), 0):.4f}")
    -2.0000

    Reference: van Rooyen et al. 2015, "Learning with Symmetric Label Noise: The Importance of
    Being Unhinged".
    """
    return symmetrize(cross_entropy())
