"""Sequence packing: no matrix product is spent on padding or on a repeated prefix.

Only attention needs a sequence's tokens side by side. Everything else treats tokens one by one, so
a row holds several sequences without gaps, and the prefix that they share (a system prompt, an
instruction) once. Attention unpacks the row into padded sequences. The result is exact.

Throughout, `length` is that of a packed row, and `width` that of a padded sequence.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Int

Indices = np.ndarray | jax.Array

MAX_BUCKETS = 4  # Per axis. Each pair of sizes that occurs is compiled once.
BATCHES_PER_BUCKET = 20  # A bucket must be used about this often to repay its compilation.
ALIGNMENT = 8  # Every bucket is a multiple of this.


class Packed(NamedTuple):
    """Rows of tokens, and the way between them and the padded sequences that attention sees.

    Attributes:
      tokens: Token ids.
      unpack_indices: For each token of each sequence, its index in the row.
      repack_indices: For each token of a row, its index in the row's flattened padded sequences.
    """

    tokens: Int[Indices, "rows length"]
    unpack_indices: Int[Indices, "rows sequences width"]
    repack_indices: Int[Indices, "rows length"]


def shared_prefix_length(prompts: Sequence[np.ndarray]) -> int:
    """Returns how many tokens all prompts begin with, leaving each its last one.

    >>> shared_prefix_length([np.array([7, 8, 1, 2]), np.array([7, 8, 3, 4])])
    2
    """
    limit = min(map(len, prompts)) - 1
    beginnings = np.stack([prompt[:limit] for prompt in prompts])
    all_agree = (beginnings == beginnings[0]).all(axis=0)
    return limit if all_agree.all() else int(all_agree.argmin())


def balance_rows(batches: np.ndarray, lengths: np.ndarray, rows: int) -> np.ndarray:
    """Spreads `[..., size]` sequence indices over `[..., rows, size / rows]`, in even loads."""
    order = np.argsort(-lengths[batches], axis=-1, kind="stable")
    longest_first = np.take_along_axis(batches, order, axis=-1)
    # Each round gives every row one sequence. Every other round runs backwards, so the row that
    # got the longest of one round gets the shortest of the next.
    rounds = longest_first.reshape(*batches.shape[:-1], -1, rows)
    rounds[..., 1::2, :] = rounds[..., 1::2, ::-1]
    return rounds.swapaxes(-1, -2)


def smallest_shapes(lengths: np.ndarray, prefix_length: int) -> np.ndarray:
    """Returns the `(length, width)` that each batch of `[batches, rows, sequences]` needs."""
    suffix_lengths = np.maximum(lengths - prefix_length, 0)
    row_lengths = prefix_length + suffix_lengths.sum(axis=2)
    return np.stack([row_lengths.max(axis=1), lengths.max(axis=(1, 2))], axis=1)


def bucket_shapes(shapes: np.ndarray) -> np.ndarray:
    """Rounds shapes up to a few. Width costs only in attention, so its buckets lie far apart."""
    lengths = _bucket(shapes[:, 0], max_ratio=0.9)
    widths = _bucket(shapes[:, 1], max_ratio=0.7)
    return np.stack([lengths, widths], axis=1)


def _bucket(sizes: np.ndarray, max_ratio: float) -> np.ndarray:
    """Rounds sizes up to a few of their quantiles, each at most `max_ratio` times the next."""
    count = int(np.clip(len(sizes) // BATCHES_PER_BUCKET, 1, MAX_BUCKETS))
    descending_levels = np.linspace(1, 0, count + 1)[1:-1]
    buckets = [sizes.max()]
    for size in np.quantile(sizes, descending_levels, method="higher"):
        if size <= max_ratio * buckets[0]:
            buckets.insert(0, size)
    aligned = ALIGNMENT * np.ceil(np.array(buckets) / ALIGNMENT).astype(int)
    return aligned[np.searchsorted(buckets, sizes)]


def pack(
    rows: Sequence[Sequence[np.ndarray]], prefix_length: int, length: int, width: int
) -> Packed:
    """Packs sequences that agree in their first tokens. Empty sequences fill a short batch.

    >>> row = [np.array([7, 8, 1]), np.array([7, 8, 3, 4])]
    >>> packed = pack([row], prefix_length=2, length=6, width=4)
    >>> packed.tokens.tolist(), packed.unpack_indices.tolist()
    ([[7, 8, 1, 3, 4, 0]], [[[0, 1, 2, 0], [0, 1, 3, 4]]])
    """
    tokens = np.zeros((len(rows), length), np.int32)
    unpack_indices = np.zeros((len(rows), len(rows[0]), width), np.int32)
    repack_indices = np.zeros((len(rows), length), np.int32)
    for row, sequences in enumerate(rows):
        offset = 0  # The tokens that earlier sequences have put after the prefix.
        for number, sequence in enumerate(sequences):
            positions = np.arange(len(sequence))
            in_row = np.where(positions < prefix_length, positions, positions + offset)
            tokens[row, in_row] = sequence
            unpack_indices[row, number, positions] = in_row
            repack_indices[row, in_row] = number * width + positions
            offset += max(len(sequence) - prefix_length, 0)
    return Packed(tokens, unpack_indices, repack_indices)
