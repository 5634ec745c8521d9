"""How steep a loss is, and the bounds on the cost of noise that follow from that."""

from collections.abc import Callable

import numpy as np
from jax.typing import ArrayLike

from jaxnoise.losses._loss import Loss
from jaxnoise.theory._curves import class_tables, curves, sample
from jaxnoise.theory._tolerance import ROUNDING, NoiseSummary


def slope(
    loss: Loss,
    probabilities: ArrayLike,
    num_classes: int | None = None,
    label: int | None = None,
) -> np.ndarray:
    """`|active'(u)|`: how hard a loss pulls on the label's probability `u`.

    Args:
        loss: a loss with an active term.
        probabilities: values of `u` from 0 to 1, of any shape. The two ends give the slope just
            inside them.
        num_classes: K, needed only if the answer depends on it, as for `vmse`.
        label: the class, needed only if the answer depends on it, as for `wrll`.

    >>> from jaxnoise.losses import vce
    >>> slope(vce(a=1), [0, 0.25, 1]).round(2)
    array([1. , 0.8, 0.5])

    Reference: "Variation-Bounded Losses for Learning with Noisy Labels", Definition 2.
    """
    u = np.asarray(probabilities, np.float64)
    if not ((u >= 0) & (u <= 1)).all():
        raise ValueError("probabilities must lie between 0 and 1.")
    log_p = np.log(np.clip(u.ravel(), 1e-260, 1 - 1e-15))

    def measure(count: int) -> np.ndarray:
        if label is not None and class_tables(loss) and label not in range(count):
            raise ValueError(f"label must be a class from 0 to {count - 1}, not {label}.")
        slopes = np.abs(sample(loss, log_p, count, label)[0].slopes)
        if not np.allclose(slopes, slopes[0], rtol=0, atol=0, equal_nan=True):
            raise ValueError(f"The slope of {loss!r} depends on the class; pass `label`.")
        return slopes[0].reshape(u.shape)

    return _for_classes(measure, loss, num_classes)


def slope_bounds(loss: Loss, num_classes: int | None = None) -> tuple[float, float]:
    """The least and greatest `|active'(u)|` over `0 < u < 1`, limits included.

    With no passive term, the gradient's L1 norm in the logits is `2u(1 - u) * |active'(u)|`.

    >>> from jaxnoise.losses import cross_entropy, vce
    >>> np.round(slope_bounds(vce(a=4)), 2)
    array([0.2 , 0.25])
    >>> slope_bounds(cross_entropy())[1]
    inf

    Reference: "Variation-Bounded Losses for Learning with Noisy Labels", Definition 2.
    """

    def measure(count: int) -> np.ndarray:
        active, _ = curves(loss, count)
        low, high = (-active).bounds()
        return np.array([low.min(), high.max()])

    low, high = _for_classes(measure, loss, num_classes)
    return float(low), float(high)


def variation_ratio(loss: Loss, num_classes: int | None = None) -> float:
    """`v = max |active'| / min |active'|`: 1 for MAE, and infinite for cross-entropy.

    The smaller it is, the more noise a loss tolerates. For `wrll` it is the largest of any class.

    >>> from jaxnoise.losses import gce, vce
    >>> round(variation_ratio(vce(a=4)), 2), variation_ratio(gce(q=0.99))
    (1.25, inf)

    Raises:
        ValueError: if the loss has no decreasing active term, as `nce` has not.

    Reference: "Variation-Bounded Losses for Learning with Noisy Labels", Definition 2.
    """

    def measure(count: int) -> np.ndarray:
        active, _ = curves(loss, count)
        return (-active).ratios().max()

    return float(_for_classes(measure, loss, num_classes))


def symmetry_gap(loss: Loss, num_classes: int | None = None) -> float:
    """A bound on how much `sum_k L(p, k)` can differ between two predictions (Lemma 1).

    It is `max |active'| - min |active'|`, in the units of `loss`. The paper scales the loss by
    `1 / min |active'|`, which turns this into `v - 1`.

    >>> from jaxnoise.losses import mae, vce
    >>> round(symmetry_gap(20 * vce(a=4)), 2), round(symmetry_gap(mae()), 2)
    (1.0, 0.0)

    Raises:
        ValueError: unless the loss is one decreasing active term, the same for every class.

    Reference: "Variation-Bounded Losses for Learning with Noisy Labels", Lemma 1.
    """

    def measure(count: int) -> np.ndarray:
        active, passive = curves(loss, count)
        if passive is not None or active.per_class:
            raise ValueError(
                f"Lemma 1 and Theorems 1 and 2 do not cover {loss!r}: they need one active term "
                "for all classes and no passive term."
            )
        low, high = (-active).bounds()
        return np.where(high - low > 1e-12 * low, high - low, 0)[0]

    return float(_for_classes(measure, loss, num_classes))


def excess_risk_bound(loss: Loss, matrix: ArrayLike) -> float:
    """A bound on the clean risk that is lost by minimizing the noisy risk, in the units of `loss`.

    Under symmetric noise of rate `eta` it is `eta / ((1 - eta) * K - 1) * symmetry_gap(loss)`
    (Theorem 1). Otherwise it is `(1 + c / m) * symmetry_gap(loss)` (Theorem 2), which also assumes
    that the best model on clean labels fits every example. Here `m` is the least
    `T[i, i] - T[i, j]`, and `c` the largest `T[i, i]`, so that any class balance is covered.

    >>> from jaxnoise import losses, noise
    >>> round(excess_risk_bound(20 * losses.vce(a=4), noise.symmetric(10, rate=0.8)), 2)
    0.8

    Raises:
        ValueError: as `symmetry_gap` does, or if a wrong label is as likely as the right one.

    Reference: "Variation-Bounded Losses for Learning with Noisy Labels", Theorems 1 and 2.
    """
    noise = NoiseSummary.of(matrix)
    noise.require_dominant()
    gap = symmetry_gap(loss, noise.num_classes)
    margin = (noise.diagonal - noise.max_flip).min()
    if noise.symmetric and np.ptp(noise.diagonal) <= ROUNDING:
        return float(noise.max_flip.max() / margin * gap) if noise.max_flip.any() else 0.0
    return float((1 + noise.diagonal.max() / margin) * gap)


def _for_classes(
    measure: Callable[[int], np.ndarray], loss: Loss, num_classes: int | None
) -> np.ndarray:
    """`measure(K)`; without K, the answer provided that it is the same for few and many classes."""
    if num_classes is not None:
        return measure(num_classes)
    if tables := class_tables(loss):
        return measure(len(tables[0]))
    few, many = measure(2), measure(1000)
    if not np.allclose(few, many, rtol=1e-6, atol=0, equal_nan=True):
        raise ValueError(f"For {loss!r} this depends on the number of classes; pass `num_classes`.")
    return few
