"""Scores each label, and decides which deserve a look and which are safe to change."""

import dataclasses

import numpy as np
from jax.typing import ArrayLike

from jaxnoise.audit import _noise
from jaxnoise.audit._calibration import Calibration, fit_sharpness, normalized, sharpened, unmixed
from jaxnoise.audit._noise import TINY, Classes, Labels, NoiseEstimate, Probabilities
from jaxnoise.audit._tally import Tally, classes_of
from jaxnoise.audit._verdicts import Issues, flagging_threshold
from jaxnoise.audit._verified import with_verified

_MAX_UNMIXED_CLASSES = 300  # Unmixing costs K² per example.
_MODEL_WEIGHT = 0.3  # In the score, of the chance that ignores the noise matrix.
_SAFE_RISK = 0.1
_MAX_CHANGED = 0.2  # Of the labels of one class.
_MODEL_DOUBT = 0.02  # The chance that a model has no idea, however sure it is.


def find_issues(
    labels: ArrayLike,
    predictions: ArrayLike | Tally,
    *,
    items: ArrayLike | None = None,
    num_classes: int | None = None,
    noise: NoiseEstimate | None = None,
    cautious: bool = False,
    verified: ArrayLike | None = None,
) -> Issues:
    """Scores each label against a model's prediction for the same example.

    The noise matrix `T` is estimated from the most confident predictions. Undoing it, and fitting
    a temperature, gives each true class a probability `p`. Then, by Bayes' rule,

        posterior[k] ∝ p[k] · T[k, label]
        score = 0.7 · (1 - posterior[label]) + 0.3 · (1 - p[label])

    The second term is there because people err more on unclear examples than `T` says. The model
    should not have memorized these labels: its predictions are held out, or averaged over a robust
    training. Predictions that are no better than chance flag nothing.

    >>> labels = np.array([0] * 20 + [1] * 20 + [1])
    >>> predictions = np.array([[0.9, 0.1]] * 20 + [[0.1, 0.9]] * 20 + [[0.99, 0.01]])
    >>> np.flatnonzero(find_issues(labels, predictions).flagged).tolist()
    [40]

    Args:
      labels: `[N]` class ids.
      predictions: `[N, K]` probabilities, or a `Tally` of them.
      items: `[N]` an id that the rows of one item share, if several people have labelled it. Each
        label is then judged with the other votes too. Hold an item's rows out together.
      num_classes: K; needed only with a tally that keeps some classes per example.
      noise: An estimate to use, such as one from a larger set, instead of making one.
      cautious: Flag only the highest scores, as many as maximize the expected F1. By default nearly
        every label that the model disagrees with is flagged as well, which suits a strong model
        and careless labellers; the flags are then not strictly the highest scores.
      verified: `[N]` the class that a person has found to be true, or -1 where nobody has checked.
        The predictions must be held out; see `with_verified`.
    """
    labels, tally, num_classes = _checked(labels, predictions, num_classes)
    q = np.maximum(normalized(np.asarray(tally.sums)), TINY)
    classes = classes_of(tally)
    given = classes == labels[:, None]

    whole_set = noise is None
    noise = noise or _estimate_noise(labels, q, classes, tally, num_classes)
    matrix = _learnt_matrix(noise, tally)
    p = unmixed(q, matrix)
    likelihoods = noise.likelihood(classes, labels[:, None]).astype(np.float32)
    sharpness = fit_sharpness(p, likelihoods, given, num_classes) if noise.informative else 1.0

    least = _noise.least_rate(labels, q, classes, num_classes) if noise.informative else 0.0
    predicted = _noise.most_likely(p, classes)
    weakness = _noise.weakness(labels, predicted, least) if noise.informative else 1.0
    weak = weakness > 0.5
    modest_sharpness = _modest_sharpness(sharpness, weakness, p, given, num_classes)
    modest, p = sharpened(p, modest_sharpness), sharpened(p, sharpness)
    shares = _noise.class_shares(modest, classes, num_classes)
    greatest = _noise.greatest_rate(labels, p, classes)

    if items is not None:
        rows, votes = _other_votes(items, classes, likelihoods, noise)
        p[rows], modest[rows] = _with_votes(p[rows], votes), _with_votes(modest[rows], votes)
    posterior = normalized(p * likelihoods)
    wrong = _chance_of_others(posterior, given)
    score = (1 - _MODEL_WEIGHT) * wrong + _MODEL_WEIGHT * _chance_of_others(p, given)

    rival = _noise.most_likely(np.where(given, -1, posterior), classes)
    # A small part of a set has too few wrong labels to choose a threshold of its own.
    flagged = score > (flagging_threshold(score) if whole_set else 0.5)
    if not cautious:
        # Spared are labels that are a tenth as likely to be wrong as the average one.
        flagged |= (_noise.most_likely(p, classes) != labels) & (wrong > noise.rate / 10)
    flagged &= noise.informative
    # Until the labels prove that there is any noise, a change needs far more than even odds.
    rival_chance = _noise.of_label(normalized(modest * likelihoods), classes, rival)
    safe = flagged & (not weak) & (rival_chance > (0.5 if least > 0 else 1 - _SAFE_RISK))
    safe &= _is_unlike_its_class(labels, modest, classes, shares)
    # A class that the model has failed to learn looks like nothing but noise, so most of it stays.
    ranks = _noise.ranks_in_class(labels, np.where(safe, score, -1))
    safe &= ranks + 1 <= _MAX_CHANGED * np.bincount(labels)[labels]
    issues = Issues(
        score=score,
        flagged=flagged,
        safe=safe,
        suggested=np.where(flagged, rival, labels),
        posterior=Tally(posterior, tally.classes),
        noise=noise,
        noise_range=(0.0 if weak else min(least, noise.rate), max(greatest, noise.rate)),
        weak=weak,
        calibration=Calibration(matrix, modest_sharpness, shares),
        verified=np.zeros(len(labels), bool),
    )
    return issues if verified is None else with_verified(issues, labels, verified, items=items)


