"""A table's cells as they were typed, and how to compare and sample them."""

import dataclasses
import datetime
import difflib
import functools
import itertools
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxnoise.errors import UserError

MAX_ROWS = 10_000_000
MAX_COLUMNS = 10_000
MAX_CELLS = 200_000_000
TEXT_DTYPE = np.dtypes.StringDType()  # A quarter of the memory of Python's strings.

_SAMPLE_ROWS = 100_000
_CHUNK_CELLS = 2**20
_INVISIBLE = str.maketrans("", "", "\0\ufeff\u200b")
_STRAIGHT_QUOTES = str.maketrans("‘’“”–—", "''\"\"--")


def tidy(text: str) -> str:
    """The text without stray spaces or invisible marks."""
    if not text.isascii() or "\0" in text:
        text = unicodedata.normalize("NFC", text).translate(_INVISIBLE)
    return " ".join(text.split())


def canonical(text: str) -> str:
    """Returns the form in which text is compared: one spacing, one letter case, straight quotes.

    >>> canonical("  Unit  PRICE")
    'unit price'
    """
    lowered = tidy(text).casefold()
    return lowered if lowered.isascii() else lowered.translate(_STRAIGHT_QUOTES)


def as_text(value: object) -> str:
    """Returns a typed value of Excel or Parquet as a CSV file would have it.

    >>> as_text(3.0), as_text(0.1), as_text(float("nan")), as_text(datetime.datetime(2024, 1, 31))
    ('3', '0.1', '', '2024-01-31')
    """
    if isinstance(value, float):  # A whole number is one in every format, whatever its type.
        return str(value).removesuffix(".0").replace("nan", "")
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value)


def listing(names: Iterable[str], limit: int = 30) -> str:
    """Joins names for a message, with long lists cut short and no control characters."""
    shown = [name if name.isprintable() and len(name) < 60 else repr(name[:60]) for name in names]
    rest = f" and {len(shown) - limit:,} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + rest


def sample(cells: np.ndarray, size: int = _SAMPLE_ROWS) -> np.ndarray:
    """At most `size` cells in their order, always from the same rows."""
    return cells if len(cells) <= size else cells[_sample_rows(len(cells), size)]


@functools.lru_cache(4)
def _sample_rows(rows: int, size: int) -> np.ndarray:
    # Not `splitting.fixed_sample`, which picks other rows. These decide the columns' roles and
    # scales, and a saved run must find the same ones when it resumes.
    return np.sort(np.random.RandomState(0).permutation(rows)[:size])


class Origin(NamedTuple):
    """Where in its file a table's cells were found, so that some can be replaced in a copy.

    Attributes:
      header: Each column's name as it was typed, with the columns that were dropped as empty.
      rows: Each row's line, counted from 1; or, for JSON and Parquet, its record, counted from 0.
      encoding: That of a text file, if it is not Unicode.
      quoted: Whether quotes around a cell of CSV or TSV enclose it, or are part of it.
      sheet: The part of an Excel workbook that holds the sheet.
    """

    header: Sequence[str] = ()
    rows: Sequence[int] = ()
    encoding: str = ""
    quoted: bool = True
    sheet: str = ""

    def position(self, column: str) -> int:
        """Returns a column's position in the file, counted from 0."""
        return _column_names(self.header).index(column)


@dataclasses.dataclass(frozen=True)
class Table:
    """Columns of text.

    Attributes:
      where: What messages call the file.
      columns: The cells of each column, by its name in the header.
      separator: What separates the cells in the file; empty for JSON and Parquet.
      notes: What the reader did that the user should know.
      has_header: If not, the columns are called `#0`, `#1` and so on, and `0` also finds `#0`.
      origin: Where the cells are in the file. It is lost when rows are taken.
    """

    where: str
    columns: dict[str, np.ndarray]
    separator: str = ""
    notes: tuple[str, ...] = ()
    has_header: bool = True
    origin: Origin = dataclasses.field(default_factory=Origin)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    @functools.cached_property
    def _names(self) -> dict[str, str]:
        return {canonical(name): name for name in self.columns}

    def find(self, name: str) -> str | None:
        """Returns a column's name as the header has it, or None if there is no such column."""
        if not self.has_header and name.strip().isdecimal():
            name = f"#{name.strip()}"
        return self._names.get(canonical(name))

    def require(self, name: str, remedy: str) -> str:
        """Like `find`, but a missing column is an error that lists those there are."""
        if (found := self.find(name)) is not None:
            return found
        close = difflib.get_close_matches(canonical(name), self._names, n=1, cutoff=0.8)
        hint = f" Did you mean {self._names[close[0]]!r}?" if close else ""
        raise UserError(
            f"{self.where} has no column {name!r}. Its columns are: {listing(self.columns)}."
            f"{hint}\n{remedy}"
        )

    def take(self, rows: np.ndarray) -> "Table":
        columns = {name: cells[rows] for name, cells in self.columns.items()}
        return dataclasses.replace(self, columns=columns, origin=Origin())

    def row(self, number: int) -> dict[str, str]:
        return {name: cells[number] for name, cells in self.columns.items()}


def to_columns(
    header: list[str], rows: Iterator[Sequence[str]], where: str
) -> dict[str, np.ndarray]:
    """Turns rows into columns, a chunk at a time. `header` may grow while rows are read."""
    chunks_by_column: list[list[np.ndarray]] = []
    size = 0
    while True:
        chunk_rows = max(1, _CHUNK_CELLS // max(len(header), 256))
        chunk = list(itertools.islice(rows, chunk_rows))
        if not chunk:
            break
        check_size(size + len(chunk), len(header), where)
        while len(chunks_by_column) < len(header):
            chunks_by_column.append([np.zeros(size, TEXT_DTYPE)])  # A new column is empty so far.
        transposed = itertools.zip_longest(*chunk, fillvalue="")
        for chunks, cells in zip(chunks_by_column, transposed, strict=True):
            chunks.append(np.array(cells, TEXT_DTYPE))
        size += len(chunk)
    if not size:
        raise UserError(f"{where} has no rows of data. It needs a header, then a row per example.")
    # Popping frees each column's chunks as soon as they are joined.
    columns = (np.concatenate(chunks_by_column.pop(0)) for _ in header)
    return _name_columns(header, columns, where)


def _name_columns(
    header: list[str], columns: Iterable[np.ndarray], where: str
) -> dict[str, np.ndarray]:
    """Drops columns that have neither a name nor cells, and refuses two of one name."""
    named = {}
    seen = set()
    for typed, name, cells in zip(header, _column_names(header), columns, strict=True):
        if not tidy(typed) and not np.strings.strip(cells).any():
            continue
        if canonical(name) in seen:
            raise UserError(f"{where} has two columns called {name!r}. Rename or remove one.")
        seen.add(canonical(name))
        named[name] = cells
    return named


def _column_names(header: Sequence[str]) -> list[str]:
    return [tidy(typed) or f"unnamed {position}" for position, typed in enumerate(header, 1)]


def check_size(rows: int, columns: int, where: str, cells: int = 0) -> None:
    """Refuses a table past the limits. `cells` is for one whose rows differ in length."""
    for unit, size, limit in [
        ("columns", columns, MAX_COLUMNS),
        ("rows", rows, MAX_ROWS),
        ("cells", cells or rows * columns, MAX_CELLS),
    ]:
        if size > limit:
            raise UserError(
                f"{where} has more than {limit:,} {unit}, the most that a table may have. "
                "Use a part of it, or save the features as arrays in an .npz file."
            )
