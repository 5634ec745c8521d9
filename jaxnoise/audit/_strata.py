"""Strata within which the rows that a person has checked can stand for the others.

People check suspects first, so checked rows are seldom a uniform sample. But how they were chosen
shows in where they lie: the rows are split, by score or by given label, until the checked ones are
spread evenly over each part.

Reference: these are the response propensity classes of surveys, from Little, "Survey Nonresponse
Adjustments for Estimates of Means" (1986), found by a classification tree.
"""

import numpy as np
from jaxtyping import Bool, Float

from jaxnoise.audit._noise import TINY, Labels

_MIN_GAIN = 6.0  # In log-likelihood. A uniform sample seldom reaches it, and then only loses width.


def stratify(
    score: Float[np.ndarray, " N"],
    labels: Labels,
    checked: Bool[np.ndarray, " N"],
    rows_per_check: float,
) -> list[np.ndarray]:
    """Returns the rows of each stratum, most suspect first within it.

    Args:
      score: How suspect each label is. It must not depend on whether the row was checked.
      labels: The given labels.
      checked: Which rows were checked.
      rows_per_check: Above 1 if one check settles several votes on an item.
    """
    strata, pending = [], [np.argsort(-score, kind="stable")]
    while pending:
        rows = pending.pop()
        splits = _split_by_score(checked[rows]), _split_by_label(checked[rows], labels[rows])
        gain, first_part = max(splits, key=lambda split: split[0])
        if gain > _MIN_GAIN * rows_per_check:
            pending += [rows[first_part], rows[~first_part]]
        else:
            strata.append(rows)
    return strata


def _split_by_score(checked: np.ndarray) -> tuple[float, np.ndarray]:
    """The best cut of rows in the order of their scores. It lies next to a checked row."""
    positions, counts = np.flatnonzero(checked), np.arange(checked.sum())
    sizes = np.concatenate([positions, positions + 1, [len(checked)]])
    gains = _gains(sizes, np.concatenate([counts, counts + 1, [checked.sum()]]))
    return gains.max(), np.arange(len(checked)) < sizes[gains.argmax()]


def _split_by_label(checked: np.ndarray, labels: Labels) -> tuple[float, np.ndarray]:
    """The best cut of the classes in the order of their checked shares."""
    sizes, counts = np.bincount(labels), np.bincount(labels, checked)
    order = np.argsort(-counts / np.maximum(sizes, 1))
    gains = _gains(sizes[order].cumsum(), counts[order].cumsum())
    # K classes can be parted in 2^K ways, some of which fit by chance.
    by_chance = np.count_nonzero(sizes) * np.log(2)
    return gains.max() - by_chance, np.isin(labels, order[: gains.argmax() + 1])


def _gains(sizes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """What each cut adds to the log-likelihood of which rows were checked.

    A cut has `sizes` rows before it, of which `counts` were checked. The last has them all.
    """
    size, count = sizes[-1], counts[-1]
    parted = _log_likelihood(sizes, counts) + _log_likelihood(size - sizes, count - counts)
    return parted - _log_likelihood(size, count)


def _log_likelihood(sizes: np.ndarray, counts: np.ndarray) -> np.ndarray:
    shares = counts / np.maximum(sizes, 1)
    return counts * np.log(shares + TINY) + (sizes - counts) * np.log(1 - shares + TINY)
