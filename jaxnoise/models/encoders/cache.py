"""Vectors on disk, by a hash of what they were computed from.

The cache is one SQLite file that processes share. It only saves time, so whatever goes wrong with
it, the vectors are computed again: a damaged file is replaced, and an unusable one is done without.
"""

import contextlib
import os
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np

MAX_BYTES = 2**31  # Over a million vectors of 384 numbers. The oldest make way.

_LOCK_SECONDS = 10
_DAMAGE = sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR
_SETUP = """
PRAGMA page_size = 16384;  -- The default would leave a quarter of each page empty.
PRAGMA synchronous = OFF;  -- What a power cut damages, the checksums reveal.
CREATE TABLE IF NOT EXISTS vectors (key BLOB UNIQUE, vector BLOB, checksum INTEGER);
BEGIN;
"""


class VectorCache:
    """Float32 vectors in `$XDG_CACHE_HOME/jaxnoise/embeddings`, which only the user can read."""

    def __init__(self) -> None:
        self._file: Path | None = None
        with contextlib.suppress(OSError, RuntimeError):  # A read-only home, or none.
            root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
            folder = root / "jaxnoise" / "embeddings"
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # Vectors give their texts away.
            self._file = folder / "vectors.sqlite"

    def get(self, keys: Iterable[bytes]) -> dict[bytes, np.ndarray]:
        """Returns the vectors of those keys that are stored intact."""
        found = {}

        def read(database: sqlite3.Connection) -> None:
            query = "SELECT CAST(vector AS BLOB), checksum FROM vectors WHERE key = ?"
            for key in keys:
                vector, checksum = database.execute(query, [key]).fetchone() or (None, None)
                if vector and checksum == zlib.crc32(key + vector):
                    found[key] = np.frombuffer(vector, np.float32)

        self._attempt(read)
        return found

    def put(self, vectors: Mapping[bytes, np.ndarray]) -> None:
        """Stores vectors by key, and drops the oldest if the file has outgrown `MAX_BYTES`."""
        contents = {key: vector.astype(np.float32).tobytes() for key, vector in vectors.items()}
        rows = [(key, vector, zlib.crc32(key + vector)) for key, vector in contents.items()]

        def write(database: sqlite3.Connection) -> None:
            database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)", rows)
            while _used_bytes(database) > MAX_BYTES:
                oldest = "SELECT rowid FROM vectors ORDER BY rowid LIMIT 64"
                if not database.execute(f"DELETE FROM vectors WHERE rowid IN ({oldest})").rowcount:
                    break

        self._attempt(write)

    def _attempt(self, transaction: Callable[[sqlite3.Connection], None]) -> None:
        if not self._file:
            return
        try:
            with contextlib.suppress(FileExistsError):
                self._file.touch(mode=0o600, exist_ok=False)
            connection = sqlite3.connect(self._file, timeout=_LOCK_SECONDS)
            with contextlib.closing(connection), connection:
                connection.executescript(_SETUP)
                transaction(connection)
        except (OSError, sqlite3.Error, UnicodeDecodeError) as error:
            if _is_damage(error):
                with contextlib.suppress(OSError):
                    self._file.unlink()
            else:  # A full disk, or a lock that is not given up: do not wait for it again.
                self._file = None


def _is_damage(error: Exception) -> bool:
    primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    # SQLite quotes a damaged schema in its message, which Python then fails to decode.
    return primary_code in _DAMAGE or isinstance(error, UnicodeDecodeError)


def _used_bytes(database: sqlite3.Connection) -> int:
    pages, free_pages, page_size = (
        database.execute(f"PRAGMA {name}").fetchone()[0]
        for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free_pages) * page_size
