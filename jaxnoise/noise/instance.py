"""Wrong labels that depend on the example itself. These run on the host, over a whole data set."""

import math
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, Int, PRNGKeyArray, Shaped

from jaxnoise.noise import draws
from jaxnoise.noise.matrices import check_rate

_RATE_SPREAD = 0.1
_CHUNK = 1024


def part_dependent(
    key: PRNGKeyArray,
    inputs: Shaped[ArrayLike, "N ..."],
    labels: Int[ArrayLike, " N"],
    num_classes: int,
    rate: float,
    *,
    ids: Any = None,
    exact: bool = False,
) -> Int[np.ndarray, " N"]:
    """Instance-dependent noise: similar inputs are mistaken for the same class.

    An example has its own flip rate, drawn from N(rate, 0.1²) truncated to [0, 1]. Its wrong
    label is drawn from `softmax(x W_y)` without the true class `y`, where `x` is the flattened
    input and `W_y` a standard normal matrix. Truncation pulls the realized rate towards a half
    (0.129 at 0.1, 0.206 at 0.2); a rate of exactly 0 flips nothing.

    >>> inputs, labels = np.random.default_rng(0).random((50, 8)), np.arange(50) % 5
    >>> noisy = part_dependent(jax.random.key(0), inputs, labels, 5, rate=0.4, exact=True)
    >>> int((noisy != labels).sum())
    20

    Args:
      key: A PRNG key.
      inputs: Images or features. uint8 is read as a share of 255.
      labels: The class ids of all examples.
      num_classes: K.
      rate: The mean flip rate, before truncation.
      ids: As for `corrupt`.
      exact: Use the variant of Wang et al.: exactly `floor(rate * N)` examples flip, chosen
        uniformly, and `x` is standardized along its last axis (for images, per channel).

    References:
      Xia et al., Part-dependent Label Noise, 2020. Wang et al., ε-Softmax, 2024.
    """
    check_rate(rate)
    inputs, noisy = np.asarray(inputs), draws.label_vector(labels, num_classes)
    if inputs.ndim < 2 or len(inputs) != len(noisy):
        raise ValueError(f"Give one input per label: {inputs.shape} for {len(noisy)} labels.")
    if rate == 0:
        return noisy
    flip_key, weight_key = jax.random.split(key)
    flip_draws, class_draws = draws.uniforms(flip_key, ids, len(noisy))
    flips = np.zeros(len(noisy), bool)
    if exact:
        flips[np.lexsort((class_draws, flip_draws))[: _count(rate, len(noisy))]] = True
        shift, scale = _moments(inputs)
    else:
        # The example's own flip rate is used once and is independent of x, so its mean will do.
        flips = flip_draws < _truncated_mean(rate)
        shift, scale = np.zeros(()), np.array(255.0 if inputs.dtype == np.uint8 else 1.0)
    shape = (math.prod(inputs.shape[1:]), num_classes)
    for label, rows in enumerate(draws.rows_by_class(noisy, num_classes)):
        weights = np.asarray(jax.random.normal(jax.random.fold_in(weight_key, label), shape, "f4"))
        for chunk in _chunks(rows[flips[rows]]):
            scores = ((inputs[chunk] - shift) / scale).reshape(len(chunk), -1) @ weights
            if not np.isfinite(scores).all():
                raise ValueError("The inputs hold NaN or infinity. Fill or drop those examples.")
            scores[:, label] = -np.inf
            probabilities = np.exp(scores - scores.max(axis=1, keepdims=True))
            noisy[chunk] = draws.inverse_cdf(probabilities, class_draws[chunk])
    return noisy


def most_confusable(
    labels: Int[ArrayLike, " N"], probabilities: Float[ArrayLike, "N K"], rate: float
) -> Int[np.ndarray, " N"]:
    """Instance-dependent noise that flips the examples that a model found hardest.

    The `floor(rate * N)` examples with the highest probability of a wrong class take that class.
    Nothing is random; of equal examples the first flips first.

    >>> most_confusable([0, 0], [[0.9, 0.1, 0.0], [0.6, 0.1, 0.3]], rate=0.5).tolist()
    [0, 2]

    Args:
      labels: The clean class ids of all examples.
      probabilities: Each example's softmax, averaged over the epochs of a run on clean labels.
      rate: The share of labels that come out wrong.

    References:
      Chen et al., Beyond Class-Conditional Assumption, 2021.
    """
    check_rate(rate)
    wrong = np.array(probabilities, np.float32)
    if wrong.ndim != 2 or wrong.shape[:1] != np.shape(labels) or not np.isfinite(wrong).all():
        raise ValueError("Give one row of finite probabilities per label.")
    if (wrong < 0).any() or (wrong > 1.001).any():
        raise ValueError("Probabilities lie from 0 to 1. If these are logits, take their softmax.")
    noisy = draws.label_vector(labels, wrong.shape[1])
    wrong[np.arange(len(noisy)), noisy] = -np.inf
    chosen = np.argsort(-wrong.max(axis=1), kind="stable")[: _count(rate, len(noisy))]
    noisy[chosen] = wrong[chosen].argmax(axis=1)
    return noisy


def _count(rate: float, total: int) -> int:
    return math.floor(float(rate) * total + 1e-6)  # 0.29 * 100 is 28.999999999999996.


def _truncated_mean(rate: float) -> float:
    """The mean of N(rate, 0.1²) truncated to [0, 1]."""
    ends = (np.array([0, 1]) - rate) / _RATE_SPREAD
    density = np.exp(-(ends**2) / 2) / math.sqrt(2 * math.pi)
    mass = (math.erf(ends[1] / math.sqrt(2)) - math.erf(ends[0] / math.sqrt(2))) / 2
    return rate + _RATE_SPREAD * (density[0] - density[1]) / mass


def _moments(inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and deviation along the last axis, without a floating-point copy of the data."""
    axes = tuple(range(inputs.ndim - 1))
    mean = inputs.mean(axis=axes, dtype=np.float64)
    squares = sum(np.square(chunk - mean).sum(axis=axes) for chunk in _chunks(inputs))
    deviation = np.sqrt(squares / (inputs.size / len(mean)))
    return mean, np.where(deviation > 0, deviation, 1)


def _chunks(array: np.ndarray) -> list[np.ndarray]:
    return [array[start : start + _CHUNK] for start in range(0, len(array), _CHUNK)]
