"""Whether a proof says that a loss survives a given noise, and the setting where it just does."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float

from jaxnoise.losses._additive import AdditiveLoss
from jaxnoise.losses._classic import CrossEntropy
from jaxnoise.losses._forward import Forward
from jaxnoise.losses._loss import Loss, as_sum, require_loss
from jaxnoise.losses._separable import SeparableLoss
from jaxnoise.losses._symmetric import Normalized, NormalizedNegative, Symmetrized
from jaxnoise.noise.matrices import check_matrix
from jaxnoise.theory._curves import Curve, curves

_SYMMETRIC = (AdditiveLoss, Symmetrized, Normalized, NormalizedNegative)
ROUNDING = 1e-6  # Relative differences below this can come from a matrix kept in float32.

# The values that `calibrate` tries first. They crowd just above 0 (vce) and 1 (vel, vmse).
_CANDIDATES = np.union1d(8.0 ** np.arange(-7, 1), 1 + 8.0 ** np.arange(-7, 10)).tolist()
_BISECTIONS = 24
_MARGIN = 1e-4


class NoiseSummary(NamedTuple):
    """A noise matrix, and the few numbers of it on which most theorems depend.

    Attributes:
        matrix: `T`.
        diagonal: `T[i, i]`, the probability that class `i` keeps its label.
        max_flip: `max_{j != i} T[i, j]`, the probability of its likeliest wrong label.
        symmetric: whether, within each row, all wrong labels are equally likely.
    """

    matrix: Float[np.ndarray, "classes classes"]
    diagonal: Float[np.ndarray, " classes"]
    max_flip: Float[np.ndarray, " classes"]
    symmetric: bool

    @classmethod
    def of(cls, matrix: ArrayLike) -> "NoiseSummary":
        """Checks a matrix and summarizes it."""
        values = np.array(matrix, np.float64)
        check_matrix(values)
        flips = ~np.eye(len(values), dtype=bool)
        max_flip = values.max(axis=1, where=flips, initial=0)
        min_flip = values.min(axis=1, where=flips, initial=1)
        symmetric = bool((min_flip >= max_flip * (1 - ROUNDING)).all())
        return cls(values, values.diagonal(), max_flip, symmetric)

    @property
    def num_classes(self) -> int:
        return len(self.diagonal)

    @property
    def ratio(self) -> float:
        """The largest variation ratio that Theorem 3 allows."""
        with np.errstate(divide="ignore"):
            return float((self.diagonal / self.max_flip).min())

    def why_not_dominant(self) -> str | None:
        """A sentence on the class, if any, whose right label is not its likeliest."""
        margins = self.diagonal * (1 - ROUNDING) - self.max_flip
        worst = margins.argmin()
        if margins[worst] > 0:
            return None
        return (
            f"Class {worst} keeps its label with probability {self.diagonal[worst]:.3g} but gets "
            f"one wrong label with probability {self.max_flip[worst]:.3g}, and every proof needs "
            "the right label to be the likeliest."
        )

    def require_dominant(self) -> None:
        """Raises ValueError unless the right label is the likeliest in every class."""
        if reason := self.why_not_dominant():
            raise ValueError(reason)


@dataclasses.dataclass(frozen=True)
class Tolerance:
    """A verdict, which is truthy if `guaranteed`, and its `reason` in one sentence."""

    guaranteed: bool
    reason: str

    def __bool__(self) -> bool:
        return self.guaranteed


def tolerance(loss: Loss, matrix: ArrayLike) -> Tolerance:
    """Whether the noisy risk is provably least when the model is certain of the true class.

    The proofs are about the global minimizer on unlimited data, and most are only sufficient: "not
    guaranteed" does not mean that training will fail. The main one asks that the variation ratio
    be at most `T[i, i] / T[i, j]` for every class `i` and wrong label `j`.

    Args:
        loss: any loss.
        matrix: the noise, `T[i, j] = P(label j | true class i)`.

    >>> from jaxnoise import losses, noise
    >>> verdict = tolerance(losses.vce(a=4), noise.symmetric(10, rate=0.8))
    >>> verdict.guaranteed
    True
    >>> print(verdict.reason)
    The variation ratio of vce(a=4) is 1.25, within the 2.25 that this noise allows (Theorem 3).

    Reference: "Variation-Bounded Losses for Learning with Noisy Labels", Theorem 3 and Corollary 1;
    Ghosh et al. 2017 for the symmetric condition; Patrini et al. 2017 for `forward`.
    """
    noise = NoiseSummary.of(matrix)
    require_loss(loss).check(noise.num_classes)
    return _judge(loss, noise)


def calibrate[Member: Loss](
    family: Callable[[float], Member], matrix: ArrayLike, max_ratio: float = 100.0
) -> Member:
    """The member of a family of losses that is just inside `tolerance`'s guarantee.

    It is the guaranteed member with the largest variation ratio, which fits fastest. It is a bound
    and not a tuned setting, and it is unscaled: `a` also changes the size of the gradient, so
    choose a weight or learning rate to go with it.

    With `r` the least `T[i, i] / T[i, j]`, the answer is `a = 1 / (r - 1)` for `vce` and `a = r`
    for `vel`. It is found by bisection, so any family will do.

    Args:
        family: a function from one positive number to a loss, such as `vce`, `vel` or `vmse`.
        matrix: the noise, `T[i, j] = P(label j | true class i)`.
        max_ratio: a cap on the variation ratio, which matters when there is little noise.

    >>> from jaxnoise import losses, noise
    >>> round(calibrate(losses.vce, noise.symmetric(10, rate=0.8)).a, 2)
    0.8

    Raises:
        ValueError: if no member is guaranteed, or all are.

    Reference: "Variation-Bounded Losses for Learning with Noisy Labels", Theorem 3.
    """
    if isinstance(family, Loss):
        raise ValueError(f"calibrate takes a constructor such as vce, not the loss {family!r}.")
    noise = NoiseSummary.of(matrix)
    noise.require_dominant()
    # Aiming at slightly worse noise keeps the result inside after it is printed or rounded.
    noise = noise._replace(max_flip=noise.max_flip + _MARGIN * (noise.diagonal - noise.max_flip))

    def accepted(value: float) -> bool:
        loss = family(value)
        if not _judge(loss, noise):
            return False
        active, _ = curves(loss, noise.num_classes)
        return bool((-active).ratios().max() <= max_ratio)

    values = [value for value in _CANDIDATES if _builds(family, value)]
    inside = np.array([accepted(value) for value in values], bool)
    if inside.all() or not inside.any():
        which = "Every" if inside.any() else "No"
        raise ValueError(
            f"{which} member of this family is guaranteed under this noise with a variation ratio "
            f"of at most {max_ratio:g}, so there is no edge to find; try vce, vel or vmse."
        )
    edge = int(np.argmax(inside[1:] != inside[:-1]))
    good, bad = values[edge], values[edge + 1]
    if not inside[edge]:
        good, bad = bad, good
    for _ in range(_BISECTIONS):
        middle = (good + bad) / 2
        if accepted(middle):
            good = middle
        else:
            bad = middle
    return family(good)


def _builds(family: Callable[[float], Loss], value: float) -> bool:
    try:
        family(value)
    except ValueError:
        return False
    return True


def _judge(loss: Loss, noise: NoiseSummary) -> Tolerance:
    """`tolerance`, for noise that is already summarized."""
    whole = as_sum(loss)
    parts = [(float(w), part) for w, part in zip(whole.weights, whole.losses, strict=True) if w > 0]
    if not parts:
        return Tolerance(False, f"Every weight in {loss!r} is 0.")
    undoes_the_noise = all(isinstance(part, Forward) for _, part in parts)
    if not undoes_the_noise and (reason := noise.why_not_dominant()):
        return Tolerance(False, reason)

    verdicts = [_judge_term(part, noise) for _, part in parts]
    by_slopes = [i for i, (_, part) in enumerate(parts) if _is_judged_by_slopes(part)]
    if len(by_slopes) > 1 and not all(verdicts[i] for i in by_slopes):
        # A flat term can make up for a steep one, so the sum gets a second chance as one loss.
        first, *rest = (parts[i][0] * parts[i][1] for i in by_slopes)
        verdicts = [verdict for i, verdict in enumerate(verdicts) if i not in by_slopes]
        verdicts.append(_judge_term(sum(rest, first), noise))

    if failures := [verdict for verdict in verdicts if not verdict]:
        return failures[0]
    if len(verdicts) == 1:
        return verdicts[0]
    clauses = "; ".join(v.reason[0].lower() + v.reason[1:-1] for v in verdicts)
    return Tolerance(True, f"Every term is guaranteed: {clauses}.")


def _is_judged_by_slopes(loss: Loss) -> bool:
    return isinstance(loss, SeparableLoss) and not isinstance(loss, _SYMMETRIC)


def _judge_term(loss: Loss, noise: NoiseSummary) -> Tolerance:
    try:
        if isinstance(loss, Forward):
            return _by_correction(loss, noise)
        if isinstance(loss, _SYMMETRIC):
            return _by_symmetry(loss, noise)
        return _by_slopes(loss, noise)
    except ValueError as undefined:
        return Tolerance(False, f"No proof applies, because {_as_clause(str(undefined))}")


def _as_clause(sentence: str) -> str:
    return sentence.replace("The ", "the ", 1) if sentence.startswith("The ") else sentence


def _shared_curves(loss: Loss, noise: NoiseSummary) -> tuple[Curve, Curve | None]:
    """The terms of a loss that treats all classes alike and is least at the label's corner."""
    active, passive = curves(loss, noise.num_classes)
    if active.per_class or (passive is not None and passive.per_class):
        raise ValueError(f"The terms of {loss!r} differ from class to class.")
    if passive is not None and not passive.never_falls:
        raise ValueError(f"The passive term of {loss!r} rewards probability on wrong classes.")
    return active, passive


