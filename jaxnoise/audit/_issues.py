"""Bayes' rule on a prediction and a label."""

import dataclasses

import numpy as np
from jax.typing import ArrayLike

from jaxnoise.audit._noise import NoiseEstimate, from_clear_examples
from jaxnoise.audit._tally import Tally

_FLOOR = 1e-12
_TRUST, _CAREFUL_RATE = 5, 0.05
_SHARPNESS = 2.0 ** np.arange(-2, 4.01, 0.25)
_CALIBRATION_CELLS = 2**19
_MOST_UNMIXED_CLASSES = 300  # Unmixing costs K² per example.


@dataclasses.dataclass(frozen=True)
class Issues:
    """What an audit makes of each label.

    Attributes:
      score: `[N]` from 0 to 1: the chance that the label's strongest rival is the true class,
        given that one of the two is. Higher is more suspect.
      suggested: `[N]` the likeliest true class, which is the given label unless it is flagged.
      flagged: `[N]` whether another class is likelier than the given label: a score above 1/2.
      posterior: The chance of each class being the true one.
      noise: The estimated noise, with its `rate` and `matrix`.
    """

    score: np.ndarray
    suggested: np.ndarray
    flagged: np.ndarray
    posterior: Tally
    noise: NoiseEstimate


def find_issues(
    labels: ArrayLike,
    predictions: ArrayLike | Tally,
    *,
    num_classes: int | None = None,
    noise: NoiseEstimate | None = None,
    cautious: bool = False,
) -> Issues:
    """Scores each label against a model's prediction for the same example.

    The flips that the model has learnt are undone, its temperature is fitted to the labels, and
    then `P(true = k) ∝ p_k · T[k, label]` for the estimated noise matrix `T`. The model should not
    have memorized these labels: its predictions are held out, or averaged over a robust training.
    Predictions that are no better than chance flag nothing.

    >>> labels = np.array([0] * 20 + [1] * 20 + [1])
    >>> predictions = np.array([[0.9, 0.1]] * 20 + [[0.1, 0.9]] * 20 + [[0.99, 0.01]])
    >>> np.flatnonzero(find_issues(labels, predictions).flagged).tolist()
    [40]

    Args:
      labels: `[N]` class ids.
      predictions: `[N, K]` probabilities, or a `Tally` of them.
      num_classes: K; needed only with a tally that keeps some classes per example.
      noise: An estimate to use, such as one from a larger set, instead of making one.
      cautious: Ask for more evidence against a label, as suits changing labels that nobody will
        review. It misses more of the mistakes that people make on unclear examples.
    """
    labels, tally, size = _checked(labels, predictions, num_classes)
    classes = np.broadcast_to(
        np.arange(size) if tally.classes is None else tally.classes, tally.sums.shape
    )
    shares = _normalized(np.asarray(tally.sums))
    log_p, rows = np.log(np.maximum(shares, _FLOOR)), np.arange(len(labels))
    if noise is None:
        second, first = np.partition(log_p, -2, axis=1)[:, -2:].T
        noise = from_clear_examples(labels, classes[rows, log_p.argmax(1)], first - second, size)
    if tally.classes is None and size <= _MOST_UNMIXED_CLASSES:
        log_p = np.log(np.maximum(_unmixed(shares, noise), _FLOOR))
    chances = noise.chance(classes, labels[:, None]).astype(np.float32)
    prior = _normalized(np.exp(_sharpness(log_p, chances) * (log_p - log_p.max(1, keepdims=True))))

    given = classes == labels[:, None]
    # The estimate comes from clear examples, but people err most on the others. So the odds that a
    # label can count for are capped, less tightly for labellers who hardly ever slip.
    trust = (_TRUST * max(1, _CAREFUL_RATE / noise.rate)) ** (1 if cautious else 0.5)
    against = np.maximum(chances / noise.chance(labels, labels)[:, None], 1 / trust)
    # A model underrates the classes that it has seen least, so their labels count for more.
    rarity = Tally(prior, tally.classes).rarity(size)[labels]
    posterior = _normalized(prior * np.where(given, rarity[:, None], against))
    if not noise.informative:
        posterior = given.astype(np.float32)

    suggested = classes[rows, posterior.argmax(axis=1)]
    rival, own = np.where(given, 0, posterior).max(axis=1), (posterior * given).sum(axis=1)
    score = rival / (rival.astype(np.float64) + own)  # In float32 the surest would tie at 1.
    return Issues(score, suggested, suggested != labels, Tally(posterior, tally.classes), noise)


def _unmixed(shares: np.ndarray, noise: NoiseEstimate) -> np.ndarray:
    """Undoes the flips that a model has learnt, by ten steps of Richardson-Lucy deconvolution.

    If 40% of sevens are labelled 1, a model says 60:40 of a plain seven. Only flips well above the
    even rate count: the temperature deals with the rest, and removing it would erase rare classes.
    """
    size = shares.shape[1]
    even = (1 - np.eye(size)) * noise.rate / (size - 1)
    mixing = _normalized(np.maximum(noise.matrix - 1.5 * even, 0))
    true = shares
    for _ in range(10):
        true = true * ((shares / np.maximum(true @ mixing, _FLOOR)) @ mixing.T)
    return true


def _sharpness(log_p: np.ndarray, chances: np.ndarray) -> np.float32:
    """The inverse temperature under which the labels are likeliest."""
    sample = slice(None, None, -(-log_p.size // _CALIBRATION_CELLS))
    log_p, chances = log_p[sample] - log_p[sample].max(axis=1, keepdims=True), chances[sample]

    def likelihood(sharpness: np.float32) -> float:
        return np.log((_normalized(np.exp(sharpness * log_p)) * chances).sum(axis=1)).sum()

    return max(_SHARPNESS.astype(np.float32), key=likelihood)


def _normalized(weights: np.ndarray) -> np.ndarray:
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32, copy=False)


def _checked(
    labels: ArrayLike, predictions: ArrayLike | Tally, num_classes: int | None
) -> tuple[np.ndarray, Tally, int]:
    tally = predictions if isinstance(predictions, Tally) else Tally(np.asarray(predictions), None)
    labels, sums = np.asarray(labels), np.asarray(tally.sums, np.float32)
    if sums.ndim != 2 or sums.shape[1] < 2 or labels.shape != sums.shape[:1] or not labels.size:
        raise ValueError(
            f"Give [N] labels and [N, K] predictions, K ≥ 2, not {labels.shape} and {sums.shape}."
        )
    if not (np.isfinite(sums).all() and sums.min() >= 0 and sums.sum(axis=1).min() > 0):
        raise ValueError("Each row of predictions must be probabilities. Apply softmax to logits.")
    size = sums.shape[1] if tally.classes is None else num_classes
    if size is None:
        raise ValueError("This tally keeps only some classes per example. Give num_classes.")
    if labels.dtype.kind not in "iu" or labels.min() < 0 or labels.max() >= size:
        raise ValueError(f"Labels must be whole numbers from 0 to {size - 1}.")
    classes = None if tally.classes is None else np.asarray(tally.classes)
    return labels.astype(np.int64), Tally(sums, classes), size
