"""Random bits that depend on a key and an example's id, and on nothing else."""

import hashlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from jaxnoise.noise.matrices import check_num_classes

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


def pack_ids(ids: Any) -> UInt32[np.ndarray | Array, "... 2"]:
    """Turns integer or string ids into pairs of 32-bit words, which every noise takes as `ids`.

    Needed only to pass strings or 64-bit integers *as arguments of your own jitted function*: JAX
    refuses the first and cuts the second to 32 bits before the noise can see them. A string and
    its UTF-8 bytes are the same id.

    >>> pack_ids([7, 2**32 + 7]).tolist()
    [[0, 7], [1, 7]]
    """
    xp = jnp if isinstance(ids, jax.Array) else np
    # Left to itself, NumPy makes floats of a list with integers on both sides of 2**63.
    ids = np.array(ids, object) if isinstance(ids, list | tuple) else xp.asarray(ids)
    if ids.dtype.kind in "SUOT" or not ids.size:
        ids = xp.asarray(np.array([_as_uint64(one) for one in ids.flat], "u8").reshape(ids.shape))
    if ids.dtype.kind not in "iu":
        raise ValueError(f"Ids must be integers or strings, not {ids.dtype}.")
    high = ids >> 32 if ids.dtype.itemsize == 8 else xp.where(ids < 0, -1, 0)
    return xp.stack([high.astype(np.uint32), ids.astype(np.uint32)], axis=-1)


def _as_uint64(one: Any) -> int:
    if isinstance(one, str | bytes):
        text = one if isinstance(one, bytes) else one.encode()
        return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "big")
    if np.asarray(one).dtype.kind not in "iu":
        raise ValueError(f"Ids must be strings or integers of up to 64 bits, not {one!r}.")
    return int(one) % 2**64


def id_words(ids: Any, shape: tuple[int, ...]) -> UInt32[np.ndarray | Array, "... 2"]:
    """The packed ids of labels of this shape. None stands for their positions."""
    if ids is None:
        ids = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    if np.shape(ids) == shape:
        return pack_ids(ids)
    if np.shape(ids) == (*shape, 2) and getattr(ids, "dtype", None) == np.uint32:
        return ids
    raise ValueError(f"Give one id per label: ids have shape {np.shape(ids)} and labels {shape}.")


def key_words(key: PRNGKeyArray) -> UInt32[Array, "2"]:
    """Two words from a key of any PRNG implementation."""
    return jax.random.bits(key, (2,), jnp.uint32)


def threefry(key: UInt32[Any, "2"], ids: UInt32[Any, "N 2"]) -> tuple[UInt32[Any, " N"], ...]:
    """Two random words per id, by Threefry-2x32 (Salmon et al. 2011), JAX's own generator.

    It is written with operators so that it also runs on NumPy arrays: a loader's worker process
    then draws the same bits without starting JAX, which would claim the accelerator.
    """
    schedule = (key[0], key[1], key[0] ^ key[1] ^ np.uint32(0x1BD11BDA))
    x, y = ids[:, 0] + key[0], ids[:, 1] + key[1]
    for block in range(1, 6):
        for bits in _ROTATIONS[(block - 1) % 2]:
            x = x + y
            y = x ^ ((y << bits) | (y >> (32 - bits)))
        x, y = x + schedule[block % 3], y + schedule[(block + 1) % 3] + block
    return x, y


def uniforms(key: PRNGKeyArray, ids: Any, count: int) -> Float[np.ndarray, "2 N"]:
    """Two independent draws from (0, 1) for each of `count` ids, on the host."""
    words = threefry(np.asarray(key_words(key)), np.asarray(id_words(ids, (count,))))
    return (np.stack(words) + 0.5) / 2**32


def label_vector(labels: Any, num_classes: int) -> Int[np.ndarray, " N"]:
    """A whole data set's labels on the host, checked against the classes."""
    check_num_classes(num_classes)
    labels = np.asarray(labels)
    if labels.ndim != 1 or labels.dtype.kind not in "iu":
        raise ValueError(f"Labels must be a vector of integers, not {labels.dtype}{labels.shape}.")
    if (outside := np.flatnonzero((labels < 0) | (labels >= num_classes))).size:
        raise ValueError(
            f"Example {outside[0]} has label {labels[outside[0]]}, but the classes are 0 to "
            f"{num_classes - 1}."
        )
    return labels.astype(np.int32)


def rows_by_class(labels: Int[np.ndarray, " N"], num_classes: int) -> list[Int[np.ndarray, " _"]]:
    """The positions of each class's examples."""
    ends = np.bincount(labels, minlength=num_classes).cumsum()
    return np.split(np.argsort(labels, kind="stable"), ends[:-1])


def inverse_cdf(
    weights: Float[np.ndarray, "... K"], quantiles: Float[np.ndarray, " N"]
) -> np.ndarray:
    """The class at each of `quantiles`, in (0, 1), of one row of weights or of a row each."""
    totals = np.cumsum(weights, axis=-1, dtype=np.float64)
    if totals.ndim == 1:
        return np.searchsorted(totals, quantiles * totals[-1])
    return (totals < quantiles[:, None] * totals[:, -1:]).sum(axis=1)
