"""A checksum of each training row, by which a row that has moved since the run is recognized."""

import hashlib

import numpy as np

from jaxnoise.data.tables.features import Preprocessing
from jaxnoise.data.tables.table import Table, fold

FILE = "row_checksums.bin"
_TYPE = np.dtype("<u8")  # With 32 bits, some of a million edited rows would pass for others.


def checksums(table: Table, fitted: Preprocessing) -> bytes:
    """Digests each row's id and features, whatever their spacing, case and order of columns."""
    names = filter(None, [fitted.id_column, *(column.name for column in fitted.columns)])
    remedy = "Give the table that was trained on."
    columns = [table.columns[table.require(name, remedy)] for name in names]
    digests = bytearray()
    for cells in zip(*columns, strict=True):
        text = fold(" | ".join(cells)).encode(errors="replace")
        digests += hashlib.blake2b(text, digest_size=_TYPE.itemsize).digest()
    return bytes(digests)


def moved(table: Table, rows: np.ndarray, fitted: Preprocessing, saved: np.ndarray) -> np.ndarray:
    """Returns those of `rows` that now hold another training row. An edited row holds none."""
    rows = rows[rows < len(saved)]
    found = parse(checksums(table.take(rows), fitted))
    return rows[(found != saved[rows]) & np.isin(found, saved)]


def parse(content: bytes) -> np.ndarray:
    return np.frombuffer(content, _TYPE)
