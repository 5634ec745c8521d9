"""A training table, and perhaps a test table, as a `Dataset`."""

import dataclasses
import zlib

import numpy as np
from etils import epath

from jaxnoise.data.dataset import Dataset, Split
from jaxnoise.data.tables import formats, labels, order, roles
from jaxnoise.data.tables.features import Embedder, Preprocessing
from jaxnoise.data.tables.table import Table, listing
from jaxnoise.errors import UserError


def load(source: str, test_source: str, options: roles.Options, embedder: Embedder) -> Dataset:
    """Reads tables. An example's id is its row, counted from 0 without the empty ones."""
    whole = formats.read(source, [options.label_column, options.id_column or "id"])
    label = whole.require(options.label_column, _name_it("label_column"))
    settled = _settled_roles(whole, label, options)
    id_column = next((name for name, role in settled.items() if role == "id"), "")
    table = _without_footnotes(whole, label)
    class_names, merges = labels.find_classes(table, label)
    table, given, rows, notes = _labelled(table, label, class_names)
    keep = roles.named(table, "keep_columns", options.keep_columns)
    used = {
        name: settled.get(name) or roles.guess(name, cells, given, class_names, keep=name in keep)
        for name, cells in table.columns.items()
    }
    features = {name: role for name, role in used.items() if role in roles.FEATURES}
    text_model = options.text_model
    if text_model and (folder := epath.Path(text_model).expanduser()).is_dir():
        text_model = str(folder.resolve())  # Predictions may be asked for from elsewhere.
    fitted = Preprocessing.fit(table, features, id_column, text_model, embedder)
    lines = _describe(source, used)
    if not fitted.width:
        remedy = "No column is left to learn from. Add one whose values or words recur."
        raise UserError("\n".join([remedy, *lines]))
    inputs, strays = fitted.transform(table, embedder)
    train = Split(inputs, given, rows, example_names(table, id_column, rows))
    lines += [*merges, *notes, *strays]
    tests = {}
    if test_source:
        test_label = options.test_label_column or options.label_column
        tests["test"], notes = _test(test_source, test_label, class_names, fitted, embedder)
        lines += notes
    return Dataset(
        epath.Path(source).name,
        train,
        tests,
        class_names,
        notes=tuple(lines),
        files={Preprocessing.FILE: fitted.to_json(), order.FILE: order.checksums(whole, fitted)},
        fields=whole.row,
        slots=fitted.slots,
        digest=_digest(table, list(features)),
    )


def _digest(table: Table, names: list[str]) -> int:
    checksum = 0
    for name in names:
        cells = "\0".join([name, *table.columns[name]])
        checksum = zlib.crc32(cells.encode(errors="replace"), checksum)
    return checksum


def example_names(table: Table, id_column: str, rows: np.ndarray) -> np.ndarray | None:
    """The cells of the id column, if the table has it. An empty one becomes `row N`."""
    if not id_column or (name := table.find(id_column)) is None:
        return None
    cells = zip(table.columns[name].tolist(), rows.tolist(), strict=True)
    return np.array([cell.strip() or f"row {row}" for cell, row in cells], dtype=object)


def _name_it(setting: str) -> str:
    return f"Name the right one with --config.data.{setting}=NAME."


def _settled_roles(table: Table, label: str, options: roles.Options) -> dict[str, str]:
    """The roles that the settings give."""
    ignored = roles.named(table, "ignore_columns", options.ignore_columns)
    kept = roles.named(table, "keep_columns", options.keep_columns)
    if test_label := table.find(options.test_label_column):
        ignored.append(test_label)
    settled = dict.fromkeys(ignored, roles.IGNORED)
    if options.id_column:
        settled[table.require(options.id_column, _name_it("id_column"))] = "id"
    elif (name := table.find("id")) and name not in (*ignored, *kept):
        settled[name] = "id"
    return settled | {label: "label"}


def _without_footnotes(table: Table, label: str) -> Table:
    """A line such as `Source: our survey` falls in the first column, but is no label."""
    first, *others = table.columns
    if first != label or len(others) < 2:
        return table
    lone = np.ones(len(table), bool)
    for name in others:
        lone &= table.columns[name] == ""
    cells = table.columns[label].copy()
    used = set(cells[~lone].tolist())
    cells[[row for row in np.flatnonzero(lone) if cells[row] not in used]] = ""
    return dataclasses.replace(table, columns={**table.columns, label: cells})


def _labelled(
    table: Table, label: str, class_names: tuple[str, ...]
) -> tuple[Table, np.ndarray, np.ndarray, list[str]]:
    """The rows that have a label: their table, class ids and numbers, and notes."""
    given = labels.encode(table, label, class_names)
    rows = np.flatnonzero(given >= 0)
    if len(rows) == len(table):
        return table, given, rows, list(table.notes)
    if not len(rows):
        raise UserError(f"Column {label!r} of {table.where} has no labels. Fill it in.")
    note = f"Rows of {table.where} with no label, left out: {len(table) - len(rows):,}"
    return table.take(rows), given[rows], rows, [*table.notes, note]


def _test(
    source: str, label: str, class_names: tuple[str, ...], fitted: Preprocessing, embedder: Embedder
) -> tuple[Split, list[str]]:
    table = formats.read(source, [label, *(column.name for column in fitted.columns)])
    label = table.require(label, _name_it("test_label_column"))
    table, given, rows, notes = _labelled(_without_footnotes(table, label), label, class_names)
    inputs, strays = fitted.transform(table, embedder)
    return Split(inputs, given, rows, example_names(table, fitted.id_column, rows)), notes + strays


def _describe(source: str, used: dict[str, str]) -> list[str]:
    lines = [f"Columns of {source}:"]
    for role in ("label", "id", *roles.FEATURES, roles.IGNORED, roles.CONSTANT, *roles.GUESSES):
        if names := [name for name in used if used[name] == role]:
            lines.append(f"  {role}: {listing(names)}")
    if set(used.values()) & set(roles.GUESSES):
        lines.append("  To use a column that was left out, name it in data.keep_columns.")
    if roles.IDENTIFIER in used.values() and "id" not in used.values():
        lines.append("  Results give row numbers. To have your ids there, set data.id_column.")
    return lines
