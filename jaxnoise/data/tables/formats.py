"""The file formats that hold tables. To add one, write a reader and list it in `READERS`."""

import collections
import contextlib
import csv
import functools
import itertools
import json
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePath
from typing import Any, NamedTuple

from etils import epath

from jaxnoise.data import records
from jaxnoise.data.tables.table import MAX_COLUMNS, Table, canonical, to_columns
from jaxnoise.errors import UserError

MAX_DEPTH = 20  # Of objects within a JSON record.
HEADER_WITHIN = 100  # lines

_SEPARATORS = ",;\t|"
_LONGEST_NAME = 1000

# Takes the file and the names of some columns that it should have, and gives its cells as text.
type Reader = Callable[[epath.Path, Iterable[str]], Table]


class _BadQuotes(UserError):
    pass


class _Header(NamedTuple):
    """A line that may be the header. The best one sorts last, so earlier fields count most."""

    expected_names: int
    has_several_names: bool
    has_common_width: bool
    earliness: int  # Minus the number of lines above it.
    names: int
    has_default_separator: bool
    separator: str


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


def _read_delimited(file: epath.Path, expected: Iterable[str], default_separator: str) -> Table:
    """Reads CSV or TSV. The default separator wins when the file's lines favour no other."""
    csv.field_size_limit(max(csv.field_size_limit(), records.MAX_LINE))
    head = list(itertools.islice(records.lines(file), HEADER_WITHIN))
    separator, start = _find_header(head, {canonical(name) for name in expected}, default_separator)
    try:
        return _parse_delimited(file, separator, start, csv.QUOTE_MINIMAL)
    except _BadQuotes:
        if separator != "\t":
            raise
    # Spreadsheets quote cells between tabs, but to most programs a quote there is plain text.
    return _parse_delimited(file, separator, start, csv.QUOTE_NONE)


def _find_header(head: list[str], expected: set[str], default_separator: str) -> tuple[str, int]:
    """Returns the separator, and the number of lines above the header."""
    candidates = []
    for separator in _SEPARATORS:
        rows = _rows_by_start(head, separator)
        widths = collections.Counter(map(len, rows.values()))
        for start, row in rows.items():
            names = {canonical(cell) for cell in row if len(cell) < _LONGEST_NAME} - {""}
            header = _Header(
                expected_names=len(names & expected),
                has_several_names=len(names) > 1,
                has_common_width=widths[len(row)] >= len(rows) / 2,
                earliness=-start,
                names=len(names),
                has_default_separator=separator == default_separator,
                separator=separator,
            )
            candidates.append(header)
    if not candidates:
        return default_separator, 0
    best = max(candidates)
    return best.separator, -best.earliness


def _rows_by_start(lines: list[str], separator: str) -> dict[int, list[str]]:
    """Returns the rows that are not blank, each by the number of lines above it."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, start = {}, 0
    with contextlib.suppress(csv.Error):
        for row in reader:
            if not _is_blank(row):
                rows[start] = row
            start = reader.line_num
    return rows


def _parse_delimited(file: epath.Path, separator: str, start: int, quoting: Any) -> Table:
    numbered = _numbered_rows(file, separator, start, quoting)
    _, header = next(numbered, (0, []))
    width = len(header)
    short_lines: list[int] = []

    def rows() -> Iterator[list[str]]:
        for line, row in numbered:
            # A repeated header is where two files were joined.
            if _is_blank(row) or (row == header and width > 1):
                continue
            if len(row) < width:
                short_lines.append(line)
                row += [""] * (width - len(row))
            elif len(row) > width:
                if not _is_blank(row[width:]):
                    raise UserError(
                        f"Line {line:,} of {file} has {len(row)} cells, but the header has "
                        f"{width}. Put quotes around cells that contain {separator!r}."
                    )
                del row[width:]
            yield row

    columns = to_columns(header, rows(), str(file))
    notes = []
    if short_lines:
        notes.append(
            f"Rows of {file} that end early, read with their last cells empty: "
            f"{len(short_lines):,} (the first is line {short_lines[0]:,})"
        )
    return Table(str(file), columns, separator, tuple(notes))


def _numbered_rows(
    file: epath.Path, separator: str, start: int, quoting: Any
) -> Iterator[tuple[int, list[str]]]:
    """Yields the rows below the first `start` lines, each after the line on which it begins."""
    lines = itertools.islice(records.lines(file), start, None)
    reader = csv.reader(
        lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True
    )
    line = start + 1
    try:
        for row in reader:
            yield line, row
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise _BadQuotes(
            f"The row at line {line:,} of {file} has a stray or unclosed quote ({error}). "
            'Put quotes around the whole cell, and write each quote within it as "".'
        ) from error


def _is_blank(cells: list[str]) -> bool:
    return not "".join(cells).strip()


def _read_json(file: epath.Path, expected: Iterable[str]) -> Table:
    """Reads an object per row. Its keys become columns in the order in which they first appear."""
    header: list[str] = []
    positions: dict[str, int] = {}

    @functools.cache
    def position(key: str) -> int:
        if canonical(key) not in positions:
            positions[canonical(key)] = len(header)
            header.append(key)
        return positions[canonical(key)]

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

    return Table(str(file), to_columns(header, rows(), str(file)))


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


_read_csv = functools.partial(_read_delimited, default_separator=",")
_read_tsv = functools.partial(_read_delimited, default_separator="\t")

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
