"""Sets of duplicates, which must stay on one side of a split."""

import hashlib
from collections.abc import Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from jaxnoise.data.dataset import Pictures

_CHUNK = 1024


def identical(inputs: np.ndarray | Pictures) -> np.ndarray:
    """Returns a number per row that identical inputs share. Pictures on disk are each read once."""
    return _numbered(_digests(inputs))


def joined(numbers: np.ndarray, names: np.ndarray) -> np.ndarray:
    """Merges the groups that a name, or a chain of names, links.

    >>> joined(np.array([0, 1, 0, 2]), np.array(["a", "b", "c", "c"])).tolist()
    [0, 1, 0, 0]
    """
    by_name = _numbered(names.tolist())
    if by_name.max(initial=-1) + 1 == len(names):
        return numbers

    from scipy import sparse

    nodes = numbers.max() + 1 + by_name
    links = sparse.coo_array((np.ones(len(names), bool), (numbers, nodes)), (nodes.max() + 1,) * 2)
    _, components = sparse.csgraph.connected_components(links, directed=False)
    return _numbered(components[numbers].tolist())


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
