"""From a column of labels, as typed, to classes."""

import collections
import dataclasses
import math
import re
from collections.abc import Sequence

import numpy as np

from jaxnoise.data import classes
from jaxnoise.data.dataset import LeftOut
from jaxnoise.data.tables import numbers, spellings
from jaxnoise.data.tables.spellings import key
from jaxnoise.data.tables.table import Table, listing, tidy
from jaxnoise.errors import UserError

MAX_CLASSES = 10_000

_FEW_ROWS = 20  # In a table this small, it says little that most labels occur once.
_MANY_NUMBERS = 20  # More numbers than this are seldom classes.
_NO_LABEL = re.compile(
    r"un(label+ed|known|sure|assigned)|not? ?label+e?d?|tbd|todo|skip(ped)?|-99+"
)
_JOINERS = "#|;,+&/"


def find_classes(
    table: Table, column: str, merge: str = "auto", *, keep: bool = False
) -> tuple[tuple[str, ...], list[str]]:
    """Returns the class names, each as it is most often typed, and notes on the classes.

    Args:
      table: Rows that have a label.
      column: The column of labels.
      merge: Which spellings are one class; see `spellings.group`.
      keep: Takes the labels for classes even if they look like measurements.
    """
    counts = collections.Counter(table.columns[column].tolist())
    variants = spellings.group(dict(counts.most_common(10 * MAX_CLASSES)), merge)
    _check_classes(table, column, list(variants), len(counts), len(table))

    ranks = {name: rank for rank, name in enumerate(classes.in_order(map(key, variants)))}
    groups = [variants[name] for name in sorted(variants, key=lambda n: (ranks[key(n)], n))]
    names = tuple(tidy(group[0]) for group in groups)
    notes = [] if keep else _check_measurements(names, f"Column {column!r} of {table.where}")
    notes += _note_spellings(groups, names) + _note_no_label(names) + _note_combinations(names)
    return names, notes


def _note_spellings(groups: list[list[str]], names: Sequence[str]) -> list[str]:
    notes = []
    if merged := [group for group in groups if len(group) > 1]:
        listed = listing((" = ".join(map(repr, group)) for group in merged), 10)
        notes.append(f"Spellings merged into one class: {listed}")
    if any(len(set(map(spellings.spelling, group))) > 1 for group in merged):
        notes.append("  If letter case tells classes apart, set data.merge_labels=never.")
    notes += classes.lookalikes(names)
    classes_by_key = collections.Counter(map(key, names))
    if apart := [repr(name) for name in names if classes_by_key[key(name)] > 1]:
        notes.append(f"  To merge the spellings {listing(apart, 6)}, set data.merge_labels=always.")
    return notes


def _note_no_label(names: Sequence[str]) -> list[str]:
    """Points out classes that may mean "no label". They stay, because each may also be real."""
    keys = {key(name) for name in names}
    # Beside 0 and 1 alone, or beside -2, it is a point on a scale.
    lone_minus_one = "-2" not in keys and not keys <= {"-1", "0", "1"}
    marks = [
        name
        for name in names
        if numbers.is_missing(name)
        or _NO_LABEL.fullmatch(key(name))
        or (key(name) == "-1" and lone_minus_one)
    ]
    if not marks or len(names) - len(marks) < 2:
        return []
    return [
        f'Classes that may mean "no label": {listing(map(repr, marks), 5)}. If so, leave their '
        f"rows out with data.ignore_labels='{listing(marks, 5).replace(', ', ',')}'."
    ]


def _note_combinations(names: Sequence[str]) -> list[str]:
    """Points out classes such as `a#b` that join others, as rows with several labels do."""
    for joiner in _JOINERS:
        parts = {name: [key(part) for part in name.split(joiner)] for name in names}
        alone = {found[0] for found in parts.values() if len(found) == 1}
        joined = [name for name, found in parts.items() if len(found) > 1 and all(found)]
        numeric = not any(math.isnan(numbers.value(name, ",")) for name in joined)
        if not numeric and any(alone.intersection(parts[name]) for name in joined):
            return [
                f"Classes that look like several labels in one: {listing(map(repr, joined), 5)}. "
                f"To leave their rows out, set data.ignore_labels='*{joiner}*'."
            ]
    return []


def _check_measurements(names: Sequence[str], where: str) -> list[str]:
    """Refuses many fractions as classes, and points out many whole numbers that are not ids."""
    values = numbers.parse(np.array(names), ".")
    values = values[~np.isnan(values)]
    if len(values) <= max(_MANY_NUMBERS, 0.8 * len(names)):
        return []
    problem = (
        f"{where} has {len(values):,} different numbers, from {values.min():g} to "
        f"{values.max():g}, like a quantity to estimate. jaxnoise predicts classes: name a column "
        "of them with --config.data.label_column=NAME. If these are classes, name this column in "
        "data.keep_columns."
    )
    if np.count_nonzero(values % 1) > _MANY_NUMBERS:
        raise UserError(problem)
    are_class_ids = values.min() in (0, 1) and values.max() <= 1.1 * len(values)
    return [] if are_class_ids else [problem]


