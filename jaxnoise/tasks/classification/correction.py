"""A copy of a training table with wrong labels replaced, or for other data a table of labels."""

import collections
from typing import Any

import numpy as np
from etils import epath

from jaxnoise import files
from jaxnoise.config import FRAME_NAMES
from jaxnoise.data import tables
from jaxnoise.data.tables import frames, matching
from jaxnoise.data.tables.table import listing
from jaxnoise.errors import UserError
from jaxnoise.files import InMemory, PathLike
from jaxnoise.tasks.classification import review as reviews
from jaxnoise.tasks.classification.finished_run import FinishedRun, save
from jaxnoise.tasks.classification.review import Review
from jaxnoise.tasks.classification.verified import class_ids as to_class_ids

_GIVE_TABLE = "Give the table that was trained on as --input."
_PRINTED_CLASSES = 50
_FRAME = FRAME_NAMES["data.source"]


def correct(
    workdir: PathLike,
    output: PathLike,
    *,
    source: PathLike | None = None,
    issues: PathLike | None = None,
) -> int:
    """Writes a copy of the training table with suggested labels in place of wrong ones.

    It prints each class's size before and after. No existing file is ever written. For a folder
    of images it writes a table of `path` and `label`, and for arrays one of `id` and `label`.

    Args:
      workdir: The folder of a finished classification run.
      output: A new file in the table's format, or else a new .csv or .tsv file.
      source: The training table or folder, if it has moved.
      issues: A table of `id` and `label` that a person has checked, such as the report's
        `decisions.csv`. Other rows change if they are `safe`, as all do without it. Or else a
        reviewed copy of `label_issues.csv`, of which every flagged row is applied.

    Returns:
      The number of labels that were changed.
    """
    run = FinishedRun(workdir)
    target = epath.Path(output).expanduser()
    if target.exists():
        raise UserError(f"{target} already exists. Give an --output that is new.")
    if run.preprocessing is None:
        return _write_labels(run, target, source, issues)
    if files.is_frame(source) or (source or run.settings["data.source"]) == _FRAME:
        raise UserError(
            "For a data frame, call jaxnoise.correct.correct_frame(workdir, frame), which returns "
            "a corrected copy. Or save the frame, and give that file as --input."
        )
    file = epath.Path(source or run.settings["data.source"]).expanduser()
    if not file.exists():
        raise UserError(f"There is no file {file}. {_GIVE_TABLE}")
    table, column, by_row, summary = _changes(run, file, issues)
    content, notes = tables.copy_cells(file, table, column, by_row, target)

    print(*summary, *notes, sep="\n")
    save(target, content)
    return len(by_row)


def correct_frame(workdir: PathLike, frame: Any, *, issues: Any = None) -> Any:
    """Returns a copy of the training frame with the changes that `correct` makes to a file.

    Only the labels differ: the index, the order and every column's type stay.

    Args:
      workdir: The folder of a finished run on this frame, or on its file.
      frame: The pandas or Polars frame. It is not changed.
      issues: As for `correct`, in a file or a frame.
    """
    run = FinishedRun(workdir)
    if run.preprocessing is None or not files.is_frame(frame):
        raise UserError("correct_frame takes a run on a table, and a frame. Call correct instead.")
    if files.is_frame(issues):
        issues = InMemory("<issues frame>", issues)
    _, column, by_row, summary = _changes(run, InMemory(_FRAME, frame), issues)
    copy = frames.copy_cells(frame, column, by_row)
    print(*summary, sep="\n")
    return copy


def _changes(
    run: FinishedRun, file: PathLike, issues: PathLike | None
) -> tuple[tables.Table, str, dict[int, int], list[str]]:
    """Returns the table, its label column, the row whose label each row gets, and a summary."""
    label = run.settings["data.label_column"]
    table = run.read_table(file, [label, run.settings["data.id_column"] or "id"])
    column = table.require(label, _GIVE_TABLE)
    class_names = run.spec.class_names
    before = to_class_ids(table.columns[column], class_names)

    review = reviews.read(run, issues)
    rows = _present_rows(run, review, table, before)[review.accepted]
    after = before.copy()
    after[rows] = review.suggested[review.accepted]
    models = _model_rows(table, column, before, after[rows], class_names)
    by_row = dict(zip(rows.tolist(), models.tolist(), strict=True))
    return table, column, by_row, _summary(class_names, before, after, int(review.undecided.sum()))


def _write_labels(
    run: FinishedRun, target: epath.Path, source: PathLike | None, issues: PathLike | None
) -> int:
    """Writes the label of every example that the run audited, and returns how many changed."""
    separator = {".csv": ",", ".tsv": "\t"}.get(target.suffix.lower())
    if separator is None:
        raise UserError(f"Cannot write {target}. Give an --output that ends in .csv or .tsv.")
    audited = reviews.read(run)
    review = reviews.read(run, issues) if issues else audited
    order = np.argsort(audited.rows)
    before, after = audited.given[order], audited.given[order]
    changed = np.searchsorted(audited.rows[order], review.rows[review.accepted])
    after[changed] = review.suggested[review.accepted]

    column, names = "id", [files.without_apostrophe(audited.ids[line]) for line in order]
    if not all(name.isdecimal() for name in names):
        folder = epath.Path(source or run.settings["data.source"]).expanduser()
        column, names = "path", _paths(folder, names, target)
    class_names = run.spec.class_names
    lines = zip(names, (class_names[k] for k in after), strict=True)
    print(*_summary(class_names, before, after, int(review.undecided.sum())), sep="\n")
    print(f"The table lists the {len(names):,} training examples of the run. Nothing was moved.")
    save(target, files.to_csv([column, "label"], lines, separator))
    return len(changed)


