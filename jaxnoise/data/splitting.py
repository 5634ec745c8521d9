"""Samples, hold-out splits and folds: stratified by class, with duplicates kept together."""

import hashlib
from collections.abc import Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from jaxnoise.data.dataset import Dataset, Pictures, Split
from jaxnoise.errors import UserError

_MOST_COPIES, _MOST_COPIES_SHARE = 10, 0.02
_MOST_VOTES = 100
_CHANCE_COPIES = 0.01
_CHUNK = 1024


def fixed_sample(size: int, count: int) -> np.ndarray:
    """Returns up to `count` of `size` rows, in order. Every run gets the same ones.

    They are drawn at random because files are often sorted by class.
    """
    return np.sort(np.random.default_rng(0).permutation(size)[:count])


def hold_out(groups: np.ndarray, labels: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Returns whether each row is held out. At least one group is, and at least one is not.

    >>> labels = np.arange(100) % 5
    >>> np.bincount(labels[hold_out(np.arange(100), labels, share=0.1, seed=0)]).tolist()
    [2, 2, 2, 2, 2]
    """
    quantiles = _stratified_quantiles(groups, labels, seed)
    held_out = quantiles <= max(share, quantiles.min())
    if held_out.all():
        raise UserError(
            "No distinct example is left to train on. Add examples, give a data.test_source, or "
            "lower data.validation_share."
        )
    return held_out


def folds(groups: np.ndarray, labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Returns each row's fold for cross-validation, from 0 to `count - 1`."""
    return (count * _stratified_quantiles(groups, labels, seed)).astype(np.int32)


def _stratified_quantiles(groups: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    """Lays the groups out over (0, 1), so that every interval has its share of each class."""
    _, first_row, group_of_row, sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    classes, sizes = labels[first_row][shuffled], sizes[shuffled]

    # Spread each class's groups evenly over (0, 1).
    class_sizes = np.bincount(classes, sizes)
    class_starts = class_sizes.cumsum() - class_sizes
    by_class = np.argsort(classes, kind="stable")
    rank_in_class = np.empty(len(sizes))
    rank_in_class[by_class] = _midpoints(sizes[by_class]) - class_starts[classes[by_class]]

    # Then interleave the classes.
    interleaved = np.argsort(rank_in_class / class_sizes[classes], kind="stable")
    quantiles = np.empty(len(sizes))
    quantiles[shuffled[interleaved]] = _midpoints(sizes[interleaved]) / len(groups)
    return quantiles[group_of_row]


def _midpoints(sizes: np.ndarray) -> np.ndarray:
    return sizes.cumsum() - sizes / 2


def most_copies(size: int) -> float:
    """Returns how many of `size` rows may be alike, and still be one item and no common value."""
    return max(_MOST_COPIES, _MOST_COPIES_SHARE * size)


def duplicate_groups(split: Split) -> np.ndarray:
    """Returns a number per row that rows share if they must stay on one side of a hold-out split.

    They have the same name, or identical inputs that are not common. Labels play no part.
    Pictures on disk are each read once.
    """
    groups = _numbered(_digests(split.inputs))
    common = np.bincount(groups)[groups] > most_copies(len(split))
    groups = np.where(common, len(split) + np.arange(len(split)), groups)
    return groups if split.names is None else _merged_by_name(groups, split.names)


def items(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Returns two numbers per training row: its item, and its group of related items.

    Rows are votes on one item if their inputs are identical, and either they have one name or the
    match cannot be chance. Rows of one name but other inputs, such as a customer's, are only
    related: they are held out together, but say nothing of each other's labels.
    """
    split = dataset.train
    copies, rows = _numbered(_digests(split.inputs)), np.arange(len(split))
    item = np.where(_are_duplicates(dataset, copies), copies, len(rows) + rows)
    if split.names is None:
        return item, item
    names = _numbered(split.names.tolist())
    # A name that very many rows have, such as "NA", is none.
    unnamed = np.bincount(names)[names] > max(_MOST_VOTES, _MOST_COPIES_SHARE * len(rows))
    names = np.where(unnamed, len(rows) + rows, names)
    item = _merged_by_name(item, names * len(rows) + copies)
    return item, _merged_by_name(item, names)


def _are_duplicates(dataset: Dataset, copies: np.ndarray) -> np.ndarray:
    """Returns whether each row has copies that are one example again, not others that look alike.

    Pictures and texts do not repeat by chance. Rows of categories and small numbers do, and a model
    has to learn from such rows what each combination means.
    """
    inputs, counts = dataset.train.inputs, np.bincount(copies)[copies]
    repeated = (counts > 1) & (counts <= most_copies(len(copies)))
    only_embedded = dataset.embedded and not dataset.slots.words
    if not isinstance(inputs, np.ndarray) or inputs.ndim > 2 or only_embedded or not repeated.any():
        return repeated
    has_words = (inputs[:, inputs.shape[1] - dataset.slots.words :] > 0).any(axis=1)
    numbers = inputs[:, : inputs.shape[1] - dataset.slots.size - dataset.embedded]
    # How many other rows would have the same numbers, if the columns were independent.
    expected = np.full(len(inputs), float(len(inputs)))
    for column in numbers.T:
        _, value, frequency = np.unique(column, return_inverse=True, return_counts=True)
        expected *= frequency[value] / len(inputs)
    measured = ~np.isin(numbers, (0, 1)).all(axis=1)  # A row of missing numbers has only these.
    improbable = measured & (expected < _CHANCE_COPIES) & (counts <= _MOST_COPIES)
    return repeated & (has_words | improbable)


def _merged_by_name(groups: np.ndarray, names: np.ndarray) -> np.ndarray:
    """Merges the groups that a name, or a chain of names, links.

    >>> _merged_by_name(np.array([0, 1, 0, 2]), np.array(["a", "b", "c", "c"])).tolist()
    [0, 1, 0, 0]
    """
    by_name = _numbered(names.tolist())
    if by_name.max(initial=-1) + 1 == len(names):
        return groups

    from scipy import sparse

    nodes = groups.max() + 1 + by_name
    links = sparse.coo_array((np.ones(len(names), bool), (groups, nodes)), (nodes.max() + 1,) * 2)
    _, components = sparse.csgraph.connected_components(links, directed=False)
    return _numbered(components[groups].tolist())


def _numbered(keys: Iterable[Hashable]) -> np.ndarray:
    numbers: dict[Hashable, int] = {}
    return np.fromiter((numbers.setdefault(key, len(numbers)) for key in keys), np.int64)


def _digests(inputs: np.ndarray | Pictures) -> Iterator[bytes]:
    if isinstance(inputs, np.ndarray):
        for start in range(0, len(inputs), _CHUNK):
            # Adding 0 turns -0.0 into 0.0.
            yield from (_digest(row.tobytes()) for row in inputs[start : start + _CHUNK] + 0)
        return

    def digest_picture(row: int) -> bytes:
        image = inputs[row].convert("RGB")
        return _digest(repr(image.size).encode() + image.tobytes())

    with ThreadPoolExecutor() as pool:
        for start in range(0, len(inputs), _CHUNK):
            yield from pool.map(digest_picture, range(start, min(start + _CHUNK, len(inputs))))


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:15]
