"""From models' outputs to probabilities of the given label, and from those to the true class's.

All of it is fitted on out-of-sample predictions and given labels, in this order:

1. `Smoothing` turns the logits of a network with a robust loss into probabilities of the label.
2. `mixture_weights` weighs several models' probabilities of the label.
3. `Calibration`, which `find_issues` fits, turns their mixture into those of the true class.
"""

import dataclasses
import math
from typing import Any, NamedTuple, Self

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from jaxnoise.audit._noise import TINY, Probabilities

_SHARPNESSES = 2.0 ** np.arange(-3, 4.01, 0.25)
_SCALE_STEP, _MAX_SCALE_STEPS = 1.25, 25
_UNIFORM_SHARES = 0.003, 0.01, 0.03, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9
_FITTED_CELLS = 2**19  # Plenty to fit one number on.
_RARE_CLASS_POWER = 0.25


class Smoothing(NamedTuple):
    """`P(label) = (1 - uniform) · softmax(scale · logits + offset) + uniform / K`.

    A network that has learnt with a robust loss says what the class is, not what its label will
    be, and grows too sure of it; a strongly regularized model is too unsure. Held-out likelihood
    measures such a model only after this fit. The offset is for one that was trained on balanced
    classes: the log of each class's share.
    Up to a constant, `-log P(label)` is `losses.vce(a)` for `a = uniform / (K · (1 - uniform))`.

    >>> logits = 9.0 * np.eye(2)[[0] * 10 + [1] * 10]
    >>> smoothing = Smoothing.fit([0] * 9 + [1] * 10 + [0], logits)
    >>> print(smoothing(logits[0]).round(2))
    [0.9 0.1]

    Attributes:
      scale: An inverse temperature.
      uniform: The share of labels that are as if drawn at random.
      log_likelihood: The mean of `log P(label)` on the examples that it was fitted to.
    """

    scale: float
    uniform: float
    log_likelihood: float

    @classmethod
    def fit(cls, labels: ArrayLike, logits: ArrayLike, offset: ArrayLike = 0.0) -> "Smoothing":
        """Returns the likeliest for `[N]` labels and `[N, K]` held-out logits, by hill climbing."""
        labels, logits = np.asarray(labels), np.asarray(logits, np.float32)
        uniforms = np.array(_UNIFORM_SHARES)[:, None]

        def best_at(scale: float) -> Smoothing:
            p_label = cls(scale, 0, 0)(logits, offset)[np.arange(len(labels)), labels]
            fits = np.log((1 - uniforms) * p_label + uniforms / logits.shape[1]).mean(axis=1)
            return cls(scale, _UNIFORM_SHARES[fits.argmax()], float(fits.max()))

        best = best_at(1.0)
        for step in (_SCALE_STEP, 1 / _SCALE_STEP):
            for _ in range(_MAX_SCALE_STEPS):
                trial = best_at(best.scale * step)
                if not trial.log_likelihood > best.log_likelihood:
                    break
                best = trial
        return best

    def __call__(self, logits: ArrayLike, offset: ArrayLike = 0.0) -> Float[np.ndarray, "... K"]:
        """Returns the probability of each label."""
        p = _softmax(self.scale * np.asarray(logits, np.float32) + np.asarray(offset, np.float32))
        return (1 - self.uniform) * p + self.uniform / p.shape[-1]


def mixture_weights(p_label: ArrayLike) -> Float[np.ndarray, " models"]:
    """Returns the weights of the mixture of models under which the labels are likeliest.

    They maximize `Σ_n log Σ_m weight[m] · p_label[m, n]`, by expectation-maximization.

    >>> mixture_weights([[1, 1, 1, 0], [0, 0, 0, 1]]).round(2).tolist()
    [0.75, 0.25]

    Reference: Yao et al., "Using Stacking to Average Bayesian Predictive Distributions" (2018).

    Args:
      p_label: `[models, N]` the out-of-sample probability that each model gives each given label.
    """
    likelihoods = np.asarray(p_label, np.float64).T + TINY
    weights = np.ones(likelihoods.shape[1])
    for _ in range(100):
        weights = normalized(weights * likelihoods).mean(axis=0)
    return weights


