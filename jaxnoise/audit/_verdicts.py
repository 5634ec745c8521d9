"""What an audit returns, and the score above which it flags a label."""

import dataclasses

import numpy as np

from jaxnoise.audit._calibration import Calibration
from jaxnoise.audit._noise import NoiseEstimate
from jaxnoise.audit._tally import Tally

_MIN_FLAGGED_SCORE = 0.1  # F1 alone would flag the top few even of faultless labels.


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


def flagging_threshold(score: np.ndarray) -> float:
    return max(_best_f1(score) / 2, _MIN_FLAGGED_SCORE)


def _best_f1(chances: np.ndarray) -> float:
    """The best expected F1 of flagging the n highest chances, `2 · their sum / (n + sum of all)`.

    It is reached by flagging those above half of it.

    Reference: Lipton, Elkan and Narayanaswamy, "Thresholding Classifiers to Maximize F1 Score"
    (2014).
    """
    found = np.cumsum(np.sort(chances)[::-1])
    return float(np.max(2 * found / (np.arange(1, len(found) + 1) + found[-1])))
