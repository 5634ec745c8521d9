"""A training table, and perhaps a test table, as a `Dataset`."""

import dataclasses
import zlib

import numpy as np
from etils import epath

from jaxnoise.data.dataset import Dataset, LeftOut, Split
from jaxnoise.data.pictures import LazyPictures, from_files
from jaxnoise.data.tables import formats, image_paths, labels, matching, numbers, roles
from jaxnoise.data.tables.features import MAX_ENCODED_TEXTS, Embedder, Preprocessing
from jaxnoise.data.tables.image_paths import ImagePaths
from jaxnoise.data.tables.table import Table, canonical, sample
from jaxnoise.errors import UserError


def load(source: str, test_source: str, options: roles.Options, embedder: Embedder) -> Dataset:
    """Reads tables. An example's id is its row, counted from 0 without the empty ones.

    A table of image paths gives pictures on disk, and its `test_source` is left to the caller.
    """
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

    if images := image_paths.find(table, options, training=True):
        dataset = _of_pictures(table, images, class_ids, rows, class_names, options, left_out)
        return _with_rows(dataset, whole, images, options, class_notes)

    column_roles, leak_notes = roles.assign(table, options, class_ids, class_names)
    notes = roles.describe(source, column_roles) + leak_notes
    features = {name: role for name, role in column_roles.items() if role in roles.FEATURES}
    fitted = Preprocessing.fit(
        table, features, id_column, options.text_model, embedder, options.ngrams
    )
    if fitted.text_model:
        notes.append(f"Text is read by the pretrained encoder {fitted.text_model}.")
    elif options.text_model and roles.TEXT in features.values():
        notes.append(
            f"Over {MAX_ENCODED_TEXTS:,} texts go without an encoder, unless you name one."
        )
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
        embedded=fitted.embedded,
        digest=_digest(table, list(features)),
    )


def load_as_format_1(
    source: str, test_source: str, options: roles.Options, embedder: Embedder, saved: Preprocessing
) -> Dataset:
    """Reads tables as a finished run of format 1 did, so that it knows its data again.

    Today's rules might give it other classes and features.
    """
    whole = formats.read(source, [options.label_column, options.id_column or "id"])
    label_column = roles.require_column(whole, options.label_column, "label_column")
    table, rows, _ = labels.labelled_rows(whole, label_column)
    class_names, _ = labels.find_classes(table, label_column, "always", keep=True)
    class_ids = labels.encode(table, label_column, class_names, rows)
    train, _ = _split(table, class_ids, rows, saved, embedder)
    tests = {}
    if test_source:
        tests["test"], _, _ = _load_test(test_source, options, class_names, saved, embedder)

    # A column that it would have used, had it been there, makes this other data.
    used = {table.find(column.name) for column in saved.columns}
    found, _ = roles.assign(table, options, class_ids, class_names)
    used |= {name for name, cells in table.columns.items() if _was_a_feature(found[name], cells)}
    digest = _digest(table, [name for name in table.columns if name in used])
    name = epath.Path(source).name
    return Dataset(name, train, tests, class_names, slots=saved.slots, digest=digest)


def _was_a_feature(role: str, cells: np.ndarray) -> bool:
    """Format 1 could take lists and units for ids, and `A` and `a` for a constant."""
    if role == roles.NUMBER:
        return numbers.numeric_share(cells) >= 0.8
    return role in (roles.CATEGORY, roles.TEXT) and len(set(map(canonical, sample(cells)))) > 1


def load_test_pictures(
    source: str, options: roles.Options, class_names: tuple[str, ...]
) -> Dataset:
    """Reads a table of images to test on. They are the data set's one split, `train`."""
    table, class_ids, rows, left_out = _read_test(source, options, class_names, [])
    images = image_paths.find(table, options, training=False)
    assert images is not None
    return _of_pictures(table, images, class_ids, rows, class_names, options, left_out)


