"""JSON Lines: an object per row."""

import json
from collections.abc import Iterator
from typing import Any

from jaxnoise.data.tables.table import MAX_COLUMNS, Table, fold, gather
from jaxnoise.errors import UserError

MAX_DEPTH = 20

_TOO_DEEP = f"it nests deeper than {MAX_DEPTH} levels"


class _Number(str):
    """A number as it was typed."""


_DECODER = json.JSONDecoder(parse_float=_Number, parse_int=_Number, parse_constant=lambda _: None)


def read(lines: Iterator[str], where: str) -> Table:
    """Reads a table. Nested objects and lists of numbers become columns such as `size.width`."""
    header: list[str] = []
    by_key: dict[str, int] = {}
    by_folded_key: dict[str, int] = {}

    def position(key: str) -> int:
        if key not in by_key:
            by_key[key] = by_folded_key.setdefault(fold(key), len(header))
            header.extend([key] * (by_key[key] == len(header)))
        return by_key[key]

    def row(line: str) -> list[str]:
        record = _DECODER.decode(line)
        if not isinstance(record, dict):
            raise ValueError("it is not an object")
        pairs = list(_cells(record, "", 1))
        if not any(cell for _, cell in pairs):
            return []  # Its keys must not become columns that no row reaches.
        cells = {position(key): _encodable(cell) for key, cell in pairs}
        if len(cells) < len(pairs):
            raise ValueError("two of its keys differ only in case or spacing")
        if len(header) > MAX_COLUMNS:
            raise ValueError(f"it brings the table past {MAX_COLUMNS:,} columns")
        return [cells.get(column, "") for column in range(len(header))]

    def rows() -> Iterator[list[str]]:
        for number, line in enumerate(lines, 1):
            try:
                cells = row(line) if line.strip() else []
            except (ValueError, RecursionError) as error:
                cause = _TOO_DEEP if isinstance(error, RecursionError) else error
                raise UserError(
                    f"Cannot read line {number:,} of {where}: {getattr(error, 'msg', cause)}. "
                    'Put one object on each line, such as {"text": "...", "label": "..."}.'
                ) from error
            if cells:
                yield cells

    return Table(where, gather(header, rows(), where))


def _encodable(cell: str) -> str:
    """Text that was cut in the middle of an emoji ends in half a surrogate pair."""
    return cell.encode(errors="replace").decode()


def _cells(record: dict[Any, Any], prefix: str, depth: int) -> Iterator[tuple[str, str]]:
    if depth > MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    for key, value in record.items():
        name = f"{prefix}{key}"
        if isinstance(value, str):
            yield name, str(value)
        elif isinstance(value, dict):
            yield from _cells(value, f"{name}.", depth + 1)
        elif isinstance(value, list) and value and all(isinstance(v, _Number) for v in value):
            yield from _cells(dict(enumerate(value)), f"{name}.", depth)
        else:
            yield name, "" if value in (None, []) else json.dumps(value, ensure_ascii=False)
