"""Scores each label, and decides which deserve a look and which are safe to change."""

import dataclasses

import numpy as np
from jax.typing import ArrayLike

from jaxnoise.audit import _noise, _verified
from jaxnoise.audit._calibration import Calibration, fit_sharpness, normalized, sharpened, unmixed
from jaxnoise.audit._noise import TINY, Classes, Labels, NoiseEstimate, Probabilities
from jaxnoise.audit._tally import Tally

_MAX_UNMIXED_CLASSES = 300  # Unmixing costs K² per example.
_MODEL_WEIGHT = 0.3  # In the score, of the chance that ignores the noise matrix.
_MIN_FLAGGED_SCORE = 0.1  # F1 alone would flag the top few even of faultless labels.
_SAFE_RISK = 0.1
_MAX_CHANGED = 0.2  # Of the labels of one class.
_MODEL_DOUBT = 0.02  # The chance that a model has no idea, however sure it is.


@dataclasses.dataclass(frozen=True)
class Issues:
    """What an audit makes of each label.

    Attributes:
      score: `[N]` the estimated chance that the label is wrong, from 0 to 1. Look at the highest
        first. It ranks the labels even if the model is too weak to flag any.
      flagged: `[N]` whether the label is worth a look.
      safe: `[N]` whether it can be changed to `suggested` without one. These rows are flagged too.
        They are at most a fifth of any class, and there are none if the model is weak.
      suggested: `[N]` the likeliest other class where the label is flagged, else the given label.
      posterior: The chance of each class being the true one, given the prediction and the label.
      noise: The estimated noise, with its `rate` and `matrix`.
      noise_range: The least and the greatest share of wrong labels that the evidence allows. Labels
        alone cannot tell an unclear example with a right label from a clear one with a wrong label.
      weak: Whether the model makes over half as many errors as guessing would, beyond those that
        noise is sure to explain. Many of its flags are then its own mistakes.
      calibration: Turns this model's predictions for new examples into the true class's.
      verified: `[N]` whether a person has checked the label; see `with_verified`.
    """

    score: np.ndarray
    flagged: np.ndarray
    safe: np.ndarray
    suggested: np.ndarray
    posterior: Tally
    noise: NoiseEstimate
    noise_range: tuple[float, float]
    weak: bool
    calibration: Calibration
    verified: np.ndarray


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
    classes = _classes(tally)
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
    flagged = score > (_flagging_threshold(score) if whole_set else 0.5)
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


def with_verified(
    issues: Issues,
    labels: ArrayLike,
    verified: ArrayLike,
    *,
    items: ArrayLike | None = None,
    sample: ArrayLike | None = None,
) -> Issues:
    """Returns an audit that takes account of the labels that a person has checked.

    A label that was kept has the score 0 and no flag. One that was changed has the score 1, and is
    safe to change to the checked class. The other scores are calibrated on the checked rows, and
    flagged as by `cautious`. `noise_range` stays about the given labels, and becomes a 95%
    confidence interval as far as checked rows can stand for the others. They may have been drawn at
    random, chosen by score or by class, or be only those that were changed.

    Args:
      issues: The audit of the given labels alone.
      labels: `[N]` the given class ids.
      verified: `[N]` the true class id, or -1 where nobody has checked.
      items: As in `find_issues`. The votes on one item count as one check.
      sample: `[N]` which checked rows were drawn uniformly at random. It is needed if the model has
        trained on the checked labels that it predicts: their scores then hide how they were chosen.
    """
    labels, verified = np.asarray(labels), np.asarray(verified)
    num_classes = len(issues.noise.totals)
    fits = verified.shape == labels.shape and verified.dtype.kind in "iu"
    if not fits or verified.min() < _verified.UNCHECKED or verified.max() >= num_classes:
        raise ValueError(
            f"Give verified as {len(labels)} class ids below {num_classes}, with -1 for unchecked."
        )
    checked = verified != _verified.UNCHECKED
    if not checked.any():
        return issues
    changed = checked & (verified != labels)
    score, noise_range = _verified.weigh(
        issues.score,
        issues.noise_range,
        labels,
        verified,
        np.arange(len(labels)) if items is None else np.asarray(items),
        None if sample is None else np.asarray(sample, bool),
    )
    score = np.where(checked, 0, score)
    flagged = (score > _flagging_threshold(score)) & issues.noise.informative
    chances, classes = np.asarray(issues.posterior.sums), _classes(issues.posterior)
    rival = _noise.most_likely(np.where(classes == labels[:, None], -1, chances), classes)
    return dataclasses.replace(
        issues,
        score=np.where(changed, 1.0, score),
        flagged=flagged | changed,
        safe=(issues.safe & flagged & (score > 0.5)) | changed,
        suggested=np.where(checked, verified, np.where(flagged, rival, labels)),
        posterior=_made_certain(issues.posterior, np.flatnonzero(checked), verified[checked]),
        noise_range=noise_range,
        verified=checked,
    )


def _made_certain(posterior: Tally, rows: np.ndarray, true: Labels) -> Tally:
    chances = np.array(posterior.sums)
    chances[rows] = 0
    if posterior.classes is None:
        chances[rows, true] = 1
        return Tally(chances, None)
    classes = np.array(posterior.classes)
    columns = np.argmax(classes[rows] == true[:, None], axis=1)  # The first, if it is no candidate.
    chances[rows, columns], classes[rows, columns] = 1, true
    return Tally(chances, classes)


def _classes(tally: Tally) -> Classes:
    if tally.classes is None:
        return np.broadcast_to(np.arange(tally.sums.shape[1]), tally.sums.shape)
    return np.asarray(tally.classes)


def _flagging_threshold(score: np.ndarray) -> float:
    return max(_best_f1(score) / 2, _MIN_FLAGGED_SCORE)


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


def _best_f1(chances: np.ndarray) -> float:
    """The best expected F1 of flagging the n highest chances, `2 · their sum / (n + sum of all)`.

    It is reached by flagging those above half of it.

    Reference: Lipton, Elkan and Narayanaswamy, "Thresholding Classifiers to Maximize F1 Score"
    (2014).
    """
    found = np.cumsum(np.sort(chances)[::-1])
    return float(np.max(2 * found / (np.arange(1, len(found) + 1) + found[-1])))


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