def _estimate_noise(
    labels: Labels, q: Probabilities, classes: Classes, tally: Tally, num_classes: int
) -> NoiseEstimate:
    """Counts twice: learnt flips hide some anchor points, which show once they are undone."""
    first = _noise.from_anchor_points(labels, q, classes, num_classes)
    p = unmixed(q, _learnt_matrix(first, tally))
    second = _noise.from_anchor_points(labels, p, classes, num_classes)
    return dataclasses.replace(second, informative=first.informative)


def _modest_sharpness(
    sharpness: float, weakness: float, p: Probabilities, given: np.ndarray, num_classes: int
) -> float:
    """The inverse temperature for predicting and for changing labels, where overconfidence harms.

    A weak model's anchor points are unclear too, so part of its `T` is overlap. As weakness goes
    from 0.4 to 0.6, the temperature shifts to the one that takes the labels to be right.
    """
    shift = float(np.clip((weakness - 0.4) / 0.2, 0, 1))
    without_noise = fit_sharpness(p, _noise.symmetric(given, 1e-3, num_classes), given, num_classes)
    return sharpness ** (1 - shift) * without_noise**shift


def _learnt_matrix(noise: NoiseEstimate, tally: Tally) -> np.ndarray | None:
    """The noise to undo, where that is possible and affordable."""
    dense = tally.classes is None and len(noise.totals) <= _MAX_UNMIXED_CLASSES
    return noise.matrix if dense and noise.informative else None


def _chance_of_others(p: Probabilities, given: np.ndarray) -> np.ndarray:
    """`1 - p[label]`, in a form that keeps the order of chances near 0 and near 1."""
    others = np.sum(p, axis=1, where=~given, dtype=np.float64)
    return others / p.sum(axis=1, dtype=np.float64)


def _is_unlike_its_class(
    labels: Labels, p: Probabilities, classes: Classes, shares: np.ndarray
) -> np.ndarray:
    """Where `p[label] < 0.1 · shares[label]`, that is, `P(x | class) < 0.1 · P(x)`.

    Changing every label that is probably wrong would erase a rare class, most of whose labels can
    be. Summed over x, at most a tenth of a class's true examples pass this test, however rare the
    class, if `p` is calibrated.
    """
    return _noise.of_label(p, classes, labels) < _SAFE_RISK * shares[labels]


def _other_votes(
    items: ArrayLike, classes: Classes, likelihoods: np.ndarray, noise: NoiseEstimate
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that share an item, and for each class k the others' `Σ log T[k, label]`.

    Reference: Dawid and Skene, "Maximum Likelihood Estimation of Observer Error-Rates Using the EM
    Algorithm" (1979), with one matrix for all labellers.
    """
    if np.shape(items) != (len(classes),):
        raise ValueError(f"Give one item per label: {len(classes)}, not {np.shape(items)}.")
    _, item, sizes = np.unique(np.asarray(items), return_inverse=True, return_counts=True)
    rows, num_classes = np.flatnonzero(sizes[item] > 1), len(noise.totals)
    # Relative to an average flip, which is what a vote counts as for a class that its tally lacks.
    votes = np.log(likelihoods[rows] / (noise.rate / (num_classes - 1)))
    _, pair = np.unique(item[rows, None] * num_classes + classes[rows], return_inverse=True)
    return rows, np.bincount(pair.ravel(), votes.ravel())[pair] - votes


def _with_votes(p: Probabilities, votes: np.ndarray) -> Probabilities:
    """Bayes' rule on the votes, from a prior that enough of them can overturn."""
    prior = (1 - _MODEL_DOUBT) * p + _MODEL_DOUBT / p.shape[1]
    return normalized(prior * np.exp(votes - votes.max(axis=1, keepdims=True)))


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