def _by_correction(loss: Forward, noise: NoiseSummary) -> Tolerance:
    """Cross-entropy is least where `p @ T` is the true class's row, which needs the corner."""
    if not isinstance(loss.loss, CrossEntropy):
        raise ValueError(f"forward correction is proved for cross-entropy, not {loss.loss!r}.")
    if not np.allclose(loss.matrix, noise.matrix, rtol=ROUNDING, atol=0):
        raise ValueError("forward's matrix is not that of this noise.")
    if np.linalg.matrix_rank(noise.matrix, rtol=ROUNDING) < noise.num_classes:
        raise ValueError("the noise matrix has no inverse.")
    return Tolerance(
        True,
        "Forward correction has this noise's own matrix, which has an inverse (Patrini et al.).",
    )


def _by_symmetry(loss: Loss, noise: NoiseSummary) -> Tolerance:
    """Symmetric noise only scales and shifts the risk, so the clean loss must favor the corner."""
    if not noise.symmetric:
        return Tolerance(
            False,
            f"The symmetric condition, which {loss!r} meets, covers only noise that makes all "
            "wrong labels equally likely, and this noise does not.",
        )
    if isinstance(loss, AdditiveLoss):
        curves(loss, noise.num_classes)
    elif isinstance(loss, Symmetrized):
        _shared_curves(loss, noise)
    elif isinstance(loss, Normalized):
        active, passive = _shared_curves(loss.loss, noise)
        # With a passive term the divisor could outweigh the numerator, unless that reaches 0.
        others = noise.num_classes - 1
        if passive is not None and active.values[0, -1] + others * passive.values[0, 0] > 1e-12:
            raise ValueError(f"{loss.loss!r} has a passive term and is not 0 at its best.")
    return Tolerance(
        True,
        f"The sum of {loss!r} over all labels is constant and the noise is symmetric (the "
        "symmetric condition).",
    )


