"""Numbers as people write them: with a decimal point or comma, grouped digits, `$` or `%`."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping

import numpy as np

from jaxnoise.data.tables import units
from jaxnoise.data.tables.table import Table, canonical, sample
from jaxnoise.errors import UserError

_MISSING = re.compile(r"[-–—?.]*|#?n[/.]?a\.?|<na>|nan|null|none|nil|missing|\\n|[+-]?inf(inity)?")
# A spreadsheet puts an apostrophe before a number that it keeps as text.
_CURRENCY = re.compile(r"^'|[$€£¥₹]|^(usd|eur|gbp|chf)|(usd|eur|gbp|chf)$")
_PLAIN_DECIMAL = re.compile(r"-?[0-9]{1,20}\.(?![0-9]{3}$)[0-9]{1,20}")
_LONGEST_NUMBER = 100
_SAMPLE = 1000
_CHUNK = 2**14


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    """Matches a number's sign, digits, exponent and percent sign."""
    gap = f"[{thousands}' ]"
    grouped = rf"[1-9]\d{{0,2}}(?:{gap}\d{{2,3}})*{gap}\d{{3}}"  # India groups digits in twos.
    digits = rf"(?:{grouped}|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+"
    return re.compile(rf"([+-]?) ?({digits})(e[+-]?\d+)? ?(%?)")


_PATTERNS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


def is_missing(cell: str) -> bool:
    """Returns whether a cell is empty or says that it has no value, as `N/A` does."""
    return bool(_MISSING.fullmatch(cell.strip().lower()))


def value(cell: str, mark: str) -> float:
    """The number in a cell with this decimal mark, or NaN.

    >>> value("1.234,5 €", ","), value("(12%)", "."), value("1,5", ".")
    (1234.5, -0.12, nan)
    """
    if len(cell) > _LONGEST_NUMBER:
        return math.nan
    text = canonical(unicodedata.normalize("NFKC", cell)).replace("−", "-")
    text = _CURRENCY.sub("", text).strip()
    # Accountants write a negative number as (12) or 12-.
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1].strip()}"
    elif text.endswith("-"):
        text = f"-{text[:-1]}"
    if (match := _PATTERNS[mark].fullmatch(text)) is None:
        return math.nan
    sign, digits, exponent, percent = match.groups("")
    digits = re.sub(rf"[^\d{mark}]", "", digits).replace(",", ".")
    if percent and not exponent:
        exponent = "e-2"
    return float(sign + digits + exponent)


def numeric_share(cells: np.ndarray, unit: str = "") -> float:
    """The share of numbers among the cells that are not missing; 0 if all are."""
    sampled = sample(cells[cells != ""], _SAMPLE)
    is_number = ~np.isnan(parse(sampled, ".", unit))
    missing = sum(is_missing(cell) for cell in sampled[~is_number].tolist())
    return float(is_number.sum() / max(len(sampled) - missing, 1))


def parse(cells: np.ndarray, mark: str, unit: str | None = None) -> np.ndarray:
    """The column's values, with NaN for whatever is not a finite number.

    `mark` is the decimal mark of cells that can be read with either. Cells in another unit
    of the same kind are converted to `unit`.
    """
    with_point = cells
    if mark == ",":
        # A point may then separate thousands, so a cell that has one must fail in `float`.
        with_point = np.strings.replace(cells, ".", "?")
        with_point = np.strings.replace(with_point, ",", ".")
    values = np.empty(len(cells))
    for start in range(0, len(cells), _CHUNK):
        rows = slice(start, start + _CHUNK)
        plain = with_point[rows].tolist()
        try:
            values[rows] = np.fromiter(map(float, plain), float)
        except ValueError:
            pairs = zip(plain, cells[rows].tolist(), strict=True)
            values[rows] = [_parse_cell(*pair, mark, unit) for pair in pairs]
    values[np.isinf(values)] = np.nan
    return values


def _parse_cell(plain: str, cell: str, mark: str, unit: str | None) -> float:
    """Tries `float`, which is quick, then the column's decimal mark, then the other one."""
    try:
        return float(plain or "nan")
    except ValueError:
        cell, word = units.split(cell) if unit else (cell, "")
        factor = units.factor(word, unit) if unit and word else 1
        number = value(cell, mark)
        other_mark = "," if mark == "." else "."
        return factor * (value(cell, other_mark) if math.isnan(number) else number)


