"""Reads a table of ids and the labels that a person has checked, such as a page's decisions.csv."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import narwhals as nw
import numpy as np

from jaxnoise import files
from jaxnoise.audit import UNCHECKED
from jaxnoise.data import tables
from jaxnoise.data.dataset import Dataset
from jaxnoise.data.tables import matching, spellings
from jaxnoise.data.tables.table import TEXT_DTYPE, listing
from jaxnoise.errors import UserError

_OWN_COLUMNS = "row", "given_label", "suggested_label", "score", "flagged", "safe", "verified"
_AS_TEXT = "If a spreadsheet has changed it, import that column as text."
# What a spreadsheet makes of a long number, and of an id such as 3-14.
_MANGLED = re.compile(r"\d([.,]\d+)?E\+\d+|\d{15}0+|\d\d?-[A-Z]{3}|[A-Z]{3}-\d\d", re.IGNORECASE)


class Verified(NamedTuple):
    """What a person has found, by training row.

    Attributes:
      labels: The checked class id, or -1.
      sample: Whether the table says that the row was drawn at random.
    """

    labels: np.ndarray
    sample: np.ndarray

    @property
    def checked(self) -> np.ndarray:
        return self.labels != UNCHECKED

    def over(self, given: np.ndarray) -> np.ndarray:
        """Returns the given labels, with the checked ones in their places."""
        return np.where(self.checked, self.labels, given).astype(given.dtype)

    def take(self, rows: np.ndarray) -> "Verified":
        return Verified(self.labels[rows], self.sample[rows])


@dataclasses.dataclass(frozen=True)
class Examples:
    """The training examples that a table may name.

    Attributes:
      ids: What label_issues.csv calls each.
      rows: Its `row` there.
      given: Its class id in the source, if that is known.
      class_names: The name of each class id.
      contents: A checksum of each row of the source, if that is a table. Rows with one id and one
        checksum are votes on one item.
    """

    ids: Sequence[str]
    rows: np.ndarray
    given: np.ndarray | None
    class_names: Sequence[str]
    contents: np.ndarray | None

    @classmethod
    def of(cls, dataset: Dataset, given: np.ndarray | None) -> Self:
        train, saved = dataset.train, dataset.files.get(matching.FILE)
        ids = list(map(str, (train.ids if train.names is None else train.names).tolist()))
        contents = matching.from_file(saved)[0].features if saved else None
        return cls(ids, train.ids, given, dataset.class_names, contents)


def read(
    path: files.PathLike, examples: Examples, id_column: str, label_column: str, encoding: str
) -> Verified:
    """Returns the labels in a table. A line with no label checks nothing.

    Args:
      path: The table; or in memory, an array with a cell for each row of the source.
      examples: What it may name.
      id_column: The run's name for the column of ids, which may also be `id` or `path`.
      label_column: Its name for the labels. A column `label` comes first, because a copy of the
        source with the checked labels added has both.
      encoding: The setting `data.encoding`.
    """
    if isinstance(path, files.InMemory) and isinstance(path.data, np.ndarray):
        path = files.InMemory(path, _by_row(path.data, examples, str(path)))
    id_names = [name for name in (id_column, "id", "path") if name]
    expected = ["label", label_column, *id_names]
    if isinstance(path, files.InMemory) and _has_numbered_index(path.data):
        expected = [name for name in expected if name != "id"]  # Or the index would stand in.
    table = tables.read(path, expected, encoding)
    id_cells, label_cells = _column(table, id_names), _column(table, ["label", label_column])
    lines = np.flatnonzero(np.strings.strip(label_cells) != "")
    if not len(lines):
        raise UserError(f"{table.where} has no checked labels. Fill some in.")
    table, ids, typed = table.take(lines), id_cells[lines].tolist(), label_cells[lines]
    labels, names = class_ids(typed, examples.class_names), examples.class_names
    if (labels < 0).any():
        line = int(labels.argmin())
        raise UserError(
            f"{table.where} gives {ids[line][:60]!r} the label {typed[line][:60]!r}, but the "
            f"classes are {listing(names, 10)}. Correct it. {_AS_TEXT}"
        )

    found = Verified(np.full(len(examples.ids), UNCHECKED), np.zeros(len(examples.ids), bool))
    samples = _optional(table, "sample")
    for line, rows in enumerate(_locate(table, ids, labels, examples)):
        if (earlier := found.labels[rows[0]]) not in (UNCHECKED, labels[line]):
            raise UserError(
                f"{table.where} gives {ids[line][:60]!r} both {names[earlier]!r} and "
                f"{names[labels[line]]!r}. Keep one line."
            )
        found.labels[rows] = labels[line]
        found.sample[rows] |= spellings.key(samples[line]) == "random"
    if examples.given is not None and (found.over(examples.given) == examples.given).all():
        _refuse_other_labels(table, [*expected, *_OWN_COLUMNS], labels, names)
    return found


def class_ids(cells: np.ndarray, class_names: Sequence[str]) -> np.ndarray:
    """Returns the class that each cell names, or -1."""
    find = spellings.finder(class_names)

    def class_id(cell: str) -> int:
        # In label_issues.csv, a name that looks like a formula has gained an apostrophe.
        found = (find(text) for text in (cell, cell.removeprefix("'")))
        return next((k for k in found if k is not None), -1)

    return map_cells(class_id, cells)


def map_cells(function: Callable[[str], int], cells: np.ndarray) -> np.ndarray:
    """Applies a function once to each distinct cell."""
    typed = cells.tolist()
    by_cell = {cell: function(cell) for cell in set(typed)}
    return np.array([by_cell[cell] for cell in typed], np.int64)


def _by_row(cells: np.ndarray, examples: Examples, where: str) -> tables.Table:
    """Returns the table that gives each example the cell of its row."""
    if len(unused := np.setdiff1d(np.flatnonzero(cells != ""), examples.rows)):
        raise UserError(
            f"{where} has a label for row {unused[0]:,}, which has no given label to check. Fill "
            "that in too."
        )
    columns = {"id": examples.ids, "row": examples.rows, "label": cells[examples.rows]}
    return tables.Table(where, {name: np.array(each, TEXT_DTYPE) for name, each in columns.items()})


def _has_numbered_index(frame: Any) -> bool:
    """Such an index of pandas may hold positions, which would pass for other examples' ids."""
    if not nw.dependencies.is_pandas_like_dataframe(frame):
        return False
    return frame.index.name is None and frame.index.dtype.kind in "iu"


