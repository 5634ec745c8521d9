"""A training table, and perhaps a test table, as a `Dataset`."""

import dataclasses
import zlib

import numpy as np
from etils import epath

from jaxnoise.data.dataset import Dataset, LeftOut, Split
from jaxnoise.data.tables import formats, labels, matching, roles
from jaxnoise.data.tables.features import Embedder, Preprocessing
from jaxnoise.data.tables.table import Table
from jaxnoise.errors import UserError


def load(source: str, test_source: str, options: roles.Options, embedder: Embedder) -> Dataset:
    """Reads tables. An example's id is its row, counted from 0 without the empty ones."""
    whole = formats.read(
        source, [options.label_column, options.id_column or "id"], options.encoding
    )
    column_by_role = {role: name for name, role in roles.from_options(whole, options).items()}
    label_column = column_by_role[roles.LABEL]
    id_column = column_by_role.get(roles.ID, "")

    table, rows, left_out = labels.labelled_rows(whole, label_column, options.ignore_labels)
    keep = label_column in roles.kept_columns(whole, options)
    class_names, class_notes = labels.find_classes(
        table, label_column, options.merge_labels, keep=keep
    )
    class_ids = labels.encode(table, label_column, class_names, rows)

    column_roles, leak_notes = roles.assign(table, options, class_ids, class_names)
    notes = roles.describe(source, column_roles) + leak_notes
    features = {name: role for name, role in column_roles.items() if role in roles.FEATURES}
    fitted = Preprocessing.fit(table, features, id_column, _absolute(options.text_model), embedder)
    if not fitted.width:
        problem = "No column is left to learn from. Add one whose values or words recur."
        raise UserError("\n".join([problem, *notes]))

    train, train_notes = _split(table, class_ids, rows, fitted, embedder)
    notes += class_notes + train_notes
    tests = {}
    if test_source:
        tests["test"], test_notes, unused = _load_test(
            test_source, options, class_names, fitted, embedder
        )
        left_out += unused
        notes += test_notes
    return Dataset(
        epath.Path(source).name,
        train,
        tests,
        class_names,
        notes=tuple(notes),
        fields=_without_ignored(whole, column_roles).row,
        left_out=tuple(left_out),
        files={
            Preprocessing.FILE: fitted.to_json(),
            matching.FILE: matching.to_file(whole, id_column, list(features)),
        },
        slots=fitted.slots,
        digest=_digest(table, list(features)),
    )


def example_names(table: Table, id_column: str, rows: np.ndarray) -> np.ndarray | None:
    """Returns the cells of the id column, if the table has it. An empty one becomes `row N`."""
    if not id_column or (name := table.find(id_column)) is None:
        return None
    cells = zip(table.columns[name].tolist(), rows.tolist(), strict=True)
    return np.array([cell.strip() or f"row {row}" for cell, row in cells], dtype=object)


def _load_test(
    source: str,
    options: roles.Options,
    class_names: tuple[str, ...],
    fitted: Preprocessing,
    embedder: Embedder,
) -> tuple[Split, list[str], list[LeftOut]]:
    label_column = options.test_label_column or options.label_column
    expected = [label_column, *(column.name for column in fitted.columns)]
    table = formats.read(source, expected, options.encoding)
    label_column = roles.require_column(table, label_column, "test_label_column")
    table, rows, left_out = labels.labelled_rows(table, label_column, options.ignore_labels)
    class_ids = labels.encode(table, label_column, class_names, rows)
    return *_split(table, class_ids, rows, fitted, embedder), left_out


def _without_ignored(table: Table, column_roles: dict[str, str]) -> Table:
    """Returns what reports may show. An ignored column may hold what is private."""
    shown = [name for name, role in column_roles.items() if role != roles.IGNORED]
    return dataclasses.replace(table, columns={name: table.columns[name] for name in shown})


def _split(
    table: Table, class_ids: np.ndarray, rows: np.ndarray, fitted: Preprocessing, embedder: Embedder
) -> tuple[Split, list[str]]:
    """Returns a table's examples, and notes on the rows and cells that could not be used."""
    inputs, cell_notes = fitted.transform(table, embedder)
    names = example_names(table, fitted.id_column, rows)
    return Split(inputs, class_ids, rows, names), [*table.notes, *cell_notes]


def _absolute(text_model: str) -> str:
    """Makes a model's folder absolute, because predictions may be asked for from elsewhere."""
    if text_model and (folder := epath.Path(text_model).expanduser()).is_dir():
        return str(folder.resolve())
    return text_model


def _digest(table: Table, names: list[str]) -> int:
    """Returns one checksum of these columns, exactly as they were typed."""
    checksum = 0
    for name in names:
        cells = "\0".join([name, *table.columns[name]])
        checksum = zlib.crc32(cells.encode(errors="replace"), checksum)
    return checksum
