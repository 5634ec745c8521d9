"""CSV and TSV: finding the separator and the header, then reading the rows."""

import collections
import contextlib
import csv
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from etils import epath

from jaxnoise.data import records
from jaxnoise.data.tables.table import Table, fold, gather
from jaxnoise.errors import UserError

HEADER_WITHIN = 100  # lines

_SEPARATORS = ",;\t|"
_LONGEST_NAME = 1000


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


def read(file: epath.Path, expected: Iterable[str], default_separator: str) -> Table:
    """Reads a table. The default separator wins when the file's lines favour no other."""
    csv.field_size_limit(max(csv.field_size_limit(), records.MAX_LINE))
    head = list(itertools.islice(records.lines(file), HEADER_WITHIN))
    separator, start = _find_header(head, {fold(name) for name in expected}, default_separator)
    try:
        return _parse(file, separator, start, csv.QUOTE_MINIMAL)
    except _BadQuotes:
        if separator != "\t":
            raise
    # Spreadsheets quote cells between tabs, but to most programs a quote there is plain text.
    return _parse(file, separator, start, csv.QUOTE_NONE)


def _find_header(head: list[str], expected: set[str], default_separator: str) -> tuple[str, int]:
    """Returns the separator, and the number of lines above the header."""
    candidates = []
    for separator in _SEPARATORS:
        rows = _rows_by_start(head, separator)
        widths = collections.Counter(map(len, rows.values()))
        for start, row in rows.items():
            names = {fold(cell) for cell in row if len(cell) < _LONGEST_NAME} - {""}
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


def _parse(file: epath.Path, separator: str, start: int, quoting: Any) -> Table:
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

    columns = gather(header, rows(), str(file))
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
