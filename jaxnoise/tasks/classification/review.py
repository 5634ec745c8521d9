"""Reads label_issues.csv, which a person may have edited, and decides which labels change."""

import contextlib
import io
import json
from typing import NamedTuple

import numpy as np

from jaxnoise.data import tables
from jaxnoise.data.tables import matching, spellings
from jaxnoise.errors import UserError
from jaxnoise.files import PathLike, without_apostrophe
from jaxnoise.tasks.classification import verified
from jaxnoise.tasks.classification.finished_run import FinishedRun
from jaxnoise.tasks.classification.verified import class_ids, map_cells

_ISSUES = "label_issues.csv"
_UNTOUCHED = "label_issues.npz"  # The run's verdicts again, where nobody edits them.
_COLUMNS = "row", "given_label", "suggested_label", "flagged"
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False, "": False}


class Review(NamedTuple):
    """An entry for each line of the file.

    Attributes:
      where: What messages call the file.
      rows: The row of the training table, as it was during the run.
      ids: That row's id; empty if it has none.
      given: Its class id.
      suggested: The class id that it may get.
      accepted: Whether it gets it.
      undecided: Whether it stays flagged, for a person to look at.
    """

    where: str
    rows: np.ndarray
    ids: list[str]
    given: np.ndarray
    suggested: np.ndarray
    accepted: np.ndarray
    undecided: np.ndarray


class _Verdicts(NamedTuple):
    row: np.ndarray
    suggested: np.ndarray
    flagged: np.ndarray
    safe: np.ndarray


def read(run: FinishedRun, reviewed_copy: PathLike | None = None) -> Review:
    """Reads the run's own file, or a person's: a table of decisions, or a copy of that file."""
    if not reviewed_copy:
        return _of_issues(run, run.read_table(run.path / _ISSUES, _COLUMNS), reviewed_copy=False)
    names = "label", run.settings["data.label_column"], "id", *_COLUMNS
    table = tables.read(reviewed_copy, names, run.settings["data.encoding"])
    if table.find("suggested_label") or table.find("flagged"):
        return _of_issues(run, table, reviewed_copy=True)
    return _with_decisions(run, read(run), reviewed_copy)


def _with_decisions(run: FinishedRun, review: Review, path: PathLike) -> Review:
    """Lets checked labels override the run's verdicts on their rows."""
    contents = None
    if (run.path / matching.FILE).exists():
        contents = run.read(matching.FILE, matching.from_file)[0].features
    lines = zip(review.ids, review.rows, strict=True)
    ids = [without_apostrophe(cell) or f"row {row}" for cell, row in lines]
    examples = verified.Examples(ids, review.rows, review.given, run.spec.class_names, contents)
    options = (run.settings[f"data.{key}"] for key in ("id_column", "label_column", "encoding"))
    decisions = verified.read(path, examples, *options)
    return review._replace(
        suggested=decisions.over(review.suggested),
        accepted=np.where(decisions.checked, decisions.labels != review.given, review.accepted),
        undecided=review.undecided & ~decisions.checked,
    )


def _of_issues(run: FinishedRun, table: tables.Table, *, reviewed_copy: bool) -> Review:
    """In a reviewed copy every flag counts, and in the run's own file only the safe ones."""
    now, given = _parse(run, table)
    if (run.path / _UNTOUCHED).exists():
        original = run.read(_UNTOUCHED, _parse_untouched)
    else:
        own = run.read_table(run.path / _ISSUES, _COLUMNS) if reviewed_copy else table
        original = _recover(run, own)
    # A copy may have been filtered down to the flagged rows.
    needed = original.row[original.flagged] if reviewed_copy else original.row
    _check_complete(table.where, len(np.setdiff1d(needed, now.row)))
    was = _on_rows(original, now.row, table.where)

    safe = now.safe if table.find("safe") else was.safe
    rewritten = now.suggested != was.suggested
    approved = (now.flagged & ~was.flagged) | (safe & ~was.safe)
    rejected = (was.flagged & ~now.flagged) | (was.safe & ~safe)
    by_default = now.flagged & (safe | reviewed_copy)
    differs = now.suggested != given
    accepted = differs & (rewritten | ((by_default | approved) & ~rejected))
    undecided = differs & now.flagged & ~accepted
    ids = table.columns[name].tolist() if (name := table.find("id")) else [""] * len(table)
    ids = ["" if cell == f"row {row}" else cell for cell, row in zip(ids, now.row, strict=True)]
    return Review(table.where, now.row, ids, given, now.suggested, accepted, undecided)


