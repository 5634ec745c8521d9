"""A copy of a training table with the labels that a run flagged replaced."""

import numpy as np
from etils import epath

from jaxnoise.data import tables
from jaxnoise.data.tables import labels
from jaxnoise.errors import UserError
from jaxnoise.files import PathLike, to_csv
from jaxnoise.tasks.classification.finished_run import FinishedRun, save

_COLUMNS = "row", "given_label", "suggested_label", "flagged"
_GIVE_TABLE = "Give the table that was trained on as --input."
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False, "": False}


def correct(
    workdir: PathLike,
    output: PathLike,
    *,
    source: PathLike | None = None,
    issues: PathLike | None = None,
) -> int:
    """Writes the training table anew, with the suggested label in every flagged row.

    The copy has the same columns and rows, without any title or empty rows. No existing file is
    ever written.

    Args:
      workdir: The folder of a finished run on a table.
      output: A new .csv or .tsv file.
      source: The training table, if it has moved.
      issues: A reviewed copy of `label_issues.csv`; by default, the run's own.

    Returns:
      The number of labels that were changed.
    """
    run = FinishedRun(workdir)
    if run.preprocessing is None:
        raise UserError(f"The run in {run.path} was not on a table. See its label_issues.csv.")
    target = epath.Path(output).expanduser()
    if target.exists():
        raise UserError(f"{target} already exists. Give an --output that is new.")
    if target.suffix.lower() not in (".csv", ".tsv"):
        raise UserError(f"Cannot write {target}. Give an --output that ends in .csv or .tsv.")
    source, label = source or run.settings["data.source"], run.settings["data.label_column"]
    if not epath.Path(source).expanduser().exists():
        raise UserError(f"There is no file {source}. {_GIVE_TABLE}")
    table = tables.read(source, [label])
    column = table.require(label, _GIVE_TABLE)
    review = tables.read(issues or run.path / "label_issues.csv", _COLUMNS)
    cells = table.columns[column].copy()
    changes = _changes(review, table, column, run.spec.class_names)
    changed = np.array(list(changes), int)
    if (run.path / tables.ROW_CHECKSUMS).exists():  # It is optional in format 1.
        saved = run.read(tables.ROW_CHECKSUMS, tables.parse_checksums)
        if len(moved := tables.moved_rows(table, changed, run.preprocessing, saved)):
            raise UserError(
                f"Row {moved[0]} of {table.where} was elsewhere during the run, so the wrong rows "
                "would change. Give the table in its earlier order as --input, or train again."
            )
    cells[changed] = list(changes.values())
    columns = {**table.columns, column: cells}
    separator = "\t" if target.suffix.lower() == ".tsv" else table.separator.strip() or ","
    rows = zip(*columns.values(), strict=True)
    save(target, to_csv(list(columns), rows, separator))
    return len(changes)


def _changes(
    review: tables.Table, table: tables.Table, column: str, class_names: tuple[str, ...]
) -> dict[int, str]:
    """The new label by row, once it is certain that the review is of this very table."""
    # A label that looks like a formula has gained an apostrophe in the review.
    known = {labels.key(mark + name): name for mark in ("'", "") for name in class_names}
    names = [review.require(name, "Keep the columns of label_issues.csv.") for name in _COLUMNS]
    cells, changes = table.columns[column], {}
    for row, given, suggested, flag in zip(*(review.columns[name] for name in names), strict=True):
        if not (digits := labels.key(row)).isdecimal() or len(digits) > 20:
            raise UserError(f"`row` is {row[:20]!r} in {review.where}. Restore or drop that line.")
        number, old = int(digits), known.get(labels.key(given))
        where = f"row {number} in {review.where}"
        if old is None:
            raise UserError(
                f"{given[:60]!r}, the given label of {where}, is no class. Restore it; if a "
                "spreadsheet has changed it, import that column as text."
            )
        if number >= len(table) or old != known.get(labels.key(cells[number])):
            raise UserError(
                f"The given label of {where} is not the one in {table.where}. One of the files has "
                f"changed since the run. {_GIVE_TABLE}"
            )
        if (flagged := _FLAGS.get(labels.key(flag))) is None:
            raise UserError(f"`flagged` is {flag[:20]!r} for {where}. Write true or false.")
        if flagged and labels.key(suggested) not in known:
            raise UserError(f"{suggested[:60]!r}, suggested for {where}, is no class. Correct it.")
        if flagged and known[labels.key(suggested)] != old:
            changes[number] = known[labels.key(suggested)]
    return changes
