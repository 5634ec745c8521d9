"""CSV in which users' text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
# In any locale, it cannot run.
_NUMBER = re.compile(r" *[+-][\d., %$€£¥₹\u00a0\u202f]*([eE][+-]?\d+)?")


def to_csv(header: Sequence[str], rows: Iterable[Iterable[object]], separator: str = ",") -> str:
    """Returns CSV text. An apostrophe goes before text that a spreadsheet would run.

    >>> to_csv(["label"], [["=1+1"], ["-1"], ["cat"]]).split()
    ['label', "'=1+1", '-1', 'cat']
    """
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator)
    writer.writerow(map(_inert, header))
    writer.writerows(map(_inert, row) for row in rows)
    return text.getvalue()


def _inert(cell: object) -> object:
    runs = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if runs else cell
