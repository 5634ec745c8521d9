"""The audit as a table with a row per input row, in the user's own kind of frame."""

from typing import Any

import narwhals as nw
import numpy as np

from jaxnoise import files
from jaxnoise.data.tables import frames
from jaxnoise.data.tables.table import canonical
from jaxnoise.estimator._labels import Labels
from jaxnoise.tasks.classification.label_issues import LabelIssues

type Column = nw.Series | np.ndarray


def by_row(issues: LabelIssues, x: Any, y: Labels, id_column: str) -> dict[str, Column]:
    """Returns the columns of label_issues.csv. A row without a label has no score and no flag.

    Args:
      issues: The audit of the rows that were trained on.
      x: The inputs, as the user gave them.
      y: Their labels.
      id_column: The column that names the rows, if there is one.
    """
    rows, audited = np.arange(len(y.cells)), issues.dataset.train.ids
    row_of_class = y.rows_of(issues.dataset.class_names)

    def filled(values: np.ndarray, elsewhere: Any) -> np.ndarray:
        column = np.full(len(rows), elsewhere)
        column[audited] = values
        return column

    # Taking each label from a row of `y` keeps its type, be it nullable or categorical.
    columns: dict[str, Column] = {
        "id": _ids(x, id_column) if id_column and files.is_frame(x) else rows,
        "given_label": y.column[filled(row_of_class[issues.given], rows)],
        "suggested_label": y.column[filled(row_of_class[issues.suggested], rows)],
        "score": filled(issues.score, np.nan),
        "flagged": filled(issues.flagged, False),
        "safe": filled(issues.safe, False),
    }
    if issues.verified.any():
        columns["verified"] = filled(issues.verified, False)
    return columns | {"row": rows}


def like(columns: dict[str, Column], *inputs: Any) -> Any:
    """Returns a frame of the library of the first frame or series in `inputs`, with its index.

    Where there is none, it returns a NumPy record array.
    """
    examples = (_wrapped(each) for each in inputs)
    example = next((each for each in examples if each is not None), None)
    if example is None:
        return np.rec.fromarrays(list(columns.values()), names=list(columns))
    library = example.implementation
    series = {name: _series(column, library).to_native() for name, column in columns.items()}
    frame = nw.from_dict(series, backend=library).to_native()
    index = nw.maybe_get_index(example)
    return frame if index is None else frame.set_axis(index)


def _ids(frame: Any, id_column: str) -> Column:
    named = frames.with_text_names(frame, [id_column])
    return next(s for s in named.iter_columns() if canonical(s.name) == canonical(id_column))


def _wrapped(value: Any) -> nw.DataFrame | nw.Series | None:
    if files.is_frame(value):
        return frames.with_text_names(value)
    is_series = nw.dependencies.is_into_series(value)
    return nw.from_native(value, series_only=True) if is_series else None


def _series(column: Column, library: Any) -> nw.Series:
    if isinstance(column, nw.Series) and column.implementation is library:
        return nw.maybe_reset_index(column)
    if isinstance(column, np.ndarray) and column.dtype != object:
        series = nw.new_series("", column, backend=library)
        return series.fill_nan(None) if series.dtype.is_float() else series
    values = frames.values(column) if isinstance(column, nw.Series) else column.tolist()
    missing = frames.to_cells(values, "y") == ""
    present = [None if gap else value for value, gap in zip(values, missing, strict=True)]
    return nw.new_series("", present, backend=library)
