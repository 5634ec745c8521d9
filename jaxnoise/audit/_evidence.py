"""What labels that a person has checked say about the others: their scores, and how many err."""

from typing import NamedTuple

import numpy as np

from jaxnoise.audit._noise import TINY, Labels
from jaxnoise.audit._strata import stratify

UNCHECKED = -1

_Z = 1.96  # For a confidence of 95%.
_MIN_CHECKS = 20  # Fewer say less about a stratum than its labels do.
_ONE_SIDED = 0.9  # Checks that agree this often may be all that someone wrote down.
_SUSPECT_SCORE = 0.3
_MAX_LOGIT = 30.0
# Of the normal priors on the scores' intercept, slope, and intercept by given label.
_INTERCEPT_VARIANCE, _SLOPE_VARIANCE, _LABEL_VARIANCE = 1.0, 0.25, 0.5


class Evidence(NamedTuple):
    """What the checked rows show.

    Attributes:
      score: The calibrated score of every row, as if none were checked.
      noise_range: The least and the greatest share of wrong given labels.
    """

    score: np.ndarray
    noise_range: tuple[float, float]


class _Count(NamedTuple):
    """Bounds on a stratum's wrong labels, or an estimate of them and its sampling errors."""

    low: float
    high: float
    error_below: float = 0.0
    error_above: float = 0.0


def weigh(
    score: np.ndarray,
    bounds: tuple[float, float],
    labels: Labels,
    verified: Labels,
    items: np.ndarray,
    sample: np.ndarray | None,
) -> Evidence:
    """Returns the scores and the range of the noise, given those from the labels alone.

    The number of wrong labels is summed over strata. Where a stratum's checked rows can stand for
    it, its share of them is estimated as

        mean(wrong among the checked) + mean(score) - mean(score among the checked)

    with Wilson's interval around that. Any other stratum has its checked wrong labels, plus its
    unchecked rows' part of `bounds`.

    References: Wilson, "Probable Inference, the Law of Succession, and Statistical Inference"
    (1927); the difference estimator of Särndal, Swensson and Wretman, "Model Assisted Survey
    Sampling" (1992).
    """
    checked = verified != UNCHECKED
    wrong = checked & (verified != labels)
    logits = _logit(score)
    if sample is None:
        rows_per_check = checked.sum() / len(np.unique(items[checked]))
        strata, usable = stratify(score, labels, checked, rows_per_check), checked
    else:
        strata, usable = [np.arange(len(labels))], checked & sample

    representative = np.zeros(len(labels), bool)
    for rows in strata:
        drawn = rows[usable[rows]]
        enough = len(np.unique(items[drawn])) >= _MIN_CHECKS
        representative[drawn] = enough and not _may_be_filtered(wrong[drawn], score[drawn])
    if sample is None and representative.any():
        score = _recalibrated(logits, labels, wrong, representative)

    least, greatest = (np.where(checked, wrong, _with_mean(logits, rate)) for rate in bounds)
    counts = []
    for rows in strata:
        drawn = rows[representative[rows]]
        if not len(drawn):
            counts.append(_Count(least[rows].sum(), greatest[rows].sum()))
            continue
        imbalance = score[rows].mean() - score[drawn].mean() if sample is None else 0
        share = float(np.clip(wrong[drawn].mean() + imbalance, 0, 1))
        checks, unsampled = len(np.unique(items[drawn])), 1 - len(drawn) / len(rows)
        possible = wrong[rows].sum(), np.sum(wrong[rows] | ~checked[rows])
        low, middle, high = np.clip(len(rows) * _wilson(share, checks, unsampled), *possible)
        counts.append(_Count(middle, middle, middle - low, high - middle))
    noise_range = _share_of_all(counts, len(labels))

    if sample is not None and representative.any():  # Their own scores are no guide to the others'.
        score = _with_mean(logits, float(np.clip(score.mean(), *noise_range)))
    return Evidence(score, noise_range)


def _share_of_all(counts: list[_Count], size: int) -> tuple[float, float]:
    """Adds up the strata, with their sampling errors as `sqrt(Σ error²)` on each side.

    Reference: Zou and Donner, "Construction of confidence limits about effect measures" (2008).
    """
    low, high, below, above = np.array(counts).T / size
    ends = np.clip([low.sum() - np.linalg.norm(below), high.sum() + np.linalg.norm(above)], 0, 1)
    return float(ends[0]), float(ends[1])


def _may_be_filtered(wrong: np.ndarray, score: np.ndarray) -> bool:
    """Whether these look like a list of just the changed labels, or just the rejected flags."""
    nearly_all_kept = 1 - wrong.mean() >= _ONE_SIDED
    return bool(wrong.mean() >= _ONE_SIDED or (nearly_all_kept and score.mean() > _SUSPECT_SCORE))


def _wilson(share: float, checks: int, unsampled: float) -> np.ndarray:
    """The share between the ends of its interval, which closes as the `unsampled` share does."""
    spread = _Z**2 * unsampled / checks
    middle = (share + spread / 2) / (1 + spread)
    half_width = np.sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)
    return np.array([middle - half_width, share, middle + half_width])


def _recalibrated(
    logits: np.ndarray, labels: Labels, wrong: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Fits `P(wrong) = sigmoid(a + b · logit(score) + c[label])` to some rows.

    Normal priors hold it near the scores as they are. Choosing rows by score or by label does not
    bias a regression on those two. Each step maximizes a quadratic lower bound on the posterior.

    Reference: Platt, "Probabilistic Outputs for Support Vector Machines" (1999).
    """
    x, given, outcome = logits[rows], labels[rows], wrong[rows]
    design, sizes = np.stack([np.ones(len(x)), x], axis=1), np.bincount(given)
    precision = np.diag([1 / _INTERCEPT_VARIANCE, 1 / _SLOPE_VARIANCE])
    curvature = design.T @ design / 4 + precision
    change, offsets = np.zeros(2), np.zeros(len(sizes))

    def residuals() -> np.ndarray:
        return outcome - _sigmoid(x + design @ change + offsets[given])

    for _ in range(200):
        change += np.linalg.solve(curvature, design.T @ residuals() - precision @ change)
        gradient = np.bincount(given, residuals()) - offsets / _LABEL_VARIANCE
        offsets += gradient / (sizes / 4 + 1 / _LABEL_VARIANCE)
    offsets = np.pad(offsets, (0, labels.max() + 1 - len(offsets)))
    slope = max(1 + change[1], 0.1)  # The order within a class stays, however little it tells.
    return _sigmoid(change[0] + slope * logits + offsets[labels])


def _with_mean(logits: np.ndarray, mean: float) -> np.ndarray:
    """The chances whose logits are these plus a constant, which bisection finds."""
    if mean <= 0:
        return np.zeros(len(logits))
    low, high = -2 * _MAX_LOGIT, 2 * _MAX_LOGIT
    for _ in range(30):
        shift = (low + high) / 2
        low, high = (shift, high) if _sigmoid(logits + shift).mean() < mean else (low, shift)
    return _sigmoid(logits + shift)


def _logit(p: np.ndarray) -> np.ndarray:
    return np.log((p + TINY) / (1 - p + TINY))


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))
