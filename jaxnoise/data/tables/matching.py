"""Finds a run's rows again in a table that may since have been sorted, edited or saved anew.

A run keeps checksums of each row, and none of its cells. How they are made is part of the run
folder's format, so it must not follow changes in how numbers or text are read.
"""

import array
import hashlib
import io
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from jaxnoise import files
from jaxnoise.data.tables.table import Table, canonical

FILE = "row_checksums.npz"
FORMAT_1_FILE = "row_checksums.bin"

_CHECKSUM = np.dtype("<u8")  # With 32 bits, some of a million edited rows would pass for others.
_PARTS = 4
# What a spreadsheet drops when it saves a number: 007, 6.0 and 6.20 become 7, 6 and 6.2.
_IDLE_ZEROS = re.compile(r"(?=[0.,])(?:(?<![\d.,])0+(?=\d)|(?:[.,]|([.,]\d{0,30}[1-9]))0+(?!\d))")


class RowChecksums(NamedTuple):
    """Checksums for each row of a table.

    Attributes:
      ids: Of its id; 0 if it has none.
      features: Of its features.
      both: Of its id and its features.
      parts: Of every fourth feature, from the first on, from the second on, and so on. An edit
        leaves most of them as they were.
    """

    ids: np.ndarray
    features: np.ndarray
    both: np.ndarray
    parts: Sequence[np.ndarray] = ()

    @classmethod
    def of(cls, table: Table, id_column: str, features: Sequence[str]) -> Self:
        """Neither letter case, spacing, idle zeros nor the decimal mark changes a checksum."""
        parts = array.array("I")

        def rows() -> Iterator[str]:
            for text in map(_loose, _joined(table, features)):
                cells = text.encode(errors="replace").split(b"|")
                parts.extend([zlib.crc32(b"|".join(cells[n::_PARTS])) for n in range(_PARTS)])
                yield text

        ids, whole = _of_id_column(table, id_column), _checksums(rows())
        return cls(ids, whole, ids + 3 * whole, list(np.reshape(parts, (-1, _PARTS)).T))

    @classmethod
    def of_format_1(cls, table: Table, id_column: str, features: Sequence[str]) -> Self:
        """Format 1 has only the checksum of both, which stands in for that of the features."""
        names = [id_column, *features] if id_column else features
        both = _checksums(canonical(text) for text in _joined(table, names))
        return cls(_of_id_column(table, id_column), both, both)


def to_file(table: Table, id_column: str, features: Sequence[str]) -> bytes:
    """Returns the contents of `FILE`."""
    checksums = RowChecksums.of(table, id_column, features)
    return files.to_npz(columns=np.array(features, str), **checksums._asdict())


def from_file(content: bytes) -> tuple[RowChecksums, list[str]]:
    """Returns the checksums in `FILE`, and the columns of features that they cover."""
    with np.load(io.BytesIO(content)) as arrays:
        checksums = RowChecksums(*(arrays[name] for name in RowChecksums._fields))
        return checksums, arrays["columns"].tolist()


def from_format_1_file(content: bytes) -> np.ndarray:
    return np.frombuffer(content, _CHECKSUM)


def id_checksums(ids: Sequence[str]) -> np.ndarray:
    loose = [_loose(name).removeprefix("'") for name in ids]
    return np.where([bool(name) for name in loose], _checksums(loose), 0)


def locate(then: RowChecksums, now: RowChecksums, labels: np.ndarray) -> np.ndarray:
    """Returns where each row of the run is now, or -1 where that is not certain.

    Args:
      then: The checksums of the table during the run.
      now: Those of the table as it is.
      labels: The class ids of the table as it is.
    """
    found = np.full(len(then.ids), -1)
    shared = min(len(then.ids), len(now.ids))
    unchanged = np.flatnonzero(then.both[:shared] == now.both[:shared])
    any_moved = np.isin(np.delete(now.both, unchanged), np.delete(then.both, unchanged)).any()

    # Rows that look alike can only be told apart by position, and only if no row has moved.
    if not any_moved:
        found[unchanged] = unchanged
    found = np.where(found < 0, _match(then.both, now.both), found)

    # An id finds a row that was edited, unless the rows have been numbered anew.
    by_id, by_features = _match(then.ids, now.ids), _match(then.features, now.features)
    if ((by_id >= 0) & (by_features >= 0) & (by_id != by_features)).any():
        return found
    found = np.where(found < 0, by_id, found)

    # Without an id, an edited row is certain if no other edited row could have taken its place:
    # none has its class, or none has both its class and some part of it that is as it was.
    if not any_moved:
        edited = np.setdiff1d(np.flatnonzero(found[:shared] < 0), found)
        certain = _occurs_once(labels[edited])
        for old, new in zip(then.parts, now.parts, strict=True):
            class_and_part = (labels[edited] << 32) + new[edited]
            certain |= (old[edited] == new[edited]) & _occurs_once(class_and_part)
        stayed = edited[certain & (then.ids[edited] == now.ids[edited])]
        found[stayed] = stayed
    return found


def _match(then: np.ndarray, now: np.ndarray) -> np.ndarray:
    """Returns the position in `now` of each checksum that both have once, and -1 for the rest."""
    old, new = (np.flatnonzero(_occurs_once(values) & (values != 0)) for values in (then, now))
    _, in_old, in_new = np.intersect1d(then[old], now[new], assume_unique=True, return_indices=True)
    found = np.full(len(then), -1)
    found[old[in_old]] = new[in_new]
    return found


def _occurs_once(values: np.ndarray) -> np.ndarray:
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[inverse] == 1


def _of_id_column(table: Table, id_column: str) -> np.ndarray:
    if not id_column:
        return np.zeros(len(table), _CHECKSUM)
    return id_checksums(list(_joined(table, [id_column])))


def _joined(table: Table, names: Sequence[str]) -> Iterable[str]:
    remedy = "Give the table that was trained on."
    columns = [table.columns[table.require(name, remedy)] for name in names]
    return (" | ".join(cells) for cells in zip(*columns, strict=True))


def _loose(text: str) -> str:
    """Returns text in a form that saving it from a spreadsheet does not change.

    >>> _loose("Lot 007 | 6,20 | 6.0 | 100 | 0.05")
    'lot 7 | 6.2 | 6 | 100 | 0.05'
    """
    return _IDLE_ZEROS.sub(r"\1", canonical(text)).replace(",", ".")


def _checksums(texts: Iterable[str]) -> np.ndarray:
    digests = bytearray()
    for text in texts:
        encoded = text.encode(errors="replace")
        digests += hashlib.blake2b(encoded, digest_size=_CHECKSUM.itemsize).digest()
    return np.frombuffer(digests, _CHECKSUM)
