"""Recognizes ids, codes, dates and a labelling tool's records, by their names and cells."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from jaxnoise.data.tables.table import canonical

_ID_NAME = re.compile(r"(.*[\W_])?(id|uuid|guid|idx)|id[\W_].*|index|row|unnamed:? \d+")
_CODE_NAME = re.compile(
    r"(.* )?(zip ?(code)?|post(al)? ?code|plz|(tele)?phone|fax|isbn|ean|sku|barcode)( (no|number))?"
)
_TELEPHONE = re.compile(r"[+(0][-\d ()/.]{7,20}|\d{3}[ .-]\d{3}[ .-]\d{4}")

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_DAYS = (
    r"\d{4}(?P<a>[-/.])\d\d?(?P=a)\d\d?",  # 2024-01-31
    r"\d\d?(?P<b>[-/.])\d\d?(?P=b)(\d\d)?\d\d",  # 31.1.2024
    rf"\d\d?\.?[- ]{_MONTH}[- ]\d{{2,4}}",  # 31 jan 2024
    rf"{_MONTH} \d\d?,? \d{{4}}",  # january 31, 2024
    rf"{_MONTH} \d\d?(?= \d\d:)",  # jan 31 10:00:00 pst 2024
)
_TIME = r"(t|,? )\d\d?:\d\d.{0,20}"
_DATE = re.compile(f"({_WEEKDAY})?({'|'.join(_DAYS)})({_TIME})?")
_DATE_NAME = re.compile(
    r"(.* )?((?!candi)\w*dat(e|um)|fecha|datetime|timestamp|dob|birthday)( .*)?"
)
# An `amount due` or `steps per day` has such a name too, so the numbers have to be recent dates.
_MAYBE_DATE_NAME = re.compile(
    r"(.* )?(at|on|day|time|when|since|start|end|due|\w+ed"
    r"|sign ?up|login|visit|birth|hire|expiry|deadline|arrival|departure|check ?(in|out))"
)
# These make a quantity of any such name: `salary offered`, `sales to date`.
_QUANTITY_NAME = re.compile(
    r"\b(amount|balance|cost|count|earn\w+|income|owed|price|revenue|salary|steps|total|wages?"
    r"|per|to date)\b(?! date)"
)
# Excel's days since 1900, and Unix's seconds and milliseconds since 1970.
_DATE_RANGES = (5e3, 6e4), (6e8, 2.6e9), (6e11, 2.6e12)
_RECENT_RANGES = (40_179, 49_310), (1.26e9, 2.05e9), (1.26e12, 2.05e12)  # 2010 to 2034.

# Columns that only a labelling tool writes: Label Studio, Mechanical Turk, Appen, Prodigy, Argilla.
_TOOL_NAME = re.compile(
    r"(annotator|label+er|labeling|labelling)s?( (id|name|email|time|duration))?|worker|rater"
    r"|annotation (id|time|duration|date|status)|(annotated|label+ed) (by|at|on)"
    r"|(num|n|number of|total|cancelled) (annotators|annotations|raters)"
    r"|hit ?(type )?id|assignment status|work time in seconds|(input|task) hash"
    r"|unit state|trusted judgments|last judgment at|.* responses (users|status)"
)
# These are as often real features, such as a booking's `lead_time`, unless one of those is there.
_BESIDE_TOOL_NAME = re.compile(
    r"lead time|(created|updated|completed) (at|by)|(.* )?(confidence|agreement)|golden|canary"
    r"|(worker|assignment|session|view|unit|task|project) id|reviewer|was cancelled|ground truth"
    r"|(accept|submit|approval|auto approval|creation|rejection) time|.* approval rate|timestamp"
    r"|max assignments|requester (annotation|feedback)|.* in seconds"
)
_SPLIT_VALUES = {"train", "training", "test", "testing", "val", "valid", "validation", "dev", ""}


def is_named_like_an_id(name: str) -> bool:
    spaced = re.sub("(?<=[a-z])I[dD]$", " id", name)  # customerId
    return bool(_ID_NAME.fullmatch(spaced.casefold()))


def is_row_counter(values: Sequence[str], num_rows: int) -> bool:
    """Returns whether distinct whole numbers fill most of a range, or rise in small steps."""
    if not all(value.isdecimal() and len(value) < 19 for value in values):
        return False
    integers = np.array([int(value) for value in values])
    rising = (np.diff(integers) > 0).all()
    max_mean_step = 10 if rising else 1.2
    return bool(np.ptp(integers) < num_rows * max_mean_step)


def are_codes(name: str, values: Sequence[str]) -> bool:
    """Returns whether distinct numerals name things, as postcodes do, and measure nothing.

    >>> are_codes("area", ["02134", "10115"]), are_codes("ZIP", ["10115"]), are_codes("n", ["10"])
    (True, True, False)
    """
    digits = [value.lstrip("'+").replace(" ", "") for value in values]
    digits = [value for value in digits if value.isdecimal()]
    if len(digits) < 0.9 * len(values) or np.median([len(value) for value in digits]) < 3:
        return False
    padded = sum(value.startswith("0") and len(value) > 2 for value in digits)
    dialled = all(value.startswith("+") and len(value) > 9 for value in values)
    return padded > len(digits) / 100 or dialled or bool(_CODE_NAME.fullmatch(_words(name)))


def are_telephone_numbers(values: Sequence[str]) -> bool:
    return all(_TELEPHONE.fullmatch(value) for value in values)


def are_dates(values: Sequence[str]) -> bool:
    return bool(np.mean([bool(_DATE.fullmatch(canonical(value))) for value in values]) > 0.8)


def are_numeric_dates(name: str, values: np.ndarray) -> bool:
    """Returns whether numbers are dates: Excel's `45322`, `20240131`, or Unix's `1706659200`."""
    low, high = values.min(), values.max()
    months, days = values // 100 % 100, values % 100
    is_valid = (values % 1 == 0) & (months >= 1) & (months <= 12) & (days >= 1) & (days <= 31)
    is_compact = low > 19_000_000 and high < 21_000_000 and bool(is_valid.all())
    words = _words(name)
    words = "" if _QUANTITY_NAME.search(words) and not words.startswith("date") else words
    if _DATE_NAME.fullmatch(words):
        ranges = _DATE_RANGES
    elif _MAYBE_DATE_NAME.fullmatch(words):
        ranges = _RECENT_RANGES
    else:
        return is_compact and len(np.unique(values)) >= 10
    return is_compact or any(first <= low and high <= last for first, last in ranges)


def bookkeeping(names: Iterable[str]) -> set[str]:
    """Returns the columns that record how the rows were labelled, which new rows will not have."""
    words = {name: _words(name) for name in names}
    certain = {name for name in words if _TOOL_NAME.fullmatch(words[name])}
    if not certain:
        return set()
    return certain | {name for name in words if _BESIDE_TOOL_NAME.fullmatch(words[name])}


def are_split_names(values: Sequence[str]) -> bool:
    return set(values) <= _SPLIT_VALUES


def _words(name: str) -> str:
    """Returns a name as words in lower case.

    >>> _words("WorkTimeInSeconds"), _words("_unit_id")
    ('work time in seconds', 'unit id')
    """
    spaced = re.sub("(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name)
    return canonical(re.sub(r"[\W_]+", " ", spaced))
