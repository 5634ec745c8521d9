"""Opens a table's file."""

import contextlib
import csv
import gzip
import io
import lzma
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

from etils import epath

from jaxnoise.data.tables import delimited, json_lines
from jaxnoise.data.tables.table import Table
from jaxnoise.errors import UserError

MAX_LINE = 2**24
MAX_CHARACTERS = 2**32

_NAME = re.compile(r".*\.(csv|tsv|tab|txt|jsonl|ndjson|json)(\.gz|\.xz)?", re.I | re.S)
_OTHER_TABLES = (".xlsx", ".xls", ".xlsm", ".ods", ".numbers", ".parquet", ".feather")
_UNPACKERS: dict[str, Any] = {".gz": gzip.open, ".xz": lzma.open}


def is_table(path: str | os.PathLike[str]) -> bool:
    """Whether a file's name says that it holds a table."""
    name = os.fspath(path)
    return bool(_NAME.fullmatch(name)) or name.lower().endswith(_OTHER_TABLES)


def read(path: str | os.PathLike[str], expected: Iterable[str] = ("label",)) -> Table:
    """Reads the cells of a CSV, TSV or JSON Lines file, which may be packed as .gz or .xz.

    Args:
      path: The file, in UTF-8.
      expected: Names of columns, by which the header is told from a title above it.
    """
    file = epath.Path(path).expanduser()
    name = _NAME.fullmatch(file.name.lower())
    if name is None:
        raise UserError(f"Cannot read {file} as a table. Save it as CSV, TSV or JSON Lines.")

    def lines() -> Iterator[str]:
        return _lines(file, name[2])

    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    try:
        if "json" in name[1]:
            return json_lines.read(lines(), str(file))
        return delimited.read(lines, str(file), expected, "," if name[1] == "csv" else "\t")
    except UnicodeError as error:
        raise _not_utf8(file) from error
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read {file}: {cause}. Check the path and the file.") from error


def _lines(file: epath.Path, packing: str | None) -> Iterator[str]:
    with contextlib.ExitStack() as stack:
        stream: Any = stack.enter_context(file.open("rb"))
        if packing:
            stream = _UNPACKERS[packing](stream)
        text = stack.enter_context(io.TextIOWrapper(stream, encoding="utf-8-sig"))
        total = 0
        while line := text.readline(MAX_LINE):
            if "\0" in line and not total:  # UTF-16 without its mark is valid UTF-8.
                raise _not_utf8(file)
            total += len(line)
            if len(line) == MAX_LINE or total > MAX_CHARACTERS:
                raise UserError(
                    f"{file} is too large: a line may have {MAX_LINE:,} characters and a table "
                    f"{MAX_CHARACTERS:,}. Put each example on a line, or use a part of the file."
                )
            yield line.removeprefix("\ufeff")  # Joined files keep the mark of each.


def _not_utf8(file: epath.Path) -> UserError:
    return UserError(f'{file} is not UTF-8 text. Save it as UTF-8 (in Excel, as "CSV UTF-8").')
