"""Finds columns that give the label away, by how well they predict it.

Predicting well is also what a good feature does. So a column is left out only if it also has the
form of a label: the same values, a name that says so, or a count of votes for each class. Any
other that all but decides the label is kept, and named.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxnoise.data.tables.spellings import key
from jaxnoise.data.tables.table import canonical

MIN_CELLS = 20  # With fewer, "all different" and "always agrees" happen by chance.

_LABEL_NAME = re.compile(
    r"label|truth|annotat|^y[\W_]?(true|clean|pred)|^actual$"
    r"|^(gold|target|true|clean|correct|original|predicted)[\W_]?(class|category|standard|y)?$"
)
_OPINION_NAME = re.compile(r"(?<![a-z])(gold|true|orig|pred|rater|coder|judge|worker|expert)")
_TALLY_NAME = re.compile(r"(?<![a-z])(votes|label|annotat|raters|agreement)")
# Sharing such values with the label does not make a column a copy of it.
_COMMON_VALUES = re.compile(r"[-+\d.,]+|.|yes|no|true|false")
_NEARLY_ALWAYS = 0.98


class Labels(NamedTuple):
    """Each row's class id, and each id's name."""

    ids: np.ndarray
    names: Sequence[str]


def is_copy(name: str, values: Sequence[str], codes: np.ndarray, labels: Labels) -> bool:
    """Returns whether a column is the label under other names, or another opinion on it.

    Args:
      name: The column's name.
      values: Its distinct values.
      codes: Each cell's position among `values`.
      labels: The labels of those cells' rows.
    """
    num_classes = len(labels.names)
    if len(codes) < MIN_CELLS or len(values) > 2 * num_classes + 2:
        return False
    is_filled = np.array([value != "" for value in values])[codes]
    filled, class_ids = codes[is_filled], labels.ids[is_filled]
    num_values = len(np.unique(filled))
    num_pairs = len(np.unique(filled * num_classes + class_ids))
    if num_pairs == num_values == num_classes and len(filled) >= max(MIN_CELLS, 2 * num_classes):
        return len(np.unique(class_ids)) == num_classes

    opinions = as_classes(values, labels.names)
    shared = [value for value, class_id in zip(values, opinions, strict=True) if class_id >= 0]
    has_class_values = len(shared) > num_values / 2
    has_label_name = bool(_LABEL_NAME.search(canonical(name)))
    telling_values = has_class_values and not all(map(_COMMON_VALUES.fullmatch, shared))
    if has_label_name or telling_values:
        # One sign is weak: an honest `origin` has the same values as the label `destination`.
        threshold = 0.1 if has_class_values and has_label_name else 0.3
        return _errors_saved(filled, class_ids, num_classes) > threshold
    if not has_class_values or len(filled) < MIN_CELLS:
        return False
    agreement = _kappa(opinions[filled], class_ids)
    if _OPINION_NAME.search(canonical(name)):
        return agreement > 0.3
    # Any yes-or-no feature has the values of a yes-or-no label, and a good one agrees with it.
    return agreement > (0.5 if num_classes > 2 else 0.95)


def as_classes(values: Sequence[str], class_names: Sequence[str]) -> np.ndarray:
    """Returns the class id that each value names, or -1."""
    by_key = {key(name): class_id for class_id, name in enumerate(class_names)}
    by_name = {name: class_id for class_id, name in enumerate(class_names)}
    return np.array([by_name.get(value, by_key.get(key(value), -1)) for value in values])


def vote_counts(columns: Mapping[str, np.ndarray], labels: Labels) -> list[str]:
    """Returns a column of numbers per class, if the largest in a row marks its label.

    They are counts of votes, shares of them, or a model's probabilities.
    """
    columns = {
        name: np.nan_to_num(values) for name, values in columns.items() if not (values < 0).any()
    }
    counts = {name: values for name, values in columns.items() if not (values % 1).any()}
    shares = {name: values for name, values in columns.items() if values.max() <= 100}
    for candidates in (counts, shares):
        if len(labels.ids) < MIN_CELLS or len(candidates) < len(labels.names):
            continue
        names = _best_by_class(candidates, labels)
        if len(set(names)) < len(names):
            continue
        votes = np.stack([candidates[name] for name in names], axis=1)
        totals = votes.sum(axis=1)
        are_shares = totals.std() < 0.02 * totals.mean()
        named = all(map(_names_class, names, labels.names))
        if (are_shares or candidates is counts or named) and _is_majority(votes, labels.ids):
            return names
        if are_shares and named and _kappa(votes.argmax(axis=1), labels.ids) > 0.5:
            return names
    return []


def voters(opinions: Mapping[str, np.ndarray], labels: Labels) -> list[str]:
    """Returns three or more columns of class ids, if the label is their majority."""
    agreeing = {name: ids for name, ids in opinions.items() if _kappa(ids, labels.ids) > 0.3}
    if len(agreeing) < 3 or len(labels.ids) < 5 * MIN_CELLS:
        return []
    votes = np.zeros((len(labels.ids), len(labels.names) + 1), np.int16)
    for ids in agreeing.values():
        votes[np.arange(len(ids)), ids] += 1  # An empty cell, -1, goes to the spare last column.
    return list(agreeing) if _is_majority(votes[:, :-1], labels.ids) else []


def is_suspect(values: np.ndarray, labels: Labels) -> bool:
    """Returns whether a column of numbers or category codes predicts suspiciously well alone."""
    if len(values) < 5 * MIN_CELLS:
        return False
    # With ties in a random order, each row's neighbour is a nearest-neighbour prediction of it.
    shuffled = np.random.default_rng(0).permutation(len(values))
    in_order = labels.ids[shuffled[np.argsort(values[shuffled], kind="stable")]]
    if _kappa(in_order[1:], in_order[:-1]) > 0.9:
        return True
    distinct, codes = np.unique(values, return_inverse=True)
    num_classes = len(labels.names)
    return len(distinct) == num_classes and _errors_saved(codes, labels.ids, num_classes) > 0.5


def is_named_like_a_tally(name: str) -> bool:
    """Returns whether a name fits the one number that a label was cut from, as `yes_votes` does."""
    return bool(_TALLY_NAME.search(canonical(name)))


def varies_by_class(values: np.ndarray, class_ids: np.ndarray) -> bool:
    """Returns whether the classes' means differ by more than chance allows, at p = 0.001."""
    from scipy import special

    sizes = np.bincount(class_ids)
    sums = np.bincount(class_ids, (values - values.mean()) / values.std())
    chi_squared = np.sum(sums[sizes > 0] ** 2 / sizes[sizes > 0])
    return bool(special.chdtrc(np.count_nonzero(sizes) - 1, chi_squared) < 0.001)