def unlabelled_pictures(
    table: Table, options: roles.Options
) -> tuple[LazyPictures, np.ndarray, list[str]]:
    """Returns the pictures that a table lists, their names, and notes."""
    images = image_paths.find(table, options, training=False)
    assert images is not None
    paths = images.paths(table)
    if not paths.all():
        raise UserError(
            f"Row {np.argmax(paths == ''):,} of {table.where} has no image in column "
            f"{images.column!r}. Fill it in or drop the row."
        )
    names = _picture_names(table, paths, options, np.arange(len(table)))
    return from_files(images.folder, paths), names, [*table.notes, images.note(table)]


def example_names(table: Table, id_column: str, rows: np.ndarray) -> np.ndarray | None:
    """Returns the cells of the id column, if the table has it. An empty one becomes `row N`."""
    if not id_column or (name := table.find(id_column)) is None:
        return None
    cells = zip(table.columns[name].tolist(), rows.tolist(), strict=True)
    return np.array([cell.strip() or f"row {row}" for cell, row in cells], dtype=object)


def _of_pictures(
    table: Table,
    images: ImagePaths,
    class_ids: np.ndarray,
    rows: np.ndarray,
    class_names: tuple[str, ...],
    options: roles.Options,
    left_out: list[LeftOut],
) -> Dataset:
    paths = images.paths(table)
    names = _picture_names(table, paths, options, rows)
    split = Split(from_files(images.folder, paths), class_ids, rows, names)
    no_image = LeftOut(f"Rows of {table.where} with no image", int(np.sum(paths == "")))
    return Dataset(
        epath.Path(table.where).name,
        split.take(np.flatnonzero(paths != "")),
        {},
        class_names,
        notes=(images.note(table), *table.notes),
        left_out=(*left_out, no_image),
    )


def _picture_names(
    table: Table, paths: np.ndarray, options: roles.Options, rows: np.ndarray
) -> np.ndarray:
    id_column = options.id_column or "id"
    ignored = not options.id_column and table.find("id") in roles.not_features(table, options)
    names = None if ignored else example_names(table, id_column, rows)
    return paths if names is None else names


def _with_rows(
    dataset: Dataset, whole: Table, images: ImagePaths, options: roles.Options, notes: list[str]
) -> Dataset:
    """Adds to a table's pictures what it takes to show their rows, and to correct them."""
    given = roles.from_options(whole, options)
    id_column = next((name for name, role in given.items() if role == roles.ID), "")
    column_roles = dict.fromkeys(whole.columns, roles.BESIDE_PICTURES) | given
    column_roles[images.column] = roles.PICTURES
    return dataclasses.replace(
        dataset,
        notes=(*roles.describe(whole.where, column_roles), *dataset.notes, *notes),
        fields=_without_ignored(whole, column_roles).row,
        files={
            Preprocessing.FILE: Preprocessing([], id_column, whole.separator, "").to_json(),
            matching.FILE: matching.to_file(whole, id_column, [images.column]),
        },
    )


def _load_test(
    source: str,
    options: roles.Options,
    class_names: tuple[str, ...],
    fitted: Preprocessing,
    embedder: Embedder,
) -> tuple[Split, list[str], list[LeftOut]]:
    names = [column.name for column in fitted.columns]
    table, class_ids, rows, left_out = _read_test(source, options, class_names, names)
    return *_split(table, class_ids, rows, fitted, embedder), left_out


def _read_test(
    source: str, options: roles.Options, class_names: tuple[str, ...], features: list[str]
) -> tuple[Table, np.ndarray, np.ndarray, list[LeftOut]]:
    """Returns the rows that have a label, their class ids and numbers, and a count of the rest."""
    label_column = options.test_label_column or options.label_column
    table = formats.read(source, [label_column, *features], options.encoding)
    label_column = roles.require_column(table, label_column, "test_label_column")
    table, rows, left_out = labels.labelled_rows(table, label_column, options.ignore_labels)
    return table, labels.encode(table, label_column, class_names, rows), rows, left_out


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


def _digest(table: Table, names: list[str]) -> int:
    """Returns one checksum of these columns, exactly as they were typed."""
    checksum = 0
    for name in names:
        cells = "\0".join([name, *table.columns[name]])
        checksum = zlib.crc32(cells.encode(errors="replace"), checksum)
    return checksum