def _refuse_other_labels(
    table: tables.Table, known: list[str], labels: np.ndarray, class_names: Sequence[str]
) -> None:
    """Where no label was changed, they may be the data's own, with the checked ones beside them."""
    known_columns = set(map(table.find, known))
    for name, cells in table.columns.items():
        filled = np.strings.strip(cells) != ""
        others = class_ids(cells[filled], class_names)
        if name not in known_columns and (others >= 0).all() and (others != labels[filled]).any():
            raise UserError(
                f"The labels in {table.where} are all as in the data, but its column {name!r} has "
                "others. If those are the checked ones, make that the column `label`. If not, "
                "drop it."
            )


def _column(table: tables.Table, names: list[str]) -> np.ndarray:
    name = next(filter(table.find, names), names[0])
    remedy = "A table of checked labels needs `id` and `label` as columns."
    return table.columns[table.require(name, remedy)]


def _optional(table: tables.Table, column: str) -> np.ndarray:
    name = table.find(column)
    return table.columns[name] if name else np.full(len(table), "")


def _locate(
    table: tables.Table, ids: list[str], labels: np.ndarray, examples: Examples
) -> list[np.ndarray]:
    """Returns the examples that each line names: one, or all the votes on one item."""
    row_cells = _optional(table, "row")
    given = class_ids(_optional(table, "given_label"), examples.class_names)
    located = []
    for line, rows in enumerate(_with_ids(ids, examples.ids, table.where)):
        name = repr(ids[line][:60])
        if len(rows) > 1:
            contents = examples.rows[rows]
            if examples.contents is not None:
                contents = examples.contents[contents]
            named = examples.rows[rows].astype(str) == spellings.key(row_cells[line])
            if not named.any() and len(set(contents.tolist())) > 1:
                raise UserError(
                    f"{len(rows):,} different examples have the id {name}. Tell them apart in "
                    f"{table.where} by a column `row`, as label_issues.csv does."
                )
            rows = rows[contents == contents[named.argmax()]]
        # The source may be a corrected copy, which has the checked label already.
        expected = given[line], labels[line]
        in_source = expected if examples.given is None else examples.given[rows]
        if given[line] >= 0 and not np.isin(in_source, expected).any():
            raise UserError(
                f"The `given_label` of {name} in {table.where} is not its label in the data, so "
                "the ids may name other rows now. Use the data as it was reviewed. If the ids are "
                "right, drop that column."
            )
        located.append(rows)
    return located


def _with_ids(wanted: list[str], ids: Sequence[str], where: str) -> list[np.ndarray]:
    """Returns the positions of each wanted id: as it is written, or else as it may be retyped."""
    cells = [files.without_apostrophe(cell) for cell in wanted]
    exact = _positions(ids, set(cells))
    retyped = {_loose(cell) for cell in cells if cell not in exact}
    loose = _positions([_loose(name) for name in ids], retyped) if retyped else {}
    found = [exact.get(cell) or loose.get(_loose(cell), []) for cell in cells]
    for cell, positions in zip(cells, found, strict=True):
        if len(rivals := dict.fromkeys(repr(ids[position]) for position in positions)) > 1:
            raise UserError(
                f"The id {cell[:60]!r} in {where} could be any of {listing(rivals, 5)}. {_AS_TEXT}"
            )
    if unknown := [cell for cell, positions in zip(cells, found, strict=True) if not positions]:
        remedy = f"Give ids as label_issues.csv has them, such as {ids[0][:60]!r}, or drop them."
        if any(_MANGLED.fullmatch(cell.strip()) for cell in unknown):
            remedy = "A spreadsheet has rewritten some. Import the column of ids as text."
        raise UserError(
            f"{where} has ids of no training example: {listing(map(repr, unknown), 3)}. {remedy}"
        )
    return [np.array(positions) for positions in found]


def _positions(ids: Sequence[str], wanted: set[str]) -> dict[str, list[int]]:
    positions: dict[str, list[int]] = {}
    for position, name in enumerate(ids):
        if name in wanted:
            positions.setdefault(name, []).append(position)
    return positions


def _loose(name: str) -> str:
    r"""Returns an id without what retyping it may change.

    >>> _loose(" 007"), _loose("7.0"), _loose("Cats\\1.JPG")
    ('7', '7', 'cats/1.jpg')
    """
    text = spellings.spelling(name).casefold().replace("\\", "/")
    return (text.lstrip("0") or "0") if text.isdecimal() else text
