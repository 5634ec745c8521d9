"""The unit of a cell such as `12.5 kg`, `$3`, `5%` or `1.2M`, and of a column of them."""

import collections
import math
import re
import unicodedata

import numpy as np

PERCENT = "%"
THOUSANDS = "×1000"  # The unit of a column of `950`, `12k` and `1.2M`.
CURRENCIES = {"$": "$", "usd": "$", "€": "€", "eur": "€", "£": "£", "gbp": "£"}
CURRENCIES |= {"¥": "¥", "₹": "₹", "chf": "chf"}

_DAY = 86_400
# Units that can be converted, each as a multiple of the same base.
_FAMILIES: tuple[dict[str, float], ...] = (
    {"mg": 0.001, "g": 1, "gram": 1, "kg": 1000, "oz": 28.349523125, "lb": 453.59237},
    {"mm": 0.001, "cm": 0.01, "m": 1, "km": 1000, "in": 0.0254, "ft": 0.3048, "mile": 1609.344},
    {"ml": 0.001, "cl": 0.01, "l": 1},
    {"kb": 1, "mb": 1e3, "gb": 1e6, "tb": 1e9},
    {"km/h": 1, "mph": 1.609344, "m/s": 3.6},
    {"ms": 0.001, "s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60}
    | {"h": 3600, "hr": 3600, "hour": 3600, "day": _DAY, "week": 7 * _DAY}
    | {"month": 365.25 / 12 * _DAY, "yr": 365.25 * _DAY, "year": 365.25 * _DAY},
)
_MULTIPLES = {"k": 1e3, "K": 1e3, "M": 1e6, "B": 1e9, "bn": 1e9}
_SUFFIX = re.compile(r"(.*\d)( ?)((?:[^\W\d_]|°)[\w°/]{0,11})\.?")
_NOT_UNITS = re.compile(r"st|nd|rd|th|[ap]m|e\d+|[a-z]\d\w+|usd|eur|gbp|chf")
_CURRENCY = re.compile("|".join(map(re.escape, CURRENCIES)))
_NUMERALS = "0123456789.,+-() '"
_LONGEST = 100


def split(cell: str) -> tuple[str, str]:
    """Returns a cell without the word after its number, and that word.

    >>> split("12.5 KG"), split("3 days"), split("1.2M"), split("1e5")
    (('12.5', 'kg'), ('3', 'day'), ('1.2', 'M'), ('1e5', ''))
    """
    match = _SUFFIX.fullmatch(unicodedata.normalize("NFKC", cell[:_LONGEST]).strip())
    if match is None or _NOT_UNITS.fullmatch(match[3].casefold()):
        return cell, ""
    number, space, word = match.groups()
    if not space and word in _MULTIPLES:
        return number, word
    word = word.casefold()
    return number, word.removesuffix("s") if len(word) > 2 and "/" not in word else word


def factor(word: str, unit: str) -> float:
    """Returns how many of a column's `unit` a cell's `word` is, or NaN if it is of another kind.

    >>> factor("g", "kg"), factor("M", THOUSANDS), factor("cm", "kg")
    (0.001, 1000000.0, nan)
    """
    if word in _MULTIPLES and (unit == THOUSANDS or unit in CURRENCIES):
        return _MULTIPLES[word]
    if word == unit:
        return 1.0
    for family in _FAMILIES:
        if word in family and unit in family:
            return family[word] / family[unit]
    return math.nan


def of_cells(cells: np.ndarray) -> np.ndarray:
    """Returns each cell's word, currency or percent sign, or an empty string."""
    # Cells that differ in their digits alone are looked at once.
    shapes = np.strings.strip(cells, _NUMERALS)
    marked = np.flatnonzero(shapes != "")
    examples = dict(zip(shapes[marked].tolist(), cells[marked].tolist(), strict=True))
    by_shape = {shape: _of_cell(cell) for shape, cell in examples.items()}
    found = np.zeros(len(cells), np.dtypes.StringDType())
    found[marked] = [by_shape[shape] for shape in shapes[marked].tolist()]
    return found


def of_column(cells: np.ndarray) -> str:
    """Returns the commonest unit, if over a fifth of the cells have it or one of its kind."""
    counts = collections.Counter(of_cells(cells[cells != ""]).tolist())
    total = counts.total()
    del counts[""]
    if not counts:
        return ""
    unit = counts.most_common(1)[0][0]
    if unit in _MULTIPLES:
        unit = THOUSANDS
    convertible = sum(count for word, count in counts.items() if factor(word, unit) > 0)
    return unit if convertible > total / 5 else ""


def _of_cell(cell: str) -> str:
    if word := split(cell)[1]:
        return word
    text = unicodedata.normalize("NFKC", cell[:_LONGEST]).casefold()
    if not any(map(str.isdecimal, text)):
        return ""
    if currency := _CURRENCY.search(text):
        return CURRENCIES[currency[0]]
    return PERCENT if PERCENT in text else ""
