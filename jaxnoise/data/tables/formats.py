"""The file formats that hold tables, by suffix: reading one, and writing a copy with new labels."""

import csv
import dataclasses
import functools
import io
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import NamedTuple

from etils import epath

from jaxnoise import files
from jaxnoise.data import records
from jaxnoise.data.tables import delimited, excel, frames, objects, parquet
from jaxnoise.data.tables.table import Table
from jaxnoise.errors import UserError


class _Text(NamedTuple):
    """A format of text, whose copy is the same text with some spans replaced."""

    read: Callable[[records.TextFile, Sequence[str]], Table]
    spans: Callable[[str, Table, str, Collection[int]], dict[int, slice]]


class _Binary(NamedTuple):
    read: Callable[[epath.Path, Sequence[str]], Table]
    copy_cells: Callable[[epath.Path, Table, str, Mapping[int, int]], bytes]


def _delimited(separator: str) -> _Text:
    return _Text(functools.partial(delimited.read, default_separator=separator), delimited.spans)


_FORMATS: dict[str, _Text | _Binary] = {
    ".csv": _delimited(","),
    **dict.fromkeys([".tsv", ".tab", ".txt"], _delimited("\t")),
    **dict.fromkeys([".data", ".test"], _delimited(" ")),  # The UCI repository's.
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], _Text(objects.read, objects.spans)),
    **dict.fromkeys([".parquet", ".pq"], _Binary(parquet.read, parquet.copy_cells)),
    **dict.fromkeys([".xlsx", ".xlsm"], _Binary(excel.read, excel.copy_cells)),
}
# Known to be tables, so that the message can say what to do.
_UNREAD = ".xls", ".xlsb", ".ods", ".numbers", ".feather", ".arrow", ".arff"


def read(
    path: files.PathLike, expected: Iterable[str] = ("label",), encoding: str | None = None
) -> Table:
    """Reads the cells of a table, in the format that its suffix names.

    Args:
      path: The file, or a frame in memory. Text may be compressed as .gz, .bz2 or .xz.
      expected: Names of columns, by which the header is told from a title above it. If the first
        is a number, the file may have no header.
      encoding: The setting `data.encoding`, for text that is not Unicode; None for a caller that
        has no such setting.
    """
    if isinstance(path, files.InMemory):
        is_read = isinstance(path.data, Table)
        return path.data if is_read else frames.read(path.data, str(path), list(expected))
    file, names = epath.Path(path).expanduser(), list(expected) or [""]
    kind = _FORMATS.get(_suffix(file))
    if kind is None:
        raise UserError(f"Cannot read {file} as a table. Save it as CSV, .xlsx, Parquet or JSON.")
    if isinstance(kind, _Binary):
        return kind.read(file, names)
    try:
        return kind.read(records.TextFile(file), names)
    except records.NotUnicode as error:
        if encoding is None:
            raise
        if not encoding:
            raise UserError(
                f"{error} Or train with its encoding, which for Western European text from Windows "
                "is --config.data.encoding=cp1252."
            ) from error
    # Unicode comes first, so that a run on Windows-1252 does not garble new data in UTF-8.
    table = kind.read(records.TextFile(file, encoding), names)
    return dataclasses.replace(table, origin=table.origin._replace(encoding=encoding))


def suffixes(reader: Callable | None = None) -> list[str]:
    """Returns the suffixes of the formats that can be read, or of those that one function reads."""
    return [suffix for suffix, kind in _FORMATS.items() if reader in (None, kind.read)]


def is_table(path: files.PathLike) -> bool:
    """Returns whether a file's name says that it holds a table."""
    if isinstance(path, files.InMemory):
        return not isinstance(path.data, Mapping)
    return _suffix(path) in (*_FORMATS, *_UNREAD)


def copy_cells(
    source: epath.Path, table: Table, column: str, copy_from: Mapping[int, int], target: epath.Path
) -> tuple[bytes, list[str]]:
    """Returns the contents of a copy in which some cells of one column are replaced, and notes.

    A new cell is a copy of another, so it is quoted, typed and encoded as the file has it.

    Args:
      source: The file.
      table: What `read` made of it.
      column: The column's name in the table.
      copy_from: By row to change, the row whose cell it gets.
      target: The copy's path, whose suffix names its format and compression.
    """
    kind, suffix = _FORMATS[_suffix(source)], _suffix(target)
    notes: list[str] = []
    if suffix != _suffix(source) and suffix not in (".csv", ".tsv"):
        raise UserError(
            f"Cannot write {target}. Give an --output that ends in {_suffix(source)}, as the table "
            "does, or in .csv or .tsv."
        )
    separator = table.separator if isinstance(kind, _Text) else ""
    fits_suffix = separator == "\t" if suffix == ".tsv" else bool(separator.strip())
    if suffix != _suffix(source) and not fits_suffix:
        text, notes = _convert(table, column, copy_from, suffix, was_delimited=bool(separator))
        content = text.encode()
    elif isinstance(kind, _Binary):
        content = kind.copy_cells(source, table, column, copy_from)
    else:
        text, encoding = records.TextFile(source, table.origin.encoding).verbatim()
        spans = kind.spans(text, table, column, {*copy_from, *copy_from.values()})
        pieces, done = [], 0
        for row in sorted(copy_from):
            pieces += [text[done : spans[row].start], text[spans[copy_from[row]]]]
            done = spans[row].stop
        content = "".join([*pieces, text[done:]]).encode(encoding)
    compression = records.COMPRESSIONS.get(target.suffix.lower())
    return compression.compress(content) if compression else content, notes


def _convert(
    table: Table, column: str, copy_from: Mapping[int, int], suffix: str, *, was_delimited: bool
) -> tuple[str, list[str]]:
    """Returns the cells as CSV or TSV, when that is not the format that they came in."""
    cells = table.columns[column].copy()
    cells[list(copy_from)] = cells[list(copy_from.values())]
    rows = list(zip(*{**table.columns, column: cells}.values(), strict=True))
    if table.has_header:
        rows.insert(0, tuple(table.columns))
    separator = "\t" if suffix == ".tsv" else ","
    plain = io.StringIO()
    csv.writer(plain, delimiter=separator).writerows(rows)
    if was_delimited:
        return plain.getvalue(), []
    # What was certainly text in the source would become a formula here.
    text = files.to_csv(rows[0], rows[1:], separator)
    if not (marked := len(text) - len(plain.getvalue())):
        return text, []
    return text, [
        f"Cells that a spreadsheet would run, which have gained an apostrophe: {marked:,}. For an "
        "exact copy, give an --output in the table's own format."
    ]


def _suffix(path: files.PathLike) -> str:
    """Returns the suffix that names the format.

    >>> _suffix("reviews.v2.CSV.gz")
    '.csv'
    """
    name = PurePath(os.fspath(path).lower())
    return PurePath(name.stem).suffix if name.suffix in records.COMPRESSIONS else name.suffix