def _check_classes(table: Table, column: str, keys: list[str], distinct: int, rows: int) -> None:
    """Refuses a column whose `rows` labels, typed in `distinct` ways, cannot be classes."""
    where = f"Column {column!r} of {table.where}"
    remedy = "Name the column of classes with --config.data.label_column=NAME."
    is_json = not table.separator
    if is_json and any(re.fullmatch(r"\[.+,.+\]", name) for name in keys):
        raise UserError(f"{where} holds lists. Give one label per row, or a row for each vote.")
    if len(keys) < 2:
        found = f"only the label {listing(keys)}" if keys else "no labels"
        raise UserError(f"{where} has {found}, and two classes are needed. {remedy}")
    mostly_unique = rows > _FEW_ROWS and len(keys) > rows / 2
    if len(keys) > MAX_CLASSES or mostly_unique:
        raise UserError(
            f"{where} has {distinct:,} different values in {rows:,} rows, like an id or a "
            f"measurement. The limit is {MAX_CLASSES:,} classes, and one for every two rows.\n"
            + remedy
        )


def encode(table: Table, column: str, class_names: Sequence[str], rows: np.ndarray) -> np.ndarray:
    """Returns the class id of each row. `rows` are their numbers in the file."""
    if not len(table):
        raise UserError(f"Column {column!r} of {table.where} has no labels. Fill it in.")
    cells, find = table.columns[column].tolist(), spellings.finder(class_names)
    by_cell = {cell: find(cell) for cell in dict.fromkeys(cells)}
    for cell, class_id in by_cell.items():
        if class_id is None:
            raise UserError(
                f"Row {rows[cells.index(cell)]:,} of {table.where} has the label {cell[:60]!r}, "
                f"but the training classes are {listing(class_names, 10)}. Correct it, or name it "
                "in data.ignore_labels."
            )
    return np.array([by_cell[cell] for cell in cells], np.int32)


def labelled_rows(
    table: Table, column: str, ignore: str = ""
) -> tuple[Table, np.ndarray, list[LeftOut]]:
    """Returns the rows that have a label, their numbers in the file, and a count of the others.

    Args:
      table: All rows.
      column: The column of labels.
      ignore: Labels that count as none, comma-separated. `*#*` stands for all with a `#`.
    """
    table = _without_footnotes(table, column)
    cells = table.columns[column].tolist()
    distinct = list(dict.fromkeys(cells))
    blank = {cell for cell in distinct if not key(cell)}
    ignored = _matching(distinct, ignore) - blank
    is_blank = np.array([cell in blank for cell in cells])
    is_ignored = np.array([cell in ignored for cell in cells])
    left_out = [
        LeftOut(f"Rows of {table.where} with no label", int(is_blank.sum())),
        LeftOut(
            f"Rows of {table.where} with a label in data.ignore_labels",
            int(is_ignored.sum()),
            sorted(ignored),
        ),
    ]
    rows = np.flatnonzero(~is_blank & ~is_ignored)
    return table if len(rows) == len(table) else table.take(rows), rows, left_out


def _matching(cells: list[str], listed: str) -> set[str]:
    """Returns the cells that a list of labels names, in any of their spellings."""
    if not listed:
        return set()
    matches: set[str] = set()
    groups = spellings.group(dict.fromkeys(cells, 2))
    find, typed = spellings.finder(list(groups)), list(groups.values())
    for label in [listed, *re.findall(r"\*,\*|[^,]+", listed)]:  # A label may have a comma.
        if part := re.fullmatch(r"\*([^*]+)\*", label.strip()):
            matches.update(cell for cell in cells if part[1] in cell)
        elif (position := find(label)) is not None:
            matches.update(typed[position])
    return matches


def _without_footnotes(table: Table, column: str) -> Table:
    """Empties cells such as `Source: our survey`, which stand alone in the first column."""
    first, *others = table.columns
    if first != column or len(others) < 2:
        return table
    alone = np.ones(len(table), bool)
    for name in others:
        alone &= table.columns[name] == ""
    cells = table.columns[column].copy()
    real_labels = set(cells[~alone].tolist())
    footnotes = [row for row in np.flatnonzero(alone) if cells[row] not in real_labels]
    cells[footnotes] = ""
    return dataclasses.replace(table, columns={**table.columns, column: cells})
