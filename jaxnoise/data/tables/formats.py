"""The file formats that hold tables. To add one, write a reader and list it in `READERS`."""

import functools
import json
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePath
from typing import Any

from etils import epath

from jaxnoise.data import records
from jaxnoise.data.tables import delimited
from jaxnoise.data.tables.table import MAX_COLUMNS, Table, fold, gather
from jaxnoise.errors import UserError

MAX_DEPTH = 20

# Takes the file and the names of some columns that it should have, and gives its cells as text.
type Reader = Callable[[epath.Path, Iterable[str]], Table]


def read(path: str | os.PathLike[str], expected: Iterable[str] = ("label",)) -> Table:
    """Reads the cells of a table, in the format that its suffix names.

    Args:
      path: The file. One that holds text is in UTF-8, and may be compressed as .gz, .bz2 or .xz.
      expected: Names of columns, by which the header is told from a title above it.
    """
    file = epath.Path(path).expanduser()
    reader = READERS.get(_suffix(file), _refuse)
    return reader(file, expected)


def is_table(path: str | os.PathLike[str]) -> bool:
    """Returns whether a file's name says that it holds a table."""
    return _suffix(path) in READERS


def _suffix(path: str | os.PathLike[str]) -> str:
    """Returns the suffix that names the format.

    >>> _suffix("reviews.v2.CSV.gz")
    '.csv'
    """
    name = PurePath(os.fspath(path).lower())
    return PurePath(name.stem).suffix if name.suffix in records.DECOMPRESSORS else name.suffix


def _refuse(file: epath.Path, expected: Iterable[str]) -> Table:
    raise UserError(f"Cannot read {file} as a table. Save it as CSV, TSV or JSON Lines.")


def _read_json(file: epath.Path, expected: Iterable[str]) -> Table:
    """Reads an object per row. Its keys become columns in the order in which they first appear."""
    header: list[str] = []
    positions: dict[str, int] = {}

    @functools.cache
    def position(key: str) -> int:
        if fold(key) not in positions:
            positions[fold(key)] = len(header)
            header.append(key)
        return positions[fold(key)]

    def rows() -> Iterator[list[str]]:
        for where, record in records.read(file, numbers_as_typed=True):
            pairs = list(_flatten(record, where))
            if not any(cell for _, cell in pairs):
                continue  # Its keys must not become columns that no row reaches.
            cells = {position(key): cell for key, cell in pairs}
            if len(cells) < len(pairs):
                raise UserError(
                    f"{where} has two keys that differ only in case or spacing. Rename one."
                )
            if len(header) > MAX_COLUMNS:
                raise UserError(
                    f"{where} brings the table past {MAX_COLUMNS:,} columns. Use fewer keys."
                )
            yield [cells.get(column, "") for column in range(len(header))]

    return Table(str(file), gather(header, rows(), str(file)))


def _flatten(
    record: dict[Any, Any], where: str, prefix: str = "", depth: int = 1
) -> Iterator[tuple[str, str]]:
    """Yields column names and cells. Nested objects and lists of numbers give a column per entry.

    >>> dict(_flatten({"size": {"width": "3"}, "tags": ["a"], "note": None}, "line 1"))
    {'size.width': '3', 'tags': '["a"]', 'note': ''}
    """
    if depth > MAX_DEPTH:
        raise UserError(f"{where} nests deeper than {MAX_DEPTH} levels. Flatten it.")
    for key, value in record.items():
        name = f"{prefix}{key}"
        if value is None or value == []:
            yield name, ""
        elif isinstance(value, str):
            yield name, str(value)
        elif isinstance(value, dict):
            yield from _flatten(value, where, f"{name}.", depth + 1)
        elif isinstance(value, list) and all(isinstance(item, records.Number) for item in value):
            yield from _flatten(dict(enumerate(value)), where, f"{name}.", depth)
        else:
            try:
                yield name, json.dumps(value, ensure_ascii=False)
            except RecursionError as error:
                raise UserError(f"{where} is too deep. Flatten it.") from error


_read_csv = functools.partial(delimited.read, default_separator=",")
_read_tsv = functools.partial(delimited.read, default_separator="\t")

READERS: dict[str, Reader] = {
    ".csv": _read_csv,
    ".tsv": _read_tsv,
    ".tab": _read_tsv,
    ".txt": _read_tsv,
    ".json": _read_json,
    ".jsonl": _read_json,
    ".ndjson": _read_json,
    # Known to be tables, so that the message can say what to do.
    ".xlsx": _refuse,
    ".xlsm": _refuse,
    ".xls": _refuse,
    ".ods": _refuse,
    ".numbers": _refuse,
    ".parquet": _refuse,
    ".feather": _refuse,
}
