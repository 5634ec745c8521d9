"""Divides rows so that duplicates stay together and each part gets its share of each class."""

import numpy as np

from jaxnoise.data import groups
from jaxnoise.data.dataset import Split

# More copies than both of these are a common value rather than one item.
_MOST_COPIES, _MOST_COPIES_SHARE = 10, 0.02


def items(split: Split) -> np.ndarray:
    """Returns a number per row that the rows of one item, such as its votes, share.

    They have the same name, or identical inputs that are not common. Labels play no part.
    """
    numbers = groups.identical(split.inputs)
    common = np.bincount(numbers)[numbers] > max(_MOST_COPIES, _MOST_COPIES_SHARE * len(split))
    numbers = np.where(common, len(split) + np.arange(len(split)), numbers)
    return numbers if split.names is None else groups.joined(numbers, split.names)


def places(items: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    """Returns a place in (0, 1) per row; any interval of places is a fair sample of the rows.

    >>> held_out = places(np.arange(100), np.arange(100) % 5, seed=0) < 0.1
    >>> np.bincount(np.arange(100)[held_out] % 5).tolist()
    [2, 2, 2, 2, 2]
    """
    _, first, item, sizes = np.unique(items, True, True, True)
    order = np.random.default_rng(seed).permutation(len(sizes))
    classes, sizes = labels[first][order], sizes[order]
    # Spread each class's items evenly over (0, 1), then interleave the classes.
    by_class, totals = np.argsort(classes, kind="stable"), np.bincount(classes, sizes)
    within = np.empty(len(sizes))
    within[by_class] = _middles(sizes[by_class]) - (totals.cumsum() - totals)[classes[by_class]]
    mixed = np.argsort(within / totals[classes], kind="stable")
    place = np.empty(len(sizes))
    place[order[mixed]] = _middles(sizes[mixed]) / len(items)
    return place[item]


def _middles(sizes: np.ndarray) -> np.ndarray:
    return sizes.cumsum() - sizes / 2
