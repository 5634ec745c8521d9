"""From a column of labels, as typed, to classes."""

import collections
import re
from collections.abc import Sequence

import numpy as np

from jaxnoise.data import classes
from jaxnoise.data.tables.table import Table, fold, listing, tidy
from jaxnoise.errors import UserError

MAX_CLASSES = 10_000

_FEW_ROWS = 20  # In a table this small, it says little that most labels occur once.


def key(label: str) -> str:
    """What two spellings of one label share. Empty for a row without a label.

    >>> key(" Cat"), key("1.0"), key("007")
    ('cat', '1', '007')
    """
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", fold(label))


def find_classes(table: Table, column: str) -> tuple[tuple[str, ...], list[str]]:
    """The class names, each in its commonest spelling, and notes on what was merged."""
    counts = collections.Counter(table.columns[column].tolist())
    spellings: dict[str, list[str]] = {}
    for label, _ in counts.most_common(10 * MAX_CLASSES):
        spellings.setdefault(key(label), []).append(label)
    rows = len(table) - sum(counts[blank] for blank in spellings.pop("", []))
    where = f"Column {column!r} of {table.where}"
    remedy = "Name the column of classes with --config.data.label_column=NAME."
    if not table.separator and any(re.fullmatch(r"\[.+,.+\]", name) for name in spellings):
        raise UserError(f"{where} holds lists. Give one label per row, or a row for each vote.")
    if len(spellings) < 2:
        found = f"only the label {listing(spellings)}" if spellings else "no labels"
        raise UserError(f"{where} has {found}, and two classes are needed. {remedy}")
    if len(spellings) > MAX_CLASSES or (rows > _FEW_ROWS and 2 * len(spellings) > rows):
        raise UserError(
            f"{where} has {len(counts):,} different values in {rows:,} rows, like an id or a "
            f"measurement. The limit is {MAX_CLASSES:,} classes, and one for every two rows.\n"
            + remedy
        )
    groups = [spellings[name] for name in classes.in_order(spellings)]
    merged = [" = ".join(map(repr, group)) for group in groups if len(group) > 1]
    sizes = sorted((sum(counts[name] for name in group), tidy(group[0])) for group in groups)
    rarest = [f"{name!r} {size:,}" for size, name in sizes]  # A misspelt label comes first.
    notes = {"Rows by class, fewest first": rarest, "Spellings merged into one class": merged}
    lines = [f"{title}: {listing(items, 10)}" for title, items in notes.items() if items]
    names = tuple(tidy(group[0]) for group in groups)
    return names, [*lines, *classes.lookalikes(names)]


def encode(table: Table, column: str, class_names: Sequence[str]) -> np.ndarray:
    """The class id of each row, or -1 where it has no label."""
    cells = table.columns[column].tolist()
    by_key = {"": -1} | {key(name): label for label, name in enumerate(class_names)}
    by_cell = {}
    for cell in dict.fromkeys(cells):
        if key(cell) not in by_key:
            raise UserError(
                f"Row {cells.index(cell):,} of {table.where} has the label {cell[:60]!r}, but the "
                f"training classes are {listing(class_names, 10)}. Correct it or drop the row."
            )
        by_cell[cell] = by_key[key(cell)]
    return np.fromiter(map(by_cell.__getitem__, cells), np.int32, len(cells))