def _by_slopes(loss: Loss, noise: NoiseSummary) -> Tolerance:
    """Moving probability to the true class must lower the risk wherever it comes from.

    By the mean value theorem it does if the least gain at the true class is at least the greatest
    cost at a wrong one. That is Theorem 3 with no passive term, and Corollary 1 for `vmse`.
    """
    active, passive = _shared_curves(loss, noise)
    (min_active,), (max_active,) = (-active).bounds()
    (min_passive,), (max_passive,) = ([0.0], [0.0]) if passive is None else passive.bounds()
    flip_rate = np.where(noise.max_flip > 0, 1 - noise.diagonal, 0)
    gain = noise.diagonal * min_active * (1 + ROUNDING) - _expected(flip_rate, max_passive)
    cost = _expected(noise.max_flip, max_active) - _expected(1 - noise.max_flip, min_passive)
    guaranteed = bool((gain >= cost).all())

    theorem = "Theorem 3" if passive is None else "Corollary 1"
    if not guaranteed and active.concave and (passive is None or passive.concave):
        reason = f"The loss {loss!r} is concave and the right label is the likeliest ({theorem})."
        return Tolerance(True, reason)
    if passive is None:
        ratio = _format_ratio((-active).ratios()[0])
        side = "within" if guaranteed else "above"
        limit = f"{side} the {noise.ratio:.4g} that this noise allows"
        if not noise.max_flip.any():
            limit = "but no label is wrong"
        reason = f"The variation ratio of {loss!r} is {ratio}, {limit}"
    else:
        comparison = (
            "always pulls at least as hard toward the true class as"
            if guaranteed
            else "can pull less hard toward the true class than"
        )
        reason = (
            f"With its passive term counted, {loss!r} {comparison} toward the likeliest wrong label"
        )
    return Tolerance(guaranteed, f"{reason} ({theorem}).")


def _expected(probabilities: np.ndarray, slope: float) -> np.ndarray:
    """`probabilities * slope`, where a label that never occurs counts for nothing at any slope."""
    return probabilities * np.where(probabilities > 0, slope, 0)


def _format_ratio(value: float) -> str:
    return f"{value:.4g}" if np.isfinite(value) else "infinite"
