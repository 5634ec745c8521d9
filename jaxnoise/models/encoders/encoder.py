"""What every frozen encoder does around its network: blocks, the cache and a progress bar."""

import abc
import hashlib
import json
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import tqdm

from jaxnoise import command
from jaxnoise.errors import UserError
from jaxnoise.models.encoders.cache import VectorCache

type Record = Mapping[str, Any]

_CACHE_VERSION = 1  # Raise it when the same network input comes to give another vector.
_LOG_SECONDS = 30


class Encoder[Inputs: Any](abc.ABC):
    """A function from N inputs to `[N, width]` float32 vectors of unit length.

    Attributes:
      source: The model's folder, or its name on the hub.
      width: The length of a vector.
      record: The model's `checksum` and the settings in use, as JSON values. A run saves it, and
        gives it back when it loads the encoder again, so as to get the same vectors or an error.
    """

    _noun: str  # What the inputs are called.
    _block_size: int  # This many are held in memory, and lost if the process is killed.

    def __init__(
        self, source: str, config: Mapping[str, Any], settings: Record, checksum: str
    ) -> None:
        if settings.get("checksum", checksum) != checksum:
            raise UserError(
                f"{source} is no longer the model that this run was trained with: its files have "
                "changed. Put that model back, or train again in a new folder."
            )
        self.source = source
        self.width: int = config["hidden_size"]
        self.record: dict[str, Any] = {**settings, "checksum": checksum}
        identity = [_CACHE_VERSION, jax.default_backend(), config, self.record]
        self._identity = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).digest()

    def __call__(self, inputs: Inputs) -> np.ndarray:
        """Returns a vector for each input, computing only those that are not in the cache."""
        vectors = np.empty((len(inputs), self.width), np.float32)
        cache = VectorCache()
        for rows in _with_progress(len(inputs), self._block_size, f"Embedding {self._noun}"):
            arrays = self._prepare(inputs, rows)
            # A key is the network's very input, so no change to a file or a tokenizer escapes it.
            keys = [hashlib.sha256(self._identity + array.tobytes()).digest() for array in arrays]
            known = cache.get(keys)
            if new := {key: a for key, a in zip(keys, arrays, strict=True) if key not in known}:
                computed = dict(zip(new, self._unit_vectors(list(new.values())), strict=True))
                cache.put(computed)
                known |= computed
            vectors[rows.start : rows.stop] = [known[key] for key in keys]
        return vectors

    @abc.abstractmethod
    def _prepare(self, inputs: Inputs, rows: range) -> Sequence[np.ndarray]:
        """Returns the network's input, pixels or token ids, for each of these rows."""

    @abc.abstractmethod
    def _embed(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        """Returns the network's pooled output for each input."""

    def _unit_vectors(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        with jax.set_mesh(None):  # Each process embeds for itself, whatever mesh the run has.
            pooled = self._embed(arrays)
        return pooled / np.maximum(np.linalg.norm(pooled, axis=-1, keepdims=True), 1e-12)


def _with_progress(count: int, block_size: int, title: str) -> Iterator[range]:
    """Yields blocks of rows, with a bar on a terminal and a line now and then in a log."""
    shown = jax.process_index() == 0 and not command.is_quiet()
    terminal = shown and sys.stderr.isatty()
    started = last_line = time.monotonic()
    with tqdm.tqdm(desc=title, total=count, delay=1, leave=False, disable=not terminal) as bar:
        for start in range(0, count, block_size):
            done = min(start + block_size, count)
            yield range(start, done)
            bar.update(done - start)
            now = time.monotonic()
            if shown and not terminal and now - last_line >= _LOG_SECONDS:
                left = tqdm.tqdm.format_interval((now - started) / done * (count - done))
                print(f"{title}: {done:,} of {count:,}  left {left}", flush=True)
                last_line = now