def _parse(run: FinishedRun, table: tables.Table) -> tuple[_Verdicts, np.ndarray]:
    """Returns the verdicts in a file, and the given labels."""
    class_names = run.spec.class_names
    numbered = run.preprocessing is None  # The id of an array's example is its row.

    def cells(column: str) -> np.ndarray:
        return table.columns[table.require(column, f"Keep the columns of {_ISSUES}.")]

    numbers = cells("row" if table.find("row") or not numbered else "id")
    rows = map_cells(_row_number, numbers)
    if (rows < 0).any():
        typed = numbers[rows.argmin()]
        if not table.find("row"):  # As runs of format 1 on images have none.
            raise UserError(f"{table.where} has no column `row`. Restore it, or train again.")
        raise UserError(f"`row` is {typed[:20]!r} in {table.where}. Restore or drop that line.")
    distinct, counts = np.unique(rows, return_counts=True)
    if counts.max() > 1:
        raise UserError(f"{table.where} has row {distinct[counts.argmax()]} twice. Keep one line.")

    def checked(column: str, values: np.ndarray, problem: str) -> np.ndarray:
        if values.min() < 0:
            line = values.argmin()
            raise UserError(
                f"`{column}` is {cells(column)[line][:60]!r} for row {rows[line]} in "
                f"{table.where}, which is {problem}"
            )
        return values

    def flags(column: str) -> np.ndarray:
        values = map_cells(lambda cell: _FLAGS.get(spellings.key(cell), -1), cells(column))
        return checked(column, values, "unclear. Write true or false.").astype(bool)

    no_class = "no class. Correct it; if a spreadsheet has changed it, import that column as text."
    given = checked("given_label", class_ids(cells("given_label"), class_names), no_class)
    suggested = class_ids(cells("suggested_label"), class_names)
    withdrawn = np.strings.strip(cells("suggested_label")) == ""
    suggested = checked("suggested_label", np.where(withdrawn, given, suggested), no_class)
    flagged = flags("flagged")
    safe = flags("safe") if table.find("safe") else flagged  # Format 1 has one decision.
    return _Verdicts(rows, suggested, flagged, safe), given


def _row_number(cell: str) -> int:
    digits = cell if cell.isdecimal() else spellings.key(cell)
    return int(digits) if digits.isdecimal() and len(digits) < 19 else -1


def _parse_untouched(content: bytes) -> _Verdicts:
    with np.load(io.BytesIO(content)) as arrays:
        return _Verdicts(*(arrays[name] for name in _Verdicts._fields))


def _recover(run: FinishedRun, table: tables.Table) -> _Verdicts:
    """Returns what a run wrote, as far as its own label_issues.csv still tells."""
    verdicts, given = _parse(run, table)
    audited = run.read("audit.json", lambda content: json.loads(content)["size"])
    _check_complete(table.where, audited - len(table))
    if table.find("safe") or not (score := table.find("score")):
        return verdicts
    # Format 1 flagged the scores above 1/2, and suggested the given label for all others.
    flagged = verdicts.flagged
    with contextlib.suppress(ValueError):
        flagged = np.strings.replace(table.columns[score], ",", ".").astype(float) > 0.5
    return _Verdicts(verdicts.row, np.where(flagged, verdicts.suggested, given), flagged, flagged)


def _check_complete(where: str, missing: int) -> None:
    if missing > 0:
        raise UserError(
            f"{where} is cut short: it lacks {missing:,} of the rows that the run wrote. Restore "
            "it from a copy, or train again in a new folder. To keep a label, leave its line in "
            "and set `flagged` to false."
        )


def _on_rows(verdicts: _Verdicts, rows: np.ndarray, where: str) -> _Verdicts:
    """Returns the verdicts on these rows, in their order."""
    if len(unknown := np.setdiff1d(rows, verdicts.row)):
        raise UserError(
            f"{where} has row {unknown[0]}, which this run did not audit. Drop that line, or give "
            f"a copy of this run's {_ISSUES}."
        )
    order = np.argsort(verdicts.row)
    positions = order[np.searchsorted(verdicts.row, rows, sorter=order)]
    return _Verdicts(*(array[positions] for array in verdicts))