def check_units(
    cells: np.ndarray, values: np.ndarray, unit: str, usual: float, where: str
) -> list[str]:
    """Refuses numbers on another scale than their column's, and notes those that may be.

    Args:
      cells: A column as it was typed.
      values: What `parse` made of it.
      unit: The unit of the training column.
      usual: The size of its numbers.
      where: What messages call the column.
    """
    nonzero = np.nan_to_num(values) != 0
    cells, values = cells[nonzero], values[nonzero]
    found = units.of_cells(cells)
    currencies = sorted({unit, *found[found != ""].tolist()} & set(units.CURRENCIES.values()))
    if len(currencies) > 1:
        raise UserError(
            f"The amounts in {where}, or those trained on, mix {' and '.join(currencies)}. "
            "Convert them to one currency, or name the column in data.ignore_columns."
        )
    odd = (found == units.PERCENT) != (unit == units.PERCENT)
    if (
        odd.any()
    ):  # `5` may be 5% or 500%. The reading that is nearer the usual size has to be ours.
        typical = np.median(np.abs(values[odd]))
        other = typical / 100 if unit == units.PERCENT else typical * 100
        if abs(math.log(other / usual)) < abs(math.log(typical / usual)):
            raise UserError(
                f"{cells[odd][0]!r} in {where} differs by its percent sign from the numbers "
                "trained on, and seems to be 100 times off. Write them all in one way."
            )
    bare = found == ""
    if not bare.any() or unit in ("", units.THOUSANDS, *units.CURRENCIES):
        return []
    reading = "fractions" if unit == units.PERCENT else repr(unit)
    return [f"Numbers in {where} with no unit, read as {reading}: {np.count_nonzero(bare):,}"]


def decimal_marks(
    table: Table, names: Iterable[str], known: Mapping[str, str] | None = None
) -> dict[str, str]:
    """The decimal mark of each column.

    `1,234` has two readings. The rest of its column decides, else the other columns, else `known`.

    Args:
      table: The cells.
      names: Its columns of numbers.
      known: The training table's marks, where they carry over; None for that table itself.
    """
    evidence = {name: _mark_of_column(table.columns[name]) for name in names}
    found = {mark for mark, _ in evidence.values() if mark}
    table_mark = found.pop() if len(found) == 1 else ""
    marks = {}
    for name, (column_mark, ambiguous) in evidence.items():
        mark = column_mark or table_mark or (known or {}).get(name)
        marks[name] = mark or _default_mark(table, name, ambiguous, training=known is None)
    return marks


def _mark_of_column(cells: np.ndarray) -> tuple[str, str]:
    """Returns the mark that most cells need, and a cell that fits both. Either may be empty."""
    has_mark = (np.strings.find(cells, ",") >= 0) | (np.strings.find(cells, ".") >= 0)
    points, commas, ambiguous = 0, 0, ""
    for cell in sample(cells[has_mark], _SAMPLE).tolist():
        if _PLAIN_DECIMAL.fullmatch(cell):  # Most cells are, and this is ten times as quick.
            points += 1
            continue
        number, _ = units.split(cell)
        fits_point = not math.isnan(value(number, "."))
        fits_comma = not math.isnan(value(number, ","))
        points += fits_point
        commas += fits_comma
        if fits_point and fits_comma and not ambiguous:
            ambiguous = cell
    if points == commas:
        return "", ambiguous
    return ("." if points > commas else ","), ambiguous


def _default_mark(table: Table, name: str, ambiguous: str, *, training: bool) -> str:
    """Returns the mark of a column that nothing decides, unless the choice would matter."""
    seen = "," if "," in ambiguous else "."
    semicolons = table.separator == ";"  # They are usual where decimals take a comma.
    if not ambiguous or (seen == "." and not semicolons):
        return "."
    cells = table.columns[name]
    without_mark = parse(cells[np.strings.find(cells, seen) < 0], ".", units.of_column(cells))
    if training and not np.nan_to_num(without_mark).any():
        # The two readings differ by a factor of 1,000 throughout, which scaling removes.
        return seen if semicolons else "."
    raise UserError(
        f"{ambiguous!r} in column {name!r} of {table.where} could be a decimal or a number of "
        "thousands. Save the column without thousands separators, or with another number of "
        "decimals."
    )
