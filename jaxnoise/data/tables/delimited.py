"""CSV, TSV and their kin: reading the cells, and finding them again in the file's text."""

import contextlib
import csv
import dataclasses
import io
import itertools
import re
from collections.abc import Collection, Iterator, Sequence

from jaxnoise.data import records
from jaxnoise.data.tables import grid
from jaxnoise.data.tables.table import Table, sample
from jaxnoise.errors import UserError

_SEPARATORS = "\t;|,"  # The later ones are commoner within cells.


class _BadQuotes(UserError):
    def __init__(self, file: records.TextFile, line: int, cause: object) -> None:
        super().__init__(
            f"The row at line {line:,} of {file.path} has a stray or unclosed quote ({cause}). "
            'Put quotes around the whole cell, and write each quote within it as "".'
        )


def read(file: records.TextFile, expected: Sequence[str], default_separator: str) -> Table:
    """Reads the cells. The default separator wins when the file's lines favour no other."""
    csv.field_size_limit(max(csv.field_size_limit(), records.MAX_LINE))
    head = list(itertools.islice(file.lines(), grid.HEADER_WITHIN))
    separator, header_line = _find_header(head, expected, default_separator)
    try:
        return _parse(file, expected, separator, header_line, quoted=True)
    except _BadQuotes:
        if separator != "\t":
            raise
    # Spreadsheets quote cells between tabs, but to most programs a quote there is plain text.
    return _parse(file, expected, separator, header_line, quoted=False)


def _find_header(head: list[str], expected: Sequence[str], default: str) -> tuple[str, int]:
    """Returns the separator, and the line of the likeliest header."""
    splits = {separator: _split(head, separator) for separator in _SEPARATORS}
    if grid.by_position(expected):
        # With no names to go by, `5,1;3,5` splits as evenly at its commas as at its semicolons.
        for separator, rows in splits.items():
            widths = set(map(len, rows.values()))
            if len(widths) == 1 and widths != {1}:
                return separator, -grid.best_header(rows, expected).earliness
    header, _, separator = max(
        (grid.best_header(rows, expected), separator == default, separator)
        for separator, rows in splits.items()
    )
    if default == " ":  # Spaces are within so many cells that they must be plainly better.
        spaced = grid.best_header(_split(head, " "), expected)
        if spaced[:3] > header[:3]:
            header, separator = spaced, " "
    return separator, -header.earliness if header.names else 1


def _split(lines: list[str], separator: str) -> dict[int, list[str]]:
    """Returns the rows that are not blank, each by the line on which it begins."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, line = {}, 1
    with contextlib.suppress(csv.Error):
        for row in reader:
            if not grid.is_blank(row):
                rows[line] = row
            line = reader.line_num + 1
    return rows


def _parse(
    file: records.TextFile, expected: Sequence[str], separator: str, header_line: int, quoted: bool
) -> Table:
    short_lines: list[int] = []
    suspects: dict[int, list[list[str]]] = {}

    def rows() -> grid.Rows:
        # A title need not be valid CSV, so it is split leniently.
        yield from _split(list(itertools.islice(file.lines(), header_line - 1)), separator).items()
        width = 0
        for line, last_line, row in _numbered_rows(file, separator, header_line, quoted):
            width = width or len(row)
            if last_line > line and (inner := _rows_within(row, separator, width)):
                suspects[line] = inner
            if len(row) < width:
                short_lines.append(line)
            elif len(row) > width and not grid.is_blank(row[width:]):
                if line in suspects:
                    raise _BadQuotes(file, line, f"it runs on to line {last_line:,}")
                raise UserError(
                    f"Line {line:,} of {file.path} has {len(row)} cells, but the header has "
                    f"{width}. Put quotes around cells that contain {separator!r}."
                )
            yield line, row if len(row) == width else row[:width] + [""] * (width - len(row))

    table = grid.to_table(rows(), header_line, expected, str(file.path))
    notes = [*table.notes, *_check_for_swallowed_rows(file, table, suspects)]
    if not quoted:
        notes.append(f"The quotes in {file.path} do not pair up, so they are read as plain text")
    if short_lines:
        notes.append(
            f"Rows of {file.path} that end early, read with their last cells empty: "
            f"{len(short_lines):,} (the first is line {short_lines[0]:,})"
        )
    origin = table.origin._replace(quoted=quoted)
    return dataclasses.replace(table, separator=separator, notes=tuple(notes), origin=origin)


def _numbered_rows(
    file: records.TextFile, separator: str, start: int, quoted: bool
) -> Iterator[tuple[int, int, list[str]]]:
    """Yields the first line, the last line and the cells of each row from line `start` on."""
    reader = csv.reader(
        itertools.islice(file.lines(), start - 1, None),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    line = start
    try:
        for row in reader:
            if not grid.is_blank(row):
                yield line, start + reader.line_num - 1, row
            line = start + reader.line_num
    except csv.Error as error:
        raise _BadQuotes(file, line, error) from error


def _rows_within(row: list[str], separator: str, width: int) -> list[list[str]]:
    """Returns the lines of a row as rows of their own, if nearly all have a row's width."""
    lines = [line.split(separator) for line in separator.join(row).split("\n") if line.strip()]
    whole = [cells for cells in lines if len(cells) == width]
    return whole if width > 1 and len(whole) >= max(2, 0.8 * len(lines)) else []


def _check_for_swallowed_rows(
    file: records.TextFile, table: Table, suspects: dict[int, list[list[str]]]
) -> list[str]:
    """Two stray quotes make valid CSV, with all the rows between them in one cell.

    Text of several lines can have as many commas in each as a row. What gives real rows away is
    that in some column, such as the label's, most of them hold values that other rows hold too.
    Where there is no such sign, the cell is kept, and the note that is returned names its line.
    """
    if not suspects:
        return []
    values = {
        table.origin.position(name): {cell.strip() for cell in sample(cells).tolist()} - {""}
        for name, cells in table.columns.items()
    }
    for line, rows in suspects.items():
        familiar = max(sum(row[at].strip() in values[at] for row in rows) for at in values)
        if familiar > len(rows) / 2:
            raise _BadQuotes(file, line, f"it takes in {len(rows) - 1:,} more rows")
    line = max(suspects, key=lambda line: len(suspects[line]))
    return [
        f"Line {line:,} of {file.path} begins a quoted cell with {len(suspects[line]):,} lines "
        "that look like rows. If they are rows, remove the quote."
    ]


def spans(text: str, table: Table, column: str, rows: Collection[int]) -> dict[int, slice]:
    """Returns where in the file's text these rows have their cell of a column, with its quotes."""
    separator = re.escape(table.separator)
    cell = rf"[^{separator}\r\n]*+"
    if table.origin.quoted:
        cell = rf'(?>"(?:[^"]++|"")*+"|{cell})'
    before = rf"(?: *+{cell}{separator}){{{table.origin.position(column)}}}"
    pattern = re.compile(rf"\ufeff?{before} *+({cell})")

    row_by_line = {table.origin.rows[row]: row for row in rows}
    found, offset = {}, 0
    for number, line in enumerate(io.StringIO(text, newline=""), 1):
        if number in row_by_line:
            match = pattern.match(text, offset)
            assert match is not None
            found[row_by_line[number]] = slice(*match.span(1))
        offset += len(line)
    return found
