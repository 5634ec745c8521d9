"""Wrong labels drawn from a noise matrix."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, UInt32

from jaxnoise._sharding import call_with_auto_axes
from jaxnoise.noise import draws
from jaxnoise.noise.matrices import check_matrix, is_row_stochastic

# Probabilities are whole multiples of 2**-30. Integer sums are exact in any order, so a label is
# the same on every kind of device and in NumPy.
_BITS = 30
_BLOCK = 16  # Thresholds in a cache line.


def corrupt(
    key: PRNGKeyArray,
    labels: Int[ArrayLike, "..."],
    matrix: Float[ArrayLike, "K K"],
    ids: Any = None,
) -> Int[Array, "..."]:
    """Replaces each label `y` by an independent draw from `matrix[y]`.

    The draw is a function of the key and the example's id, so it does not change with order,
    batch, shard or device. It works under `jit` and `vmap`, in memory linear in the labels.

    >>> from jaxnoise.noise import symmetric
    >>> key, matrix = jax.random.key(0), symmetric(num_classes=10, rate=0.8)
    >>> noisy = corrupt(key, np.array([3, 1, 4]), matrix, ids=np.array([70, 71, 72]))
    >>> bool(corrupt(key, 4, matrix, ids=72) == noisy[2])
    True

    Args:
      key: A PRNG key. Use the same one for every batch and epoch.
      labels: Class ids. A value outside [0, K), such as -100 for padding, is returned as it is.
      matrix: `matrix[i, j] = P(label j | true class i)`.
      ids: An integer (up to 64 bits) or a string per label, or the result of `pack_ids`. By
        default the positions, which is right only if `labels` is the whole data set.

    Returns:
      The noisy labels, as int32. A traced matrix cannot be refused, so if its rows are not
      distributions every label is -1, for which a loss is NaN.
    """
    check_matrix(matrix)
    labels = _integers(labels if isinstance(labels, jax.Array) else np.asarray(labels))
    words = None if ids is None else draws.id_words(ids, labels.shape)
    noisy = call_with_auto_axes(_corrupt, key, labels, jnp.asarray(matrix), words, like=labels)
    if isinstance(matrix, jax.core.Tracer):
        return jnp.where(is_row_stochastic(matrix), noisy, -1)
    return noisy


@jax.jit
def _corrupt(key: PRNGKeyArray, labels: Array, matrix: Array, words: Array | None) -> Array:
    if words is None:
        words = jnp.asarray(draws.pack_ids(jnp.arange(labels.size, dtype=jnp.uint32)))
    return _draw(draws.key_words(key), labels, _thresholds(matrix), words)


class CorruptLabels:
    """`corrupt` as a step of your own grain, TFDS or PyTorch input pipeline.

    It maps one example, or a batch, to a copy with noisy labels. It gives what `corrupt` gives,
    but runs in NumPy and can be pickled, so it is safe in worker processes.

    >>> from jaxnoise.noise import asymmetric
    >>> flip = CorruptLabels(jax.random.key(0), asymmetric(2, 1.0, {0: 1}), keep_clean="clean")
    >>> flip({"id": b"train_00042", "label": 0})
    {'id': b'train_00042', 'label': np.int32(1), 'clean': 0}

    Args:
      key: A PRNG key.
      matrix: `matrix[i, j] = P(label j | true class i)`.
      label: The field that holds the label.
      id: The field that holds the example's integer or string id.
      keep_clean: A field in which to keep the clean label, for metrics.
    """

    def __init__(
        self,
        key: PRNGKeyArray,
        matrix: Float[ArrayLike, "K K"],
        *,
        label: str = "label",
        id: str = "id",
        keep_clean: str | None = None,
    ) -> None:
        check_matrix(matrix)
        self._key = np.asarray(draws.key_words(key))
        self._thresholds = _thresholds(np.asarray(matrix))
        self._label, self._id, self._keep_clean = label, id, keep_clean

    def __call__(self, example: Mapping[str, Any]) -> dict[str, Any]:
        for option, field in (("label", self._label), ("id", self._id)):
            if field not in example:
                raise ValueError(
                    f"The example has no field {field!r}, only {list(example)}. Name another with "
                    f"`{option}=`, or add one before shuffling."
                )
        labels = _integers(np.asarray(example[self._label]))
        words = np.asarray(draws.id_words(example[self._id], labels.shape))
        noisy = _draw(self._key, labels, self._thresholds, words)
        clean = {self._keep_clean: example[self._label]} if self._keep_clean else {}
        return {**example, self._label: noisy[()], **clean}


def corrupt_exact(
    key: PRNGKeyArray,
    labels: Int[ArrayLike, " N"],
    matrix: Float[ArrayLike, "K K"],
    ids: Any = None,
) -> Int[np.ndarray, " N"]:
    """Corrupts a whole data set's labels in the exact proportions of `matrix`, on the host.

    With `n_i` examples in class `i`, the number of wrong labels is `sum_i n_i (1 - T[i, i])` to
    the nearest whole number, and each class and pair of classes gets its share to rounding.
    Published code rounds every pair down, which with 100 classes of 500 examples turns a rate
    below 0.198 into no noise at all. The result does not depend on the order of the examples.

    >>> from jaxnoise.noise import symmetric
    >>> labels = np.arange(50_000) % 100
    >>> int((corrupt_exact(jax.random.key(0), labels, symmetric(100, 0.1)) != labels).sum())
    5000

    Args:
      key: A PRNG key.
      labels: The class ids of all examples.
      matrix: `matrix[i, j] = P(label j | true class i)`.
      ids: As for `corrupt`.

    References:
      Ye et al., Active Negative Loss Functions for Learning with Noisy Labels, 2023.
    """
    check_matrix(matrix)
    flips = np.array(matrix, np.float64)
    flips /= flips.sum(axis=1, keepdims=True)
    np.fill_diagonal(flips, 0)
    noisy = draws.label_vector(labels, len(flips))
    first, second = draws.uniforms(key, ids, len(noisy))
    classes = draws.rows_by_class(noisy, len(flips))
    expected = flips.sum(axis=1) * [len(rows) for rows in classes]
    # Rounding the running total hands each class's remainder on to the next.
    counts = np.diff(np.floor(expected.cumsum() + 0.5), prepend=0).astype(int)
    for rows, weights, count in zip(classes, flips, counts, strict=True):
        if count:
            chosen = rows[np.lexsort((second[rows], first[rows]))[:count]]
            # Evenly spaced quantiles from a random start: every count is its mean, rounded.
            quantiles = (np.arange(count) + second[chosen[0]]) / count
            noisy[chosen] = draws.inverse_cdf(weights, quantiles)
    return noisy


def _integers(labels: Any) -> Any:
    if labels.dtype.kind not in "iu":
        raise ValueError(f"Labels must be integer class ids, not {labels.dtype}.")
    return labels


def _thresholds(matrix: Float[Any, "K K"]) -> Int[Any, "K K"]:
    """Each row's cumulative distribution, in fixed point."""
    fixed_point = (matrix.astype(np.float32) * 2**_BITS).round().astype(np.int32)
    return fixed_point.cumsum(1, np.int32)