@dataclasses.dataclass(frozen=True)
class Calibration:
    """Turns a model's probabilities of the given label into probabilities of the true class.

    Attributes:
      matrix: The `[K, K]` noise that the model has learnt and that is undone; None with very many
        classes.
      sharpness: The inverse temperature that is applied after that.
      shares: `[K]` each true class's share of the examples.
    """

    matrix: Float[np.ndarray, "K K"] | None
    sharpness: float
    shares: Float[np.ndarray, " K"]

    def __call__(self, predictions: ArrayLike) -> Float[np.ndarray, "N K"]:
        """Returns the probability of each true class, from the model's `[N, K]` probabilities."""
        p = normalized(np.asarray(predictions, np.float32))
        return sharpened(unmixed(p, self.matrix), self.sharpness)

    def choose(self, calibrated: ArrayLike) -> Int[np.ndarray, " N"]:
        """Returns the class to predict: the one with the largest `p[k] / shares[k] ** (1/4)`.

        The likeliest class would seldom be a rare one. A power of 0 is best for accuracy and 1 for
        balanced accuracy; 1/4 changes only close calls, so it costs next to no accuracy.

        Reference: Menon et al., "Long-tail learning via logit adjustment" (2021).
        """
        weights = np.maximum(self.shares, TINY) ** -_RARE_CLASS_POWER
        return np.argmax(np.asarray(calibrated) * weights, axis=1)

    def to_dict(self) -> dict[str, Any]:
        """Returns the fields as JSON can hold them."""
        matrix = None if self.matrix is None else self.matrix.tolist()
        return {"matrix": matrix, "sharpness": self.sharpness, "shares": self.shares.tolist()}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        matrix = None if saved["matrix"] is None else np.array(saved["matrix"])
        return cls(matrix, saved["sharpness"], np.array(saved["shares"]))


def unmixed(q: Probabilities, matrix: Float[np.ndarray, "K K"] | None) -> Probabilities:
    """Returns the `p` for which `p @ matrix` is near `q`, undoing the flips that a model learnt.

    If 40% of sevens are labelled 1, a model says 60:40 of a plain seven. Ten steps of
    `p ← p · (q / pT) Tᵀ` move that toward 100:0, and unlike `q T⁻¹` never give a negative number.

    Reference: the deconvolution of Richardson (1972) and Lucy (1974).
    """
    if matrix is None:
        return q
    p, matrix = q, matrix.astype(np.float32)
    for _ in range(10):
        p = np.maximum(p * ((q / (p @ matrix)) @ matrix.T), TINY)
    return p


def fit_sharpness(
    p: Probabilities, likelihoods: Float[np.ndarray, "N M"], given: np.ndarray, num_classes: int
) -> float:
    """Returns an inverse temperature s that maximizes `Σ_n log Σ_k p[n, k]^s · T[k, label_n]`.

    `p^s` is normalized, `likelihoods` holds the entries of T, and `given` marks the labels. A few
    examples fit a wide range of s about equally well, so it is the one nearest 1 that is within 2
    of the maximum.

    Reference: temperature scaling, from Guo et al., "On Calibration of Modern Neural Networks"
    (2017), here through the noise matrix.
    """
    stride = math.ceil(p.size / _FITTED_CELLS)
    p, likelihoods, given = p[::stride], likelihoods[::stride], given[::stride]
    flip = np.mean(likelihoods, where=~given)

    def fit(sharpness: float) -> float:
        kept = sharpened(p, sharpness)
        dropped = _dropped_mass(kept, given, num_classes)
        chances = (np.sum(kept * likelihoods, axis=1) + dropped * flip) / (1 + dropped)
        return np.log(chances + TINY).sum()

    fits = np.array([fit(sharpness) for sharpness in _SHARPNESSES])
    plausible = _SHARPNESSES[fits >= fits.max() - 2]
    return float(plausible[np.abs(np.log(plausible)).argmin()])


def _dropped_mass(p: Probabilities, given: np.ndarray, num_classes: int) -> np.ndarray | float:
    """Estimates the probability of the classes that a sparse tally lacks, beside a kept mass of 1.

    A label that is the least likely candidate was kept only for being the label. Such labels are a
    sample of the dropped classes, and show how those compare with the last class kept on merit.
    """
    if p.shape[1] == num_classes:
        return 0.0
    least, next_least = np.partition(p, 1, axis=1)[:, :2].T
    forced = np.sum(p, axis=1, where=given) <= least
    ratio = np.mean(least[forced] / np.maximum(next_least[forced], TINY)) if forced.any() else 0
    return (num_classes - p.shape[1]) * ratio * np.where(forced, next_least, least)


def sharpened(p: Probabilities, sharpness: float) -> Probabilities:
    return _softmax(np.float32(sharpness) * np.log(np.maximum(p, TINY)))


def normalized(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum(axis=-1, keepdims=True)


def _softmax(logits: np.ndarray) -> np.ndarray:
    return normalized(np.exp(logits - logits.max(axis=-1, keepdims=True)))
