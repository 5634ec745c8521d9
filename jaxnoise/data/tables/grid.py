"""From rows of cells, as in a CSV file or a sheet, to a table: which row is the header, if any."""

import array
import collections
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jaxnoise.data.tables.table import Origin, Table, canonical, listing, to_columns
from jaxnoise.errors import UserError

HEADER_WITHIN = 100  # lines

_LONGEST_NAME = 1000
_ROWS_OF_DATA = 3  # Fewer may be a title, or names of groups of columns.
_CELLS_AHEAD = 100_000  # In these, the first row's label is looked for again.

type Rows = Iterator[tuple[int, list[str]]]  # Each after its line in the file, counted from 1.


class Header(NamedTuple):
    """A row that may be the header. The best one sorts last, so earlier fields count most."""

    expected_names: int
    has_several_names: bool
    has_common_width: bool
    earliness: int  # Minus its line.
    names: int


def is_blank(cells: Sequence[str]) -> bool:
    return not "".join(cells).strip()


def by_position(expected: Sequence[str]) -> bool:
    """Returns whether columns are asked for in a way that suits a file with no header."""
    return _is_position(expected[0]) or _was_numbered(expected)


def best_header(head: dict[int, list[str]], expected: Sequence[str]) -> Header:
    """Returns the likeliest header among the first rows that are not blank, given by line."""
    wanted = {canonical(name) for name in expected}
    widths = collections.Counter(map(len, head.values()))
    best = Header(0, False, False, -HEADER_WITHIN - 1, 0)
    for line, row in head.items():
        filled = [canonical(cell) for cell in row if cell.strip() and len(cell) < _LONGEST_NAME]
        names = set(filled) - {""}
        has_common_width = widths[len(row)] >= len(head) / 2
        header = Header(len(names & wanted), len(names) > 1, has_common_width, -line, len(names))
        best = max(best, header)
        if has_common_width and len(filled) > max(1, len(row) / 2):
            # The table may have begun, and from here on a number is likelier a cell than a name.
            wanted = {name for name in wanted if not name.isdecimal()}
    return best


def to_table(rows: Rows, header_line: int, expected: Sequence[str], where: str) -> Table:
    """Returns the table under a header. A row may be shorter or longer than those above it.

    Args:
      rows: All of the file's rows that are not blank, or at least those from the header on.
      header_line: The line of the likeliest header, which may turn out to be a row of data.
      expected: Columns that the caller wants, by name or position; the label, if any, comes first.
      where: What messages call the file.
    """
    ahead = _read_ahead(rows, header_line)
    above = [(line, row) for line, row in ahead if line < header_line]
    first, *below = [row for line, row in ahead if line >= header_line] or [[]]
    has_header = _is_header(first, below, expected, where)
    notes = []
    if has_header:
        _refuse_data_above([row for _, row in above], first, below, expected[0], where)
        header, body = list(first), ahead[len(above) + 1 :]
    else:
        # A first row such as 1,1,1 is a poor header, so the likeliest one may be further down.
        titles = itertools.takewhile(lambda item: len(item[1]) != len(first), above)
        header, body = [], ahead[len(list(titles)) :]
        notes.append(f"{where} has no header, so its columns are numbered, from #0")

    lines = array.array("q")
    repeated_headers = 0
    names = {cell.strip().casefold() for cell in first} if has_header and len(first) > 1 else set()

    def cells() -> Iterator[list[str]]:
        nonlocal repeated_headers
        for line, row in itertools.chain(body, rows):
            if row[0].strip().casefold() in names and _repeats(first, row, line, where):
                repeated_headers += 1
                continue
            while len(header) < len(row):
                header.append("" if has_header else f"#{len(header)}")
            lines.append(line)
            yield row

    columns = to_columns(header, cells(), where)
    if skipped := (header_line if has_header else lines[0]) - 1:
        notes.append(f"Lines of {where} above the table, left out: {skipped:,}")
    if repeated_headers:
        notes.append(f"Rows of {where} that repeat the header, left out: {repeated_headers:,}")
    origin = Origin(header, lines)
    return Table(where, columns, notes=tuple(notes), has_header=has_header, origin=origin)


def _read_ahead(rows: Rows, header_line: int) -> list[tuple[int, list[str]]]:
    ahead, cells = [], 0
    for line, row in rows:
        ahead.append((line, row))
        cells += len(row)
        if cells > _CELLS_AHEAD and line > header_line + HEADER_WITHIN:
            break
    return ahead


def _is_header(
    first: list[str], below: list[list[str]], expected: Sequence[str], where: str
) -> bool:
    """Tells a header from a row of data, whose label comes again further down its column."""
    names = [canonical(cell) for cell in first]
    has_expected = any(canonical(name) in names for name in expected if not name.isdecimal())
    if _was_numbered(expected):
        return has_expected
    if not any(expected) or (has_expected and not by_position(expected)) or _counts_columns(names):
        return True

    def recurs(column: int) -> bool:
        others = (row[column : column + 1] for row in below if row != first)
        return bool(names[column]) and [first[column]] in others

    if _is_position(expected[0]) and int(expected[0]) < len(first):
        return not recurs(int(expected[0]))
    named_by_number = canonical(expected[0]) in names
    suspects = [names.index(canonical(expected[0]))] if named_by_number else range(len(first))
    if any(map(recurs, suspects)):
        raise UserError(
            f"{where} has no column {expected[0]!r}, and seems to have no header: it begins with "
            f"{listing(first, 8)}. Add a row of names, or train with the label's position, from 0 "
            f"to {len(first) - 1}, as in --config.data.label_column={len(first) - 1}."
        )
    return True


def _refuse_data_above(
    above: list[list[str]], header: list[str], below: list[list[str]], name: str, where: str
) -> None:
    """Refuses a header that is only a row of data with a column's name among its cells."""
    names = [canonical(cell) for cell in header]
    if not above or canonical(name) not in names:
        return
    values = {pair for row in below for pair in enumerate(row) if pair[1].strip()}
    full = [row for row in above if len(row) == len(header) and all(map(str.strip, row))]
    if sum(not values.isdisjoint(enumerate(row)) for row in full) >= _ROWS_OF_DATA:
        raise UserError(
            f"{where} has no header above its data: {name!r} comes after {len(full)} rows. Put a "
            "row of names first, or give the label's position, from 0, as data.label_column."
        )


def _repeats(header: list[str], row: list[str], line: int, where: str) -> bool:
    """Returns whether a row is the header again, as it is where two files were joined."""
    names, cells = ([canonical(cell) for cell in found] for found in (header, row))
    is_reordered = cells != names and sorted(cells) == sorted(names)
    if is_reordered and not any(name.isdecimal() for name in names):
        raise UserError(
            f"Line {line:,} of {where} is a second header, with the columns in another order. "
            "Give all rows one order."
        )
    return cells == names


def _is_position(name: str) -> bool:
    return bool(re.fullmatch(r"\d{1,5}", name))


def _was_numbered(expected: Sequence[str]) -> bool:
    """Returns whether the names are those that a file with no header was given."""
    numbered = [name for name in expected if re.fullmatch(r"#\d+", name)]
    return bool(numbered) and len(numbered) >= len(expected) - 1


def _counts_columns(names: list[str]) -> bool:
    """Returns whether a row is 0, 1, 2, ... or 1, 2, 3, ..., as data frames name their columns."""
    filled = [name for name in names if name]
    return any(filled == [str(n + start) for n in range(len(filled))] for start in (0, 1))
