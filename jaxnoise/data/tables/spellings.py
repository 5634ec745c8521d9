"""Which cells are one label or category: `Cat` is `cat`, but `A` may not be `a`."""

import collections
import re
from collections.abc import Callable, Mapping, Sequence

from jaxnoise.data.tables.table import canonical, tidy

_SLIP_SHARE = 0.1  # Of the commonest spelling. Above it, a spelling is a habit or a class.
_STRAIGHT_QUOTES = str.maketrans("‘’“”–—", "''\"\"--")
_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0+")
_ANSWERS = {"y", "n"}, {"t", "f"}, {"m", "f"}  # Letters that stand for words.
_SHORT_WORDS = "no", "ok", "on", "ja", "si"


def key(value: str) -> str:
    """Returns what all that may be spellings of one value share. It is empty for a blank cell.

    >>> key(" Cat"), key("1.0"), key("007")
    ('cat', '1', '007')
    """
    return _without_zero_fraction(canonical(value))


def spelling(value: str) -> str:
    """Returns a value without the differences that never mean anything.

    >>> spelling(" Cat"), spelling("1.0"), spelling("1,000")
    ('Cat', '1', '1,000')
    """
    text = tidy(value).translate(_STRAIGHT_QUOTES)
    could_be_thousands = re.fullmatch(r"-?[1-9]\d{0,2}[.,]000", text)
    return text if could_be_thousands else _without_zero_fraction(text)


def group(counts: Mapping[str, int], merge: str = "auto") -> dict[str, list[str]]:
    """Returns the ways in which each value is typed, commonest first.

    A value goes by its `key`, or by its `spelling` where several values have that key.

    >>> group({"Cat": 5, "cat": 5, "A": 5, "a": 5})
    {'cat': ['Cat', 'cat'], 'A': ['A'], 'a': ['a']}

    Args:
      counts: How often each cell occurs.
      merge: Whether cells with one key are one value: `always`, `never`, or `auto` for slips alone.
    """
    cells_by_key: dict[str, list[str]] = {}
    for cell in sorted(counts, key=lambda cell: -counts[cell]):
        cells_by_key.setdefault(key(cell), []).append(cell)
    rivals = {}
    for name, cells in cells_by_key.items():
        if len(cells) == 1:
            continue
        by_spelling: collections.Counter[str] = collections.Counter()
        for cell in cells:
            by_spelling[spelling(cell)] += counts[cell]
        if len(by_spelling) > 1:
            rivals[name] = by_spelling
    if merge == "auto":
        apart = _not_slips(rivals, set(cells_by_key) - {""})
    else:
        apart = set(rivals) if merge == "never" else set()

    groups: dict[str, list[str]] = {}
    for name, cells in cells_by_key.items():
        for cell in cells:
            groups.setdefault(spelling(cell) if name in apart else name, []).append(cell)
    return groups


def finder(values: Sequence[str]) -> Callable[[str], int | None]:
    """Returns a function from a cell to its position among `values`, or None.

    A cell that is spelled like none of them belongs to the only one with its key.

    >>> find = finder(["A", "a", "cat"])
    >>> find("a "), find("CAT"), find("dog")
    (1, 2, None)
    """
    by_spelling = {spelling(value): position for position, value in enumerate(values)}
    by_key: dict[str, int | None] = {}
    for position, name in enumerate(map(key, values)):
        by_key[name] = None if name in by_key else position
    return lambda cell: by_spelling.get(spelling(cell), by_key.get(key(cell)))


def _without_zero_fraction(text: str) -> str:
    whole = _WHOLE_NUMBER.fullmatch(text)
    return whole[1] if whole else text


def _not_slips(rivals: Mapping[str, collections.Counter[str]], keys: set[str]) -> set[str]:
    """Returns the keys whose spellings are different values, given the column's `keys`."""
    numerals = {name for name in rivals if name.removeprefix("-").isdecimal()}
    if len(keys) == 1:  # Merged, the column would say nothing.
        return {name for name in rivals if name in numerals or not _is_word(rivals[name])}
    if any(keys <= letters for letters in _ANSWERS):
        return set()
    symbols = {name for name in rivals if name not in numerals and not _is_word(rivals[name])}
    # Once `AA` and `Aa` show that case matters in this column, a rare `aa` is no slip either.
    case_matters = any(len(_habits(rivals[name])) > 1 for name in symbols)
    return numerals | symbols if case_matters else numerals


def _habits(counts: collections.Counter[str]) -> list[str]:
    """Returns the spellings that are too common to be slips, and the commonest in any case."""
    (commonest, most), *others = counts.most_common()
    return [commonest, *(text for text, count in others if count > max(1, _SLIP_SHARE * most))]


def _is_word(counts: collections.Counter[str]) -> bool:
    """Returns whether these are the usual ways to write a word, unlike `Aa` or `AaBb`."""
    habits = _habits(counts)
    word = habits[0].casefold()
    if word in _SHORT_WORDS or len(word.split()) > 1:
        return True
    usual = word, word.upper(), word.title(), word.capitalize()
    return len(word) > 2 and sum(text not in usual for text in habits) <= (len(word) > 6)
