"""Data frames of pandas, Polars and pyarrow, through narwhals: their cells as a CSV file has them.

Going through text is what makes a frame and its file give the same results.
"""

import datetime
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np

from jaxnoise.data.tables.table import TEXT_DTYPE, Table, as_text, canonical, check_size, tidy
from jaxnoise.errors import UserError

_PANDAS_MISSING = "NAType", "NaTType"


def read(frame: Any, where: str, expected: Sequence[str] = ()) -> Table:
    """Reads the cells as text. Empty rows stay, so that a row's number is its position."""
    length, width = frame.shape
    check_size(length, width, where)
    if not length or not width:
        raise UserError(f"{where} is empty. It needs columns, and a row per example.")
    columns = with_text_names(frame, expected).iter_columns()
    return to_table(((series.name, values(series)) for series in columns), where)


def copy_cells(frame: Any, column: str, copy_from: Mapping[int, int]) -> Any:
    """Returns a copy in which some rows have another row's value of one column."""
    names = column_names(frame)
    if column not in names:
        raise UserError(f"{column!r} is nested, or in the index. Make it a column of the frame.")
    position, taken = names.index(column), np.arange(frame.shape[0])
    taken[list(copy_from)] = list(copy_from.values())
    if nw.dependencies.is_pandas_like_dataframe(frame):  # narwhals refuses repeated names.
        copy = frame.copy()
        copy.isetitem(position, frame.iloc[:, position].array.take(taken))
        return copy
    wrapped = nw.from_native(frame, eager_only=True)
    return wrapped.with_columns(wrapped[:, position][taken]).to_native()


def to_table(columns: Iterable[tuple[str, list[Any]]], where: str) -> Table:
    """Returns the table of some names, each with a list of Python's values."""
    found = [part for name, column in columns for part in _columns(name, column, where)]
    names, cells = zip(*found, strict=True)
    return Table(where, dict(zip(distinct_names(names), cells, strict=True)))


def with_text_names(frame: Any, expected: Sequence[str] = ()) -> nw.DataFrame:
    """Returns a frame whose columns have the names that settings and messages use.

    A pandas index becomes a column only where an `expected` one is missing: under its own name, or
    as `id` if it tells the rows apart. So it is never a feature by accident.
    """
    names = column_names(frame)
    if not nw.dependencies.is_pandas_like_dataframe(frame):
        wrapped = nw.from_native(frame, eager_only=True)
        return wrapped.rename(dict(zip(wrapped.columns, names, strict=True)))

    index, frame = frame.index, frame.set_axis(names, axis=1)
    levels = {canonical(str(name)): n for n, name in enumerate(index.names) if name is not None}
    for name in expected:
        if canonical(name) in map(canonical, frame.columns):
            continue
        if canonical(name) in levels:
            frame = frame.assign(**{name: index.get_level_values(levels[canonical(name)])})
        elif name == "id" and index.is_unique and not _counts_rows(index):
            frame = frame.assign(id=index.to_flat_index())
    return nw.from_native(frame, eager_only=True)


def column_names(frame: Any) -> list[str]:
    """Returns a frame's column names as distinct text. Levels are joined by a dot."""
    names = frame.column_names if nw.dependencies.is_pyarrow_table(frame) else frame.columns
    levels = (name if isinstance(name, tuple) else (name,) for name in names)
    return distinct_names([".".join(filter(None, map(str, parts))) for parts in levels])


def distinct_names(names: Sequence[str]) -> list[str]:
    """Numbers the names that `Table.find` could not tell apart.

    Which of `A` and `a` gets the number does not depend on their order, as that may change.

    >>> distinct_names(["a", "A", "b", "b", "b.1", ""])
    ['a.1', 'A', 'b', 'b.2', 'b.1', 'unnamed 6']
    """
    distinct = [tidy(name) or f"unnamed {position}" for position, name in enumerate(names, 1)]
    taken, seen = set(map(canonical, distinct)), set()
    for position in sorted(range(len(names)), key=names.__getitem__):
        name = distinct[position]
        if canonical(name) in seen:
            numbered = (f"{name}.{number}" for number in range(1, len(names) + 1))
            distinct[position] = next(new for new in numbered if canonical(new) not in taken)
            taken.add(canonical(distinct[position]))
        seen.add(canonical(name))
    return distinct


def values(series: nw.Series) -> list[Any]:
    """Returns a column as Python's values, with None for each that is missing."""
    if series.dtype == nw.Float32:  # Widening it at once would give 0.10000000149.
        found = series.to_numpy().astype(np.float32).astype(str).astype(float).tolist()
    else:
        found = series.to_list()
    missing = series.is_null().to_list()
    return [None if is_null else value for value, is_null in zip(found, missing, strict=True)]


def to_cells(column: Sequence[Any], where: str) -> np.ndarray:
    """Returns Python's values as a column of a `Table`."""
    return np.array([_cell(value, where) for value in column], TEXT_DTYPE)


def _columns(name: str, column: list[Any], where: str) -> Iterator[tuple[str, np.ndarray]]:
    """Yields the name and cells of a column or, if it holds dicts, of one for each key."""
    keys: dict[Any, None] = {}
    if all(value is None or isinstance(value, dict) for value in column):
        keys = dict.fromkeys(key for value in column for key in value or ())
        check_size(len(column), len(keys), where)
    for key in keys:
        yield from _columns(f"{name}.{key}", [(value or {}).get(key) for value in column], where)
    if not keys:
        yield name, to_cells(column, f"Column {name!r} of {where}")


def _cell(value: Any, where: str) -> str:
    if isinstance(value, str | float | int):
        return as_text(value)
    if value is None or type(value).__name__ in _PANDAS_MISSING:
        return ""
    if isinstance(
        value, np.ndarray | np.float16 | np.float32
    ):  # An array's own text leaves entries out.
        return _cell(value.tolist(), where)
    if isinstance(value, list | tuple | set | frozenset):
        entries = [_cell(entry, where) or "nan" for entry in value]
        in_order = entries if isinstance(value, list | tuple) else sorted(entries)
        return f"[{', '.join(in_order)}]" if entries else ""
    if isinstance(value, datetime.timedelta):
        return as_text(value.total_seconds())
    try:
        text = value.decode() if isinstance(value, bytes) else as_text(value)
    except UnicodeDecodeError:
        text = None
    if text is None or (text.startswith("<") and " at 0x" in text):  # All it says is its address.
        raise UserError(
            f"{where} holds objects of type {type(value).__name__}. Drop it; if they are pictures, "
            "save them as files and put their paths in its place."
        )
    return text


def _counts_rows(index: Any) -> bool:
    return index.tolist() == list(range(len(index)))
