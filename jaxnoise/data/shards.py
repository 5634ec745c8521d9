"""The ArrayRecord files of one TFDS split: read in sequence, or at random with few of them open."""

import functools
import hashlib
import json
import os
import resource
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from array_record.python import array_record_module
from etils import epath

from jaxnoise import files
from jaxnoise.errors import UserError, gist

_RECORDS_PER_READ = 1024
_RANDOM_ACCESS = "readahead_buffer_size:0,max_parallelism:0"
_DESCRIPTORS_IN_A_BUCKET = 3  # A reader there has connections of its own.


class Shards:
    """The raw records of a split, by their position in it. Threads may share it."""

    def __init__(self, instructions: Sequence[Any]) -> None:
        """Takes the split's `file_instructions`, each of which is a whole file."""
        self._paths = [os.fspath(part.filename) for part in instructions]
        self._starts = np.cumsum([0, *(part.take for part in instructions)])
        # A reader closes its file once the cache has dropped it and no thread is using it.
        self._reader = functools.lru_cache(self._most_open())(_open_for_random_access)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __iter__(self) -> Iterator[bytes]:
        """Passes once over each shard, and keeps one open."""
        for path, size in zip(self._paths, np.diff(self._starts).tolist(), strict=True):
            reader = array_record_module.ArrayRecordReader(path)
            try:
                for start in range(0, size, _RECORDS_PER_READ):
                    yield from reader.read(start, min(start + _RECORDS_PER_READ, size))
                reader.close()
            except (RuntimeError, IndexError) as error:
                raise _damaged(path, error) from error

    def __getitem__(self, row: int) -> bytes:
        shard = int(np.searchsorted(self._starts, row, side="right")) - 1
        try:
            return self._reader(self._paths[shard]).read([int(row - self._starts[shard])])[0]
        except (RuntimeError, IndexError) as error:
            raise _damaged(self._paths[shard], error) from error

    @functools.cached_property
    def stamp(self) -> int:
        """A checksum of the files' sizes and times of change, wherever they lie."""
        try:
            stamps = [(status.length, status.mtime) for status in map(_status, self._paths)]
        except OSError as error:
            raise _damaged(error.filename or self._paths[0], error) from error
        return zlib.crc32(json.dumps(stamps).encode())

    @property
    def version(self) -> str:
        """A digest that changes when the split is prepared again."""
        return hashlib.sha256(json.dumps([self._paths, self.stamp]).encode()).hexdigest()

    def _most_open(self) -> int:
        """Returns how many readers fit in a quarter of the process's limit on open files.

        The rest is for the other split, for readers that threads still hold, and for the run.
        """
        limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        if limit == resource.RLIM_INFINITY:
            return len(self._paths)
        each = 1 if all(map(files.is_local, self._paths)) else _DESCRIPTORS_IN_A_BUCKET
        return max(1, limit // 4 // each)


def _open_for_random_access(path: str) -> Any:
    return array_record_module.ArrayRecordReader(
        path, _RANDOM_ACCESS, file_reader_buffer_size=2**15
    )


def _status(path: str) -> Any:
    return epath.Path(path).stat()


def _damaged(path: str, error: Exception) -> UserError:
    return UserError(f"Cannot read {path}: {gist(error)}\nRestore it, or prepare the set again.")
