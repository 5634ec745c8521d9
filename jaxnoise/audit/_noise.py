"""Estimates of the noise in a set of labels: its transition matrix, and bounds on its rate.

Predictions come as two `[N, M]` arrays: the probabilities `p` of each example's candidate classes,
and the ids of those `classes`. M is less than the number of classes, K, only for a sparse tally.
"""

import dataclasses

import numpy as np
from jaxtyping import Float, Int

type Labels = Int[np.ndarray, " N"]
type Probabilities = Float[np.ndarray, "N M"]
type Classes = Int[np.ndarray, "N M"]

TINY = 1e-12
_PRIOR_WEIGHTS = 2.0 ** np.arange(1, 14)


@dataclasses.dataclass(frozen=True)
class NoiseEstimate:
    """A noise transition matrix, `T[i, j] = P(label j | true class i)`.

    It is stored as the counts of the pairs (i, j) that were seen, so it serves any number of
    classes. With `S` the symmetric matrix of the same rate,
    `T[i, j] = (count[i, j] + prior · S[i, j]) / (totals[i] + prior)`.

    Attributes:
      rate: The share of wrong labels among the anchor points. It is too high where classes
        overlap, and too low where labellers err on unclear examples: see `Issues.noise_range`.
      pairs: `i * K + j` for each pair that was seen, in rising order.
      counts: How often each was seen.
      totals: `[K]` the counts summed by true class.
      prior: How many examples of each class `S` weighs as.
      informative: Whether the predictions agree with the labels more than chance would. If they do
        not, they say nothing about the noise, and neither does this estimate.
    """

    rate: float
    pairs: np.ndarray
    counts: np.ndarray
    totals: np.ndarray
    prior: float
    informative: bool

    def likelihood(self, true: Int[np.ndarray, "..."], given: Int[np.ndarray, "..."]) -> np.ndarray:
        """Returns `T[true, given]`, elementwise."""
        num_classes = len(self.totals)
        wanted = true.astype(np.int64) * num_classes + given
        found = np.minimum(np.searchsorted(self.pairs, wanted), len(self.pairs) - 1)
        counts = np.where(self.pairs[found] == wanted, self.counts[found], 0)
        expected = symmetric(true == given, self.rate, num_classes)
        return (counts + self.prior * expected) / (self.totals[true] + self.prior)

    @property
    def matrix(self) -> Float[np.ndarray, "K K"]:
        """`T`, whose rows sum to 1."""
        classes = np.arange(len(self.totals))
        return self.likelihood(classes[:, None], classes)


def from_anchor_points(
    labels: Labels, p: Probabilities, classes: Classes, num_classes: int
) -> NoiseEstimate:
    """Takes the most confident predictions of each class as true, and counts their labels.

    Reference: anchor points are from Patrini et al., "Making Deep Neural Networks Robust to Label
    Noise" (2017), who take one for each class. Counting many needs no calibrated probabilities.
    """
    predicted = most_likely(p, classes)
    anchors = _anchor_points(predicted, _margins(p))
    true, given = predicted[anchors].astype(np.int64), labels[anchors]
    pairs, counts = np.unique(true * num_classes + given, return_counts=True)
    totals = np.bincount(true, minlength=num_classes)
    # Half a count either way, so that no label is ever impossible.
    rate = float(np.sum(true != given) + 0.5) / (len(true) + 1)

    # Empirical Bayes: the prior gets the weight that best predicts each anchor's label from the
    # others. That is a large one if the noise is symmetric, and a small one if it has a pattern.
    rows, columns = np.divmod(pairs, num_classes)
    expected = symmetric(rows == columns, rate, num_classes)

    def leave_one_out(prior: float) -> float:
        return counts @ np.log((counts - 1 + prior * expected) / (totals[rows] - 1 + prior))

    # Common classes decide that, so it is capped: a rare one's few anchors must still count.
    allowed = _PRIOR_WEIGHTS[8 * num_classes >= _PRIOR_WEIGHTS]
    prior = float(max(allowed, key=leave_one_out))
    informative = _beats_chance(labels, p, classes, num_classes)
    return NoiseEstimate(rate, pairs, counts, totals, prior, informative)


