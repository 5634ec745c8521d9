"""Cells that each hold a list of numbers, such as an embedding saved as `[0.12, -0.5, 0.3]`."""

import collections
import re

import numpy as np

from jaxnoise.data.tables import numbers
from jaxnoise.data.tables.table import sample
from jaxnoise.errors import UserError

_SAMPLE = 200
_OPENING = re.compile(r"\s*(array\(|tensor\()?[\[({]+")
_CLOSING = re.compile(r"(,\s*dtype=[\w.]+)?[\])}\s]*$")
_TO_SPACES = str.maketrans(",;|[]", "     ")
_ABBREVIATED = re.compile(r"\[[-+\d.e,\s]+ \.\.\.[-+\d.e,\s]+\]")
_FEWEST_BARE_INTEGERS = 8  # Fewer, with no brackets, may be a telephone number.


def length(cells: np.ndarray, where: str) -> int:
    """Returns how many numbers nearly all of the filled cells hold, or 0 if they are no lists."""
    sampled = sample(cells[cells != ""], _SAMPLE).tolist()
    sampled = [cell for cell in sampled if not numbers.is_missing(cell)]
    if any(_ABBREVIATED.fullmatch(cell[:1000].strip()) for cell in sampled):
        raise UserError(
            f"The lists of numbers in {where} are cut short with '...'. Save them whole, as with "
            "tolist(), or name the column in data.ignore_columns."
        )
    lengths = collections.Counter(len(_entries(cell)) for cell in sampled)
    if not lengths:
        return 0
    size, count = lengths.most_common(1)[0]
    marked = any(_OPENING.match(cell) or _has_fractions(cell) for cell in sampled)
    is_list = size > 1 and (marked or size >= _FEWEST_BARE_INTEGERS)
    return size if is_list and count >= 0.9 * len(sampled) else 0


def parse(cells: np.ndarray, size: int, where: str) -> np.ndarray:
    """Returns `[N, size]` numbers, with NaN where a cell or an entry is missing."""
    values = np.full((len(cells), size), np.nan, np.float32)
    for row, cell in enumerate(cells):
        entries = _entries(cell)
        if len(entries) == size:
            with np.errstate(over="ignore"):
                values[row] = entries
        elif not numbers.is_missing(cell.strip("[] ")):
            raise UserError(
                f"Lists of {size:,} numbers are expected in {where}, but it holds {cell[:40]!r}. "
                "Correct or empty that cell."
            )
    values[np.isinf(values)] = np.nan
    return values


def _entries(cell: str) -> list[float]:
    """Returns the numbers in a cell, or none if it holds anything else.

    >>> _entries("[1.5, -2]"), _entries("array([1. 2.], dtype=float32)"), _entries("1 kg")
    ([1.5, -2.0], [1.0, 2.0], [])
    """
    if opening := _OPENING.match(cell):
        tail = max(opening.end(), len(cell) - 50)
        cell = cell[opening.end() : tail] + _CLOSING.sub("", cell[tail:])
    try:
        return list(map(float, cell.translate(_TO_SPACES).split()))
    except ValueError:
        return []


def _has_fractions(cell: str) -> bool:
    return cell.count(".") > 1
