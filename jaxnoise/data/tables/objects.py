"""Tables with an object for each row, as in JSON: reading the cells, and finding them again."""

import array
import functools
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from jaxnoise.data import records
from jaxnoise.data.tables.table import MAX_COLUMNS, Origin, Table, canonical, to_columns
from jaxnoise.errors import UserError

MAX_DEPTH = 20  # Of objects within a record.

# The text is known to be valid JSON by the time that these are used.
_BETWEEN_RECORDS = re.compile(r"[\s\ufeff,\[\]]*")
_BETWEEN_MEMBERS = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)


def read(file: records.TextFile, expected: Sequence[str]) -> Table:
    """Reads JSON Lines or a JSON array."""
    return to_table(file.objects(numbers_as_typed=True), str(file.path))


def to_table(objects: Iterable[tuple[str, dict[str, Any]]], file: str) -> Table:
    """Makes a row of each object. Keys become columns in the order in which they first appear."""
    header: list[str] = []
    positions: dict[str, int] = {}
    numbers = array.array("q")

    @functools.cache
    def position(key: str) -> int:
        if canonical(key) not in positions:
            positions[canonical(key)] = len(header)
            header.append(key)
        return positions[canonical(key)]

    def rows() -> Iterator[list[str]]:
        for number, (where, record) in enumerate(objects):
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
            numbers.append(number)
            yield [cells.get(column, "") for column in range(len(header))]

    return Table(file, to_columns(header, rows(), file), origin=Origin(header, numbers))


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


def spans(text: str, table: Table, column: str, rows: Collection[int]) -> dict[int, slice]:
    """Returns where in the file's text these rows have their value of a column."""
    name = canonical(table.origin.header[table.origin.position(column)])
    row_by_record = {table.origin.rows[row]: row for row in rows}
    found, end = {}, 0
    for record in range(max(row_by_record, default=-1) + 1):
        start = _skip(_BETWEEN_RECORDS, text, end)
        _, end = _DECODER.raw_decode(text, start)
        if record in row_by_record:
            found[row_by_record[record]] = dict(_members(text, start, name))[name]
    return found


def _members(text: str, start: int, wanted: str, prefix: str = "") -> Iterator[tuple[str, slice]]:
    """Yields the column and the span of each value in an object or list, as `_flatten` names it."""
    at, index = _skip(_BETWEEN_MEMBERS, text, start + 1), 0
    while text[at] not in "]}":
        key, at = _DECODER.raw_decode(text, at) if text[start] == "{" else (index, at)
        at = _skip(_BETWEEN_MEMBERS, text, at)
        _, end = _DECODER.raw_decode(text, at)
        name = f"{prefix}{key}"
        yield canonical(name), slice(at, end)
        if text[at] in "[{" and wanted.startswith(canonical(f"{name}.")):
            yield from _members(text, at, wanted, f"{name}.")
        at, index = _skip(_BETWEEN_MEMBERS, text, end), index + 1


def _skip(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    assert match is not None
    return match.end()
