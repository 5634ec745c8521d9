"""Brings the labels that a person has checked into an audit."""

import dataclasses

import numpy as np
from jax.typing import ArrayLike

from jaxnoise.audit import _noise
from jaxnoise.audit._evidence import UNCHECKED, weigh
from jaxnoise.audit._noise import Labels
from jaxnoise.audit._tally import Tally, classes_of
from jaxnoise.audit._verdicts import Issues, flagging_threshold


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

    References: strata as in Little (1986), the difference estimator of Särndal, Swensson and
    Wretman (1992), intervals by Wilson (1927) joined as by Zou and Donner (2008), and the
    calibration of Platt (1999).

    >>> from jaxnoise.audit import find_issues
    >>> labels = np.array([0] * 20 + [1] * 21)
    >>> issues = find_issues(labels, [[0.9, 0.1]] * 20 + [[0.1, 0.9]] * 20 + [[0.99, 0.01]])
    >>> after = with_verified(issues, labels, [-1] * 40 + [1])
    >>> bool(issues.flagged[40]), bool(after.flagged[40])
    (True, False)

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
    if not fits or verified.min() < UNCHECKED or verified.max() >= num_classes:
        raise ValueError(
            f"Give verified as {len(labels)} class ids below {num_classes}, with -1 for unchecked."
        )
    checked = verified != UNCHECKED
    if not checked.any():
        return issues
    changed = checked & (verified != labels)
    score, noise_range = weigh(
        issues.score,
        issues.noise_range,
        labels,
        verified,
        np.arange(len(labels)) if items is None else np.asarray(items),
        None if sample is None else np.asarray(sample, bool),
    )
    score = np.where(checked, 0, score)
    flagged = (score > flagging_threshold(score)) & issues.noise.informative
    chances, classes = np.asarray(issues.posterior.sums), classes_of(issues.posterior)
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