def _best_by_class(columns: Mapping[str, np.ndarray], labels: Labels) -> list[str]:
    """Returns the column that each class correlates with most."""
    num_classes = len(labels.names)
    sums = []
    for values in columns.values():
        standardized = (values - values.mean()) / (values.std() or 1)
        sums.append(np.bincount(labels.ids, standardized, num_classes))
    names = list(columns)
    return [names[best] for best in np.argmax(sums, axis=0)]


def _names_class(column: str, class_name: str) -> bool:
    return bool(re.search(rf"(?<![^\W_]){re.escape(key(class_name))}(?![^\W_])", canonical(column)))


def _is_majority(votes: np.ndarray, class_ids: np.ndarray) -> bool:
    """Returns whether, in nearly all rows of every class, no class has more votes than it."""
    most = votes.max(axis=1)
    wins = votes[np.arange(len(votes)), class_ids] == most
    ties = (votes == most[:, None]).sum(axis=1) > 1
    sizes = np.bincount(class_ids)
    by_class = np.bincount(class_ids, wins)[sizes > 0] / sizes[sizes > 0]
    return bool(by_class.mean() >= _NEARLY_ALWAYS and ties.mean() < 0.4)


def _kappa(first: np.ndarray, second: np.ndarray) -> float:
    """Returns Cohen's kappa: 0 if two labellings agree by chance, and 1 if they always do."""
    first, second = first[first >= 0], second[first >= 0]
    if not len(first):
        return 0.0
    size = max(first.max(), second.max()) + 1
    pairs = np.bincount(first, minlength=size) @ np.bincount(second, minlength=size)
    chance = pairs / len(first) ** 2
    return float((np.mean(first == second) - chance) / (1 - chance)) if chance < 1 else 0.0


def _errors_saved(codes: np.ndarray, class_ids: np.ndarray, num_classes: int) -> float:
    """Returns Goodman and Kruskal's lambda: the share of errors that knowing a column saves.

    With the K classes weighted equally, so that a column that tracks a rare class counts too, it is
    (Σ_value max_class P(value | class) - 1) / (K - 1).
    """
    pairs, pair_counts = np.unique(codes * num_classes + class_ids, return_counts=True)
    pair_values, pair_classes = np.divmod(pairs, num_classes)
    class_sizes = np.bincount(class_ids, minlength=num_classes)
    best = np.zeros(codes.max(initial=0) + 1)
    np.maximum.at(best, pair_values, pair_counts / class_sizes[pair_classes])
    return float(best.sum() - 1) / max(int(np.count_nonzero(class_sizes)) - 1, 1)