def _draw(
    key: UInt32[Any, "2"],
    labels: Int[Any, "..."],
    thresholds: Int[Any, "K K"],
    words: UInt32[Any, "... 2"],
) -> Int[Any, "..."]:
    """Bisects each label's row of thresholds, in the array library of `key`."""
    xp = key.__array_namespace__()
    size = len(thresholds)
    given = labels.reshape(-1).astype(np.int32)
    row = xp.clip(given, 0, size - 1)
    bits, _ = draws.threefry(key, words.reshape(-1, 2))
    # A row may sum to just under 1. The shortfall must not reach a class of probability 0.
    point = xp.minimum((bits >> (32 - _BITS)).astype(np.int32), thresholds[:, -1][row] - 1)
    # First among the ends of blocks, a table small enough to stay in cache, then within one block.
    padded = xp.pad(thresholds, ((0, 0), (0, -size % _BLOCK)), mode="edge")
    ends = padded[:, _BLOCK - 1 :: _BLOCK]
    block = _bisect(ends.reshape(-1), row * ends.shape[1], ends.shape[1], point)
    found = _bisect(padded.reshape(-1), block * _BLOCK, _BLOCK, point)
    return xp.where(row == given, found - row * padded.shape[1], given).reshape(labels.shape)


def _bisect(table: Any, start: Any, span: int, point: Any) -> Any:
    """The first of `span` rising entries from `start` that is above `point`."""
    while span > 1:
        half = span // 2
        start = start + (table[start + (half - 1)] <= point).astype(np.int32) * half
        span -= half
    return start
