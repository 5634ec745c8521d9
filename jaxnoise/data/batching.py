"""Which rows make up each batch."""

import math
import zlib

import numpy as np


def in_batches(rows: np.ndarray, batch_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns `[steps, batch_size]` rows and their weights.

    A short last batch is filled from the first rows at weight 0. Every example then counts once,
    there is one shape to compile, and BatchNorm sees real examples only.

    >>> rows, weights = in_batches(np.arange(3), 2)
    >>> rows.tolist(), weights.tolist()
    ([[0, 1], [2, 0]], [[1.0, 1.0], [1.0, 0.0]])
    """
    shape = (math.ceil(len(rows) / batch_size), batch_size)
    weights = np.arange(shape[0] * batch_size).reshape(shape) < len(rows)
    return np.resize(rows, shape).astype(np.int32), weights.astype(np.float32)


def shuffled(size: int, seed: int, epoch: int) -> np.ndarray:
    """Returns an epoch's order of rows."""
    return np.random.default_rng([seed, epoch]).permutation(size)


def fingerprint(*arrays: np.ndarray) -> str:
    """Returns a checksum of the arrays' contents."""
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data, checksum)
    return f"{checksum:08x}"