def _paths(folder: epath.Path, names: list[str], table: epath.Path) -> list[str]:
    """Returns the images' paths: from the table's folder if they are under it, or else whole."""
    if not (folder / names[0]).exists():
        raise UserError(f"There is no image {folder / names[0]}. Give their folder as --input.")
    start = str(folder)
    if files.is_local(folder):
        whole, home = folder.resolve(), table.parent.resolve()
        # With `./`, no path can pass for a spreadsheet's formula.
        start = f"./{whole.relative_to(home)}" if whole.is_relative_to(home) else str(whole)
    return [f"{start}/{name}" for name in names]


def _present_rows(
    run: FinishedRun, review: Review, table: tables.Table, class_ids: np.ndarray
) -> np.ndarray:
    """Returns where each reviewed row is now, once it is certain that no other row would change."""
    rows = matching.locate(*_checksums(run, review, table), class_ids)[review.rows]
    if len(relabelled := review.rows[(rows >= 0) & (class_ids[rows] != review.given)]):
        raise UserError(
            f"The given label of row {relabelled[0]} in {review.where} is not the one in "
            f"{table.where}. One of the files has changed since the run. {_GIVE_TABLE}"
        )
    if len(lost := review.rows[(rows < 0) & review.accepted]):
        raise UserError(
            f"{table.where} has changed since the run, and row {lost[0]} cannot be found in it for "
            "certain. Give the table as it was as --input, or train again. Rows that have an id "
            "of their own (data.id_column) may be both sorted and edited."
        )
    return rows


def _checksums(
    run: FinishedRun, review: Review, table: tables.Table
) -> tuple[matching.RowChecksums, matching.RowChecksums]:
    """Returns the checksums of the table during the run, and now."""
    assert run.preprocessing is not None
    id_column = run.preprocessing.id_column
    if (run.path / matching.FILE).exists():
        then, features = run.read(matching.FILE, matching.from_file)
        return then, matching.RowChecksums.of(table, id_column, features)

    features = [column.name for column in run.preprocessing.columns]
    now = matching.RowChecksums.of_format_1(table, id_column, features)
    size = max(len(table), review.rows.max() + 1)
    saved = None
    if (run.path / matching.FORMAT_1_FILE).exists():
        saved = run.read(matching.FORMAT_1_FILE, matching.from_format_1_file)
        size = len(saved)
    ids = np.zeros(size, now.ids.dtype)
    if id_column:
        ids[review.rows] = matching.id_checksums(review.ids)
    if saved is None:  # The earliest runs have none, which leaves their ids and labels to go by.
        return matching.RowChecksums(ids, ids, ids), matching.RowChecksums(
            now.ids, now.ids, now.ids
        )
    return matching.RowChecksums(ids, saved, saved), now


def _model_rows(
    table: tables.Table,
    column: str,
    class_ids: np.ndarray,
    wanted: np.ndarray,
    class_names: tuple[str, ...],
) -> np.ndarray:
    """Returns for each wanted class a row whose label to copy, in its usual spelling."""
    cells = table.columns[column].tolist()
    row_by_cell = {cell: row for row, cell in enumerate(cells)}
    row_by_class: dict[int, int] = {}
    for cell, _ in collections.Counter(cells).most_common():
        row_by_class.setdefault(int(class_ids[row_by_cell[cell]]), row_by_cell[cell])
    if gone := set(wanted.tolist()) - set(row_by_class):
        names = listing(repr(class_names[k]) for k in sorted(gone))
        raise UserError(f"{table.where} no longer has the label {names}. {_GIVE_TABLE}")
    return np.array([row_by_class[k] for k in wanted.tolist()], int)


def _summary(
    class_names: tuple[str, ...], before: np.ndarray, after: np.ndarray, undecided: int
) -> list[str]:
    """Returns lines on the classes' sizes. Those that lose the largest share come first."""
    old, new = (np.bincount(ids[ids >= 0], minlength=len(class_names)) for ids in (before, after))
    order = np.argsort(new / np.maximum(old, 1), kind="stable")
    lines = ["Rows by class, before and after:"]
    lines += [f"  {class_names[k]!r}: {old[k]:,} -> {new[k]:,}" for k in order[:_PRINTED_CLASSES]]
    if len(order) > _PRINTED_CLASSES:
        lines.append(f"  and {len(order) - _PRINTED_CLASSES:,} more, which lose no larger share")
    lines.append(f"Flagged rows left for review: {undecided:,}")
    if undecided:
        lines.append("Review them in report.html, and give its decisions.csv as --issues.")
    return lines