def least_rate(labels: Labels, p: Probabilities, classes: Classes, num_classes: int) -> float:
    """Returns a lower bound on the share of wrong labels.

    Overlap between classes makes labels that the model finds unlikely; only noise makes labels that
    it finds absurd. If n labels fall on the m least likely pairs of an example and a class, and
    noise strikes an example's K - 1 wrong classes at least as often, the rate is `(K - 1) n / m`
    or more. Three standard deviations are taken off n.
    """
    share = min(0.25, 2 * len(labels) ** (-1 / 3))
    p_label = of_label(p, classes, labels)
    if p.shape[1] == num_classes:
        threshold = np.quantile(p, share * (num_classes - 1) / num_classes)
        hits, pairs = np.sum(p_label <= threshold), np.sum(p <= threshold)
    else:  # The classes that the tally has dropped, on the most confident examples.
        margins = _margins(p)
        confident = margins >= np.quantile(margins, 1 - share)
        hits = np.sum(confident & (p_label <= p.min(axis=1)))
        pairs = np.sum(confident) * (num_classes - p.shape[1] + 1)
    return float(max(hits - 3 * np.sqrt(hits), 0) * (num_classes - 1) / pairs)


def greatest_rate(labels: Labels, p: Probabilities, classes: Classes) -> float:
    """Returns the share of wrong labels if the model is right wherever they differ.

    That is the larger of the share of disagreements and `1 - mean(p[label])`, plus two standard
    errors. It falls short of mistakes so regular that the model has learnt them, as a rule's are.
    """
    rate = max(np.mean(most_likely(p, classes) != labels), 1 - of_label(p, classes, labels).mean())
    return float(min(rate + 2 * np.sqrt(rate * (1 - rate) / len(labels)), 1))


def weakness(labels: Labels, predicted: Labels, least: float) -> float:
    """Returns 0 for a model that errs only on the `least` rate of wrong labels, and 1 for guessing.

    It is `(errors - least) / (errors by chance - least)`: without noise, about 1 - Cohen's kappa.
    """
    shares = np.bincount(labels) / len(labels)
    errors, by_chance = np.mean(predicted != labels), 1 - shares @ shares
    return float(np.clip((errors - least) / (by_chance - least), 0, 1)) if by_chance > least else 1


def symmetric(same: np.ndarray, rate: float, num_classes: int) -> np.ndarray:
    """Returns entries of the symmetric noise matrix: those of its diagonal where `same`."""
    return np.where(same, 1 - rate, rate / (num_classes - 1))


def most_likely(p: Probabilities, classes: Classes) -> Labels:
    return classes[np.arange(len(p)), p.argmax(axis=1)]


def of_label(p: Probabilities, classes: Classes, labels: Labels) -> Float[np.ndarray, " N"]:
    return np.sum(p, axis=1, where=classes == labels[:, None], dtype=np.float64)


def class_shares(p: Probabilities, classes: Classes, num_classes: int) -> Float[np.ndarray, " K"]:
    return np.bincount(classes.ravel(), p.ravel(), num_classes) / len(p)


def ranks_in_class(labels: Labels, values: Float[np.ndarray, " N"]) -> Int[np.ndarray, " N"]:
    """Returns each row's rank among those of its class, which is 0 for the largest value."""
    order = np.lexsort((-values, labels))
    sizes = np.bincount(labels)
    starts = np.cumsum(sizes) - sizes
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - starts[labels[order]]
    return ranks


def _margins(p: Probabilities) -> Float[np.ndarray, " N"]:
    """The log of the odds between the two likeliest classes."""
    second, first = np.partition(p, -2, axis=1)[:, -2:].T
    return np.log(first / np.maximum(second, TINY))


def _anchor_points(predicted: Labels, margins: Float[np.ndarray, " N"]) -> np.ndarray:
    """The rows with the largest margins in each class. More data affords a smaller share."""
    share = min(0.4, 5 * len(predicted) ** (-1 / 3))
    ranks = ranks_in_class(predicted, margins)
    return np.flatnonzero(ranks < share * np.bincount(predicted)[predicted])


def _beats_chance(labels: Labels, p: Probabilities, classes: Classes, num_classes: int) -> bool:
    """Whether the labels' probabilities are three standard deviations above shuffled labels'.

    Unlike accuracy, this sees a model that ranks a rare class well and never predicts it. In
    cross-validation two similar examples each sway the other's prediction, so a chance agreement
    counts twice, which doubles the variance.
    """
    means = class_shares(p, classes, num_classes)
    excess = np.sum(of_label(p, classes, labels) - means[labels])
    centered = p - means[classes]
    weights = np.bincount(labels, minlength=num_classes)[classes] / len(labels)
    variance = np.sum(weights * centered**2) - np.sum(np.sum(weights * centered, axis=1) ** 2)
    return bool(excess > 3 * np.sqrt(max(2 * variance, TINY * len(labels))))
