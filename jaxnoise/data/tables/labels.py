"""From a column of labels, as typed, to classes."""

import collections
import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from jaxnoise.data import classes
from jaxnoise.data.tables.table import Table, canonical, listing, tidy
from jaxnoise.errors import UserError

MAX_CLASSES = 10_000

_FEW_ROWS = 20  # In a table this small, it says little that most labels occur once.


def key(label: str) -> str:
    """Returns the form in which labels are compared. It is empty for a row without a label.

    >>> key(" Cat"), key("1.0"), key("007")
    ('cat', '1', '007')
    """
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", canonical(label))


def find_classes(table: Table, column: str) -> tuple[tuple[str, ...], list[str]]:
    """Returns the class names, each as it is most often typed, and notes on the classes."""
    counts = collections.Counter(table.columns[column].tolist())
    variants: dict[str, list[str]] = {}  # The ways in which a class is typed, commonest first.
    for label, _ in counts.most_common(10 * MAX_CLASSES):
        variants.setdefault(key(label), []).append(label)
    unlabelled = sum(counts[blank] for blank in variants.pop("", []))
    _check_classes(table, column, list(variants), len(counts), len(table) - unlabelled)

    groups = [variants[name] for name in classes.in_order(variants)]
    names = tuple(tidy(group[0]) for group in groups)
    sizes = [sum(counts[label] for label in group) for group in groups]
    # The rarest class comes first, because it may be a typing mistake.
    by_size = [f"{name!r} {size:,}" for size, name in sorted(zip(sizes, names, strict=True))]
    notes = [f"Rows by class, fewest first: {listing(by_size, 10)}"]
    merged = [" = ".join(map(repr, group)) for group in groups if len(group) > 1]
    if merged:
        notes.append(f"Spellings merged into one class: {listing(merged, 10)}")
    return names, [*notes, *classes.lookalikes(names)]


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
    return np.array([by_cell[cell] for cell in cells], np.int32)


def labelled_rows(
    table: Table, column: str, class_names: Sequence[str]
) -> tuple[Table, np.ndarray, np.ndarray]:
    """Returns the table of the rows that have a label, their class ids and their row numbers."""
    class_ids = encode(table, column, class_names)
    rows = np.flatnonzero(class_ids >= 0)
    if len(rows) == len(table):
        return table, class_ids, rows
    if not len(rows):
        raise UserError(f"Column {column!r} of {table.where} has no labels. Fill it in.")
    note = f"Rows of {table.where} with no label, left out: {len(table) - len(rows):,}"
    labelled = dataclasses.replace(table.take(rows), notes=(*table.notes, note))
    return labelled, class_ids[rows], rows


def without_footnotes(table: Table, column: str) -> Table:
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
